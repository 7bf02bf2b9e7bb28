"""Convolution, its transpose, and their gradients, for 1 to 3 spatial axes."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stridewise.oracle.arrays.accumulation import Array, is_floating, round_to, widen
from stridewise.oracle.arrays.arguments import Checks, GradientRule, Padding, PerAxis
from stridewise.oracle.arrays.convolution_checks import ZERO_EXTENT, Convolution
from stridewise.oracle.arrays.sliding import Ints, add_patches, patches, phases
from stridewise.oracle.errors import DOCUMENTED, Rule
from stridewise.oracle.limits import check_products, check_size


class ConvTransposeRule(Rule):
    TYPES = (
        "CONVT-1",
        "input, weight and bias are numeric arrays, groups is an integer, and stride, padding, "
        "output_padding and dilation are each one integer or one per spatial axis (padding may be pairs)",
    )
    RANK = (
        "CONVT-2",
        "weight has the shape (C_in, C_out / groups, *kernel) with 1 to 3 kernel axes, and input has as "
        "many axes as weight or, unbatched, one fewer",
        DOCUMENTED,
    )
    EMPTY = "CONVT-3", "no spatial axis of input is empty"
    WEIGHT = "CONVT-4", "no axis of weight is empty"
    STRIDE = "CONVT-5", "stride is at least 1"
    DILATION = "CONVT-6", "dilation is at least 1"
    PADDING = "CONVT-7", "padding is not negative"
    GROUPS = "CONVT-8", "groups is at least 1 and divides weight.shape[0]", DOCUMENTED
    CHANNELS = "CONVT-9", "input has weight.shape[0] channels", DOCUMENTED
    BIAS = "CONVT-10", "bias, if given, has the shape (weight.shape[1] * groups,)", DOCUMENTED
    DTYPE = "CONVT-11", "input and weight have the same dtype, which is not bool"
    OUTPUT_PADDING = "CONVT-12", "0 <= output_padding < max(stride, dilation) on every axis"
    OUTPUT_SIZE = "CONVT-13", "padding removes no more than the whole output on any axis"


@np.errstate(all="ignore")
def conv_transpose(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Array:
    """Compute a transposed convolution: each element of `input` adds a scaled kernel to the result.

        result[n, (g, o), i] = bias[(g, o)] + sum of input[n, (g, c), p] * weight[(g, c), o, k]
                               over c, k, p with p * stride + k * dilation - padding = i
        extent = (input extent - 1) * stride + (kernel - 1) * dilation + 1 + output_padding - 2 * padding

    `input` is (N, C_in, *spatial), where N may be absent, and `weight` is (C_in, C_out / groups, *kernel).
    g is a group, c and o are input and output channels in it, and (g, c) is their flattened index.
    """
    call = Convolution(ConvTransposeRule, input, weight, bias, stride, padding, dilation, groups)
    _check_conv_transpose(call, output_padding)
    positions = call.input.shape[-call.rank :]
    product_shape = call.result_shape[: -call.rank] + positions
    check_size(call.result_shape)
    check_size(product_shape)
    check_size(call.window.kernel)
    check_products(call.input.size * math.prod(call.weight.shape[1:]))
    image, matrices = _by_group(widen(call.input), call), _tap_matrices(call)
    # With one input channel per group the matrix product is an outer product, at which matmul is slow.
    multiply = np.multiply if matrices.shape[-1] == 1 else np.matmul
    total = np.zeros(call.result_shape, image.dtype)
    # Going tap by tap keeps memory small. Summing each slice [r::stride] apart keeps additions contiguous.
    product = np.empty(product_shape, image.dtype)
    grouped_product = _by_group(product, call)
    for phase, phase_taps in phases(call.window, positions, call.result_shape[-call.rank :]):
        partial = np.zeros(total[phase].shape, total.dtype)
        for tap, at, on in phase_taps:
            multiply(matrices[tap], image, out=grouped_product)
            target = partial[on]
            target += product[at]
        total[phase] = partial
    return _add_bias_and_round(total, call)


def _check_conv_transpose(call: Convolution, output_padding: object) -> None:
    checks, window = call.checks, call.window
    extra = checks.per_axis("output_padding", output_padding, call.rank)
    if extra and not checks.require(ConvTransposeRule.OUTPUT_PADDING, min(extra) >= 0, output_padding=extra):
        extra = ()
    if extra and window.stride and window.dilation:
        fits = all(e < max(s, d) for e, s, d in zip(extra, window.stride, window.dilation, strict=True))
        values = {"output_padding": extra, "stride": window.stride, "dilation": window.dilation}
        call.require_of_kernel(ConvTransposeRule.OUTPUT_PADDING, fits, **values)
    output: Ints = ()
    if extra and call.extents and all(window):
        axes = zip(call.extents, extra, *window, strict=True)
        output = tuple([(n - 1) * s + d * (k - 1) + 1 + e - sum(pad) for n, e, k, s, d, pad in axes])
        checks.require(
            ConvTransposeRule.OUTPUT_SIZE, min(output) >= 0, output_size=output, padding=call.padding
        )
        checks.specified(ZERO_EXTENT, 0 not in output, output_size=output)
    call.finish(output)


class ConvRule(Rule):
    TYPES = (
        "CONV-1",
        "input, weight and bias are numeric arrays, groups is an integer, and stride, padding and dilation "
        "are each one integer or one per spatial axis (padding may be pairs)",
    )
    RANK = (
        "CONV-2",
        "weight has the shape (C_out, C_in / groups, *kernel) with 1 to 3 kernel axes, and input has as "
        "many axes as weight or, unbatched, one fewer",
        DOCUMENTED,
    )
    EMPTY = "CONV-3", "no spatial axis of input is empty"
    WEIGHT = "CONV-4", "no axis of weight is empty"
    STRIDE = "CONV-5", "stride is at least 1"
    DILATION = "CONV-6", "dilation is at least 1"
    PADDING = "CONV-7", "padding is not negative"
    GROUPS = "CONV-8", "groups is at least 1 and divides weight.shape[0]", DOCUMENTED
    CHANNELS = "CONV-9", "input has weight.shape[1] * groups channels", DOCUMENTED
    BIAS = "CONV-10", "bias, if given, has the shape (weight.shape[0],)", DOCUMENTED
    DTYPE = "CONV-11", "input and weight have the same dtype, which is not bool"
    FITS = "CONV-12", "the dilated kernel fits into the padded input"


@np.errstate(all="ignore")
def conv(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """Compute a convolution: each result element is the dot product of a kernel with a window of `input`.

        result[n, (g, o), p] = bias[(g, o)] + sum over c, k of
                               input[n, (g, c), p * stride + k * dilation - padding] * weight[(g, o), c, k]

    `input` is (N, C_in, *spatial), where N may be absent, and `weight` is (C_out, C_in / groups, *kernel).
    g is a group, c and o are input and output channels in it, and (g, c) is their flattened index.
    """
    call = Convolution(ConvRule, input, weight, bias, stride, padding, dilation, groups)
    _check_conv(call)
    check_size(call.result_shape)
    columns = _columns(widen(call.input), call, call.result_shape[-call.rank :])
    return _add_bias_and_round((_weight_matrices(call) @ columns).reshape(call.result_shape), call)


def _check_conv(call: Convolution) -> None:
    fits = call.checks.fits(ConvRule.FITS, call.window, call.extents)
    call.finish(call.window.positions(call.extents) if fits and call.window.stride else ())


@np.errstate(all="ignore")
def conv_backward(
    grad_output: ArrayLike, input: ArrayLike, weight: ArrayLike, **attributes: Any
) -> tuple[Array, ...]:
    """Return the gradients of `conv` for input, weight and bias. `attributes` are conv's other arguments."""
    call = Convolution(ConvRule, input, weight, None, **attributes)
    _check_conv(call)
    positions = call.result_shape[-call.rank :]
    grad = _by_group(widen(_upstream_gradient(grad_output, call)), call)
    d_weight = (grad @ _columns(widen(call.input), call, positions).mT).sum(0).reshape(call.weight.shape)
    d_input, d_columns = np.zeros(call.input.shape, grad.dtype), _weight_matrices(call).mT @ grad
    add_patches(d_input, d_columns, call.window, positions)
    return tuple(round_to(each, call.input.dtype) for each in (d_input, d_weight, grad.sum((0, -1)).ravel()))


