"""Draws index tensors, either as inputs or computed in the program, where a compiler can analyse them."""

import numpy as np

from stridewise.case import Ref
from stridewise.case.dtypes import Array
from stridewise.case.strides import Sizes
from stridewise.strategies.draw.program_builder import ProgramBuilder
from stridewise.strategies.draw.sizes import resized

_LONGEST_LIST = 6


def random_positions(build: ProgramBuilder, shape: Sizes, axis: int, extent: int, *, distinct: bool) -> Array:
    """Return an array of positions below `extent`. If they are `distinct`, none repeats along the axis."""
    if not distinct:
        return build.data.random.integers(0, extent, shape)
    shuffled = build.data.random.random(resized(shape, axis, extent)).argsort(axis)
    return np.asarray(shuffled.take(range(shape[axis]), axis))


def draw_count(build: ProgramBuilder, extent: int, *, distinct: bool) -> int:
    """Draw the length of an index vector for an axis of this extent."""
    count = build.choices.integer(1, min(extent, _LONGEST_LIST) if distinct else _LONGEST_LIST)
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
    choices = build.choices
    kind = choices.pick(("range", "whole", "backwards", "rotated"))
    if kind == "range":
        return arange(build, choices.integer(0, min(extent - 1, 2)), extent, choices.pick((1, 2, 2, 3)))
    if kind == "backwards" and choices.chance(50):
        return arange(build, extent - 1, -1, -1)
    whole = arange(build, 0, extent)
    if kind == "backwards":
        return build.step("flip", whole, dims=(0,))
    if kind == "rotated":
        return build.step("remainder", build.step("add", whole, other=choices.pick((1, -1, 2))), other=extent)
    return whole


def _computed_with_repeats(build: ProgramBuilder, extent: int) -> Ref:
    choices = build.choices
    used = choices.pick((extent, choices.integer(1, min(extent, _LONGEST_LIST))))
    kind = choices.weighted({"remainder": 4, "floor_divide": 3, "clamp": 1, "constant": 1, "repeated": 1})
    if kind == "remainder":
        return build.step(kind, arange(build, 0, used + choices.pick((used, 1, 2))), other=used)
    if kind == "floor_divide":
        return build.step(kind, arange(build, 0, 2 * used), other=2)
    if kind == "clamp":
        return build.step(kind, arange(build, -1, used + 1), min=0, max=used - 1)
    if kind == "constant":
        return build.step("new_full", build.first_input, shape=(2,), fill_value=used - 1, dtype="int64")
    if choices.chance(50):
        return build.step("repeat", arange(build, 0, used), repeats=(2,))
    return build.step("repeat_interleave", arange(build, 0, used), repeats=2)


def positions(build: ProgramBuilder, extent: int, *, distinct: bool) -> Ref:
    """Draw a vector of indices below `extent`. Unless they must be `distinct`, most vectors have repeats."""
    if not build.extras.chance(65):
        count = draw_count(build, extent, distinct=distinct)
        return _from_input(build, (count,), 0, extent, distinct=distinct)
    if distinct or build.choices.chance(20):
        return _computed_distinct(build, extent)
    return _computed_with_repeats(build, extent)


def positions_per_element(build: ProgramBuilder, shape: Sizes, dim: int, *, distinct: bool) -> Ref:
    """Draw the `index` tensor for a gather or scatter along `dim` of a tensor of this shape."""
    choices, axis = build.choices, dim % len(shape)
    covered = tuple(choices.integer(1, extent) if choices.chance(20) else extent for extent in shape)
    if not build.extras.chance(50):
        count = choices.integer(1, shape[axis] if distinct else shape[axis] + 2)
        count = build.widened(count, [shape[axis]])
        return _from_input(build, resized(covered, axis, count), axis, shape[axis], distinct=distinct)
    listed = positions(build, shape[axis], distinct=distinct)
    if len(shape) == 1:
        return listed
    upright = tuple(slice(None) if other == axis else None for other in range(len(shape)))
    covered = resized(covered, axis, *build.shape(listed))
    return build.step("expand", build.step("getitem", listed, index=upright), shape=covered)
