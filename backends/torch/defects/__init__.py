"""Known defects of PyTorch."""

from stridewise.backends.known import KnownDefect
from stridewise.backends.torch.defects import compilers, eager

DEFECTS: tuple[KnownDefect, ...] = (*eager.DEFECTS, *compilers.DEFECTS)
