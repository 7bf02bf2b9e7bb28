"""torch.nn.functional.pad, in its four modes."""

from typing import NamedTuple

import numpy as np

from stridewise.case.dtypes import Array
from stridewise.case.strides import Sizes, format_strides, suggested_format
from stridewise.oracle.errors import DOCUMENTED, Rule, UndefinedCall
from stridewise.oracle.limits import check_size
from stridewise.oracle.ops import copies, views
from stridewise.oracle.ops.gradient import Gradient, saves_input
from stridewise.oracle.strided.promotion import Scalar, filled
from stridewise.oracle.strided.storage import Strided

_WIDER_THAN_CROP = UndefinedCall("a circular pad is wider than what cropping leaves of its axis")
_CROPPED_AWAY = UndefinedCall("a reflect or replicate pad crops an axis to nothing")


class PadRule(Rule):
    PAIRS = "PAD-1", "pad holds pairs, and no more than the tensor has axes", DOCUMENTED
    CROP = "PAD-2", "negative amounts crop no more than the axis holds"
    RANK = "PAD-3", "a mode other than constant pads 1 to 3 axes, and leaves 1 or 2 before them", DOCUMENTED
    NO_VALUE = "PAD-4", "a mode other than constant takes no value but 0"
    NUMERIC = "PAD-5", "reflect and replicate do not take bool"
    NOT_EMPTY = "PAD-6", "for reflect and replicate, only the batch axis may be empty"
    REFLECTS_ONCE = "PAD-7", "for reflect, each amount is less than the size of its axis"
    WRAPS_ONCE = "PAD-8", "for circular, each amount is at most the size of its axis, and no size is negative"


class _PaddedAxis(NamedTuple):
    """One axis of a pad, with the amounts to add `before` and `after` it. A negative amount crops."""

    dim: int
    extent: int
    before: int
    after: int

    @property
    def padded(self) -> int:
        return self.before + self.extent + self.after

    @property
    def first_kept(self) -> int:
        return max(-self.before, 0)

    @property
    def kept(self) -> int:
        return self.extent + min(self.before, 0) + min(self.after, 0)


def _padded_shape(input: Strided, axes: list[_PaddedAxis]) -> Sizes:
    extents = {axis.dim: axis.padded for axis in axes}
    shape = tuple(extents.get(dim, extent) for dim, extent in enumerate(input.shape))
    check_size(shape)
    return shape


def _constant(input: Strided, axes: list[_PaddedAxis], value: Scalar) -> Strided:
    kept = input
    for axis in axes:
        PadRule.CROP.require(axis.kept >= 0, size=axis.extent, pad=(axis.before, axis.after))
        kept = views.narrow(kept, axis.dim, axis.first_kept, axis.kept)
    if all(axis.padded == axis.kept for axis in axes):
        return copies.clone(kept)
    shape = _padded_shape(input, axes)
    filling = filled(shape, float(value), input.dtype)
    result = inner = Strided.holding(filling, format_strides(shape, suggested_format(*input.geometry)))
    for axis in axes:
        inner = views.narrow(inner, axis.dim, max(axis.before, 0), axis.kept)
    inner.array[...] = kept.array
    return result


def _check_axis(axis: _PaddedAxis, mode: str) -> None:
    values = {"size": axis.extent, "pad": (axis.before, axis.after)}
    widest = max(axis.before, axis.after)
    if mode == "circular":
        PadRule.WRAPS_ONCE.require(widest <= axis.extent and axis.padded >= 0, **values)
        _WIDER_THAN_CROP.raise_if(widest > axis.kept or axis.kept < 0, **values)
        return
    if mode == "reflect":
        PadRule.REFLECTS_ONCE.require(widest < axis.extent, **values)
    _CROPPED_AWAY.raise_if(axis.padded == 0, **values)
    PadRule.CROP.require(axis.padded > 0, **values)


def _sources(axis: _PaddedAxis, mode: str) -> Array:
    """Return, for each position of the padded axis, the position of the input that it is copied from."""
    positions = np.arange(axis.padded) - axis.before
    last = axis.extent - 1
    if mode == "reflect":
        return np.asarray(last - np.abs(last - np.abs(positions)))
    if mode == "replicate":
        return np.clip(positions, 0, last)
    # Unlike the other two modes, circular crops first and repeats only what is left.
    return (positions - axis.first_kept) % max(axis.kept, 1) + axis.first_kept


def _from_own_elements(input: Strided, axes: list[_PaddedAxis], mode: str) -> Strided:
    leading = input.rank - len(axes)
    PadRule.RANK.require(1 <= len(axes) <= 3 and leading in (1, 2), shape=input.shape, axes=len(axes))
    if mode != "circular":
        PadRule.NOT_EMPTY.require(0 not in input.shape[leading - 1 :], shape=input.shape)
    for axis in axes:
        _check_axis(axis, mode)
    shape, values = _padded_shape(input, axes), input.array
    for axis in sorted(axes, key=lambda axis: axis.padded - axis.extent):  # crop before growing
        values = np.take(values, _sources(axis, mode), axis.dim)
    if mode == "circular":
        return Strided.holding(values)
    return Strided.holding(values, format_strides(shape, suggested_format(*input.geometry)))


def pad(input: Strided, pad: Sizes, mode: str, value: Scalar | None) -> Strided:
    PadRule.PAIRS.require(len(pad) % 2 == 0 and len(pad) <= 2 * input.rank, pad=pad, shape=input.shape)
    dims = reversed(range(input.rank))
    pairs = zip(dims, pad[::2], pad[1::2], strict=False)
    axes = [_PaddedAxis(dim, input.shape[dim], before, after) for dim, before, after in pairs]
    if mode == "constant":
        return _constant(input, axes, 0 if value is None else value).promised_if_row_major(input)
    PadRule.NO_VALUE.require(not value, mode=mode, value=value)
    PadRule.NUMERIC.require(mode == "circular" or input.dtype != "bool", mode=mode, dtype=input.dtype)
    return _from_own_elements(input, axes, mode).promised_if_row_major(input)


# The modes other than constant save their input, though they need only its shape.
GRADIENTS = {"pad": Gradient(saves=lambda a: {} if a["mode"] == "constant" else saves_input(a))}
