"""Operations that make a new view on the same storage, or change a tensor's own shape and strides."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.case.dtypes import Array, numpy_dtype
from stridewise.case.strides import Sizes, format_strides, reach, replace_axis
from stridewise.oracle.arrays.windows import tensor_unfold_backward
from stridewise.oracle.errors import DOCUMENTED, Rule, UndefinedCall
from stridewise.oracle.limits import check_parts
from stridewise.oracle.ops.gradient import Arguments, Gradient, require_gradient
from stridewise.oracle.strided import overlap
from stridewise.oracle.strided.geometry import ShapeRule, resolve_shape, view_strides, wrap_dim, wrap_dims
from stridewise.oracle.strided.storage import Strided

_NO_BOOLS = UndefinedCall("bytes other than 0 and 1 are viewed as bool")
_UNINITIALIZED = UndefinedCall("resize_ reaches beyond the storage, which adds uninitialized memory")


class ViewRule(Rule):
    POSITION = "VIEW-4", "a position lies in [-size, size) of its axis"
    STEP = "VIEW-5", "a step is positive"
    RANGE = "VIEW-6", "a narrowed range or an unfolded window has a size of at least 0 and fits its axis"
    VIEWABLE = "VIEW-8", "view() needs strides that can express the new shape", DOCUMENTED
    EXPAND = "VIEW-9", "expand() changes only axes of size 1, and adds only leading axes", DOCUMENTED
    SPLIT = "VIEW-10", "a split size or chunk count is positive, and listed sizes add up to the axis"
    IN_STORAGE = (
        "VIEW-11",
        "as_strided() takes one stride an axis, nothing negative, and stays in the storage",
        DOCUMENTED,
    )
    DTYPE_VIEW = (
        "VIEW-12",
        "a view as a dtype of another width needs a unit last stride and whole elements",
        DOCUMENTED,
    )
    MOVED_DIMS = "VIEW-15", "movedim() takes two integers, or two lists of one length"


def _keep(input: Strided, dims: list[int] | Sizes, shift: int = 0) -> Strided:
    return input.restrided([input.shape[d] for d in dims], [input.strides[d] for d in dims], shift)


def _axis(input: Strided, dim: int) -> int:
    ShapeRule.RANK.require(input.rank > 0, shape=input.shape)
    return wrap_dim(dim, input.rank)


def select(input: Strided, dim: int, position: int) -> Strided:
    dim = _axis(input, dim)
    size = input.shape[dim]
    ViewRule.POSITION.require(-size <= position < size, position=position, size=size)
    return _keep(input, [d for d in range(input.rank) if d != dim], position % size * input.strides[dim])


def slice_along(input: Strided, dim: int, bounds: slice) -> Strided:
    dim = _axis(input, dim)
    ViewRule.STEP.require(bounds.step is None or bounds.step > 0, step=bounds.step)
    kept = range(input.shape[dim])[bounds]
    stride = input.strides[dim]
    shape = replace_axis(input.shape, dim, len(kept))
    strides = replace_axis(input.strides, dim, stride * kept.step)
    return input.restrided(shape, strides, kept.start * stride)


def narrow(input: Strided, dim: int, start: int, length: int) -> Strided:
    size = input.shape[_axis(input, dim)]
    first = start + size if start < 0 else start
    ViewRule.RANGE.require(0 <= first <= first + length <= size, start=start, length=length, size=size)
    return slice_along(input, dim, slice(first, first + length))


def permute(input: Strided, dims: Sizes) -> Strided:
    ShapeRule.RANK.require(len(dims) == input.rank, dims=dims, shape=input.shape)
    return _keep(input, wrap_dims(dims, input.rank))


def transpose(input: Strided, dim0: int, dim1: int) -> Strided:
    first, second = wrap_dim(dim0, input.rank), wrap_dim(dim1, input.rank)
    return _keep(input, [{first: second, second: first}.get(d, d) for d in range(input.rank)])


def t(input: Strided) -> Strided:
    ShapeRule.RANK.require(input.rank <= 2, shape=input.shape)
    return transpose(input, 0, -1)


def view(input: Strided, shape: Sizes) -> Strided:
    shape = resolve_shape(shape, input.count)
    strides = view_strides(*input.geometry, shape)
    if strides is None:
        raise ViewRule.VIEWABLE.error(shape=input.shape, strides=input.strides, new_shape=shape)
    return input.restrided(shape, strides)


def reshape(input: Strided, shape: Sizes) -> Strided:
    shape = resolve_shape(shape, input.count)
    if view_strides(*input.geometry, shape) is None:
        return Strided.holding(input.array.reshape(shape), after=[input])
    return view(input, shape)


def flatten(input: Strided, start_dim: int, end_dim: int) -> Strided:
    first, last = wrap_dim(start_dim, input.rank), wrap_dim(end_dim, input.rank)
    ViewRule.RANGE.require(first <= last, start_dim=start_dim, end_dim=end_dim)
    if input.rank and first == last:
        return input
    shape = input.shape
    return reshape(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


def unflatten(input: Strided, dim: int, sizes: Sizes) -> Strided:
    dim = _axis(input, dim)
    ShapeRule.ELEMENT_COUNT.require(sizes, sizes=sizes)
    return view(input, replace_axis(input.shape, dim, *resolve_shape(sizes, input.shape[dim])))


def movedim(input: Strided, source: int | Sizes, destination: int | Sizes) -> Strided:
    alike = isinstance(source, int) == isinstance(destination, int)
    moved = wrap_dims(source, input.rank)
    places = wrap_dims(destination, input.rank)
    ViewRule.MOVED_DIMS.require(alike and len(moved) == len(places), source=source, destination=destination)
    by_place = dict(zip(places, moved, strict=True))
    rest = (dim for dim in range(input.rank) if dim not in moved)
    return _keep(input, [by_place[d] if d in by_place else next(rest) for d in range(input.rank)])


def detach(input: Strided) -> Strided:
    return input.alias()


def unbind(input: Strided, dim: int) -> tuple[Strided, ...]:
    extent = input.shape[_axis(input, dim)]
    check_parts(extent)
    return tuple(select(input, dim, position) for position in range(extent))


def squeeze(input: Strided, dim: int | Sizes | None) -> Strided:
    named = range(input.rank) if dim is None else wrap_dims(dim, input.rank)
    return _keep(input, [d for d in range(input.rank) if input.shape[d] != 1 or d not in named])


def unsqueeze(input: Strided, dim: int) -> Strided:
    dim = wrap_dim(dim, input.rank + 1)
    shape, strides = input.geometry
    stride = shape[dim] * strides[dim] if dim < input.rank else 1
    return input.restrided((*shape[:dim], 1, *shape[dim:]), (*strides[:dim], stride, *strides[dim:]))


def expand(input: Strided, shape: Sizes) -> Strided:
    added = len(shape) - input.rank
    ViewRule.EXPAND.require(added >= 0, shape=input.shape, new_shape=shape)
    sizes, strides = [1] * added + list(input.shape), [0] * added + list(input.strides)
    for dim in reversed(range(len(shape))):
        if dim < added and input.rank:
            strides[dim] = sizes[dim + 1] * strides[dim + 1]
        if shape[dim] != sizes[dim] and (shape[dim] != -1 or dim < added):
            ViewRule.EXPAND.require(sizes[dim] == 1 and shape[dim] >= 0, shape=input.shape, new_shape=shape)
            sizes[dim], strides[dim] = shape[dim], 0
    return input.restrided(sizes, strides)


def diagonal(input: Strided, offset: int, dim1: int, dim2: int) -> Strided:
    rows, columns = wrap_dims((dim1, dim2), input.rank)
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(input.shape[rows] - row, input.shape[columns] - column), 0)
    shift = row * input.strides[rows] + column * input.strides[columns] if length else 0
    rest = _keep(input, [d for d in range(input.rank) if d not in (rows, columns)], shift)
    stride = input.strides[rows] + input.strides[columns]
    return rest.restrided((*rest.shape, length), (*rest.strides, stride))


def tensor_unfold(input: Strided, dimension: int, size: int, step: int) -> Strided:
    dim = wrap_dim(dimension, input.rank)
    extent, stride = (input.shape[dim], input.strides[dim]) if input.rank else (1, 1)
    ViewRule.RANGE.require(0 <= size <= extent, size=size, extent=extent)
    ViewRule.STEP.require(step > 0, step=step)
    if not input.rank:
        return input.restrided((size,), (stride,))
    shape = replace_axis(input.shape, dim, (extent - size) // step + 1)
    return input.restrided((*shape, size), (*replace_axis(input.strides, dim, stride * step), stride))


def split(input: Strided, split_size: int | Sizes, dim: int) -> tuple[Strided, ...]:
    extent = input.shape[_axis(input, dim)]
    if isinstance(split_size, int):
        ViewRule.SPLIT.require(split_size >= min(extent, 1), split_size=split_size, size=extent)
        starts = range(0, extent, split_size) if extent else [0]
        check_parts(len(starts))
        split_size = tuple(min(split_size, extent - start) for start in starts)
    valid = sum(split_size) == extent and min(split_size, default=0) >= 0
    ViewRule.SPLIT.require(valid, split_size=split_size, size=extent)
    parts, start = [], 0
    for length in split_size:
        parts.append(narrow(input, dim, start, length))
        start += length
    return tuple(parts)


def chunk(input: Strided, chunks: int, dim: int) -> tuple[Strided, ...]:
    extent = input.shape[_axis(input, dim)]
    ViewRule.SPLIT.require(chunks > 0, chunks=chunks)
    if extent:
        return split(input, -(-extent // chunks), dim)
    check_parts(chunks)
    return split(input, (0,) * chunks, dim)


def as_strided(input: Strided, shape: Sizes, strides: Sizes, storage_offset: int | None) -> Strided:
    offset = input.offset if storage_offset is None else storage_offset
    well_formed = len(shape) == len(strides) and min((offset, *shape, *strides)) >= 0
    valid = well_formed and (0 in shape or offset + reach(shape, strides) <= input.capacity)
    ViewRule.IN_STORAGE.require(valid, shape=shape, strides=strides, offset=offset, storage=input.capacity)
    return input.restrided(shape, strides, offset - input.offset)


def view_dtype(input: Strided, dtype: str) -> Strided:
    old, new = input.itemsize, numpy_dtype(dtype).itemsize
    offset, shape, strides = input.offset, input.shape, input.strides
    if old != new:
        scaled = (offset, *shape[-1:], *strides[:-1])
        valid = strides[-1:] == (1,) and all(number * old % new == 0 for number in scaled)
        ViewRule.DTYPE_VIEW.require(
            valid, shape=shape, strides=strides, offset=offset, old=input.dtype, new=dtype
        )
        offset, last, *outer = (number * old // new for number in scaled)
        shape, strides = (*shape[:-1], last), (*outer, 1)
    result = Strided(input.storage, dtype, offset, shape, strides)
    _NO_BOOLS.raise_if(dtype == "bool" and result.array.view("uint8").max(initial=0) > 1)
    return result


def restride(function: Callable[..., Strided], input: Strided, **arguments: Any) -> None:
    """Give `input` the offset, shape and strides of the view that `function` makes, as `transpose_` does."""
    result = function(input, **arguments)
    input.offset, input.shape, input.strides = result.offset, result.shape, result.strides


def resize_(input: Strided, shape: Sizes) -> None:
    ShapeRule.NO_NEGATIVE_SIZE.require(min(shape, default=0) >= 0, shape=shape)
    if shape == input.shape:
        return
    _UNINITIALIZED.raise_if(0 not in shape and input.offset + math.prod(shape) > input.capacity, shape=shape)
    restride(as_strided, input, shape=shape, strides=format_strides(shape), storage_offset=None)


def _require_inside_input(arguments: Arguments) -> None:
    input = arguments["input"]
    require_gradient(not overlap.repeats_an_address(input), "the input of as_strided holds an address twice")
    inside = np.isin(as_strided(**arguments).addresses(), input.addresses()).all()
    require_gradient(inside, "as_strided reaches outside its input, and autograd drops that part")


def _tensor_unfold_backward(gradient: Array, input: Strided, **window: int) -> list[Array]:
    return [tensor_unfold_backward(gradient, input.shape, **window)]


GRADIENTS = {
    "as_strided": Gradient(check=_require_inside_input),
    "tensor_unfold": Gradient(backward=_tensor_unfold_backward),
}
