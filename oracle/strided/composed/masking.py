"""Operations that choose each element by a mask, or by its side of a diagonal."""

from functools import partial

import numpy as np

from stridewise.case.dtypes import Array
from stridewise.oracle.errors import UndefinedBehavior
from stridewise.oracle.limits import check_size
from stridewise.oracle.strided import copies, overlap, views, writes
from stridewise.oracle.strided.elementwise import geometry_as
from stridewise.oracle.strided.geometry import broadcast_shapes, elementwise_strides
from stridewise.oracle.strided.promotion import Operand, checked_scalar, convert, result_dtype
from stridewise.oracle.strided.rules import ElementRule, PositionRule, ViewRule
from stridewise.oracle.strided.storage import Strided


def where(input: Strided, condition: Strided, other: Operand) -> Strided:
    if condition.dtype == "uint8":
        raise UndefinedBehavior("the condition of where is uint8, which is deprecated")
    ElementRule.BOOL_MASK.require(condition.dtype == "bool", dtype=condition.dtype)
    dtype = result_dtype(input, other)
    if not isinstance(other, Strided):
        other = Strided.holding(checked_scalar(other, dtype, alone=True))
    shape = broadcast_shapes(condition.shape, input.shape, other.shape)
    check_size(shape)
    values = np.where(condition.array, convert(input.array, dtype), convert(other.array, dtype))
    geometries = [condition.geometry, geometry_as(input, dtype), geometry_as(other, dtype)]
    return Strided.holding(values, elementwise_strides(shape, geometries), [condition, input, other])


def masked_scatter_(input: Strided, mask: Strided, source: Strided) -> None:
    """The elements of `source` are used up in row-major order."""
    overlap.refuse_expanded(input)
    PositionRule.SAME_DTYPE.require(source.dtype == input.dtype, source=source.dtype, input=input.dtype)
    ElementRule.BOOL_MASK.require(mask.dtype == "bool", dtype=mask.dtype)
    writes.require_fit(input.shape, mask.shape)
    chosen = np.broadcast_to(mask.array, input.shape)
    count = np.count_nonzero(chosen)
    PositionRule.ENOUGH.require(count <= source.count, chosen=count, source=source.shape)
    overlap.require_distinct_addresses(input)
    for operand in (mask, source):
        overlap.require_apart(input, operand, (chosen,))
    input.array[chosen] = source.array.reshape(-1)[:count]


def masked_scatter(input: Strided, mask: Strided, source: Strided) -> Strided:
    result = copies.clone(views.expand(input, broadcast_shapes(input.shape, mask.shape)), "contiguous_format")
    masked_scatter_(result, mask, source)
    return result


def zeroed_by(op: str, input: Strided, diagonal: int) -> Array:
    """A mask of the elements that tril or triu sets to zero."""
    ViewRule.RANK.require(input.rank >= 2, shape=input.shape)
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
