"""unfold (im2col), fold (col2im) and their gradients, for 1 to 3 spatial axes."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from stridewise.oracle.arrays import array_rules as rules
from stridewise.oracle.arrays.accumulation import Array, accumulator, narrow
from stridewise.oracle.arrays.arguments import Checks, Padding, PerAxis, is_integer, is_sequence
from stridewise.oracle.arrays.sliding import Ints, Window, add_patches, patches
from stridewise.oracle.limits import check_size


def unfold(
    input: ArrayLike, kernel_size: PerAxis, dilation: PerAxis = 1, padding: Padding = 0, stride: PerAxis = 1
) -> Array:
    """Copy each window of (N, C, *spatial) into a column of (N, C * prod(kernel_size), blocks).

    The number of spatial axes is `len(kernel_size)`, or 2 for an integer. N may be absent.
    """
    checks = Checks(rules.UNFOLD_TYPES)
    image = checks.array("input", input)
    shape = None if image is None else image.shape
    window, positions, result_shape = _check_unfold(checks, shape, kernel_size, dilation, padding, stride)
    assert image is not None
    return patches(image, window, positions).copy().reshape(result_shape)


def fold(
    input: ArrayLike,
    output_size: PerAxis,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    stride: PerAxis = 1,
) -> Array:
    """Sum the columns of (N, C * prod(kernel_size), blocks) into their windows of (N, C, *output_size).

    The number of spatial axes is the length of `output_size` or `kernel_size`, else 2. N may be absent.
    """
    checks = Checks(rules.FOLD_TYPES)
    columns = checks.array("input", input)
    rank = checks.rank(output_size=output_size, kernel_size=kernel_size)
    extents = checks.positive(rules.FOLD_OUTPUT_SIZE, "output_size", output_size, rank)
    window = Window(
        checks.positive(rules.FOLD_KERNEL, "kernel_size", kernel_size, rank),
        checks.positive(rules.FOLD_STRIDE, "stride", stride, rank),
        checks.positive(rules.FOLD_DILATION, "dilation", dilation, rank),
        checks.padding(rules.FOLD_PADDING, padding, rank),
    )
    fits = checks.fits(rules.FOLD_FITS, window, extents)
    positions = window.positions(extents) if fits and window.stride else ()
    if columns is not None and checks.require(
        rules.FOLD_RANK, columns.ndim in (2, 3), input_shape=columns.shape
    ):
        rows, blocks = columns.shape[-2:]
        checks.require(rules.FOLD_EMPTY, rows and blocks, input_shape=columns.shape)
        checks.require(
            rules.FOLD_ROWS, rows % math.prod(window.kernel) == 0, rows=rows, kernel_size=window.kernel
        )
        if positions and blocks:
            checks.require(
                rules.FOLD_BLOCKS, blocks == math.prod(positions), blocks=blocks, positions=positions
            )
    checks.finish()
    assert columns is not None
    leading = (*columns.shape[:-2], columns.shape[-2] // math.prod(window.kernel))
    return _sum_windows(columns, leading + extents, window, positions)


def unfold_backward(
    grad_output: ArrayLike,
    input_shape: Sequence[int],
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    stride: PerAxis = 1,
) -> Array:
    """The gradient of `unfold` with respect to an input of `input_shape`: a fold."""
    checks = Checks(rules.UNFOLD_TYPES)
    grad = checks.array("grad_output", grad_output)
    shape = _as_shape(input_shape)
    if shape is None:
        checks.wrong_type("input_shape", input_shape)
    window, positions, result_shape = _check_unfold(checks, shape, kernel_size, dilation, padding, stride)
    assert grad is not None
    assert shape is not None
    rules.GRAD_OUTPUT.require(grad.shape == result_shape, grad_shape=grad.shape, result_shape=result_shape)
    return _sum_windows(grad, shape, window, positions)


def fold_backward(
    grad_output: ArrayLike,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    stride: PerAxis = 1,
) -> Array:
    """The gradient of `fold` with respect to its input: an unfold, whose rules apply."""
    return unfold(grad_output, kernel_size, dilation, padding, stride)


@np.errstate(all="ignore")
def tensor_unfold_backward(
    grad_output: ArrayLike, input_shape: Sequence[int], dimension: int, size: int, step: int
) -> Array:
    """The gradient of `Tensor.unfold(dimension, size, step)` with respect to a tensor of `input_shape`."""
    checks = Checks(rules.GRAD_OUTPUT)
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
        rules.GRAD_TENSOR_UNFOLD, valid, input_shape=input_shape, dimension=dimension, size=size, step=step
    )
    checks.finish()
    assert grad is not None
    assert shape is not None
    axis, size, step = int(dimension) % len(extents), int(size), int(step)
    count = (extents[axis] - size) // step + 1 if shape else 1
    unfolded = (*extents[:axis], count, *extents[axis + 1 :], size)
    result_shape = unfolded if shape else (size,)
    rules.GRAD_OUTPUT.require(grad.shape == result_shape, grad_shape=grad.shape, result_shape=result_shape)
    check_size(extents)
    total = np.zeros(extents, accumulator(grad.dtype))
    columns = np.moveaxis(grad.reshape(unfolded), axis, -1)
    add_patches(np.moveaxis(total, axis, -1), columns, Window((size,), (step,), (1,), ((0, 0),)))
    return narrow(total, grad.dtype).reshape(shape)


@np.errstate(all="ignore")
def _sum_windows(columns: Array, shape: Ints, window: Window, positions: Ints) -> Array:
    check_size(shape)
    total = np.zeros(shape, accumulator(columns.dtype))
    add_patches(total, columns.reshape(shape[: -len(positions)] + window.kernel + positions), window)
    return narrow(total, columns.dtype)


def _check_unfold(
    checks: Checks,
    shape: Ints | None,
    kernel_size: PerAxis,
    dilation: PerAxis,
    padding: Padding,
    stride: PerAxis,
) -> tuple[Window, Ints, Ints]:
    """The window, its positions on each axis, and the shape of the result."""
    rank = checks.rank(kernel_size=kernel_size)
    extents = checks.image(rules.UNFOLD_RANK, rules.UNFOLD_EMPTY, shape, rank)
    window = Window(
        checks.positive(rules.UNFOLD_KERNEL, "kernel_size", kernel_size, rank),
        checks.positive(rules.UNFOLD_STRIDE, "stride", stride, rank),
        checks.positive(rules.UNFOLD_DILATION, "dilation", dilation, rank),
        checks.padding(rules.UNFOLD_PADDING, padding, rank),
    )
    checks.fits(rules.UNFOLD_FITS, window, extents)
    checks.finish()
    assert shape is not None
    positions = window.positions(extents)
    *batch, channels = shape[:-rank]
    return window, positions, (*batch, channels * math.prod(window.kernel), math.prod(positions))


def _as_shape(value: object) -> Ints | None:
    if is_sequence(value) and all(is_integer(extent) and extent >= 0 for extent in value):
        return tuple(map(int, value))
    return None
