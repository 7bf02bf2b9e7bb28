"""Extents and window attributes.

Each case first draws a style, since bugs hide where several values are special at once: nearly all
ones, the same on every axis, or small but for one or two that pass a tile or vector width.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hypothesis import reject

from stridewise.strategies.choices import Choices
from stridewise.strategies.domain import Domain

_SMALL = ((1, 1, 1, 2, 2, 3), (1, 2, 2, 3, 3, 4), (1, 2, 3, 4, 5, 6, 7))
_AROUND_TILES = (5, 7, 8, 9, 10, 12, 13, 15, 16, 17, 19, 24, 31, 32, 33, 35, 48, 63, 64, 65, 66, 67, 72, 100)
_AROUND_TILES += (127, 128, 129, 131, 200, 257)
_LARGE_ATTRIBUTES = {
    "kernel_size": (4, 5, 5, 6, 7, 7, 8, 9, 11, 16, 17, 33),
    "stride": (4, 4, 5, 6, 7, 8, 9, 17),
    "dilation": (4, 4, 5, 6, 8, 9),
    "padding": (4, 5, 6, 7, 8, 9, 17),
}
# (kernel, stride, padding) of the layers that libraries give a fast path.
_COMMON_WINDOWS = (
    (1, 1, 0),
    (2, 2, 0),
    (3, 1, 1),
    (3, 1, 0),
    (3, 2, 1),
    (4, 2, 1),
    (1, 2, 0),
    (4, 4, 0),
    (5, 1, 2),
)


@dataclass
class Axis:
    """One spatial axis of an image, and the window that slides along it."""

    size: int
    kernel_size: int
    stride: int
    dilation: int
    padding: tuple[int, int]

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel_size - 1) + 1

    @property
    def positions(self) -> int:
        return (self.size + sum(self.padding) - self.span) // self.stride + 1


class SizeDraws:
    def __init__(self, choices: Choices, domain: Domain, slots: Sequence[str]) -> None:
        """`slots` name the quantities that may be large; one named twice is so twice as often."""
        self.choices = choices
        self.domain = domain
        self.small = choices.pick(_SMALL)
        count = choices.weighted({0: 4, 1: 4, 2: 2}) if slots else 0
        self.large = {choices.pick(slots) for _ in range(count)}

    def between(self, slot: str, low: int, high: int | None, small: Sequence[int] | None = None) -> int:
        if low == high:
            return low
        if slot not in self.large:
            # Past a stated highest value, wrap around: clipping would favour that one.
            offset = self.choices.pick(small or self.small) - min(small or self.small)
            return low + (offset if high is None else offset % (high - low + 1))
        table = _LARGE_ATTRIBUTES.get(slot, _AROUND_TILES)
        if high is None:
            return max(low, self.choices.pick(table))
        inside = [value for value in table if low <= value <= high]
        return (
            self.choices.pick([*inside, high]) if self.choices.chance(50) else self.choices.integer(low, high)
        )

    def of(self, name: str, slot: str | None = None, small: Sequence[int] | None = None) -> int:
        return self.between(slot or name, *self.domain.bounds(name), small)

    def batch(self) -> tuple[int, ...]:
        """The batch axis, or none."""
        kind = self.choices.weighted({"some": 22, "unbatched": 2, "empty": 1})
        low, high = self.domain.bounds("batch")
        if kind == "unbatched" and self.domain.unbatched:
            return ()
        if (kind == "empty" and low == 0) or high == 0:
            return (0,)
        return (self.between("batch", max(low, 1), high, (1, 1, 2, 2, 3, 4)),)

    def _attribute(self, name: str, small: Sequence[int], active: bool, on_large_axis: bool) -> int:
        if on_large_axis and name in self.large:
            return self.of(name)
        return self.of(name, "", small) if active else self.domain.bounds(name)[0]

    def axes(self, rank: int) -> list[Axis]:
        """The window may not fit the image yet."""
        choices, clip = self.choices, self.domain.clip
        style = choices.weighted({"free": 11, "isotropic": 5, "common": 4})
        tiling = choices.weighted({"any": 7, "stride is kernel": 1, "same": 1})
        strided, dilated, padded = choices.chance(70), choices.chance(45), choices.chance(65)
        uneven = self.domain.asymmetric_padding and padded and choices.chance(25)
        large_axis = choices.integer(0, rank - 1)

        def window(is_large: bool) -> tuple[int, int, int, tuple[int, int]]:
            if style == "common":
                kernel, stride, pad = choices.pick(_COMMON_WINDOWS)
                dilation = self._attribute("dilation", (1, 1, 2), dilated, False)
            else:
                kernel = self._attribute("kernel_size", (1, 2, 2, 3, 3, 4), True, is_large)
                stride = self._attribute("stride", (1, 2, 2, 3), strided, is_large)
                dilation = self._attribute("dilation", (1, 2, 2, 3), dilated, is_large)
                pad = self._attribute("padding", (0, 1, 1, 2, 3), padded, is_large)
                stride = kernel if tiling == "stride is kernel" else stride
                pad = dilation * (kernel - 1) // 2 if tiling == "same" else pad
            after = self.of("padding", "", (0, 1, 2, 3)) if uneven else pad
            padding = (clip("padding", pad), clip("padding", after))
            return clip("kernel_size", kernel), clip("stride", stride), dilation, padding

        if style == "free":
            windows = [window(axis == large_axis) for axis in range(rank)]
        else:
            windows = [window(rank < 3)] * rank
        sizes = [self.of("size", f"size{rank - 1 - axis}") for axis in range(rank)]
        if rank > 1 and choices.chance(15):
            sizes[-2] = sizes[-1]
        return [Axis(size, *attributes) for size, attributes in zip(sizes, windows, strict=True)]

    def fit_window(self, axis: Axis) -> None:
        """Make the window fit: by growing the image where the domain allows it, else by shrinking the window."""
        if axis.positions < 1:
            # What was drawn as the size becomes the slack, so that one position is not the usual count.
            slack = min(axis.size - 1, 2 * axis.stride)
            axis.size = self.domain.clip("size", axis.span - sum(axis.padding) + slack)
        for name in ("dilation", "kernel_size"):
            while axis.positions < 1 and self.domain.holds(name, getattr(axis, name) - 1):
                setattr(axis, name, getattr(axis, name) - 1)
        while axis.positions < 1 and self.domain.holds("padding", max(axis.padding) + 1):
            axis.padding = (axis.padding[0] + 1, axis.padding[1] + 1)
        if axis.positions < 1:
            reject()

    def halve_largest(self, axes: Sequence[Axis]) -> bool:
        """Shrink one spatial extent or kernel, to keep a case cheap. False if the domain allows no less."""
        places = [(axis, name) for axis in axes for name in ("size", "kernel_size", "stride", "dilation")]
        movable = [(axis, name) for axis, name in places if self.domain.holds(name, getattr(axis, name) - 1)]
        if not movable:
            return False
        # The very largest was drawn on purpose, so it goes last.
        movable.sort(key=lambda place: -getattr(*place))
        axis, name = movable[min(1, len(movable) - 1)]
        setattr(axis, name, self.domain.clip(name, getattr(axis, name) // 2))
        return True


def spatial_slots(rank: int) -> list[str]:
    """Size 0 is the innermost axis, along which kernels vectorize."""
    return ["size0", *(f"size{axis}" for axis in range(rank))] * 2 + list(_LARGE_ATTRIBUTES)


def window_arguments(axes: Sequence[Axis], *names: str) -> dict[str, tuple[object, ...]]:
    arguments = {name: tuple(getattr(axis, name) for axis in axes) for name in names}
    if "padding" in names and all(axis.padding[0] == axis.padding[1] for axis in axes):
        arguments["padding"] = tuple(axis.padding[0] for axis in axes)
    return arguments
