"""Draws reads and writes that are indexed by a tensor or a list. The indexed tensor must not be empty.

An index tensor is either an input, or is computed in the program, where a compiler can analyse it.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from stridewise.case import Ref, Step
from stridewise.case.dtypes import Array
from stridewise.case.operations import Trait, names_with
from stridewise.case.strides import Sizes, replace_axis
from stridewise.strategies.draw.builder import Drawer, ProgramBuilder
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.ops.elementwise import computed
from stridewise.strategies.ops.masks import mask
from stridewise.strategies.ops.operands import operand
from stridewise.strategies.ops.scale import DoesNotFit, Resizing
from stridewise.strategies.ops.tables import draws, scales
from stridewise.strategies.ops.views import index_on

_LONGEST_LIST = 6


def random_positions(build: ProgramBuilder, shape: Sizes, axis: int, extent: int, *, distinct: bool) -> Array:
    """Return an array of positions below `extent`. If they are `distinct`, none repeats along the axis."""
    if not distinct:
        return build.data.random.integers(0, extent, shape)
    shuffled = build.data.random.random(replace_axis(shape, axis, extent)).argsort(axis)
    return np.asarray(shuffled.take(range(shape[axis]), axis))


def draw_count(build: ProgramBuilder, extent: int, *, distinct: bool) -> int:
    """Draw the length of an index vector for an axis of this extent."""
    count = build.integer(1, min(extent, _LONGEST_LIST) if distinct else _LONGEST_LIST)
    return build.widened(count, (extent, extent if distinct else extent + 2))


def _from_input(build: ProgramBuilder, shape: Sizes, axis: int, extent: int, *, distinct: bool) -> Ref:
    """Return a tensor of random indices: a new input, or a new input plus a constant."""
    values = random_positions(build, shape, axis, extent, distinct=distinct)
    shift = build.extras.pick((0, 0, 0, 2))
    given = build.new_input_holding(values.astype(np.int64) - shift)
    return build.step("add", given, other=shift) if shift else given


def arange(build: ProgramBuilder, start: int, end: int, step: int = 1) -> Ref:
    return build.step("arange", build.first_input, start=start, end=end, step=step)


def _computed_distinct(build: ProgramBuilder, extent: int) -> Ref:
    kind = build.pick(("range", "whole", "backwards", "rotated"))
    if kind == "range":
        return arange(build, build.integer(0, min(extent - 1, 2)), extent, build.pick((1, 2, 2, 3)))
    if kind == "backwards" and build.chance(50):
        return arange(build, extent - 1, -1, -1)
    whole = arange(build, 0, extent)
    if kind == "backwards":
        return build.step("flip", whole, dims=(0,))
    if kind == "rotated":
        return build.step("remainder", build.step("add", whole, other=build.pick((1, -1, 2))), other=extent)
    return whole


def _computed_with_repeats(build: ProgramBuilder, extent: int) -> Ref:
    used = build.pick((extent, build.integer(1, min(extent, _LONGEST_LIST))))
    kind = build.weighted({"remainder": 4, "floor_divide": 3, "clamp": 1, "constant": 1, "repeated": 1})
    if kind == "remainder":
        return build.step(kind, arange(build, 0, used + build.pick((used, 1, 2))), other=used)
    if kind == "floor_divide":
        return build.step(kind, arange(build, 0, 2 * used), other=2)
    if kind == "clamp":
        return build.step(kind, arange(build, -1, used + 1), min=0, max=used - 1)
    if kind == "constant":
        return build.step("new_full", build.first_input, shape=(2,), fill_value=used - 1, dtype="int64")
    if build.chance(50):
        return build.step("repeat", arange(build, 0, used), repeats=(2,))
    return build.step("repeat_interleave", arange(build, 0, used), repeats=2)


def positions(build: ProgramBuilder, extent: int, *, distinct: bool) -> Ref:
    """Draw a vector of indices below `extent`. Unless they must be `distinct`, most vectors have repeats."""
    if not build.extras.chance(65):
        count = draw_count(build, extent, distinct=distinct)
        return _from_input(build, (count,), 0, extent, distinct=distinct)
    if distinct or build.chance(20):
        return _computed_distinct(build, extent)
    return _computed_with_repeats(build, extent)


def spread_along(build: ProgramBuilder, vector: Ref, dim: int, shape: Sizes) -> Ref:
    """Broadcast `vector` to `shape`, running along the axis `dim`. That axis takes the vector's length."""
    index = tuple(slice(None) if axis == dim % len(shape) else None for axis in range(len(shape)))
    upright = build.step("getitem", vector, index=index)
    return build.step("expand", upright, shape=replace_axis(shape, dim, *build.shape(vector)))


