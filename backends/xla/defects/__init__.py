"""Known defects of torch_xla and XLA."""

from stridewise.backends.known import KnownDefect
from stridewise.backends.xla.defects import kernels, views

DEFECTS: tuple[KnownDefect, ...] = (*kernels.DEFECTS, *views.DEFECTS)
