"""A window that slides over the last axes of an array.

A tap is one element of the kernel. On each axis, tap `k` of the window at position `p` lies on element
`p * stride + k * dilation - before`, where `before` is the padding at the start.
Every windowed operation reads or writes through this one relation.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from stridewise.oracle.arrays.accumulation import Array
from stridewise.oracle.limits import check_size

Ints = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]
Index = tuple[Any, ...]
Tap = tuple[Ints, Index, Index]
_AxisTap = tuple[int, slice, slice]


class Window(NamedTuple):
    kernel: Ints
    stride: Ints
    dilation: Ints
    padding: Pairs

    def along(self, axis: int) -> "Window":
        return Window._make((values[axis],) for values in self)

    def spans(self) -> Ints:
        """Return the size of the dilated kernel on each axis."""
        return tuple([d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation, strict=True)])

    def padded(self, extents: Ints) -> Ints:
        return tuple([before + n + after for n, (before, after) in zip(extents, self.padding, strict=True)])

    def positions(self, extents: Ints) -> Ints:
        """Return the number of window positions on each axis of an image; 0 or less if no window fits."""
        axes = zip(extents, *self, strict=True)
        return tuple([(n + sum(pad) - d * (k - 1) - 1) // s + 1 for n, k, s, d, pad in axes])


def patches(image: Array, window: Window, positions: Ints) -> Array:
    """Return all windows of the zero-padded image, as a view of the shape (..., *kernel, *positions)."""
    rank = len(positions)
    leading, extents = image.shape[:-rank], image.shape[-rank:]
    shape = leading + window.padded(extents)
    check_size(shape)
    check_size(leading + window.kernel + positions)
    padded = np.zeros(shape, image.dtype)
    inside: Index = (..., *[slice(p, p + n) for n, (p, _) in zip(extents, window.padding, strict=True)])
    padded[inside] = image
    # An axis of one element gets stride 0, since its step may be too large for NumPy.
    counts, steps = window.kernel + positions, window.dilation + window.stride
    axes = zip(counts, steps, padded.strides[-rank:] * 2, strict=True)
    strides = [step * unit if count > 1 else 0 for count, step, unit in axes]
    return np.ndarray(leading + counts, image.dtype, padded, 0, (*padded.strides[:-rank], *strides))


def taps(window: Window, positions: Ints, extents: Ints) -> Iterator[Tap]:
    """Yield (k, at, on) for each tap k: at the window positions `at`, it reads the pixels `image[on]`."""
    return _combine(_taps_by_axis(window, positions, extents))


def phases(window: Window, positions: Ints, extents: Ints) -> Iterator[tuple[Index, Iterator[Tap]]]:
    """Split an image into its slices `image[r::stride]`. Yield each slice's index and the taps that read it.

    A tap reads from only one such slice as the window slides. It is given as (k, at, on): k is its index in
    the kernel, `at` selects window positions, and `on` selects the elements of the slice that it reads there.
    """
    by_axis = []
    for stride, axis_taps in zip(window.stride, _taps_by_axis(window, positions, extents), strict=True):
        by_phase: dict[int, list[_AxisTap]] = {}
        for k, at, on in axis_taps:
            start, phase = divmod(on.start, stride)
            by_phase.setdefault(phase, []).append((k, at, slice(start, start + at.stop - at.start)))
        by_axis.append([(slice(phase, None, stride), members) for phase, members in by_phase.items()])
    for combination in itertools.product(*by_axis):
        slices, members = zip(*combination, strict=True)
        yield (..., *slices), _combine(members)


def add_patches(image: Array, columns: Array, window: Window, positions: Ints) -> None:
    """Add each window in `columns`, read as (..., *kernel, *positions), to its place in `image`."""
    rank = len(positions)
    columns = columns.reshape(image.shape[:-rank] + window.kernel + positions)
    for tap, at, on in taps(window, positions, image.shape[-rank:]):
        target = image[on]
        source: Index = (..., *tap, *at[1:])
        np.add(target, columns[source], out=target, dtype=image.dtype)


def _taps_by_axis(window: Window, positions: Ints, extents: Ints) -> list[list[_AxisTap]]:
    check_size(window.kernel)
    by_axis = []
    for count, n, kernel, stride, dilation, (before, _) in zip(positions, extents, *window, strict=True):
        inside = []
        starts = range(-before, count * stride - before, stride)
        for k in range(kernel) if kernel <= count else _taps_inside(kernel, dilation, starts, n):
            offset = k * dilation - before
            first, stop = max(0, -(offset // stride)), min(count, -((offset - n) // stride))
            if first < stop:
                elements = slice(first * stride + offset, (stop - 1) * stride + offset + 1, stride)
                inside.append((k, slice(first, stop), elements))
        by_axis.append(inside)
    return by_axis


def _taps_inside(kernel: int, dilation: int, starts: range, extent: int) -> Iterator[int]:
    """Yield the kernel elements that lie on the image, and not on padding, in at least one window."""
    unseen = 0
    for start in reversed(starts):
        stop = min(kernel, -((start - extent) // dilation))
        yield from range(max(unseen, -(start // dilation)), stop)
        unseen = max(unseen, stop)


def _combine(by_axis: Iterable[list[_AxisTap]]) -> Iterator[Tap]:
    for combination in itertools.product(*by_axis):
        tap, at, on = zip(*combination, strict=True)
        yield tap, (..., *at), (..., *on)
