"""Defects of torch.compile and torch.export."""

from stridewise.backends.known import KnownDefect
from stridewise.backends.torch.defects import export, functionalization, inductor, shared_inputs, tracing

DEFECTS: tuple[KnownDefect, ...] = (
    *tracing.DEFECTS,
    *functionalization.DEFECTS,
    *shared_inputs.DEFECTS,
    *inductor.DEFECTS,
    *export.DEFECTS,
)
