"""Defects of torch.compile and torch.export."""

from stridewise.backends.known import KnownDefect
from stridewise.backends.torch.defects import (
    export,
    functionalization,
    inductor,
    scalar_inputs,
    shared_inputs,
    tracing,
)

DEFECTS: tuple[KnownDefect, ...] = (
    *tracing.DEFECTS,
    *scalar_inputs.DEFECTS,
    *functionalization.DEFECTS,
    *shared_inputs.DEFECTS,
    *inductor.DEFECTS,
    *export.DEFECTS,
)