def positions_per_element(build: ProgramBuilder, shape: Sizes, dim: int, *, distinct: bool) -> Ref:
    """Draw the `index` tensor for a gather or scatter along `dim` of a tensor of this shape."""
    axis = dim % len(shape)
    covered = tuple(build.integer(1, extent) if build.chance(20) else extent for extent in shape)
    if not build.extras.chance(50):
        count = build.integer(1, shape[axis] if distinct else shape[axis] + 2)
        count = build.widened(count, [shape[axis]])
        return _from_input(build, replace_axis(covered, axis, count), axis, shape[axis], distinct=distinct)
    listed = positions(build, shape[axis], distinct=distinct)
    return listed if len(shape) == 1 else spread_along(build, listed, axis, covered)


def _sometimes_int32(build: ProgramBuilder, index: Ref) -> Ref:
    is_narrowed = "int32" in build.domain.dtypes and build.extras.chance(10)
    return build.step("to", index, dtype="int32") if is_narrowed else index


@draws("index_select")
def index_select(build: ProgramBuilder, source: Ref) -> Ref:
    dim = build.dim(build.rank(source))
    index = positions(build, build.shape(source)[dim], distinct=build.chance(50))
    return build.step("index_select", source, dim=dim, index=_sometimes_int32(build, index))


@draws("gather")
def gather(build: ProgramBuilder, source: Ref) -> Ref:
    dim = build.dim(build.rank(source))
    index = positions_per_element(build, build.shape(source), dim, distinct=False)
    return build.step("gather", source, dim=dim, index=index)


def _scatter_call(build: ProgramBuilder, target: Ref, apart_from: Ref | None) -> tuple[str, dict[str, Any]]:
    """Draw an indexed write to `target`, such as index_add or scatter. Return its name and its arguments."""
    tensor = build.tensor(target)
    shape, dtype = tensor.shape, tensor.dtype
    dim = build.dim(tensor.rank)
    ops = {"index_copy": 3, "index_fill": 3, "scatter": 3, "masked_scatter": 1}
    if build.computes_on(target):
        ops |= {"index_add": 3, "scatter_add": 2}
    op = build.op(build.weighted(ops))
    if op == "masked_scatter":
        enough = build.widened(build.pick((shape, (tensor.count + 1,))), [(tensor.count,)])
        return op, {"mask": mask(build, target), "source": operand(build, enough, dtype, apart_from)}
    if op == "scatter" and build.extras.chance(30):
        index = positions_per_element(build, shape, dim, distinct=False)
        return op, {"dim": dim, "index": index, "src": build.scalar(dtype)}
    if op in ("scatter", "scatter_add"):
        index = positions_per_element(build, shape, dim, distinct=op == "scatter")
        spare = build.pick((0, 0, 0, 1))  # src may be larger than the index
        src_shape = tuple(extent + build.widened(spare, (0, 0, 0, 1)) for extent in build.shape(index))
        return op, {"dim": dim, "index": index, "src": operand(build, src_shape, dtype, apart_from)}
    index = positions(build, shape[dim], distinct=op == "index_copy" or build.chance(40))
    if op == "index_fill":
        return op, {"dim": dim, "index": index, "value": build.scalar(dtype)}
    source = operand(build, replace_axis(shape, dim, *build.shape(index)), dtype, apart_from)
    scaled = {"alpha": build.extras.pick((2, -1))} if op == "index_add" and build.chance(25) else {}
    return op, {"dim": dim, "index": index, "source": source, **scaled}


