"""Draws the extents of tensors and the attributes of windows, such as stride and padding.

Bugs hide where several values are special at once, so each Case first chooses how its sizes relate: nearly
all 1, equal on every axis, small except for one or two that exceed a tile or a SIMD vector, or mostly a
little longer than such a vector. A slot is the name of a size that may be made large, such as "batch".
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stridewise.strategies.draw.choices import Drawing, reject

_SMALL = ((1, 1, 1, 2, 2, 3), (1, 2, 2, 3, 3, 4), (1, 2, 3, 4, 5, 6, 7))
_AROUND_TILES: tuple[int, ...] = (5, 7, 8, 9, 10, 12, 13, 15, 16, 17, 19, 24, 31, 32, 33, 35, 48, 63, 64, 65)
_AROUND_TILES += (66, 67, 72, 100, 127, 128, 129, 131, 200, 257)
# These exceed the sizes of thread blocks. They are only for callers that then make the other sizes small.
_FAR = (96, 130, 255, 256, 258, 300, 513, 1025)
# Blocked kernels have one path for whole vectors on every axis, and another for tails on several.
_MEDIUM = {"ragged": (5, 6, 7, 9, 9, 10, 11, 13, 17, 18, 33), "aligned": (4, 8, 8, 8, 12, 16, 16, 32)}
_LARGE_ATTRIBUTES = {
    "kernel_size": (4, 5, 5, 6, 7, 7, 8, 9, 11, 16, 17, 33),
    "stride": (4, 4, 5, 6, 7, 8, 9, 17),
    "dilation": (4, 4, 5, 6, 8, 9),
    "padding": (4, 5, 6, 7, 8, 9, 17),
}
# (kernel, stride, padding) of the layers that libraries give a fast path.
_COMMON_WINDOWS = [(1, 1, 0), (2, 2, 0), (3, 1, 1), (3, 1, 0), (3, 2, 1), (4, 2, 1)] * 3
_COMMON_WINDOWS += [(1, 2, 0), (4, 4, 0), (5, 1, 2), (3, 2, 0), (2, 1, 0), (5, 2, 2), (7, 2, 3), (3, 3, 0)]
_COMMON_WINDOWS += [(7, 1, 3), (8, 4, 2)]
# The usual values of kernel_size, stride, dilation and padding. The wide ones give ratios such as a stride
# that is twice the dilation, or padding twice the kernel.
_NARROW = ((1, 2, 2, 3, 3, 4), (1, 2, 2, 3), (1, 2, 2, 3), (0, 1, 1, 2, 3))
_WIDE = ((1, 2, 3, 4, 5, 6), (1, 2, 3, 4, 4, 5, 6), (1, 2, 2, 3, 4, 5), (0, 1, 2, 3, 4, 5, 6))


def _near_multiples(tile: int) -> list[int]:
    """List the sizes that are one, two or three times `tile`, and the sizes one above and one below them."""
    return [count * tile + rest for count in (1, 1, 2, 3) for rest in (0, 1, -1) if count * tile + rest]


@dataclass
class WindowAxis:
    """One spatial axis of an image, and the window that slides along it."""

    size: int
    kernel_size: int
    stride: int
    dilation: int
    padding: tuple[int, int]
    output_padding: int = 0

    @property
    def span(self) -> int:
        """The number of elements from the first of a window to its last."""
        return self.dilation * (self.kernel_size - 1) + 1

    @property
    def positions(self) -> int:
        """The number of windows that fit on the axis."""
        return (self.size + sum(self.padding) - self.span) // self.stride + 1

    @property
    def full_extent(self) -> int:
        """The extent of a transposed convolution's output on this axis, before `padding` crops its ends."""
        return (self.size - 1) * self.stride + self.span + self.output_padding

    @property
    def output_extent(self) -> int:
        """The extent of a transposed convolution's output on this axis."""
        return self.full_extent - sum(self.padding)


