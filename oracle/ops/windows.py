"""Runs max_pool and avg_pool on strided tensors, and lists the gradients of all pools, unfold and fold."""

from collections.abc import Callable
from functools import partial
from typing import Any

from stridewise.case.dtypes import Array
from stridewise.case.layouts import plain_layout
from stridewise.case.strides import Sizes
from stridewise.oracle.arrays import pooling, windows
from stridewise.oracle.ops.gradient import Gradient, maximum_backward, require_plain_layouts, saves_input
from stridewise.oracle.ops.layouts import in_layout
from stridewise.oracle.strided.storage import Strided, as_float64


def _pool(function: Callable[..., Array], input: Strided, layout: str | None, **attributes: Any) -> Strided:
    plain = plain_layout("NC", len(attributes["kernel_size"]))
    values = function(in_layout(input.array, layout, plain), **attributes)
    return Strided.unpromised(in_layout(values, plain, layout))


max_pool = partial(_pool, pooling.max_pool)
avg_pool = partial(_pool, pooling.avg_pool)


def divisors(input: Strided, layout: str | None = None, **attributes: Any) -> Array:
    """Return what an average pool, adaptive or not, divides its sums by."""
    plain = plain_layout("NC", len(attributes.get("kernel_size", ())))
    return pooling.averaged_windows(in_layout(input.array, layout, plain), **attributes)[1]


def _average_backward(
    gradient: Array, input: Strided, layout: str | None = None, **attributes: Any
) -> list[Array]:
    require_plain_layouts({"layout": layout})
    return [pooling.average_backward(gradient, input.array, **attributes)]


def _adaptive_maximum(keys: Strided, output_size: Sizes) -> Strided:
    return Strided.holding(pooling.adaptive_max_pool(as_float64(keys), output_size).astype(keys.dtype))


def _unfold_backward(gradient: Array, input: Strided, **window: Any) -> list[Array]:
    return [windows.unfold_backward(gradient, input.shape, **window)]


def _fold_backward(gradient: Array, input: Strided, output_size: Sizes, **window: Any) -> list[Array]:
    return [windows.fold_backward(gradient, **window)]


GRADIENTS = {
    "unfold": Gradient(backward=_unfold_backward),
    "fold": Gradient(backward=_fold_backward),
    "max_pool": Gradient(backward=partial(maximum_backward, max_pool), saves=saves_input),
    "adaptive_max_pool": Gradient(backward=partial(maximum_backward, _adaptive_maximum), saves=saves_input),
    "avg_pool": Gradient(backward=_average_backward, saves=saves_input),
    "adaptive_avg_pool": Gradient(backward=_average_backward, saves=saves_input),
}