@draws("scatter", "scatter_add", "index_copy", "index_add", "index_fill", "masked_scatter")
def scattered(build: ProgramBuilder, source: Ref) -> Ref:
    """Add a scatter that returns a changed copy of `source`, such as index_add, and return that copy."""
    op, arguments = _scatter_call(build, source, None)
    return build.step(op, source, **arguments)


def scatter_in_place(build: ProgramBuilder, target: Ref) -> None:
    op, arguments = _scatter_call(build, target, target)
    build.step(f"{op}_", target, **arguments)


@scales(*names_with(Trait.ALONG_AXIS))
def _scale_along_axis(step: Step, resizing: Resizing) -> dict[str, Any]:
    resizing.require_indexable(step["dim"])
    return {}


def _points(build: ProgramBuilder, shape: Sizes, *, distinct: bool) -> tuple[Ref, ...]:
    """Draw an index such as `[rows, columns]`: equally long index vectors for the first one to three axes."""
    indexed = shape[: build.pick((1, 1, 2, 3))]
    count = draw_count(build, math.prod(indexed), distinct=distinct)
    flat = random_positions(build, (count,), 0, math.prod(indexed), distinct=distinct)
    vectors = zip(np.unravel_index(flat, indexed), indexed, strict=True)
    return tuple(build.new_input_holding(v - n if build.extras.chance(25) else v) for v, n in vectors)


def _grid(build: ProgramBuilder, shape: Sizes, first: int, second: int, *, distinct: bool) -> tuple[Any, ...]:
    """Draw a subscript such as `[rows[:, None], columns]`, in which the positions on two axes broadcast."""
    is_whole = build.chance(55)  # as models fill a table of biases or a mask
    vectors = [
        arange(build, 0, extent) if is_whole else positions(build, extent, distinct=distinct)
        for extent in (shape[first], shape[second])
    ]
    upright = build.pick((0, 0, 1))
    vectors[upright] = build.step("unsqueeze", vectors[upright], dim=1)
    return index_on(first, vectors[0]) + index_on(second - first - 1, vectors[1])


def _listed_positions(choices: Choices, extent: int, *, distinct: bool) -> Sizes:
    """Draw a few positions as Python numbers, some of which count from the end."""
    drawn = [choices.below(extent) for _ in range(choices.integer(1, 3))]
    if not distinct and choices.chance(50):
        drawn.append(drawn[0])
    if distinct:
        drawn = list(dict.fromkeys(drawn))
    return tuple(choices.either_end(position, extent) for position in drawn)


def _subscript(
    build: ProgramBuilder, shape: Sizes, *, distinct: bool, only_tensors: bool = False
) -> tuple[Any, ...]:
    """Draw an advanced index: `[rows, cols]`, `[rows[:, None], cols]`, or a tensor or list on one axis."""
    rank = len(shape)
    kinds = {"points": 2, "axis": 5, "list": 0 if only_tensors else 3, "grid": 7 if rank > 1 else 0}
    kind = build.extras.weighted(kinds)
    if kind == "points":
        return _points(build, shape, distinct=distinct)
    if kind == "grid":
        axes = (0, 1) if only_tensors else (build.integer(0, rank - 2), rank - 1)
        return _grid(build, shape, *axes, distinct=distinct)
    axis = 0 if only_tensors else build.below(rank)
    if kind == "list":
        return index_on(axis, _listed_positions(build, shape[axis], distinct=distinct))
    index = positions(build, shape[axis], distinct=distinct)
    if build.chance(15):  # only subscripts take positions that count from the end
        index = build.step("sub", index, other=shape[axis])
    return index_on(axis, _sometimes_int32(build, index))


@draws("index")
def subscripted(build: ProgramBuilder, source: Ref) -> Ref:
    return build.step("index", source, index=_subscript(build, build.shape(source), distinct=False))


def selected_by_mask(build: ProgramBuilder, source: Ref) -> Ref:
    """Index the first axis of `source` by a new bool input, so the result's shape depends on the data."""
    return build.step("index", source, index=(build.new_input(build.shape(source)[:1], "bool"),))


