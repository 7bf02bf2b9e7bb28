"""Max and average pooling, with fixed or adaptive windows, for 1 to 3 spatial axes."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stridewise.oracle.arrays.accumulation import Array, is_floating, round_to, widen
from stridewise.oracle.arrays.arguments import Checks, Padding, PerAxis, is_integer, is_sequence
from stridewise.oracle.arrays.sliding import Ints, Window, taps
from stridewise.oracle.errors import DOCUMENTED, Rule
from stridewise.oracle.limits import check_size

# For each spatial axis, the part of the image that each window covers.
Ranges = list[list[slice]]


class PoolRule(Rule):
    TYPES = (
        "POOL-1",
        "input is an array of integers or floats, the flags are bools, divisor_override is an integer, and "
        "kernel_size, stride, padding and dilation are each one integer or one for each of 1 to 3 spatial "
        "axes (padding may be pairs)",
    )
    RANK = "POOL-2", "input has the shape (N, C, *spatial) or (C, *spatial)", DOCUMENTED
    EMPTY = "POOL-3", "no axis of input is empty, except the batch"
    KERNEL = "POOL-4", "kernel_size is at least 1"
    STRIDE = "POOL-5", "stride is at least 1"
    DILATION = "POOL-6", "dilation is at least 1", DOCUMENTED
    PADDING = "POOL-7", "padding is not negative", DOCUMENTED
    HALF_KERNEL = "POOL-8", "padding is at most half of kernel_size", DOCUMENTED
    FITS = (
        "POOL-9",
        "the dilated kernel fits into the padded input or, with ceil_mode, overhangs it by less than the "
        "stride",
    )
    AVERAGE_3D = "POOL-10", "the kernel of a 3-D average pool fits into the unpadded input"
    DIVISOR = "POOL-11", "divisor_override is not 0, and needs 2 or 3 spatial axes"


class AdaptivePoolRule(Rule):
    TYPES = (
        "ADAPTIVE-1",
        "input is an array of floats, and output_size has an integer for each of 1 to 3 axes",
    )
    RANK = "ADAPTIVE-2", "input has the shape (N, C, *spatial) or (C, *spatial)", DOCUMENTED
    EMPTY = "ADAPTIVE-3", "no axis of input is empty, except the batch"
    OUTPUT_SIZE = "ADAPTIVE-4", "output_size is not negative"


@np.errstate(all="ignore")
def max_pool(
    input: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Array:
    """Return the maximum of each window of `input` (N, C, *spatial). A window with a NaN gives NaN.

        result[n, c, p] = max over k of input[n, c, p * stride + k * dilation - padding], inside the input

    The number of spatial axes is `len(kernel_size)`, or 2 for an integer. N may be absent.
    """
    image, window, positions = _check_pool(input, kernel_size, stride, padding, dilation, ceil_mode=ceil_mode)
    lowest = -np.inf if is_floating(image.dtype) else np.iinfo(image.dtype).min
    return _reduce_windows(image, window, positions, _keep_larger, lowest)


def _keep_larger(best: Array, candidate: Array) -> None:
    # Not np.maximum, which may choose either of 0.0 and -0.0: PyTorch keeps the first.
    np.copyto(best, candidate, where=(candidate > best) | (candidate != candidate))


@np.errstate(all="ignore")
def avg_pool(
    input: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """Return the mean of each window of `input` (N, C, *spatial). Integer means are rounded towards zero.

        result[n, c, p] = (sum over k of input[n, c, p * stride + k - padding]) / the elements counted

    The number of spatial axes is `len(kernel_size)`, or 2 for an integer. N may be absent.
    Padding is counted if `count_include_pad` is true. `divisor_override`, if given, replaces the count.
    """
    flags = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    image, window, positions = _check_pool(input, kernel_size, stride, padding, 1, **flags)
    # int64 holds neither a large uint64 nor the size of a vast window, so those get Python's integers.
    wide = image.dtype == np.uint64 or (image.dtype.kind in "iu" and math.prod(window.kernel) >= 1 << 63)
    values = image.astype(object) if wide else widen(image)
    total = _reduce_windows(values, window, positions, operator.iadd, 0)
    counted = _ranges(window, positions, image.shape[-len(positions) :], count_include_pad)
    divisor = _divisors(counted, total.dtype, divisor_override)
    if is_floating(image.dtype):
        return round_to(total / divisor, image.dtype)
    floor = total // divisor
    return round_to(np.where((floor < 0) & (floor * divisor != total), floor + 1, floor), image.dtype)


def averaged_windows(image: Array, **attributes: Any) -> tuple[Ranges, Array]:
    """Return an average pool's windows, as a list of slices per axis, and what each sum is divided by."""
    if "output_size" in attributes:
        _, ranges = _check_adaptive(image, **attributes)
        return ranges, _divisors(ranges, np.float64)
    override = attributes.pop("divisor_override")
    _, window, positions = _check_pool(image, dilation=1, **attributes)
    ranges_of = functools.partial(_ranges, window, positions, image.shape[-len(positions) :])
    return ranges_of(False), _divisors(ranges_of(attributes["count_include_pad"]), np.float64, override)


