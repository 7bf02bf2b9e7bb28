"""Known defects of PyTorch."""

from stridewise.backends.known import KnownDefect
from stridewise.backends.torch.defects import compilers, cuda, eager

DEFECTS: tuple[KnownDefect, ...] = (*eager.DEFECTS, *cuda.DEFECTS, *compilers.DEFECTS)
# What any consumer of an exported program inherits.
EXPORT_DEFECTS = tuple(defect for defect in DEFECTS if "torch-export" in defect.backends)
