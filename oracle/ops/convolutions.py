"""Runs convolutions on strided tensors in any layout. The rules and formulas are in arrays/convolution.py."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stridewise.case.dtypes import FLOATS, Array
from stridewise.case.layouts import plain_layout
from stridewise.case.strides import format_strides, is_contiguous, suggested_format
from stridewise.oracle.arrays import convolution
from stridewise.oracle.errors import UndefinedBehavior
from stridewise.oracle.ops.gradient import Gradient, require_plain_layouts
from stridewise.oracle.ops.layouts import in_layout
from stridewise.oracle.strided.storage import Strided, StridePromise

UNDEFINED = ("A convolution in a Case has a weight that is not finite: kernels may multiply it by padding.",)


def _in_promised_format(values: Array, operands: tuple[Strided, Strided]) -> Strided:
    """Make a 2-D convolution's result: channels_last if the input or weight is, and else contiguous.

    A backend may give other strides if the convolution is not 2-D, or an operand's format is unclear.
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
    image = in_layout(input.array, layout, plain_layout("NC", rank))
    kernel = in_layout(weight.array, kernel_layout, plain_layout(kernel_axes, rank))
    values = function(image, kernel, None if bias is None else bias.array, **attributes)
    if input.dtype in FLOATS and not np.isfinite(kernel).all():
        raise UndefinedBehavior("a weight of a convolution is not finite")
    # A layout or uneven padding takes several calls in PyTorch, so no strides are promised.
    if layout or kernel_layout or np.asarray(attributes["padding"], object).ndim > 1:
        return Strided.unpromised(in_layout(values, plain_layout("NC", rank), layout))
    return _in_promised_format(values, (input, weight))


conv = partial(_convolve, convolution.conv, "OI")
conv_transpose = partial(_convolve, convolution.conv_transpose, "IO")


def _gradient(backward: Callable[..., tuple[Array, ...]]) -> Gradient:
    def on_tensors(
        gradient: Array, input: Strided, weight: Strided, bias: Strided | None, **attributes: Any
    ) -> tuple[Array, ...]:
        require_plain_layouts({name: attributes.pop(name) for name in ("layout", "kernel_layout")})
        return backward(gradient, input.array, weight.array, **attributes)[: 2 if bias is None else 3]

    saved = dict.fromkeys(("input", "weight", "bias"), ("input", "weight"))
    return Gradient(backward=on_tensors, saves=lambda a: saved)


GRADIENTS = {
    "conv": _gradient(convolution.conv_backward),
    "conv_transpose": _gradient(convolution.conv_transpose_backward),
}