@np.errstate(all="ignore")
def average_backward(grad_output: Array, image: Array, **attributes: Any) -> Array:
    """Return an average pool's input gradient, by sharing each output's gradient out over its window."""
    ranges, divisors = averaged_windows(image, **attributes)
    total = widen(grad_output) / divisors
    for axis, cuts in enumerate(ranges, -len(ranges)):
        shares = np.moveaxis(total, axis, 0)
        spread = np.zeros((image.shape[axis], *shares.shape[1:]))
        for cut, share in zip(cuts, shares, strict=True):
            spread[cut] += share
        total = np.moveaxis(spread, 0, axis)
    return round_to(total, image.dtype)


def adaptive_max_pool(input: ArrayLike, output_size: PerAxis) -> Array:
    """Max-pool `input` (N, C, *spatial) to the spatial size `output_size`. A window with a NaN gives NaN.

        result[n, c, p] = max of input[n, c, floor(p * extent / size) : ceil((p + 1) * extent / size)]

    On each spatial axis, `extent` is the length of the input and `size` is the length of the result.
    The number of spatial axes is `len(output_size)`, or 2 for an integer. N may be absent.
    """
    image, ranges = _check_adaptive(input, output_size)
    return round_to(_reduce_ranges(widen(image), ranges, np.max), image.dtype)


@np.errstate(all="ignore")
def adaptive_avg_pool(input: ArrayLike, output_size: PerAxis) -> Array:
    """Average-pool `input` (N, C, *spatial) to the spatial size `output_size`.

        result[n, c, p] = mean of input[n, c, floor(p * extent / size) : ceil((p + 1) * extent / size)]

    On each spatial axis, `extent` is the length of the input and `size` is the length of the result.
    The number of spatial axes is `len(output_size)`, or 2 for an integer. N may be absent.
    """
    image, ranges = _check_adaptive(input, output_size)
    return round_to(_reduce_ranges(widen(image), ranges, np.sum) / _divisors(ranges, np.float64), image.dtype)


def _reduce_ranges(values: Array, ranges: Ranges, reduce: Callable[..., Array]) -> Array:
    for axis, cuts in enumerate(ranges, -len(ranges)):
        source = np.moveaxis(values, axis, 0)
        check_size((len(cuts), *source.shape[1:]))
        reduced = np.reshape([reduce(source[cut], 0) for cut in cuts], (len(cuts), *source.shape[1:]))
        values = np.moveaxis(reduced, 0, axis)
    return values


