"""Operations that read or write along one axis, at the positions that an `index` tensor gives.

For gather and scatter, `index` has the rank of `input`, and each of its elements names one element.
For index_select and its relatives, `index` is 1-D, and each of its elements names a whole slice.
A 0-d tensor is treated as having the shape (1,).
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stridewise.case.dtypes import FLOATS, Array, float_limits
from stridewise.case.strides import Sizes, replace_axis
from stridewise.oracle.errors import DOCUMENTED, Rule, UndefinedCall
from stridewise.oracle.limits import check_size
from stridewise.oracle.ops import copies, views
from stridewise.oracle.ops.gradient import Arguments, Gradient, require_gradient, saves_input
from stridewise.oracle.ops.writes import add_at, assign_at
from stridewise.oracle.strided import overlap
from stridewise.oracle.strided.geometry import wrap_dim
from stridewise.oracle.strided.overlap import Key
from stridewise.oracle.strided.promotion import Operand, Scalar, ValueRule, checked_scalar, fill_value
from stridewise.oracle.strided.storage import Strided

_ANY_POSITIONS = ("int64", "int32")

_NO_ELEMENTS = UndefinedCall("a position is out of range, but the tensor is empty")
_EMPTY_INDEX = UndefinedCall("an empty index has the wrong shape or dtype, which only some kernels check")
_ONE_SCALAR = UndefinedCall("only one of the destination and the source of an index_ operation is 0-d")
_ODD_ALPHA = UndefinedCall("the alpha of index_add is no value of the dtype")


class PositionRule(Rule):
    DTYPE = "POSITION-1", "index is int64, or but for index_copy and index_fill also int32"
    IN_RANGE = "POSITION-2", "a position lies in [0, size) of its axis; for index_fill, in [-size, size)"
    INDEX_SHAPE = (
        "POSITION-3",
        "the index of gather or scatter has the rank of input, and is no larger except along dim",
        DOCUMENTED,
    )
    SRC_SHAPE = "POSITION-4", "the src of scatter has the rank of index, and is nowhere smaller", DOCUMENTED
    LIST = "POSITION-5", "the index of an index_ operation has at most one axis; it selects once from 0-d"
    SOURCE_SHAPE = "POSITION-6", "the source of index_copy or index_add has the slices' shape", DOCUMENTED


def _with_an_axis(tensor: Strided) -> Strided:
    return tensor if tensor.rank else views.unsqueeze(tensor, 0)


def _positions(input: Strided, axis: int, index: Strided, dtypes: tuple[str, ...], from_end: bool) -> Array:
    PositionRule.DTYPE.require(index.dtype in dtypes, dtype=index.dtype)
    size, positions = input.shape[axis], _with_an_axis(index).array.astype(np.int64)
    outside = positions[(positions < (-size if from_end else 0)) | (positions >= size)]
    _NO_ELEMENTS.raise_if(outside.size and not input.count)
    PositionRule.IN_RANGE.require(not outside.size, position=outside[:1].tolist(), size=size)
    return positions


def _elements(input: Strided, dim: int, index: Strided) -> tuple[Strided, Key]:
    """Return `input` as at least 1-D, and a NumPy index that picks what `input.gather(dim, index)` reads."""
    input = _with_an_axis(input)
    axis, shape = wrap_dim(dim, input.rank), _with_an_axis(index).shape
    across = [d for d in range(input.rank) if d != axis]
    fits = len(shape) == input.rank and all(shape[d] <= input.shape[d] for d in across)
    _EMPTY_INDEX.raise_if(not index.count and not (fits and index.dtype in _ANY_POSITIONS))
    PositionRule.INDEX_SHAPE.require(fits, index=index.shape, shape=input.shape, dim=dim)
    key: list[Array] = list(np.indices(shape, sparse=True))
    key[axis] = _positions(input, axis, index, _ANY_POSITIONS, from_end=False)
    return input, tuple(key)


def _slices(
    input: Strided, dim: int, index: Strided, dtypes: tuple[str, ...] = _ANY_POSITIONS, from_end: bool = False
) -> tuple[Strided, Key, Sizes]:
    """Return `input` as at least 1-D, a NumPy index for its slices `index` along `dim`, and their shape.

    `dtypes` are the dtypes that `index` may have, and `from_end` allows negative positions in it.
    """
    input = _with_an_axis(input)
    axis = wrap_dim(dim, input.rank)
    PositionRule.LIST.require(index.rank <= 1, index=index.shape)
    shape = replace_axis(input.shape, axis, index.count)
    check_size(shape)
    return input, (*(slice(None),) * axis, _positions(input, axis, index, dtypes, from_end)), shape


def gather(input: Strided, dim: int, index: Strided) -> Strided:
    """Pick elements along `dim`. For dim 1, result[i, j, k] = input[i, index[i, j, k], k]."""
    source, key = _elements(input, dim, index)
    return Strided.holding(source.array[key].reshape(index.shape))


def index_select(input: Strided, dim: int, index: Strided) -> Strided:
    """Pick whole slices along `dim`. For dim 1, result[i, j, k] = input[i, index[j], k]."""
    source, key, shape = _slices(input, dim, index)
    PositionRule.LIST.require(input.rank or index.count == 1, index=index.shape, shape=input.shape)
    return Strided.holding(source.array[key].reshape(shape if input.rank else ()))


def chosen(operand: Strided, arguments: Arguments) -> Array:
    """Return the elements of `operand` that a call like `operand.scatter_(**arguments)` would overwrite."""
    if "src" in arguments:
        return gather(operand, arguments["dim"], arguments["index"]).array
    target, key, _ = _slices(operand, arguments["dim"], arguments["index"], from_end=True)
    return np.asarray(target.array[key])


def _check_operands(input: Strided, index: Strided, source: Strided | None) -> None:
    """Check that `source` has `input`'s dtype, and that `input` overlaps neither `source` nor `index`."""
    overlap.refuse_expanded(input)
    overlap.refuse_any_overlap(input, index)
    if source is not None:
        ValueRule.SOURCE_DTYPE.require(source.dtype == input.dtype, source=source.dtype, input=input.dtype)
        overlap.refuse_any_overlap(input, source)


