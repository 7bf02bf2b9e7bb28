"""Reductions, the matrix product and two custom operators.

The oracle has these operations because they make a compiler store their operands in memory, or fix the
operands' strides, where the compiler would otherwise fuse the surrounding views and writes.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from stridewise.case.dtypes import FLOATS, Array, numpy_dtype
from stridewise.case.strides import Sizes
from stridewise.oracle.arrays.accumulation import round_to, widen
from stridewise.oracle.errors import DOCUMENTED, Rule, UndefinedCall
from stridewise.oracle.limits import check_products, check_size
from stridewise.oracle.ops.gradient import (
    Arguments,
    Gradient,
    maximum_backward,
    require_gradient,
    saves_input,
)
from stridewise.oracle.strided import overlap
from stridewise.oracle.strided.geometry import broadcast_shapes, wrap_dims
from stridewise.oracle.strided.promotion import convert
from stridewise.oracle.strided.storage import Strided, StridePromise

Axes = int | Sizes | None

_NAN_IN_ARGMAX = UndefinedCall("the input of argmax holds a NaN, about which PyTorch says nothing")
_EMPTY_PRODUCT = UndefinedCall("an operand of matmul is empty, and the two are bool or differ in dtype")
_UNLIKE_TENSORS = UndefinedCall("the tensors of custom_shift_ differ in shape or dtype, or have no axis")


class NeighbourRule(Rule):
    NOT_EMPTY = "NEIGHBOUR-1", "amax and argmax reduce no axis of size 0"
    NUMERIC = "NEIGHBOUR-2", "argmax and matmul do not take bool"
    DTYPES = "NEIGHBOUR-3", "the operands of matmul have one dtype"
    SIZES = "NEIGHBOUR-4", "the operands of matmul have axes, and the summed ones have one size", DOCUMENTED


def reduced_axes(rank: int, dim: Axes) -> Sizes:
    """Return the axes that a reduction over `dim` reduces. None and an empty tuple mean all axes."""
    named = wrap_dims(() if dim is None else dim, rank)
    return named if named and rank else tuple(range(rank))


def _result(values: Any, dtype: str, *operands: Strided) -> Strided:
    with np.errstate(all="ignore"):
        rounded = round_to(np.asarray(values), numpy_dtype(dtype))
    return Strided.holding(rounded).promised_if_row_major(*operands)


@np.errstate(all="ignore")
def sum(input: Strided, dim: Axes, keepdim: bool, dtype: str | None) -> Strided:
    dtype = dtype or (input.dtype if input.dtype in FLOATS else "int64")
    terms = widen(convert(input.array, dtype))
    return _result(terms.sum(reduced_axes(input.rank, dim), keepdims=keepdim), dtype, input)


def _compared_axes(input: Strided, dim: Axes) -> Sizes:
    axes = reduced_axes(input.rank, dim)
    NeighbourRule.NOT_EMPTY.require(all(input.shape[axis] for axis in axes), shape=input.shape, dim=dim)
    return axes


def amax(input: Strided, dim: Axes, keepdim: bool) -> Strided:
    return _result(widen(input.array).max(_compared_axes(input, dim), keepdims=keepdim), input.dtype, input)


def argmax(input: Strided, dim: int | None, keepdim: bool) -> Strided:
    NeighbourRule.NUMERIC.require(input.dtype != "bool", dtype=input.dtype)
    axes, values = _compared_axes(input, dim), widen(input.array)
    _NAN_IN_ARGMAX.raise_if(np.isnan(values).any())
    return _result(np.argmax(values, axes[0] if len(axes) == 1 else None, keepdims=keepdim), "int64", input)


def _as_matrices(input: Strided, other: Strided) -> tuple[Array, Array]:
    """Return matmul's operands as 64-bit arrays. A 1-D `input` becomes a row, and a 1-D `other` a column."""
    left, right = widen(input.array), widen(other.array)
    return left[None] if left.ndim == 1 else left, right[:, None] if right.ndim == 1 else right


@np.errstate(all="ignore")
def matmul(input: Strided, other: Strided) -> Strided:
    fits = input.rank and other.rank and input.shape[-1] == other.shape[-2:][0]
    NeighbourRule.SIZES.require(fits, input=input.shape, other=other.shape)
    batch = broadcast_shapes(input.shape[:-2], other.shape[:-2])
    shape = (*batch, *input.shape[-2:-1], *other.shape[1:][-1:])
    is_usual = input.dtype == other.dtype != "bool"
    _EMPTY_PRODUCT.raise_if(not is_usual and not (input.count and other.count))
    NeighbourRule.DTYPES.require(input.dtype == other.dtype, input=input.dtype, other=other.dtype)
    NeighbourRule.NUMERIC.require(is_usual, dtype=input.dtype)
    check_size(shape)
    check_products(math.prod(shape) * input.shape[-1])
    result = _result(widen(input.array) @ widen(other.array), input.dtype, input, other)
    if input.rank > 1 and other.rank > 2 and 1 in shape[-2:]:
        # If `input` needs a gradient, PyTorch computes the transposed product and transposes it back. With an
        # axis of size 1 that counts as contiguous already, so that axis keeps another stride.
        result.storage.promise = min(result.storage.promise, StridePromise.FORMAT)
    return result


def custom_copy(input: Strided) -> Strided:
    return Strided.holding(input.array)


def custom_shift_(input: Strided, source: Strided) -> None:
    _UNLIKE_TENSORS.raise_if(not input.rank or (input.shape, input.dtype) != (source.shape, source.dtype))
    overlap.require_distinct_addresses(input)
    overlap.require_apart(input, source)
    input.array[..., 1:] = source.array[..., :-1]


def _sum_backward(gradient: Array, input: Strided, dim: Axes, **_: Any) -> list[Array]:
    axes = reduced_axes(input.rank, dim)
    kept = [1 if axis in axes else extent for axis, extent in enumerate(input.shape)]
    return [np.broadcast_to(gradient.reshape(kept), input.shape)]


def _require_floating_sum(arguments: Arguments) -> None:
    require_gradient(arguments["dtype"] in (None, *FLOATS), "autograd refuses a sum into integers")


def _unbroadcast(gradient: Array, operand: Array) -> Array:
    """Sum a gradient over the axes along which its operand was broadcast."""
    gradient = gradient.sum(tuple(range(gradient.ndim - operand.ndim)))
    ones = tuple(axis for axis, extent in enumerate(operand.shape) if extent == 1)
    return np.asarray(gradient.sum(ones, keepdims=True))


def _matmul_backward(gradient: Array, input: Strided, other: Strided) -> list[Array]:
    left, right = _as_matrices(input, other)
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    gradient = gradient.reshape(*batch, left.shape[-2], right.shape[-1])
    return [
        _unbroadcast(gradient @ right.mT, left).reshape(input.shape),
        _unbroadcast(left.mT @ gradient, right).reshape(other.shape),
    ]


GRADIENTS = {
    "sum": Gradient(backward=_sum_backward, check=_require_floating_sum),
    "amax": Gradient(backward=partial(maximum_backward, amax), saves=saves_input, saves_result=True),
    "matmul": Gradient(backward=_matmul_backward, saves=lambda a: {"input": ("other",), "other": ("input",)}),
}