def _check_adaptive(input: Any, output_size: Any) -> tuple[Array, Ranges]:
    checks = Checks(AdaptivePoolRule.TYPES)
    image, rank = checks.array("input", input), checks.rank(output_size=output_size)
    if image is not None and not is_floating(image.dtype):
        checks.wrong_type("input", image.dtype)
    extents = checks.image(None if image is None else image.shape, rank)
    sizes = checks.per_axis("output_size", output_size, rank)
    checks.require(AdaptivePoolRule.OUTPUT_SIZE, min(sizes, default=0) >= 0, output_size=sizes)
    checks.finish()
    assert image is not None
    check_size(sizes)
    axes = zip(extents, sizes, strict=True)
    return image, [[slice(p * n // size, -(-(p + 1) * n // size)) for p in range(size)] for n, size in axes]


def _reduce_windows(
    values: Array, window: Window, positions: Ints, update: Callable[[Array, Array], object], initial: float
) -> Array:
    """Reduce each window of `values` to one element, by calls of the in-place `update(so_far, elements)`.

    One axis is reduced at a time, so the work grows with the sum of the kernel's extents and not with their
    product. The last axis goes first, so that a window's elements are visited in row-major order.
    """
    for axis in range(-1, -len(positions) - 1, -1):
        shape = list(values.shape)
        shape[axis] = positions[axis]
        check_size(shape)
        reduced = np.full(shape, initial, values.dtype)
        source, target = values.swapaxes(axis, -1), reduced.swapaxes(axis, -1)
        for _, at, on in taps(window.along(axis), target.shape[-1:], source.shape[-1:]):
            update(target[at], source[on])
        values = reduced
    return values


def _ranges(window: Window, positions: Ints, extents: Ints, include_padding: bool) -> Ranges:
    """Return, for each axis, a list of the slices that an average pool's windows cover.

    The slices reach into the padding only if `include_padding`, and never beyond it, even with ceil_mode.
    """
    ranges = []
    for count, n, kernel, stride, _, (before, after) in zip(positions, extents, *window, strict=True):
        low, high = (-before, n + after) if include_padding else (0, n)
        starts = range(-before, count * stride - before, stride)
        ranges.append([slice(max(start, low), min(start + kernel, high)) for start in starts])
    return ranges


def _divisors(ranges: Ranges, dtype: Any, override: int | None = None) -> Array:
    if override is not None:
        PoolRule.TYPES.require(is_integer(override), divisor_override=override)
        PoolRule.DIVISOR.require(override and len(ranges) > 1, divisor_override=override, axes=len(ranges))
        return np.array(override, dtype)
    counts = [np.array([cut.stop - cut.start for cut in cuts], dtype) for cuts in ranges]
    return functools.reduce(np.multiply.outer, counts)


def _positions(window: Window, extents: Ints, ceil_mode: bool) -> Ints:
    if not ceil_mode:
        return window.positions(extents)
    counts = window.positions(tuple(n + s - 1 for n, s in zip(extents, window.stride, strict=True)))
    # The last window is dropped if it would start beyond the input.
    axes = zip(counts, extents, window.stride, window.padding, strict=True)
    return tuple(count - 1 if (count - 1) * s >= before + n else count for count, n, s, (before, _) in axes)


def _check_pool(
    input: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any, **flags: Any
) -> tuple[Array, Window, Ints]:
    """Check a pool's arguments. Return the image, the window, and the number of windows on each axis."""
    ceil_mode, average = flags["ceil_mode"], "count_include_pad" in flags
    checks = Checks(PoolRule.TYPES, broadcast=True)
    image = checks.array("input", input)
    if image is not None and image.dtype.kind in "bc":
        checks.wrong_type("input", image.dtype)
    for name, flag in flags.items():
        if not isinstance(flag, bool | np.bool_):
            checks.wrong_type(name, flag)
    rank = checks.rank(kernel_size=kernel_size)
    extents = checks.image(None if image is None else image.shape, rank)
    kernel = checks.positive(PoolRule.KERNEL, "kernel_size", kernel_size, rank)
    default_stride = stride is None or (is_sequence(stride) and len(stride) == 0)
    window = Window(
        kernel,
        kernel if default_stride else checks.positive(PoolRule.STRIDE, "stride", stride, rank),
        checks.positive(PoolRule.DILATION, "dilation", dilation, rank),
        checks.padding(padding, rank),
    )
    if kernel and window.padding:
        within_half = all(2 * max(pair) <= k for pair, k in zip(window.padding, kernel, strict=True))
        checks.require(PoolRule.HALF_KERNEL, within_half, padding=padding, kernel_size=kernel)
    positions: Ints = ()
    fits = True
    if extents and all(window) and isinstance(ceil_mode, bool | np.bool_):
        positions = _positions(window, extents, bool(ceil_mode))
        fits = checks.require(
            PoolRule.FITS, min(positions) >= 1, dilated_kernel=window.spans(), padded=window.padded(extents)
        )
    if average and rank == 3 and fits:
        unpadded_fits = all(map(operator.le, kernel, extents))
        checks.require(PoolRule.AVERAGE_3D, unpadded_fits, kernel_size=kernel, input_size=extents)
    checks.finish()
    assert image is not None
    check_size(image.shape[:-rank] + positions)
    return image, window, positions
