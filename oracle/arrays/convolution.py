"""Convolution, its transpose, and the transpose's gradients, for 1 to 3 spatial axes."""

import math

import numpy as np
from numpy.typing import ArrayLike

from stridewise.oracle.arrays import array_rules as rules
from stridewise.oracle.arrays.accumulation import Array, is_floating, narrow, widen
from stridewise.oracle.arrays.arguments import Checks, Padding, PerAxis
from stridewise.oracle.arrays.convolution_checks import Convolution, check_conv, check_conv_transpose
from stridewise.oracle.arrays.sliding import Ints, patches, phases
from stridewise.oracle.limits import check_products, check_size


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
    """Each element of input (N, C_in, *spatial) adds a scaled copy of its kernels to the output.

    weight is (C_in, C_out / groups, *kernel), and gives the number of spatial axes. N may be absent.
    """
    call = check_conv_transpose(input, weight, bias, stride, padding, output_padding, groups, dilation)
    rank = len(call.window.kernel)
    positions = call.input.shape[-rank:]
    product_shape = call.result_shape[:-rank] + positions
    check_size(call.result_shape)
    check_size(product_shape)
    check_size(call.window.kernel)
    check_products(call.input.size * math.prod(call.weight.shape[1:]))
    image, matrices = _by_group(widen(call.input), call), _tap_matrices(call)
    # With one input channel per group the matrix product is an outer product, at which matmul is slow.
    multiply = np.multiply if matrices.shape[-1] == 1 else np.matmul
    total = np.zeros(call.result_shape, image.dtype)
    # Going tap by tap keeps memory small. Summing each phase apart makes the additions contiguous.
    product = np.empty(product_shape, image.dtype)
    grouped_product = _by_group(product, call)
    for phase, phase_taps in phases(call.window, positions, call.result_shape[-rank:]):
        partial = np.zeros(total[phase].shape, total.dtype)
        for tap, at, on in phase_taps:
            multiply(matrices[tap], image, out=grouped_product)
            target = partial[on]
            target += product[at]
        total[phase] = partial
    return _finish(total, call)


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
    """Each output element is the dot product of a kernel with one window of input (N, C_in, *spatial).

    weight is (C_out, C_in / groups, *kernel), and gives the number of spatial axes. N may be absent.
    """
    call = check_conv(input, weight, bias, stride, padding, dilation, groups)
    check_size(call.result_shape)
    columns = _columns(widen(call.input), call, call.result_shape[-len(call.window.kernel) :])
    return _finish((_weight_matrices(call) @ columns).reshape(call.result_shape), call)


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
    call = check_conv_transpose(input, weight, None, stride, padding, output_padding, groups, dilation)
    grad = widen(_upstream_gradient(grad_output, call))
    columns = _columns(grad, call, call.input.shape[-len(call.window.kernel) :])
    d_input = _weight_matrices(call).conj() @ columns
    d_weight = np.zeros_like(call.weight, grad.dtype, order="C")
    for sample, sample_columns in zip(_by_group(widen(call.input), call).conj(), columns, strict=True):
        d_weight += (sample @ sample_columns.mT).reshape(d_weight.shape)
    d_bias = _by_group(grad, call).sum(axis=(0, -1))
    dtype = call.input.dtype
    return (
        narrow(d_input.reshape(call.input.shape), dtype),
        narrow(d_weight, dtype),
        narrow(d_bias.reshape(-1), dtype),
    )


def _weight_matrices(call: Convolution) -> Array:
    """(groups, weight.shape[0] / groups, weight.shape[1] * taps)."""
    return widen(call.weight).reshape(call.groups, len(call.weight) // call.groups, -1)


def _tap_matrices(call: Convolution) -> Array:
    """(*kernel, groups, weight.shape[1], weight.shape[0] / groups)."""
    grouped = call.weight.reshape(call.groups, -1, *call.weight.shape[1:])
    return widen(grouped.transpose(*range(3, grouped.ndim), 0, 2, 1))


def _by_group(image: Array, call: Convolution) -> Array:
    """(N, groups, channels / groups, elements), with N = 1 for an unbatched image."""
    rank = len(call.window.kernel)
    return image.reshape(
        -1, call.groups, image.shape[-rank - 1] // call.groups, math.prod(image.shape[-rank:])
    )


def _columns(image: Array, call: Convolution, positions: Ints) -> Array:
    """The unfolded image: (N, groups, weight.shape[1] * taps, positions)."""
    rows = math.prod(call.weight.shape[1:])
    return patches(image, call.window, positions).reshape(-1, call.groups, rows, math.prod(positions))


def _finish(total: Array, call: Convolution) -> Array:
    if call.bias is not None:
        total += widen(call.bias).reshape(-1, *[1] * len(call.window.kernel))
    return narrow(total, call.input.dtype)


def _upstream_gradient(grad_output: ArrayLike, call: Convolution) -> Array:
    checks = Checks(rules.GRAD_OUTPUT)
    grad, dtype = checks.array("grad_output", grad_output), call.input.dtype
    checks.finish()
    assert grad is not None
    rules.GRAD_OUTPUT.require(
        grad.shape == call.result_shape
        and (grad.dtype == dtype or (is_floating(grad.dtype) and is_floating(dtype))),
        grad_shape=grad.shape,
        grad_dtype=grad.dtype,
        result_shape=call.result_shape,
        result_dtype=dtype,
    )
    # Autograd converts an upstream gradient to the result's dtype first.
    return grad if grad.dtype == dtype else narrow(widen(grad), dtype)
