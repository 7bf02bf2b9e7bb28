"""Writes in Relax the operations that return views."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from stridewise.backends.tvm.lowering import strides
from stridewise.backends.tvm.lowering.graph import Ints
from stridewise.backends.tvm.lowering.lenses import Lens
from stridewise.backends.tvm.lowering.tensors import Mutable, fresh
from stridewise.case.dtypes import numpy_dtype
from stridewise.case.strides import format_strides


def as_tuple(numbers: int | Ints) -> Ints:
    return (numbers,) if isinstance(numbers, int) else numbers


def cut(input: Mutable, cuts: dict[int, range]) -> Mutable:
    """Slice the tensor. `cuts` maps an axis to the range of positions that the view keeps on it."""
    if not cuts:
        return replace(input)
    shape, steps = list(input.shape), list(input.strides)
    offset = input.offset + sum(kept.start * steps[axis] for axis, kept in cuts.items())
    for axis, kept in cuts.items():
        shape[axis], steps[axis] = len(kept), steps[axis] * kept.step
    return input.through(Lens("slice", cuts), tuple(shape), tuple(steps), offset=offset)


def kept_positions(bounds: slice, extent: int) -> range:
    start, stop, step = bounds.indices(extent)
    return range(start, max(start, stop), step)


def getitem(input: Mutable, index: Sequence[Any]) -> Mutable:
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


def select(input: Mutable, dim: int, position: int) -> Mutable:
    return getitem(input, (*[slice(None)] * input.axis(dim), position))


def narrow(input: Mutable, dim: int, start: int, length: int) -> Mutable:
    if start < 0:
        start += input.shape[dim]
    return cut(input, {input.axis(dim): range(start, start + length)})


def split(input: Mutable, split_size: int | Ints, dim: int) -> list[Mutable]:
    extent = input.shape[dim]
    if isinstance(split_size, int):
        starts = range(0, max(extent, 1), max(split_size, 1))
        split_size = tuple(min(split_size, extent - start) for start in starts)
    ends = accumulate(split_size)
    return [narrow(input, dim, end - size, size) for end, size in zip(ends, split_size, strict=True)]


def chunk(input: Mutable, chunks: int, dim: int) -> list[Mutable]:
    if input.shape[dim] == 0:
        return split(input, (0,) * chunks, dim)
    return split(input, math.ceil(input.shape[dim] / chunks), dim)


def unbind(input: Mutable, dim: int) -> list[Mutable]:
    return [select(input, dim, position) for position in range(input.shape[dim])]


def detach(input: Mutable) -> Mutable:
    return replace(input)


def permute(input: Mutable, dims: Sequence[int]) -> Mutable:
    if not input.ndim:
        return replace(input)
    axes = tuple(map(input.axis, dims))
    shape, steps = (tuple(values[axis] for axis in axes) for values in (input.shape, input.strides))
    return input.through(Lens("permute", axes), shape, steps)


def transpose(input: Mutable, dim0: int, dim1: int) -> Mutable:
    swapped = {input.axis(dim0): dim1, input.axis(dim1): dim0}
    return permute(input, [swapped.get(axis, axis) for axis in range(input.ndim)])


def movedim(input: Mutable, source: int | Ints, destination: int | Ints) -> Mutable:
    moved = dict(zip(map(input.axis, as_tuple(destination)), map(input.axis, as_tuple(source)), strict=True))
    others = (axis for axis in range(input.ndim) if axis not in moved.values())
    return permute(input, [moved[place] if place in moved else next(others) for place in range(input.ndim)])


def t(input: Mutable) -> Mutable:
    return transpose(input, 0, -1)


def reshape(input: Mutable, shape: Ints) -> Mutable:
    shape = tuple(input.size // -math.prod(shape) if extent == -1 else extent for extent in shape)
    steps = strides.of_view(input, shape)
    if steps is None:
        return fresh(input.read().reshape(shape))
    return input.through(Lens("reshape", shape), shape, steps)


view = reshape


def flatten(input: Mutable, start_dim: int, end_dim: int) -> Mutable:
    start, stop = input.axis(start_dim), input.axis(end_dim) + 1
    if input.ndim and stop - start == 1:
        return input
    return reshape(input, (*input.shape[:start], math.prod(input.shape[start:stop]), *input.shape[stop:]))


def unflatten(input: Mutable, dim: int, sizes: Ints) -> Mutable:
    axis = input.axis(dim)
    sizes = tuple(input.shape[axis] // -math.prod(sizes) if extent == -1 else extent for extent in sizes)
    return reshape(input, (*input.shape[:axis], *sizes, *input.shape[axis + 1 :]))


def squeeze(input: Mutable, dim: int | Ints | None) -> Mutable:
    chosen = range(input.ndim) if dim is None else set(map(input.axis, as_tuple(dim)))
    kept = [axis for axis, extent in enumerate(input.shape) if extent != 1 or axis not in chosen]
    shape = tuple(input.shape[axis] for axis in kept)
    return input.through(Lens("reshape", shape), shape, tuple(input.strides[axis] for axis in kept))


def _stride_before(input: Mutable, axis: int) -> int:
    return input.shape[axis] * input.strides[axis] if axis < input.ndim else 1


def _with_axis(input: Mutable, axis: int, stride: int) -> Mutable:
    shape = (*input.shape[:axis], 1, *input.shape[axis:])
    steps = (*input.strides[:axis], stride, *input.strides[axis:])
    return input.through(Lens("reshape", shape), shape, steps)


def unsqueeze(input: Mutable, dim: int) -> Mutable:
    axis = dim % (input.ndim + 1)
    return _with_axis(input, axis, _stride_before(input, axis))


def expand(input: Mutable, shape: Ints) -> Mutable:
    added = len(shape) - input.ndim
    shape = tuple(input.shape[axis - added] if n == -1 else n for axis, n in enumerate(shape))
    steps = list(strides.broadcast(input, shape))
    for axis in reversed(range(added)):
        if shape[axis] == 1 and input.ndim:
            steps[axis] = shape[axis + 1] * steps[axis + 1]
    return input.through(Lens("expand", shape), shape, tuple(steps))


def diagonal(input: Mutable, offset: int, dim1: int, dim2: int) -> Mutable:
    rows, columns = input.axis(dim1), input.axis(dim2)
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(input.shape[rows] - row, input.shape[columns] - column), 0)
    shift = row * input.strides[rows] + column * input.strides[columns] if length else 0
    others = [axis for axis in range(input.ndim) if axis not in (rows, columns)]
    shape = (*(input.shape[axis] for axis in others), length)
    steps = (*(input.strides[axis] for axis in others), input.strides[rows] + input.strides[columns])
    return input.storage.view(input.offset + shift, shape, steps, input.dtype)


def tensor_unfold(input: Mutable, dimension: int, size: int, step: int) -> Mutable:
    if not input.ndim:
        return narrow(unsqueeze(input, 0), 0, 0, size)
    axis = input.axis(dimension)
    shape, steps = [*input.shape, size], [*input.strides, input.strides[axis]]
    shape[axis], steps[axis] = (shape[axis] - size) // step + 1, steps[axis] * step
    return input.through(Lens("windows", (shape, axis, size, step)), tuple(shape), tuple(steps))


def as_strided(input: Mutable, shape: Ints, strides: Ints, storage_offset: int | None) -> Mutable:
    offset = input.offset if storage_offset is None else storage_offset
    return input.storage.view(offset, shape, strides, input.dtype)


def resize_(input: Mutable, shape: Ints) -> None:
    if shape != input.shape:
        vars(input).update(vars(as_strided(input, shape, format_strides(shape), None)))


def view_dtype(input: Mutable, dtype: str) -> Mutable:
    old, new = (numpy_dtype(name).itemsize for name in (input.dtype, dtype))
    shape, steps = input.shape, input.strides
    if old != new:
        shape = (*shape[:-1], shape[-1] * old // new)
        steps = (*(stride * old // new for stride in steps[:-1]), 1)
    return input.through(Lens("bitcast", dtype), shape, steps, offset=input.offset * old // new, dtype=dtype)
