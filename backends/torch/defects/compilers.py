"""Defects of torch.compile and torch.export."""

from stridewise.backends.known import KnownDefect
from stridewise.backends.torch.defects import export, functionalization, inductor, shared_inputs

DEFECTS: tuple[KnownDefect, ...] = (
    *functionalization.DEFECTS,
    *shared_inputs.DEFECTS,
    *inductor.DEFECTS,
    *export.DEFECTS,
)
