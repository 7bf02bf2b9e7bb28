"""unfold (im2col), fold (col2im) and their gradients, for 1 to 3 spatial axes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stridewise.oracle.arrays.accumulation import Array, accumulator, round_to
from stridewise.oracle.arrays.arguments import Checks, GradientRule, Padding, PerAxis, is_integer, is_sequence
from stridewise.oracle.arrays.sliding import Ints, Window, add_patches, patches
from stridewise.oracle.errors import DOCUMENTED, Rule
from stridewise.oracle.limits import check_size


class UnfoldRule(Rule):
    TYPES = (
        "UNFOLD-1",
        "input is a numeric array, and kernel_size, dilation, padding and stride are each an integer or one "
        "integer for each of 1 to 3 spatial axes (padding may be one pair per axis)",
    )
    RANK = "UNFOLD-2", "input has the shape (N, C, *spatial) or (C, *spatial)"
    EMPTY = "UNFOLD-3", "no axis of input is empty, except the batch"
    KERNEL = "UNFOLD-4", "kernel_size is at least 1"
    STRIDE = "UNFOLD-5", "stride is at least 1"
    DILATION = "UNFOLD-6", "dilation is at least 1"
    PADDING = "UNFOLD-7", "padding is not negative"
    FITS = "UNFOLD-8", "the dilated kernel fits into the padded input"


def unfold(
    input: ArrayLike, kernel_size: PerAxis, dilation: PerAxis = 1, padding: Padding = 0, stride: PerAxis = 1
) -> Array:
    """Copy each window of `input` (N, C, *spatial) into a column of (N, C * prod(kernel_size), windows).

        result[n, (c, k), p] = input[n, c, p * stride + k * dilation - padding], or 0 outside the input

    Tap k and position p have one index for each spatial axis, and are flattened in row-major order.
    The number of spatial axes is `len(kernel_size)`, or 2 for an integer. N may be absent.
    """
    checks = Checks(UnfoldRule.TYPES)
    image = checks.array("input", input)
    shape = None if image is None else image.shape
    window, positions, result_shape = _check_unfold(checks, shape, kernel_size, dilation, padding, stride)
    assert image is not None
    return patches(image, window, positions).copy().reshape(result_shape)


class FoldRule(Rule):
    TYPES = (
        "FOLD-1",
        "input is a numeric array, and output_size, kernel_size, dilation, padding and stride are each an "
        "integer or one integer for each of 1 to 3 spatial axes (padding may be one pair per axis)",
    )
    RANK = "FOLD-2", "input has the shape (N, rows, blocks) or (rows, blocks)", DOCUMENTED
    EMPTY = "FOLD-3", "no axis of input is empty, except the batch"
    KERNEL = "FOLD-4", "kernel_size is at least 1"
    STRIDE = "FOLD-5", "stride is at least 1"
    DILATION = "FOLD-6", "dilation is at least 1"
    PADDING = "FOLD-7", "padding is not negative"
    FITS = "FOLD-8", "the dilated kernel fits into the padded output"
    OUTPUT_SIZE = "FOLD-9", "output_size is at least 1"
    ROWS = "FOLD-10", "the number of input rows is a multiple of the product of kernel_size", DOCUMENTED
    BLOCKS = "FOLD-11", "input has one block for each position of the kernel in the padded output", DOCUMENTED


def fold(
    input: ArrayLike,
    output_size: PerAxis,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    stride: PerAxis = 1,
) -> Array:
    """Add each column of `input` (N, C * prod(kernel_size), windows) to its window of (N, C, *output_size).

        result[n, c, i] = sum of input[n, (c, k), p] over k, p with p * stride + k * dilation - padding = i

    The number of spatial axes is the length of `output_size` or `kernel_size`, else 2. N may be absent.
    """
    checks = Checks(FoldRule.TYPES)
    columns = checks.array("input", input)
    rank = checks.rank(output_size=output_size, kernel_size=kernel_size)
    extents = checks.positive(FoldRule.OUTPUT_SIZE, "output_size", output_size, rank)
    window = checks.window(kernel_size, stride, dilation, padding, rank)
    fits = checks.fits(FoldRule.FITS, window, extents)
    positions = window.positions(extents) if fits and window.stride else ()
    shape, taps = () if columns is None else columns.shape, math.prod(window.kernel)
    if columns is not None and checks.require(FoldRule.RANK, len(shape) in (2, 3), input_shape=shape):
        rows, blocks = shape[-2:]
        checks.require(FoldRule.EMPTY, rows and blocks, input_shape=shape)
        checks.require(FoldRule.ROWS, rows % taps == 0, rows=rows, kernel_size=window.kernel)
        if positions and blocks:
            checks.require(
                FoldRule.BLOCKS, blocks == math.prod(positions), blocks=blocks, positions=positions
            )
    checks.finish()
    assert columns is not None
    leading = (*shape[:-2], shape[-2] // taps)
    return _sum_windows(columns, leading + extents, window, positions)


def unfold_backward(
    grad_output: ArrayLike,
    input_shape: Sequence[int],
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    stride: PerAxis = 1,
) -> Array:
    """Return the gradient of `unfold` for an input of `input_shape`, by folding `grad_output`."""
    checks = Checks(UnfoldRule.TYPES)
    grad = checks.array("grad_output", grad_output)
    shape = _as_shape(input_shape)
    if shape is None:
        checks.wrong_type("input_shape", input_shape)
    window, positions, result_shape = _check_unfold(checks, shape, kernel_size, dilation, padding, stride)
    assert grad is not None
    assert shape is not None
    GradientRule.OUTPUT.require(grad.shape == result_shape, grad_shape=grad.shape, result_shape=result_shape)
    return _sum_windows(grad, shape, window, positions)


def fold_backward(
    grad_output: ArrayLike,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    stride: PerAxis = 1,
) -> Array:
    """Return the gradient of `fold` for its input, by calling `unfold` on `grad_output`."""
    return unfold(grad_output, kernel_size, dilation, padding, stride)


@np.errstate(all="ignore")
def tensor_unfold_backward(
    grad_output: ArrayLike, input_shape: Sequence[int], dimension: int, size: int, step: int
) -> Array:
    """The gradient of `Tensor.unfold(dimension, size, step)` with respect to a tensor of `input_shape`."""
    checks = Checks(GradientRule.OUTPUT)
    grad = checks.array("grad_output", grad_output)
    shape = _as_shape(input_shape)
    extents = shape or (1,)  # PyTorch unfolds a scalar as one element, and drops the axis of windows.
    valid = (
        shape is not None
        and all(map(is_integer, (dimension, size, step)))
        and -len(extents) <= dimension < len(extents)
        and 0 <= size <= extents[dimension]
        and step >= 1
    )
    checks.require(
        GradientRule.TENSOR_UNFOLD, valid, input_shape=input_shape, dimension=dimension, size=size, step=step
    )
    checks.finish()
    assert grad is not None
    assert shape is not None
    axis, size, step = int(dimension) % len(extents), int(size), int(step)
    count = (extents[axis] - size) // step + 1 if shape else 1
    unfolded = (*extents[:axis], count, *extents[axis + 1 :], size)
    result_shape = unfolded if shape else (size,)
    GradientRule.OUTPUT.require(grad.shape == result_shape, grad_shape=grad.shape, result_shape=result_shape)
    check_size(extents)
    total = np.zeros(extents, accumulator(grad.dtype))
    columns = np.moveaxis(grad.reshape(unfolded), axis, -1)
    add_patches(np.moveaxis(total, axis, -1), columns, Window((size,), (step,), (1,), ((0, 0),)), (count,))
    return round_to(total, grad.dtype).reshape(shape)


@np.errstate(all="ignore")
def _sum_windows(columns: Array, shape: Ints, window: Window, positions: Ints) -> Array:
    check_size(shape)
    total = np.zeros(shape, accumulator(columns.dtype))
    add_patches(total, columns, window, positions)
    return round_to(total, columns.dtype)


def _check_unfold(
    checks: Checks, shape: Ints | None, kernel_size: Any, dilation: Any, padding: Any, stride: Any
) -> tuple[Window, Ints, Ints]:
    """Check unfold's arguments. Return the window, the number of windows per axis, and the result's shape."""
    rank = checks.rank(kernel_size=kernel_size)
    extents = checks.image(shape, rank)
    window = checks.window(kernel_size, stride, dilation, padding, rank)
    checks.fits(UnfoldRule.FITS, window, extents)
    checks.finish()
    assert shape is not None
    positions = window.positions(extents)
    *batch, channels = shape[:-rank]
    return window, positions, (*batch, channels * math.prod(window.kernel), math.prod(positions))


def _as_shape(value: object) -> Ints | None:
    if is_sequence(value) and all(is_integer(extent) and extent >= 0 for extent in value):
        return tuple(map(int, value))
    return None
