"""Defines `Gradient`, with which the other modules of ops/ say how to differentiate their operations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stridewise.case.dtypes import FLOATS, Array
from stridewise.oracle.arrays.accumulation import round_to, widen
from stridewise.oracle.errors import DOCUMENTED, Rule, UndefinedBehavior
from stridewise.oracle.strided.storage import Strided, as_float64

Arguments = dict[str, Any]


class UpstreamRule(Rule):
    DTYPE = "UPSTREAM-1", "an upstream gradient has the floating dtype of the output", DOCUMENTED
    SHAPE = "UPSTREAM-2", "an upstream gradient has the shape of the output", DOCUMENTED


@dataclass(frozen=True)
class Gradient:
    """Holds the functions that differentiate one operation, such as `add`, and its in-place form `add_`."""

    # An operation that only moves elements needs neither `partials` nor `backward`.
    # For element-wise arithmetic: the derivative of the result with respect to each operand.
    partials: Callable[[Arguments], Mapping[str, Array | float]] | None = None
    # For a sum or a maximum: takes the result's gradient first, and returns that of each tensor.
    backward: Callable[..., Sequence[Array]] | None = None
    # The arguments that autograd saves for the gradient of each operand. Nothing may write them later.
    saves: Callable[[Arguments], Mapping[str, tuple[str, ...]]] = lambda arguments: {}
    saves_result: bool = False
    # Raises UndefinedBehavior for a call that autograd refuses, or for which it does not give the derivative.
    check: Callable[[Arguments], None] = lambda arguments: None


def require_gradient(holds: object, problem: str) -> None:
    if not holds:
        raise UndefinedBehavior(f"the program has no certain gradient: {problem}")


def saves_input(arguments: Arguments) -> Mapping[str, tuple[str, ...]]:
    return {"input": ("input",)}


def maximum_backward(
    maximum: Callable[..., Strided], gradient: Array, input: Strided, **attributes: Any
) -> list[Array]:
    """Return the input gradient of `maximum`, a max pool or amax: each gradient goes to the largest element.

    To locate those elements, `maximum` is run on integers that sort as the input does and also encode each
    element's position. If several elements tie for the largest, UndefinedBehavior is raised.
    """
    count = max(input.count, 1)
    ranks = np.unique(as_float64(input), return_inverse=True)[1].reshape(input.shape)
    places = np.arange(input.count).reshape(input.shape)
    last, first = (
        maximum(Strided.holding(np.asarray(ranks * count + order)), **attributes).array.ravel()
        for order in (places, count - 1 - places)
    )
    is_unique = (last >= 0) & (last % count + first % count == count - 1)
    require_gradient(is_unique.all(), "no single element is the largest")
    total = np.bincount(last % count, widen(gradient).ravel(), input.count)
    return [round_to(total.reshape(input.shape), gradient.dtype)]


def check_upstream(upstream: Strided, output: Strided) -> None:
    """Raise InvalidArgument unless the gradient `upstream` has the shape and floating dtype of `output`."""
    UpstreamRule.SHAPE.require(upstream.shape == output.shape, upstream=upstream.shape, output=output.shape)
    is_alike = upstream.dtype == output.dtype in FLOATS
    UpstreamRule.DTYPE.require(is_alike, upstream=upstream.dtype, output=output.dtype)
