"""Lowers the operations that return views."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from stridewise.backends.tvm.lowering import lenses, strides
from stridewise.backends.tvm.lowering.graph import (
    Ints,
)
from stridewise.backends.tvm.lowering.tensors import Tensor
from stridewise.case.dtypes import numpy_dtype
from stridewise.case.strides import format_strides


def cut(input: Tensor, cuts: dict[int, range]) -> Tensor:
    """Slice the tensor. `cuts` maps an axis to the range of positions that the view keeps on it."""
    if not cuts:
        return replace(input)
    shape, steps = list(input.shape), list(input.strides)
    shift = sum(kept.start * steps[axis] for axis, kept in cuts.items())
    for axis, kept in cuts.items():
        shape[axis], steps[axis] = len(kept), steps[axis] * kept.step
    return input.through(lenses.Slice(tuple(cuts.items())), tuple(shape), tuple(steps), shift)


def kept_positions(bounds: slice, extent: int) -> range:
    start, stop, step = bounds.indices(extent)
    return range(start, max(start, stop), step)


def _keeping(input: Tensor, axes: Sequence[int]) -> Tensor:
    """Return a view that has only these axes. The others must have size 1."""
    shape = tuple(input.shape[axis] for axis in axes)
    return input.through(lenses.Reshape(shape), shape, tuple(input.strides[axis] for axis in axes))


def getitem(input: Tensor, index: Sequence[Any]) -> Tensor:
    items: list[Any] = list(index) if ... in index else [*index, ...]
    skipped = input.ndim - sum(item is not None and item is not ... for item in items)
    ellipsis = items.index(...)
    items = [*items[:ellipsis], *[slice(None)] * skipped, *items[ellipsis + 1 :]]
    cuts = {}
    for axis, item in enumerate(item for item in items if item is not None):
        extent = input.shape[axis]
        if isinstance(item, int):
            cuts[axis] = range(item % extent, item % extent + 1)
        elif item != slice(None):
            cuts[axis] = kept_positions(item, extent)
    result, axis = cut(input, cuts), 0
    for place, item in enumerate(items):
        if isinstance(item, int):
            result = squeeze(result, axis)
            continue
        if item is None:
            # PyTorch inserts the axis before it cuts the next one, whose first size and stride count.
            following = sum(earlier is not None for earlier in items[:place])
            result = _with_axis(result, axis, _stride_before(input, following))
        axis += 1
    return result


def select(input: Tensor, dim: int, position: int) -> Tensor:
    return getitem(input, (*[slice(None)] * input.axis(dim), position))


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    if start < 0:
        start += input.shape[dim]
    return cut(input, {input.axis(dim): range(start, start + length)})


def split(input: Tensor, split_size: int | Ints, dim: int) -> list[Tensor]:
    extent = input.shape[dim]
    if isinstance(split_size, int):
        starts = range(0, max(extent, 1), max(split_size, 1))
        split_size = tuple(min(split_size, extent - start) for start in starts)
    ends = accumulate(split_size)
    return [narrow(input, dim, end - size, size) for end, size in zip(ends, split_size, strict=True)]


def chunk(input: Tensor, chunks: int, dim: int) -> list[Tensor]:
    if input.shape[dim] == 0:
        return split(input, (0,) * chunks, dim)
    return split(input, math.ceil(input.shape[dim] / chunks), dim)


def unbind(input: Tensor, dim: int) -> list[Tensor]:
    return [select(input, dim, position) for position in range(input.shape[dim])]


def detach(input: Tensor) -> Tensor:
    return replace(input)


def permute(input: Tensor, dims: Sequence[int]) -> Tensor:
    if not input.ndim:
        return replace(input)
    axes = tuple(map(input.axis, dims))
    shape, steps = (tuple(values[axis] for axis in axes) for values in (input.shape, input.strides))
    return input.through(lenses.Permute(axes), shape, steps)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    swapped = {input.axis(dim0): dim1, input.axis(dim1): dim0}
    return permute(input, [swapped.get(axis, axis) for axis in range(input.ndim)])


def movedim(input: Tensor, source: int | Ints, destination: int | Ints) -> Tensor:
    sources, places = ([axes] if isinstance(axes, int) else axes for axes in (source, destination))
    moved = dict(zip(map(input.axis, places), map(input.axis, sources), strict=True))
    others = (axis for axis in range(input.ndim) if axis not in moved.values())
    return permute(input, [moved[place] if place in moved else next(others) for place in range(input.ndim)])


def t(input: Tensor) -> Tensor:
    return transpose(input, 0, -1)


def reshape(input: Tensor, shape: Ints) -> Tensor:
    shape = tuple(input.size // -math.prod(shape) if extent == -1 else extent for extent in shape)
    steps = strides.of_view(input, shape)
    if steps is None:
        return Tensor.fresh(input.graph, input.graph.reshape(input.read(), shape))
    return input.through(lenses.Reshape(shape), shape, steps)


view = reshape


def flatten(input: Tensor, start_dim: int, end_dim: int) -> Tensor:
    start, stop = input.axis(start_dim), input.axis(end_dim) + 1
    if input.ndim and stop - start == 1:
        return input
    return reshape(input, (*input.shape[:start], math.prod(input.shape[start:stop]), *input.shape[stop:]))


def unflatten(input: Tensor, dim: int, sizes: Ints) -> Tensor:
    axis = input.axis(dim)
    sizes = tuple(input.shape[axis] // -math.prod(sizes) if extent == -1 else extent for extent in sizes)
    return reshape(input, (*input.shape[:axis], *sizes, *input.shape[axis + 1 :]))


def squeeze(input: Tensor, dim: int | Ints | None) -> Tensor:
    if isinstance(dim, int):
        dim = (dim,)
    chosen = range(input.ndim) if dim is None else set(map(input.axis, dim))
    return _keeping(input, [axis for axis, n in enumerate(input.shape) if n != 1 or axis not in chosen])


def _stride_before(input: Tensor, axis: int) -> int:
    return input.shape[axis] * input.strides[axis] if axis < input.ndim else 1


def _with_axis(input: Tensor, axis: int, stride: int) -> Tensor:
    shape = (*input.shape[:axis], 1, *input.shape[axis:])
    return input.through(lenses.Reshape(shape), shape, (*input.strides[:axis], stride, *input.strides[axis:]))


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    axis = dim % (input.ndim + 1)
    return _with_axis(input, axis, _stride_before(input, axis))


def expand(input: Tensor, shape: Ints) -> Tensor:
    added = len(shape) - input.ndim
    shape = tuple(input.shape[axis - added] if n == -1 else n for axis, n in enumerate(shape))
    steps = list(strides.broadcast(input, shape))
    for axis in reversed(range(added)):
        if shape[axis] == 1 and input.ndim:
            steps[axis] = shape[axis + 1] * steps[axis + 1]
    return input.through(lenses.Expand(shape), shape, tuple(steps))


def diagonal(input: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    rows, columns = input.axis(dim1), input.axis(dim2)
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(input.shape[rows] - row, input.shape[columns] - column), 0)
    shift = row * input.strides[rows] + column * input.strides[columns] if length else 0
    others = [axis for axis in range(input.ndim) if axis not in (rows, columns)]
    shape = (*(input.shape[axis] for axis in others), length)
    steps = (*(input.strides[axis] for axis in others), input.strides[rows] + input.strides[columns])
    return input.storage.view(input.offset + shift, shape, steps, input.dtype)


def tensor_unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    if not input.ndim:
        return narrow(unsqueeze(input, 0), 0, 0, size)
    axis = input.axis(dimension)
    shape, steps = [*input.shape, size], [*input.strides, input.strides[axis]]
    shape[axis], steps[axis] = (shape[axis] - size) // step + 1, steps[axis] * step
    return input.through(lenses.Windows(axis, size, step), tuple(shape), tuple(steps))


def as_strided(input: Tensor, shape: Ints, strides: Ints, storage_offset: int | None) -> Tensor:
    offset = input.offset if storage_offset is None else storage_offset
    return input.storage.view(offset, shape, strides, input.dtype)


def resize_(input: Tensor, shape: Ints) -> None:
    if shape != input.shape:
        vars(input).update(vars(as_strided(input, shape, format_strides(shape), None)))


def view_dtype(input: Tensor, dtype: str) -> Tensor:
    old, new = (numpy_dtype(name).itemsize for name in (input.dtype, dtype))
    shape, steps = input.shape, input.strides
    if old != new:
        shape = (*shape[:-1], shape[-1] * old // new)
        steps = (*(stride * old // new for stride in steps[:-1]), 1)
    chain = (*input.chain, lenses.Bitcast(dtype))
    return Tensor(input.storage, chain, input.offset * old // new, shape, steps, dtype)
