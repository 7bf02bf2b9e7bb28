"""Operations that copy one tensor into a new storage, and may reverse, rotate, repeat or shuffle it."""

import numpy as np

from stridewise.case.strides import (
    CHANNELS_LAST_ORDER,
    Sizes,
    format_strides,
    is_contiguous,
    replace_axis,
    suggested_format,
)
from stridewise.oracle.errors import DOCUMENTED, Rule, UndefinedCall
from stridewise.oracle.limits import check_size
from stridewise.oracle.ops import joins, views
from stridewise.oracle.ops.gradient import Arguments, Gradient, require_gradient
from stridewise.oracle.strided.geometry import ShapeRule, preserved_strides, wrap_dim, wrap_dims
from stridewise.oracle.strided.promotion import convert
from stridewise.oracle.strided.storage import Strided

_RANDOM = UndefinedCall("dropout in training is random unless p is 0; call eval() on the module")


class CopyRule(Rule):
    MEMORY_FORMAT = (
        "VIEW-13",
        "channels_last needs rank 4, channels_last_3d rank 5, contiguous() a real format",
    )
    PROBABILITY = "VIEW-16", "the p of dropout lies in [0, 1]"
    SHIFTS = "JOIN-3", "roll takes one shift for each dim, or one shift and no dim", DOCUMENTED
    REPEATS = "JOIN-4", "repeat takes a count of at least 0 for each axis, and maybe for new leading ones"
    COUNTS = "JOIN-5", "repeat_interleave takes integers of at least 0: one, or one for each position"
    OUTPUT_SIZE = "JOIN-6", "the output_size of repeat_interleave is the sum of the counts", DOCUMENTED
    GROUPS = "JOIN-7", "channel_shuffle takes 3 axes or more, and a positive groups that divides the second"


def strides_of_copy(input: Strided, memory_format: str) -> Sizes:
    if memory_format == "preserve_format":
        return preserved_strides(*input.geometry)
    order = CHANNELS_LAST_ORDER.get(memory_format)
    fits = order is None or len(order) == input.rank
    CopyRule.MEMORY_FORMAT.require(fits, memory_format=memory_format, shape=input.shape)
    return format_strides(input.shape, memory_format)


def _copy(input: Strided, dtype: str, memory_format: str) -> Strided:
    strides = strides_of_copy(input, memory_format)
    return Strided.holding(convert(input.array, dtype), strides, [input])


def clone(input: Strided, memory_format: str = "preserve_format") -> Strided:
    return _copy(input, input.dtype, memory_format)


def contiguous(input: Strided, memory_format: str = "contiguous_format") -> Strided:
    if is_contiguous(*input.geometry, memory_format):
        return input
    CopyRule.MEMORY_FORMAT.require(memory_format != "preserve_format", memory_format=memory_format)
    return clone(input, memory_format)


def to(input: Strided, dtype: str | None, memory_format: str, copy: bool) -> Strided:
    arranged = memory_format in ("preserve_format", suggested_format(*input.geometry))
    if dtype in (None, input.dtype) and arranged and not copy:
        return input
    return _copy(input, dtype or input.dtype, memory_format)


def dropout(input: Strided, p: float, training: bool) -> Strided:
    CopyRule.PROBABILITY.require(0 <= p <= 1, p=p)
    _RANDOM.raise_if(training and p)
    return input


def flip(input: Strided, dims: Sizes) -> Strided:
    axes = wrap_dims(dims, input.rank)
    flipped = np.flip(input.array, axes) if input.rank else input.array
    return Strided.holding(flipped, preserved_strides(*input.geometry), [input])


def _roll_one_axis(input: Strided, shift: int, dim: int) -> Strided:
    if not input.count:
        return clone(input)
    ShapeRule.RANK.require(input.rank, shape=input.shape)
    extent = input.shape[wrap_dim(dim, input.rank)]
    cut = -shift % extent
    return joins.joined((views.narrow(input, dim, cut, extent - cut), views.narrow(input, dim, 0, cut)), dim)


def roll(input: Strided, shifts: int | Sizes, dims: int | Sizes | None) -> Strided:
    """Rotate elements along `dims`: result[..., (i + shift) % extent, ...] = input[..., i, ...]."""
    amounts = (shifts,) if isinstance(shifts, int) else shifts
    axes = (dims,) if isinstance(dims, int) else dims or ()
    CopyRule.SHIFTS.require(len(amounts) == max(len(axes), 1), shifts=shifts, dims=dims)
    if not axes:
        flat = views.view(contiguous(input), (input.count,))
        return views.view(_roll_one_axis(flat, amounts[0], 0), input.shape).promised_if_row_major(input)
    result = input
    for amount, axis in zip(amounts, axes, strict=True):
        result = _roll_one_axis(result, amount, axis)
    return result.promised_if_row_major(input)


def repeat(input: Strided, repeats: Sizes) -> Strided:
    added = len(repeats) - input.rank
    CopyRule.REPEATS.require(added >= 0 and min(repeats, default=0) >= 0, shape=input.shape, repeats=repeats)
    check_size([count * extent for count, extent in zip(repeats, (1,) * added + input.shape, strict=True)])
    return Strided.holding(np.tile(input.array, repeats))


def _counts(repeats: Strided, extent: int) -> list[int]:
    """Check repeat_interleave's `repeats`, and return how often each of an axis's `extent` slices repeats."""
    fits = repeats.dtype in ("int32", "int64") and repeats.shape in ((), (1,), (extent,))
    CopyRule.COUNTS.require(fits, repeats=repeats.shape, dtype=repeats.dtype, size=extent)
    counts: list[int] = np.broadcast_to(repeats.array.reshape(-1), extent).tolist()
    CopyRule.COUNTS.require(min(counts, default=0) >= 0, repeats=min(counts, default=0))
    return counts


def repeat_interleave(
    input: Strided, repeats: int | Strided, dim: int | None, output_size: int | None
) -> Strided:
    source = views.flatten(input, 0, -1) if dim is None else input
    ShapeRule.RANK.require(source.rank, shape=input.shape)
    axis = wrap_dim(dim or 0, source.rank)
    extent = source.shape[axis]
    if isinstance(repeats, int):
        CopyRule.COUNTS.require(repeats >= 0, repeats=repeats)
        counts = [repeats] * extent
    else:
        counts = _counts(repeats, extent)
    total = sum(counts)
    CopyRule.OUTPUT_SIZE.require(output_size in (None, total), output_size=output_size, size=total)
    check_size(replace_axis(source.shape, axis, total))
    values = np.repeat(source.array, np.array(counts, np.int64), axis)
    return Strided.holding(values).promised_if_row_major(input)


def channel_shuffle(input: Strided, groups: int) -> Strided:
    """Interleave `groups` groups of m channels each: result[n, c * groups + g] = input[n, g * m + c]."""
    valid = input.rank > 2 and groups > 0 and input.shape[1] % groups == 0
    CopyRule.GROUPS.require(valid, shape=input.shape, groups=groups)
    if not input.count:
        return input.alias()
    grouped = views.unflatten(input, 1, (groups, input.shape[1] // groups))
    values = grouped.array.swapaxes(1, 2).reshape(input.shape)
    strides = format_strides(input.shape, suggested_format(*input.geometry))
    return Strided.holding(values, strides).promised_if_row_major(input)


def _require_channels(arguments: Arguments) -> None:
    require_gradient(arguments["input"].shape[1], "autograd refuses a channel_shuffle of no channels")


GRADIENTS = {"channel_shuffle": Gradient(check=_require_channels)}
