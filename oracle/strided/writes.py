"""Operations that change a tensor's elements, or its shape and strides."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stridewise.case.dtypes import FLOATS, Array, float_limits
from stridewise.case.strides import Sizes, format_strides
from stridewise.oracle.errors import UndefinedBehavior
from stridewise.oracle.strided import elementwise, overlap, views
from stridewise.oracle.strided.overlap import Key
from stridewise.oracle.strided.promotion import Operand, Scalar, category, checked_scalar, convert
from stridewise.oracle.strided.rules import CreateRule, ElementRule, WriteRule
from stridewise.oracle.strided.storage import Strided


def require_fit(destination: Sizes, source: Sizes) -> None:
    pairs = zip(destination[::-1], source[::-1], strict=False)
    fits = len(source) <= len(destination) and all(extent in (1, wanted) for wanted, extent in pairs)
    WriteRule.FITS_DESTINATION.require(fits, destination=destination, source=source)


def copy_(input: Strided, src: Strided) -> None:
    if overlap.same_view(input, src):
        return
    require_fit(input.shape, src.shape)
    overlap.check_write(input, src)
    if input.count:
        input.array[...] = convert(src.array, input.dtype)


def fill_(input: Strided, value: Operand) -> None:
    if isinstance(value, Strided):
        ElementRule.ZERO_DIM_VALUE.require(value.rank == 0, shape=value.shape)
        copy_(input, Strided.holding(value.array))
    else:
        input.array[...] = checked_scalar(value, input.dtype, alone=input.count == 1)


def zero_(input: Strided) -> None:
    fill_(input, 0)


def fill_value(value: Operand, dtype: str) -> Array:
    """A number or a 0-d tensor as the element that masked_fill_ and index_fill_ store."""
    if not isinstance(value, Strided):
        return checked_scalar(value, dtype)
    ElementRule.ZERO_DIM_VALUE.require(value.rank == 0, shape=value.shape)
    number = value.array.astype(np.float64 if value.dtype in FLOATS else value.array.dtype).item()
    return checked_scalar(number, dtype)


def _store(destination: Strided, key: Key, values: Array) -> None:
    """Assign to `destination[key]`. Writes that meet at one address must store the same bits there."""
    bits = f"uint{8 * destination.itemsize}"
    elements, wanted = destination.array.view(bits), values.view(bits).copy()
    before = elements[key].copy()
    elements[key] = wanted
    if (elements[key] != wanted).any():
        elements[key] = before
        raise UndefinedBehavior("an index or a view names one element twice, with different values")


def assign_at(destination: Strided, key: Key, source: Strided, *selectors: Strided) -> None:
    """`destination[key] = source`, where the key was read from `selectors`."""
    for operand in (source, *selectors):
        overlap.require_apart(destination, operand, key)
    _store(destination, key, source.array)


def is_plain_factor(alpha: Scalar, dtype: str) -> bool:
    """Does the dtype hold it without truncating or overflowing?"""
    if dtype in FLOATS:
        return abs(alpha) <= float(float_limits(dtype).max)
    if dtype == "bool":
        return alpha == 1
    return not isinstance(alpha, float) and np.iinfo(dtype).min <= alpha <= np.iinfo(dtype).max


def add_at(destination: Strided, key: Key, source: Strided, *selectors: Strided, alpha: Scalar = 1) -> None:
    """`destination[key] += alpha * source`, once for each time that the key names an element."""
    overlap.require_distinct_addresses(destination)
    for operand in (source, *selectors):
        overlap.require_apart(destination, operand, key)
    elements = destination.array
    with np.errstate(all="ignore"):
        terms = source.array * checked_scalar(alpha, destination.dtype)
        np.add.at(elements, key, np.broadcast_to(terms, elements[key].shape))


def masked_fill_(input: Strided, mask: Strided, value: Operand) -> None:
    ElementRule.BOOL_MASK.require(mask.dtype == "bool", dtype=mask.dtype)
    require_fit(input.shape, mask.shape)
    filling = fill_value(value, input.dtype)
    if not input.count:
        return
    overlap.refuse_partial_overlap(input, views.expand(mask, input.shape))
    overlap.require_independent(input, mask)
    if overlap.repeats_an_address(input):
        overlap.require_apart(input, mask)
        # A kernel may also write the elements that it keeps, so those count as writes.
        _store(input, (...,), np.where(mask.array, filling, input.array))
    else:
        np.copyto(input.array, filling, where=mask.array)


def _update(function: Callable[..., Strided], input: Strided, **arguments: Any) -> None:
    sources = [value for value in arguments.values() if isinstance(value, Strided)]
    for source in sources:
        require_fit(input.shape, source.shape)
    result = function(input, **arguments)
    keeps_kind = category(result.dtype) <= category(input.dtype)
    WriteRule.CASTS_DOWN.require(keeps_kind, result=result.dtype, destination=input.dtype)
    overlap.check_write(input, *sources)
    input.array[...] = convert(result.array, input.dtype)


def _restride(function: Callable[..., Strided], input: Strided, **arguments: Any) -> None:
    result = function(input, **arguments)
    input.offset, input.shape, input.strides = result.offset, result.shape, result.strides


def resize_(input: Strided, shape: Sizes) -> None:
    CreateRule.SHAPE.require(min(shape, default=0) >= 0, shape=shape)
    if shape == input.shape:
        return
    if 0 not in shape and (input.offset + math.prod(shape)) * input.itemsize > input.storage.data.size:
        raise UndefinedBehavior(f"resize_ to {shape} adds uninitialized memory to the storage")
    as_strided_(input, shape=shape, strides=format_strides(shape), storage_offset=None)


add_ = partial(_update, elementwise.add)
sub_ = partial(_update, elementwise.sub)
mul_ = partial(_update, elementwise.mul)
div_ = partial(_update, elementwise.div)
clamp_ = partial(_update, elementwise.clamp)
relu_ = partial(_update, elementwise.relu)

transpose_ = partial(_restride, views.transpose)
squeeze_ = partial(_restride, views.squeeze)
unsqueeze_ = partial(_restride, views.unsqueeze)
as_strided_ = partial(_restride, views.as_strided)
