"""Operations that choose elements by a mask, such as `where`, or by a diagonal, as `tril` and `triu` do."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stridewise.case.dtypes import Array
from stridewise.oracle.errors import DOCUMENTED, Rule, UndefinedCall
from stridewise.oracle.limits import check_size
from stridewise.oracle.ops import copies, views, writes
from stridewise.oracle.ops.elementwise import geometry_as
from stridewise.oracle.strided import overlap
from stridewise.oracle.strided.geometry import ShapeRule, broadcast_shapes, elementwise_strides, require_fit
from stridewise.oracle.strided.promotion import (
    Operand,
    ValueRule,
    checked_scalar,
    convert,
    fill_value,
    result_dtype,
)
from stridewise.oracle.strided.storage import Strided

_BYTE_CONDITION = UndefinedCall("the condition of where is uint8, which only some kernels check")


class MaskRule(Rule):
    BOOL_MASK = "ELEMENT-6", "the mask of masked_fill, masked_scatter or where is bool", DOCUMENTED
    ENOUGH = "POSITION-8", "the source of masked_scatter has an element for each chosen one", DOCUMENTED


def where(input: Strided, condition: Strided, other: Operand) -> Strided:
    _BYTE_CONDITION.raise_if(condition.dtype == "uint8")
    MaskRule.BOOL_MASK.require(condition.dtype == "bool", dtype=condition.dtype)
    dtype = result_dtype(input, other)
    if not isinstance(other, Strided):
        other = Strided.holding(checked_scalar(other, dtype, alone=True))
    shape = broadcast_shapes(condition.shape, input.shape, other.shape)
    check_size(shape)
    values = np.where(condition.array, convert(input.array, dtype), convert(other.array, dtype))
    geometries = [condition.geometry, geometry_as(input, dtype), geometry_as(other, dtype)]
    return Strided.holding(values, elementwise_strides(shape, geometries), [condition, input, other])


def masked_fill_(input: Strided, mask: Strided, value: Operand) -> None:
    MaskRule.BOOL_MASK.require(mask.dtype == "bool", dtype=mask.dtype)
    require_fit(input.shape, mask.shape)
    filling = fill_value(value, input.dtype)
    if not input.count:
        return
    overlap.refuse_partial_overlap(input, views.expand(mask, input.shape))
    overlap.require_independent(input, mask)
    if overlap.repeats_an_address(input):
        overlap.require_apart(input, mask)
        # A kernel may also write the elements that it keeps, so those count as writes.
        writes.store(input, (...,), np.where(mask.array, filling, input.array))
    else:
        np.copyto(input.array, filling, where=mask.array)


def masked_scatter_(input: Strided, mask: Strided, source: Strided) -> None:
    """Store the elements of `source`, taken in row-major order, at the places where `mask` holds."""
    overlap.refuse_expanded(input)
    ValueRule.SOURCE_DTYPE.require(source.dtype == input.dtype, source=source.dtype, input=input.dtype)
    MaskRule.BOOL_MASK.require(mask.dtype == "bool", dtype=mask.dtype)
    require_fit(input.shape, mask.shape)
    chosen = np.broadcast_to(mask.array, input.shape)
    count = np.count_nonzero(chosen)
    MaskRule.ENOUGH.require(count <= source.count, chosen=count, source=source.shape)
    overlap.require_distinct_addresses(input)
    for operand in (mask, source):
        overlap.require_apart(input, operand, (chosen,))
    input.array[chosen] = source.array.reshape(-1)[:count]


def _on_a_copy(write: Callable[..., None], input: Strided, mask: Strided, **arguments: Any) -> Strided:
    result = copies.clone(views.expand(input, broadcast_shapes(input.shape, mask.shape)), "contiguous_format")
    write(result, mask, **arguments)
    return result


masked_fill = partial(_on_a_copy, masked_fill_)
masked_scatter = partial(_on_a_copy, masked_scatter_)


def zeroed_by(op: str, input: Strided, diagonal: int) -> Array:
    """Return a mask of the elements that `op`, which is "tril" or "triu", sets to zero."""
    ShapeRule.RANK.require(input.rank >= 2, shape=input.shape)
    rows, columns = input.shape[-2:]
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    return np.broadcast_to(offsets > diagonal if op == "tril" else offsets < diagonal, input.shape)


def _triangle_(op: str, input: Strided, diagonal: int) -> None:
    zeroed = zeroed_by(op, input, diagonal)
    overlap.require_distinct_addresses(input)
    input.array[zeroed] = 0


def _triangle(op: str, input: Strided, diagonal: int) -> Strided:
    result = Strided.holding(input.array)
    _triangle_(op, result, diagonal)
    return result


tril, tril_ = partial(_triangle, "tril"), partial(_triangle_, "tril")
triu, triu_ = partial(_triangle, "triu"), partial(_triangle_, "triu")