class SizeDraws(Drawing):
    """Draws the sizes of one Case. It first chooses which of the sizes will be large."""

    def __init__(self, draw: Drawing, slots: Sequence[str], *, far: bool = False) -> None:
        """Choose which of the sizes named in `slots`, such as "batch", will be large when they are drawn.

        A name listed twice is more likely. Large sizes reach 257, or 1025 with `far`.
        """
        super().__init__(draw, draw.domain)
        self.small = draw.pick(_SMALL)
        self.large: dict[str, Sequence[int]] = {}
        self._halved: set[tuple[int, int, str]] = set()
        scales = {"small": 6, "one large": 8, "two large": 3, "ragged": 2, "aligned": 1}
        scale = draw.weighted(scales) if slots else "small"
        extents = [slot for slot in dict.fromkeys(slots) if slot not in _LARGE_ATTRIBUTES]
        if scale in _MEDIUM:
            often = (slot for slot in extents if draw.chance(30 if slot in ("batch", "groups") else 70))
            self.large = dict.fromkeys(often, _MEDIUM[scale])
        elif scale != "small":
            table = _AROUND_TILES + _FAR if far and scale == "one large" else _AROUND_TILES
            chosen = [draw.pick(slots) for _ in range(2 if scale == "two large" else 1)]
            self.large = {slot: _LARGE_ATTRIBUTES.get(slot, table) for slot in chosen}
        if draw.domain.tiles and slots and draw.chance(70):
            tiled = [slot for slot in extents if draw.chance(15 if slot in ("batch", "groups") else 50)]
            self.large = {slot: _near_multiples(draw.pick(draw.domain.tiles)) for slot in tiled}

    def between(self, slot: str, low: int, high: int | None, small: Sequence[int] | None = None) -> int:
        """Draw the size named `slot` from `low` to `high`: a small one, unless it was chosen to be large."""
        if low == high:
            return low
        if slot not in self.large:
            # Past a stated highest value, wrap around: clipping would favour that one.
            offset = self.pick(small or self.small) - min(small or self.small)
            return low + (offset if high is None else offset % (high - low + 1))
        table = self.large[slot]
        if high is None:
            return max(low, self.pick(table))
        inside = [value for value in table if low <= value <= high]
        if self.chance(50):
            return self.pick([*inside, high])
        return self.integer(low, high)

    def of(self, name: str, slot: str | None = None, small: Sequence[int] | None = None) -> int:
        """Draw a size within the range that the domain's field `name`, such as "stride", allows."""
        return self.between(slot or name, *self.domain.bounds(name), small)

    def batch(self) -> tuple[int, ...]:
        """Draw the batch axis as a tuple of one extent, or () for an input that has no batch axis."""
        kind = self.weighted({"some": 22, "unbatched": 2, "empty": 1})
        low, high = self.domain.bounds("batch")
        if kind == "unbatched" and self.domain.unbatched:
            return ()
        if (kind == "empty" and low == 0) or high == 0:
            return (0,)
        return (self.lowered(self.between("batch", max(low, 1), high, (1, 1, 2, 2, 3, 4)), max(low, 1)),)

    def _attribute(self, name: str, small: Sequence[int], active: bool, on_large_axis: bool) -> int:
        if on_large_axis and name in self.large:
            return self.of(name)
        return self.of(name, "", small) if active else self.domain.bounds(name)[0]

    def axes(self, rank: int) -> list[WindowAxis]:
        """Draw an image extent and a window for each of `rank` axes. A window may exceed the image."""
        clip = self.domain.clip
        style = self.weighted({"free": 9, "isotropic": 4, "common": 5, "one axis": 2})
        if style == "common" and self.large.keys() & _LARGE_ATTRIBUTES.keys():
            style = "free"
        kernels, strides, dilations, paddings = _WIDE if self.chance(20) else _NARROW
        tiling = self.weighted({"any": 7, "stride is kernel": 1, "same": 1})
        strided = self.chance(70)
        dilated = self.chance(45)
        padded = self.chance(65)
        uneven = self.domain.asymmetric_padding and padded and self.chance(25)
        large_axis = self.below(rank)

        def window(is_large: bool) -> tuple[int, int, int, tuple[int, int]]:
            if style == "common":
                kernel, stride, before = self.pick(_COMMON_WINDOWS)
                dilation = self._attribute("dilation", (1, 1, 2), dilated, False)
                before *= dilation
            else:
                kernel = self._attribute("kernel_size", kernels, True, is_large)
                stride = self._attribute("stride", strides, strided, is_large)
                dilation = self._attribute("dilation", dilations, dilated, is_large)
                before = self._attribute("padding", paddings, padded, is_large)
                if tiling == "stride is kernel":
                    stride = kernel
                elif tiling == "same":
                    before = dilation * (kernel - 1) // 2
            after = self.of("padding", "", (0, 1, 2, 3)) if uneven else before
            padding = (clip("padding", before), clip("padding", after))
            return clip("kernel_size", kernel), clip("stride", stride), dilation, padding

        if style == "free":
            windows = [window(axis == large_axis) for axis in range(rank)]
        elif style == "one axis":
            before = clip("padding", 0)
            pointwise = (clip("kernel_size", 1), clip("stride", 1), clip("dilation", 1), (before, before))
            windows = [window(True) if axis == large_axis else pointwise for axis in range(rank)]
        else:
            windows = [window(rank < 3)] * rank
        sizes = [self.of("size", f"size{rank - 1 - axis}") for axis in range(rank)]
        if rank > 1 and self.chance(15):
            sizes[-2:] = [max(sizes[-2:])] * 2
        return [WindowAxis(size, *attributes) for size, attributes in zip(sizes, windows, strict=True)]

    def count_positions(self, axes: Iterable[WindowAxis]) -> None:
        """Lengthen or shorten each axis so that an axis of length n gets room for n window positions."""
        for axis in axes:
            covered = (axis.size - 1) * axis.stride + axis.span - sum(axis.padding)
            leftover = self.pick((0, 0, 1, axis.stride - 1)) % axis.stride
            axis.size = self.domain.clip("size", covered + leftover)

    def fit_window(self, axis: WindowAxis) -> None:
        """Make one window fit on the axis: grow the image, else shrink the window, else add padding."""
        if axis.positions < 1:
            # The drawn size is added on top, since otherwise most such axes would have only one window.
            slack = min(axis.size - 1, 2 * axis.stride)
            axis.size = self.domain.clip("size", axis.span - sum(axis.padding) + slack)
        for name in ("dilation", "kernel_size"):
            while axis.positions < 1 and self.domain.holds(name, getattr(axis, name) - 1):
                setattr(axis, name, getattr(axis, name) - 1)
        while axis.positions < 1 and self.domain.holds("padding", max(axis.padding) + 1):
            axis.padding = (axis.padding[0] + 1, axis.padding[1] + 1)
        if axis.positions < 1:
            reject()

    def halve_largest(self, axes: Sequence[WindowAxis]) -> bool:
        """Halve one large length, kernel size, stride, dilation or padding. Return False if none can be."""
        clip = self.domain.clip
        names = ("size", "kernel_size", "stride", "dilation")
        places = [(getattr(axis, name), n, name) for n, axis in enumerate(axes) for name in names]
        places += [(max(axis.padding), n, "padding") for n, axis in enumerate(axes)]
        # A value that was halved and has come back was needed to keep the Case valid.
        untried = [place for place in places if place not in self._halved]
        movable = [(value, n, name) for value, n, name in untried if self.domain.holds(name, value - 1)]
        if not movable:
            self._halved.clear()
            return False
        # The largest value was made large on purpose, so the second largest is halved first.
        movable.sort(key=lambda place: -place[0])
        value, number, name = movable[min(1, len(movable) - 1)]
        self._halved.add((value, number, name))
        axis = axes[number]
        if name == "padding":
            axis.padding = (clip(name, axis.padding[0] // 2), clip(name, axis.padding[1] // 2))
        else:
            setattr(axis, name, clip(name, value // 2))
        return True

    def lower(self, axes: Iterable[WindowAxis]) -> None:
        """Let Hypothesis shrink each length, kernel size, stride, dilation and padding of `axes` alone."""
        for axis in axes:
            for name in ("size", "kernel_size", "stride", "dilation"):
                setattr(axis, name, self.lowered(getattr(axis, name), self.domain.bounds(name)[0]))
            most = self.lowered(max(axis.padding), self.domain.bounds("padding")[0])
            axis.padding = (min(axis.padding[0], most), min(axis.padding[1], most))

    def limited(self, extents: list[int], most: float, padded_to: Sequence[int] = ()) -> list[int]:
        """Halve extents until their product is at most `most`, or the domain allows no smaller ones.

        In that product, an extent counts as at least its entry in `padded_to`, if that is given.
        """
        while math.prod(map(max, extents, padded_to or extents)) > most:
            movable = [axis for axis, extent in enumerate(extents) if self.domain.holds("size", extent - 1)]
            if not movable:
                break
            movable.sort(key=lambda axis: -extents[axis])
            axis = movable[min(1, len(movable) - 1)]  # the largest was drawn on purpose, so it goes last
            extents[axis] = self.domain.clip("size", extents[axis] // 2)
        return [self.lowered(extent, self.domain.bounds("size")[0]) for extent in extents]


def spatial_slots(rank: int) -> list[str]:
    """Name the image and window sizes that may be drawn large, such as "size0" for the last image axis."""
    return ["size0", *(f"size{axis}" for axis in range(rank))] * 2 + [*_LARGE_ATTRIBUTES, "kernel_size"]


def window_arguments(axes: Sequence[WindowAxis], *names: str) -> dict[str, tuple[object, ...]]:
    """Return the named attributes of the axes, such as "stride", as keyword arguments of per-axis tuples."""
    arguments = {name: tuple(getattr(axis, name) for axis in axes) for name in names}
    if "padding" in names and all(axis.padding[0] == axis.padding[1] for axis in axes):
        arguments["padding"] = tuple(axis.padding[0] for axis in axes)
    return arguments
