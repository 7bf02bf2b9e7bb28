"""The array functions and their gradients, as steps on strided tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stridewise.case.dtypes import FLOATS, Array
from stridewise.case.layouts import plain_layout
from stridewise.case.strides import format_strides, is_contiguous, suggested_format
from stridewise.oracle.arrays import convolution, layout, pooling, windows
from stridewise.oracle.errors import UndefinedBehavior
from stridewise.oracle.strided.rules import (
    UpstreamRule,
)
from stridewise.oracle.strided.storage import Strided, StridePromise


def _unpromised(values: Array) -> Strided:
    result = Strided.holding(values)
    result.storage.promise = StridePromise.NONE
    return result


def _in_layout(values: Array, src: str | None, dst: str | None) -> Array:
    return layout.layout_transform(values, src, dst) if src and dst else values


def on_elements(function: Callable[..., Array], input: Strided, **attributes: Any) -> Strided:
    """An array function as a step. Nothing is promised about the strides of its result."""
    return _unpromised(function(input.array, **attributes))


def _pool(function: Callable[..., Array], input: Strided, layout: str | None, **attributes: Any) -> Strided:
    plain = plain_layout("NC", len(attributes["kernel_size"]))
    values = function(_in_layout(input.array, layout, plain), **attributes)
    return _unpromised(_in_layout(values, plain, layout))


def _in_promised_format(values: Array, operands: tuple[Strided, Strided]) -> Strided:
    """Lay out a 2-D convolution's result: channels_last if an operand is so, else contiguous.

    Nothing is promised unless each operand is packed in the format that its strides suggest.
    """
    formats = [suggested_format(*operand.geometry) for operand in operands]
    packed = all(is_contiguous(*o.geometry, name) for o, name in zip(operands, formats, strict=True))
    if values.ndim != 4 or operands[1].rank != 4 or not values.size or not packed:
        return _unpromised(values)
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
    if input.dtype in FLOATS and not np.isfinite(kernel).all():
        raise UndefinedBehavior("a weight of a convolution is not finite")
    # With a layout or uneven padding it is no longer one call of PyTorch's.
    if layout or kernel_layout or np.asarray(attributes["padding"], object).ndim > 1:
        return _unpromised(_in_layout(values, plain_layout("NC", rank), layout))
    return _in_promised_format(values, (input, weight))


max_pool = partial(_pool, pooling.max_pool)
avg_pool = partial(_pool, pooling.avg_pool)
conv = partial(_convolve, convolution.conv, "OI")
conv_transpose = partial(_convolve, convolution.conv_transpose, "IO")


def backward(
    forward: str, output: Strided, upstream: Strided, input: Strided, **others: Any
) -> tuple[Strided, ...]:
    """The gradient of each tensor operand of the operation `forward`."""
    UpstreamRule.SHAPE.require(upstream.shape == output.shape, upstream=upstream.shape, output=output.shape)
    UpstreamRule.DTYPE.require(
        upstream.dtype == output.dtype in FLOATS, upstream=upstream.dtype, output=output.dtype
    )
    gradient = upstream.array
    if forward == "unfold":
        return (_unpromised(windows.unfold_backward(gradient, input.shape, **others)),)
    if forward == "tensor_unfold":
        return (_unpromised(windows.tensor_unfold_backward(gradient, input.shape, **others)),)
    if forward == "fold":
        del others["output_size"]
        return (_unpromised(windows.fold_backward(gradient, **others)),)
    weight, bias = others.pop("weight"), others.pop("bias")
    layouts = others.pop("layout"), others.pop("kernel_layout")
    if any(layouts):
        raise NotImplementedError("gradients are modelled in PyTorch's layout only")
    gradients = convolution.conv_transpose_backward(gradient, input.array, weight.array, **others)
    return tuple(map(_unpromised, gradients[: 2 if bias is None else 3]))