def _scattered(index: Strided, src: Strided) -> Strided:
    """Return the part of `src` that a scatter reads, such as `src[:2, :3]` for an index of shape (2, 3)."""
    corner, shape = _with_an_axis(src), _with_an_axis(index).shape
    fits = corner.rank == len(shape) and all(n <= had for n, had in zip(shape, corner.shape, strict=True))
    _EMPTY_INDEX.raise_if(not fits and not index.count)
    PositionRule.SRC_SHAPE.require(fits, index=index.shape, src=src.shape)
    return corner.restrided(shape, corner.strides)


def scatter_(input: Strided, dim: int, index: Strided, src: Operand) -> None:
    """Write `src` into `input` along `dim`. For dim 1, input[i, index[i, j, k], k] = src[i, j, k]."""
    target, key = _elements(input, dim, index)
    _check_operands(input, index, src if isinstance(src, Strided) else None)
    if isinstance(src, Strided):
        assign_at(target, key, _scattered(index, src), index)
    elif index.count:
        assign_at(target, key, Strided.holding(checked_scalar(src, input.dtype)), index)


def scatter_add_(input: Strided, dim: int, index: Strided, src: Strided) -> None:
    target, key = _elements(input, dim, index)
    _check_operands(input, index, src)
    add_at(target, key, _scattered(index, src), index)


def _source_slices(input: Strided, source: Strided, shape: Sizes) -> Strided:
    """Return `source` as at least 1-D, after checking that it has `shape`, the shape of the part written."""
    _ONE_SCALAR.raise_if(source.rank != input.rank and 0 in (source.rank, input.rank))
    slices = _with_an_axis(source)
    PositionRule.SOURCE_SHAPE.require(slices.shape == shape, source=source.shape, slices=shape)
    return slices


def index_copy_(input: Strided, dim: int, index: Strided, source: Strided) -> None:
    """Copy slices of `source` into `input`. For dim 1, input[i, index[j], k] = source[i, j, k]."""
    target, key, shape = _slices(input, dim, index, ("int64",))
    slices = _source_slices(input, source, shape)
    _check_operands(input, index, source)
    assign_at(target, key, slices, index)


def _is_plain_factor(alpha: Scalar, dtype: str) -> bool:
    """Tell whether the multiplier `alpha` fits in `dtype` without overflow or truncation to an integer."""
    if dtype in FLOATS:
        return abs(alpha) <= float(float_limits(dtype).max)
    if dtype == "bool":
        return alpha == 1
    return not isinstance(alpha, float) and np.iinfo(dtype).min <= alpha <= np.iinfo(dtype).max


def index_add_(input: Strided, dim: int, index: Strided, source: Strided, alpha: Scalar) -> None:
    target, key, shape = _slices(input, dim, index)
    slices = _source_slices(input, source, shape)
    _check_operands(input, index, source)
    _ODD_ALPHA.raise_if(not _is_plain_factor(alpha, input.dtype), alpha=alpha, dtype=input.dtype)
    add_at(target, key, slices, index, alpha=alpha)


def index_fill_(input: Strided, dim: int, index: Strided, value: Operand) -> None:
    target, key, _ = _slices(input, dim, index, ("int64",), from_end=True)
    overlap.refuse_any_overlap(input, index)
    assign_at(target, key, Strided.holding(fill_value(value, input.dtype)), index)


def _on_a_copy(write: Callable[..., None], input: Strided, **arguments: Any) -> Strided:
    result = Strided.holding(input.array)
    write(result, **arguments)
    return result.promised_if_row_major(input)


scatter = partial(_on_a_copy, scatter_)
scatter_add = partial(_on_a_copy, scatter_add_)
index_copy = partial(_on_a_copy, index_copy_)
index_add = partial(_on_a_copy, index_add_)


def index_fill(input: Strided, dim: int, index: Strided, value: Operand) -> Strided:
    result = copies.clone(input)
    index_fill_(result, dim, index, value)
    return result.promised_if_row_major(input)


def _require_floats(arguments: Arguments) -> None:
    dtype = arguments["input"].dtype
    require_gradient(dtype in FLOATS, f"autograd refuses an index_fill into {dtype}")


# Autograd saves these operands, though it needs only their shapes.
GRADIENTS = {
    "gather": Gradient(saves=saves_input),
    "index_copy": Gradient(saves=lambda a: {"source": ("source",)}),
    "index_add": Gradient(saves=lambda a: {"source": ("source",)}),
    "index_fill": Gradient(check=_require_floats),
}
