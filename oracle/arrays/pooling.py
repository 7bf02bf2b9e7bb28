"""Max and average pooling, for 1 to 3 spatial axes."""

import functools
import operator

import numpy as np
from numpy.typing import ArrayLike

from stridewise.oracle.arrays import array_rules as rules
from stridewise.oracle.arrays.accumulation import Array, is_floating, narrow, widen
from stridewise.oracle.arrays.arguments import Checks, Padding, PerAxis, is_sequence
from stridewise.oracle.arrays.sliding import Ints, Window, taps
from stridewise.oracle.limits import check_size


@np.errstate(all="ignore")
def max_pool(
    input: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Array:
    """The largest element of each window of (N, C, *spatial), or NaN if it holds one.

    The number of spatial axes is `len(kernel_size)`, or 2 for an integer. N may be absent.
    """
    image, window, positions = _check_pool(input, kernel_size, stride, padding, dilation, ceil_mode)
    rank = len(positions)
    lowest = -np.inf if is_floating(image.dtype) else np.iinfo(image.dtype).min
    result = np.full(image.shape[:-rank] + positions, lowest, image.dtype)
    for _, at, on in taps(window, positions, image.shape[-rank:]):
        best, candidate = result[at], image[on]
        # Not np.maximum, which may choose either of 0.0 and -0.0: PyTorch keeps the first.
        np.copyto(best, candidate, where=(candidate > best) | (candidate != candidate))
    return result


@np.errstate(all="ignore")
def avg_pool(
    input: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window of (N, C, *spatial). Integers are divided towards zero.

    The number of spatial axes is `len(kernel_size)`, or 2 for an integer. N may be absent.
    """
    image, window, positions = _check_pool(
        input, kernel_size, stride, padding, 1, ceil_mode, count_include_pad, average=True
    )
    extents = image.shape[-len(positions) :]
    values = widen(image)
    total = np.zeros(image.shape[: -len(positions)] + positions, values.dtype)
    for _, at, on in taps(window, positions, extents):
        total[at] += values[on]
    divisor = _window_sizes(window, positions, extents, count_include_pad)
    mean = total / divisor if is_floating(image.dtype) else (total - np.fmod(total, divisor)) // divisor
    return narrow(mean, image.dtype)


def _window_sizes(window: Window, positions: Ints, extents: Ints, include_padding: bool) -> Array:
    """How many elements each window counts. What ceil_mode adds beyond the padding never counts."""
    sizes = []
    for count, n, kernel, stride, _, (before, after) in zip(positions, extents, *window, strict=True):
        low, high = (-before, n + after) if include_padding else (0, n)
        starts = range(-before, count * stride - before, stride)
        sizes.append(np.array([min(start + kernel, high) - max(start, low) for start in starts]))
    return functools.reduce(np.multiply.outer, sizes)


def _positions(window: Window, extents: Ints, ceil_mode: bool) -> Ints:
    if not ceil_mode:
        return window.positions(extents)
    counts = window.positions(tuple(n + s - 1 for n, s in zip(extents, window.stride, strict=True)))
    # The last window is dropped if it would start beyond the input.
    return tuple(
        count - ((count - 1) * s >= before + n)
        for count, n, s, (before, _) in zip(counts, extents, window.stride, window.padding, strict=True)
    )


def _check_pool(
    input: object,
    kernel_size: object,
    stride: object,
    padding: object,
    dilation: object,
    ceil_mode: bool,
    count_include_pad: bool = True,
    *,
    average: bool = False,
) -> tuple[Array, Window, Ints]:
    checks = Checks(rules.POOL_TYPES, broadcast=True)
    image = checks.array("input", input)
    if image is not None and image.dtype.kind in "bc":
        checks.wrong_type("input", image.dtype)
    for name, flag in (("ceil_mode", ceil_mode), ("count_include_pad", count_include_pad)):
        if not isinstance(flag, bool | np.bool_):
            checks.wrong_type(name, flag)
    rank = checks.rank(kernel_size=kernel_size)
    extents = checks.image(rules.POOL_RANK, rules.POOL_EMPTY, None if image is None else image.shape, rank)
    kernel = checks.positive(rules.POOL_KERNEL, "kernel_size", kernel_size, rank)
    default_stride = stride is None or (is_sequence(stride) and len(stride) == 0)
    window = Window(
        kernel,
        kernel if default_stride else checks.positive(rules.POOL_STRIDE, "stride", stride, rank),
        checks.positive(rules.POOL_DILATION, "dilation", dilation, rank),
        checks.padding(rules.POOL_PADDING, padding, rank),
    )
    if kernel and window.padding:
        within_half = all(2 * max(pair) <= k for pair, k in zip(window.padding, kernel, strict=True))
        checks.require(rules.POOL_HALF_KERNEL, within_half, padding=padding, kernel_size=kernel)
    positions: Ints = ()
    fits = True
    if extents and all(window) and isinstance(ceil_mode, bool | np.bool_):
        positions = _positions(window, extents, ceil_mode)
        fits = checks.require(
            rules.POOL_FITS, min(positions) >= 1, dilated_kernel=window.spans(), padded=window.padded(extents)
        )
    if average and rank == 3 and fits:
        unpadded_fits = all(map(operator.le, kernel, extents))
        checks.require(rules.POOL_AVERAGE_3D, unpadded_fits, kernel_size=kernel, input_size=extents)
    checks.finish()
    assert image is not None
    check_size(image.shape[:-rank] + positions)
    return image, window, positions
