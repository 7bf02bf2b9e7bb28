"""Describes how gradients flow through an operation. The modules beside this one hold the descriptions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stridewise.case.dtypes import FLOATS, Array
from stridewise.oracle.errors import DOCUMENTED, Rule, UndefinedBehavior
from stridewise.oracle.strided.storage import Strided

Arguments = dict[str, Any]


class UpstreamRule(Rule):
    DTYPE = "UPSTREAM-1", "an upstream gradient has the floating dtype of the output", DOCUMENTED
    SHAPE = "UPSTREAM-2", "an upstream gradient has the shape of the output", DOCUMENTED


@dataclass(frozen=True)
class Gradient:
    """How to differentiate one operation and its in-place form. Each function gets the step's arguments.

    An operation that only moves elements needs none of this, since gradients move back the same way.
    """

    # For element-wise arithmetic: the derivative of the result by each operand.
    partials: Callable[[Arguments], Mapping[str, Array | float]] | None = None
    # For a window or a convolution: takes the result's gradient first, and returns that of each tensor.
    backward: Callable[..., Sequence[Array]] | None = None
    # The arguments that autograd saves for the gradient of each operand. Nothing may write them later.
    saves: Callable[[Arguments], Mapping[str, tuple[str, ...]]] = lambda arguments: {}
    saves_result: bool = False
    # Raises UndefinedBehavior for a call that autograd refuses, or for which it does not give the derivative.
    check: Callable[[Arguments], None] = lambda arguments: None


def require_gradient(holds: object, problem: str) -> None:
    if not holds:
        raise UndefinedBehavior(f"the program has no certain gradient: {problem}")


def check_upstream(upstream: Strided, output: Strided) -> None:
    """Raise InvalidArgument unless `upstream` can serve as the gradient of `output`."""
    UpstreamRule.SHAPE.require(upstream.shape == output.shape, upstream=upstream.shape, output=output.shape)
    is_alike = upstream.dtype == output.dtype in FLOATS
    UpstreamRule.DTYPE.require(is_alike, upstream=upstream.dtype, output=output.dtype)
