"""Helps to adjust a step's arguments when the tensors of a program taken from a model are made smaller."""

from collections.abc import Callable
from dataclasses import dataclass, field

from stridewise.case.strides import Sizes


class DoesNotFit(Exception):
    """Raised when a program's steps cannot be adapted to the smaller tensor sizes that were tried."""


@dataclass
class Scale:
    """A function that shrinks the multiples of one size: `Scale(64, 4)` maps 64 to 4, 128 to 8 and 7 to 7."""

    extent: int
    smaller: int
    # The new values of other extents that changed as a result, such as the output size of a convolution.
    learned: dict[int, int] = field(default_factory=dict)

    def __call__(self, number: int) -> int:
        if number in self.learned:
            return self.learned[number]
        return number // self.extent * self.smaller if number % self.extent == 0 else number

    def position(self, position: int, old: int, new: int) -> int:
        """Map an index on an axis that shrinks from length `old` to `new`. The last index stays the last."""
        if position < 0:
            return -self.position(-position, old, new)
        if position >= old:
            return new
        if self(position) != position and self(position) < new:
            return self(position)
        if old == new or 2 * position < new:
            return position
        return new - (old - position) if 2 * (old - position) < new else position * new // old


@dataclass(frozen=True)
class Resizing:
    """Holds the shape of a step's input before and after shrinking, so that its arguments can be adapted."""

    scale: Scale
    old: Sizes  # the shape of the step's input before scaling
    new: Sizes  # and after it
    old_result: Sizes  # the shape of its first result before scaling, or () if it has none
    # Whether an axis may shrink although a tensor holds positions on it. They must then be wrapped around.
    may_shorten_indexed_axes: bool
    # Gives the rank of an item of an index if that item is a mask, and otherwise None.
    mask_rank: Callable[[object], int | None]

    def position(self, position: int, dim: int) -> int:
        """Map an index on the axis `dim` of the step's input to the matching index after shrinking."""
        return self.scale.position(position, self.old[dim], self.new[dim])

    def require_indexable(self, dim: int) -> None:
        """Raise DoesNotFit if the axis `dim`, which a tensor indexes, got shorter and that is not allowed."""
        if self.old and self.old[dim] != self.new[dim] and not self.may_shorten_indexed_axes:
            raise DoesNotFit
