"""Runs the functions of oracle/arrays, such as convolutions and pools, on strided tensors in any layout."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stridewise.case.dtypes import FLOATS, Array
from stridewise.case.layouts import plain_layout
from stridewise.case.strides import Sizes, format_strides, is_contiguous, suggested_format
from stridewise.oracle import arrays
from stridewise.oracle.arrays import convolution, pooling, windows
from stridewise.oracle.errors import UndefinedCall
from stridewise.oracle.ops.gradient import Gradient, maximum_backward, require_gradient, saves_input
from stridewise.oracle.strided.storage import Strided, StridePromise, as_float64

_WEIGHT_NOT_FINITE = UndefinedCall(
    "a weight of a convolution in a Case is not finite: kernels may multiply it by padding"
)


def _in_layout(values: Array, src: str | None, dst: str | None) -> Array:
    """Convert an array from the layout `src`, such as "NHWC", to `dst`. If either is None, do nothing."""
    return arrays.layout.layout_transform(values, src, dst) if src and dst else values


def on_elements(
    function: Callable[..., Array], input: Strided, layout: str | None = None, **attributes: Any
) -> Strided:
    """Call a NumPy function of oracle/arrays on a tensor. A pool's data may be in a `layout` such as NHWC."""
    plain = plain_layout("NC", len(attributes.get("kernel_size", ())))
    values = function(_in_layout(input.array, layout, plain), **attributes)
    return Strided.unpromised(_in_layout(values, plain, layout))


def divisors(input: Strided, layout: str | None = None, **attributes: Any) -> Array:
    """Return what an average pool, adaptive or not, divides its sums by."""
    plain = plain_layout("NC", len(attributes.get("kernel_size", ())))
    return pooling.averaged_windows(_in_layout(input.array, layout, plain), **attributes)[1]


def _in_promised_format(values: Array, operands: tuple[Strided, Strided]) -> Strided:
    """Return a convolution's result `values` as a tensor: channels_last if an operand is, else contiguous.

    Backends may choose any strides unless the convolution is 2-D and each operand is clearly in one format.
    """
    formats = [suggested_format(*operand.geometry) for operand in operands]
    packed = all(is_contiguous(*o.geometry, name) for o, name in zip(operands, formats, strict=True))
    if values.ndim != 4 or operands[1].rank != 4 or not values.size or not packed:
        return Strided.unpromised(values)
    strides = format_strides(values.shape, "channels_last" if "channels_last" in formats else formats[0])
    result = Strided.holding(values, strides, operands)
    # With one channel or one pixel an operand is in both formats, and kernels read it either way.
    decided = "channels_last" not in formats or not all(is_contiguous(*o.geometry) for o in operands)
    promise = StridePromise.FORMAT if decided else StridePromise.NONE
    result.storage.promise = min(result.storage.promise, promise)
    return result


def _convolve(
    function: Callable[..., Array],
    kernel_axes: str,
    input: Strided,
    weight: Strided,
    bias: Strided | None,
    layout: str | None,
    kernel_layout: str | None,
    **attributes: Any,
) -> Strided:
    rank = len(attributes["stride"])
    image = _in_layout(input.array, layout, plain_layout("NC", rank))
    kernel = _in_layout(weight.array, kernel_layout, plain_layout(kernel_axes, rank))
    values = function(image, kernel, None if bias is None else bias.array, **attributes)
    _WEIGHT_NOT_FINITE.raise_if(input.dtype in FLOATS and not np.isfinite(kernel).all())
    # A layout or uneven padding takes several calls in PyTorch, so no strides are promised.
    if layout or kernel_layout or np.asarray(attributes["padding"], object).ndim > 1:
        return Strided.unpromised(_in_layout(values, plain_layout("NC", rank), layout))
    return _in_promised_format(values, (input, weight))


conv = partial(_convolve, convolution.conv, "OI")
conv_transpose = partial(_convolve, convolution.conv_transpose, "IO")


def _without_layouts(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return `attributes` without `layout` and `kernel_layout`. Raise UndefinedBehavior if either was set."""
    layouts = [attributes.pop(name, None) for name in ("layout", "kernel_layout")]
    require_gradient(not any(layouts), "gradients are modelled in PyTorch's layout only")
    return attributes


def _convolution_gradient(backward: Callable[..., tuple[Array, ...]]) -> Gradient:
    def on_tensors(
        gradient: Array, input: Strided, weight: Strided, bias: Strided | None, **attributes: Any
    ) -> tuple[Array, ...]:
        gradients = backward(gradient, input.array, weight.array, **_without_layouts(attributes))
        return gradients[:2] if bias is None else gradients

    saved = dict.fromkeys(("input", "weight", "bias"), ("input", "weight"))
    return Gradient(backward=on_tensors, saves=lambda a: saved)


def _average_backward(gradient: Array, input: Strided, **attributes: Any) -> list[Array]:
    return [pooling.average_backward(gradient, input.array, **_without_layouts(attributes))]


def _adaptive_maximum(keys: Strided, output_size: Sizes) -> Strided:
    return Strided.holding(pooling.adaptive_max_pool(as_float64(keys), output_size).astype(keys.dtype))


def _unfold_backward(gradient: Array, input: Strided, **window: Any) -> list[Array]:
    return [windows.unfold_backward(gradient, input.shape, **window)]


def _fold_backward(gradient: Array, input: Strided, output_size: Sizes, **window: Any) -> list[Array]:
    return [windows.fold_backward(gradient, **window)]


_maximum = partial(on_elements, pooling.max_pool)
GRADIENTS = {
    "conv": _convolution_gradient(convolution.conv_backward),
    "conv_transpose": _convolution_gradient(convolution.conv_transpose_backward),
    "unfold": Gradient(backward=_unfold_backward),
    "fold": Gradient(backward=_fold_backward),
    "max_pool": Gradient(backward=partial(maximum_backward, _maximum), saves=saves_input),
    "adaptive_max_pool": Gradient(backward=partial(maximum_backward, _adaptive_maximum), saves=saves_input),
    "avg_pool": Gradient(backward=_average_backward, saves=saves_input),
    "adaptive_avg_pool": Gradient(backward=_average_backward, saves=saves_input),
}
