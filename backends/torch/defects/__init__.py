"""The known defects of PyTorch. Each TOML file lists some, and the module beside it has their cures."""

from pathlib import Path

from stridewise.backends.entries import read_topics
from stridewise.backends.torch.defects import (
    aot_autograd,
    conditions,
    detours,
    eager,
    functionalization,
    inductor,
    inductor_cuda,
    inductor_lowering,
    inductor_neighbours,
    limits,
    reuse,
    tracing,
)

_FRONT_END = (tracing, reuse, functionalization, aot_autograd)
_INDUCTOR = (inductor, inductor_lowering, inductor_neighbours, inductor_cuda)
DEFECTS = read_topics(eager, *_FRONT_END, *_INDUCTOR, limits, shared=(conditions, detours))
# The defects of torch.export, which any backend that takes an exported program inherits.
EXPORT_DEFECTS = tuple(defect for defect in DEFECTS if "torch-export" in defect.backends)
# Such a backend takes no input with an offset, which A11's usual pinned Case needs, so it pins this one.
A11_ON_PLAIN_INPUTS = Path(__file__).parent / "cases" / "A11-resize.json"