@np.errstate(all="ignore")
def conv_transpose_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    weight: ArrayLike,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> tuple[Array, Array, Array]:
    """The gradients of `conv_transpose` with respect to its input, weight and bias."""
    call = Convolution(ConvTransposeRule, input, weight, None, stride, padding, dilation, groups)
    _check_conv_transpose(call, output_padding)
    grad = widen(_upstream_gradient(grad_output, call))
    columns = _columns(grad, call, call.input.shape[-call.rank :])
    d_input = _weight_matrices(call).conj() @ columns
    d_weight = np.zeros_like(call.weight, grad.dtype, order="C")
    for sample, sample_columns in zip(_by_group(widen(call.input), call).conj(), columns, strict=True):
        d_weight += (sample @ sample_columns.mT).reshape(d_weight.shape)
    d_bias = _by_group(grad, call).sum(axis=(0, -1))
    dtype = call.input.dtype
    d_input, d_bias = d_input.reshape(call.input.shape), d_bias.reshape(-1)
    return round_to(d_input, dtype), round_to(d_weight, dtype), round_to(d_bias, dtype)


def _weight_matrices(call: Convolution) -> Array:
    """Reshape a weight (A, B, *kernel) to a matrix per group: (groups, A / groups, B * prod(kernel))."""
    return widen(call.weight).reshape(call.groups, len(call.weight) // call.groups, -1)


def _tap_matrices(call: Convolution) -> Array:
    """Rearrange the weight of a conv_transpose to the shape (*kernel, groups, out, in channels)."""
    grouped = call.weight.reshape(call.groups, -1, *call.weight.shape[1:])
    return widen(grouped.transpose(*range(3, grouped.ndim), 0, 2, 1))


def _by_group(image: Array, call: Convolution) -> Array:
    """Reshape an image to (N, groups, channels / groups, pixels), with N = 1 if it is unbatched."""
    channels, *extents = image.shape[-call.rank - 1 :]
    return image.reshape(-1, call.groups, channels // call.groups, math.prod(extents))


def _columns(image: Array, call: Convolution, positions: Ints) -> Array:
    """Unfold an image into one column per window: (N, groups, channels * kernel elements, windows)."""
    rows = math.prod(call.weight.shape[1:])
    return patches(image, call.window, positions).reshape(-1, call.groups, rows, math.prod(positions))


def _add_bias_and_round(total: Array, call: Convolution) -> Array:
    if call.bias is not None:
        total += widen(call.bias).reshape(-1, *[1] * call.rank)
    return round_to(total, call.input.dtype)


def _upstream_gradient(grad_output: ArrayLike, call: Convolution) -> Array:
    checks = Checks(GradientRule.OUTPUT)
    grad, dtype = checks.array("grad_output", grad_output), call.input.dtype
    checks.finish()
    assert grad is not None
    convertible = grad.dtype == dtype or (is_floating(grad.dtype) and is_floating(dtype))
    values = {"grad_shape": grad.shape, "grad_dtype": grad.dtype, "result_shape": call.result_shape}
    GradientRule.OUTPUT.require(grad.shape == call.result_shape and convertible, **values, result_dtype=dtype)
    # Autograd converts an upstream gradient to the result's dtype first.
    return grad if grad.dtype == dtype else round_to(widen(grad), dtype)