@draws("setitem", "index_put_")
def assign_at_positions(build: ProgramBuilder, target: Ref) -> None:
    """Assign a tensor or a number to `target` at an advanced index, or accumulate there with index_put_."""
    tensor = build.tensor(target)
    is_put = build.op(build.pick(("setitem", "setitem", "index_put_"))) == "index_put_"
    may_add = build.is_single_call or build.computes_on(target)
    accumulate = is_put and build.given.get("accumulate", may_add and build.chance(60))
    is_number = not is_put and build.extras.chance(30)
    index = _subscript(build, tensor.shape, distinct=not (accumulate or is_number), only_tensors=is_put)
    if is_number:
        value = build.scalar(tensor.dtype)
    else:
        shape = build.preview("index", target, index=index)[0].shape
        value = operand(build, build.extras.pick((shape, shape, shape, shape[1:])), tensor.dtype, target)
    if is_put:
        build.step("index_put_", target, indices=index, values=value, accumulate=accumulate)
    else:
        build.step("setitem", target, index=index, value=value)


def update_at_positions(build: ProgramBuilder, target: Ref) -> None:
    """Read elements by an index tensor, change them, and write them back to the same or other positions.

    Where a position repeats, each repeat writes the same value, so the order does not matter.
    """
    shape = build.shape(target)
    dim = build.dim(len(shape))
    spelling = build.weighted({"subscript": 10, "index_copy_": 4, "scatter_": 4, "mask": 1})
    if spelling == "mask":
        chosen = (mask(build, target, may_broadcast=False),)
        value = computed(build, build.step("index", target, index=chosen))
        build.step("setitem", target, index=chosen, value=value)
        return
    moves = build.chance(20)
    if spelling == "scatter_":
        index = positions_per_element(build, shape, dim, distinct=moves)
    else:
        index = positions(build, shape[dim], distinct=moves)
    read_at = build.step("rsub", index, other=shape[dim] - 1) if moves else index
    if spelling == "subscript":
        axis = dim % len(shape)
        value = computed(build, build.step("index", target, index=index_on(axis, read_at)))
        build.step("setitem", target, index=index_on(axis, index), value=value)
    elif spelling == "index_copy_":
        value = computed(build, build.step("index_select", target, dim=dim, index=read_at))
        build.step(spelling, target, dim=dim, index=index, source=value)
    else:
        value = computed(build, build.step("gather", target, dim=dim, index=read_at))
        build.step(spelling, target, dim=dim, index=index, src=value)


def _scaled_items(index: tuple[Any, ...], resizing: Resizing) -> Iterator[Any]:
    def axes_taken(item: Any) -> int:
        rank = resizing.mask_rank(item)
        return int(item is not None and item is not ...) if rank is None else rank

    axis = 0
    for item in index:
        if item is ...:
            axis += len(resizing.old) - sum(map(axes_taken, index))
        elif isinstance(item, slice):
            start, stop = (end and resizing.position(end, axis) for end in (item.start, item.stop))
            item = slice(start, stop, item.step)
        elif isinstance(item, int):
            item = resizing.position(item, axis)
        elif isinstance(item, tuple) and resizing.old[axis] != resizing.new[axis]:
            raise DoesNotFit
        elif item is not None and resizing.mask_rank(item) is None:
            resizing.require_indexable(axis)
        axis += axes_taken(item)
        yield item


@scales("getitem", "setitem", "index", "index_put_")
def _scale_index(step: Step, resizing: Resizing) -> dict[str, Any]:
    name = "indices" if step.op == "index_put_" else "index"
    return {name: tuple(_scaled_items(step[name], resizing))}


def has_data_dependent_shape(step: Step, resizing: Resizing) -> bool:
    """Tell whether the step is a read like `x[mask]`, whose result has a shape that depends on the data."""
    return step.op == "index" and any(resizing.mask_rank(item) is not None for item in step["index"])


# The relative odds of these functions when a program draws a copying operation, and a step with `out=`.
WEIGHTS: dict[Drawer, int] = {index_select: 4, gather: 2, subscripted: 2, scattered: 4}
WEIGHTS_WITH_OUT: dict[Drawer, int] = {gather: 1, index_select: 2}
