"""The known defects of the built-in backends."""

from stridewise.backends.known import KnownDefect
from stridewise.backends.protocol import Backend
from stridewise.backends.torch.defects import DEFECTS as TORCH
from stridewise.backends.tvm.defects import DEFECTS as TVM
from stridewise.backends.xla.defects import DEFECTS as XLA

CATALOGUE: tuple[KnownDefect, ...] = (*TORCH, *XLA, *TVM)


def defects_of(backend: Backend) -> tuple[KnownDefect, ...]:
    own = (
        defect for defect in backend.known_defects if not defect.backends or backend.name in defect.backends
    )
    return (*own, *(defect for defect in CATALOGUE if backend.name in defect.backends))
