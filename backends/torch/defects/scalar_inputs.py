"""Defects of Dynamo with inputs that have no axes."""

from stridewise.backends.known import KnownDefect
from stridewise.backends.torch.defects.entries import COMPILE, WRONG_ELEMENTS, seen_on
from stridewise.backends.torch.defects.lineage import Use, some_write


def _is_on_a_float64_scalar_input(write: Use) -> bool:
    tensor, is_input = write.event.input, not (write.target.maker or write.target.views)
    return is_input and tensor.rank == 0 and tensor.dtype == "float64" and write.op != "setitem"


DEFECTS = seen_on(
    COMPILE,
    KnownDefect(
        id="A36",
        cause="Dynamo takes a float64 input without axes for a Python float, and drops a write to it.",
        applies=some_write(_is_on_a_float64_scalar_input),
        symptoms=WRONG_ELEMENTS,
    ),
)
