"""Known defects of PyTorch."""

from stridewise.backends.known import KnownDefect
from stridewise.backends.torch.defects import compilers, cuda, eager

DEFECTS: tuple[KnownDefect, ...] = (*eager.DEFECTS, *cuda.DEFECTS, *compilers.DEFECTS)
