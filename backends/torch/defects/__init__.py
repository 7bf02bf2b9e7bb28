"""The known defects of PyTorch. Each TOML file lists some, and the module beside it has their code."""

from pathlib import Path

from stridewise.backends.entries import read_entries
from stridewise.backends.known import KnownDefect
from stridewise.backends.torch.defects import (
    aot_autograd,
    eager,
    foreach,
    functionalization,
    inductor,
    inductor_cuda,
    inductor_lowering,
    inductor_neighbours,
    limits,
    reuse,
    tracing,
)

_FOLDER = Path(__file__).parent

DEFECTS: tuple[KnownDefect, ...] = (
    *read_entries(_FOLDER / "eager.toml", eager),
    *read_entries(_FOLDER / "foreach.toml", foreach),
    *read_entries(_FOLDER / "tracing.toml", tracing),
    *read_entries(_FOLDER / "reuse.toml", reuse),
    *read_entries(_FOLDER / "functionalization.toml", functionalization),
    *read_entries(_FOLDER / "aot_autograd.toml", aot_autograd),
    *read_entries(_FOLDER / "inductor.toml", inductor),
    *read_entries(_FOLDER / "inductor_lowering.toml", inductor_lowering),
    *read_entries(_FOLDER / "inductor_neighbours.toml", inductor_neighbours),
    *read_entries(_FOLDER / "inductor_cuda.toml", inductor_cuda),
    *read_entries(_FOLDER / "limits.toml", limits),
)
# The defects of torch.export, which any backend that takes an exported program inherits.
EXPORT_DEFECTS = tuple(defect for defect in DEFECTS if "torch-export" in defect.backends)
# Such a backend takes no input with an offset, which A11's usual pinned Case needs, so it pins this one.
A11_ON_PLAIN_INPUTS = _FOLDER / "cases" / "A11-resize.json"
