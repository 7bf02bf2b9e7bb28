"""Draws copying operations of one tensor: clone, flip, roll and the repeats. Most need at least one axis.

Each sometimes gets arguments with which no element moves. The result must then still be a copy.
"""

import numpy as np

from stridewise.case import Ref
from stridewise.case.dtypes import FLOATS
from stridewise.strategies.draw.builder import Drawer, ProgramBuilder
from stridewise.strategies.ops import views
from stridewise.strategies.ops.elementwise import computed
from stridewise.strategies.ops.tables import AMOUNTS, draws


@draws("flip", may_be_empty=True)
def flip(build: ProgramBuilder, source: Ref) -> Ref:
    rank = build.rank(source)
    count = build.widened(build.pick((1, 1, 2)), [2, 3 * rank])
    axes = {build.below(rank) for _ in range(count)}
    dims = tuple(build.either_end(axis, rank) for axis in sorted(axes))
    return build.step("flip", source, dims=build.widened(dims, [dims[::-1]]))


@draws("roll", may_be_empty=True)
def roll(build: ProgramBuilder, source: Ref) -> Ref:
    shape = build.shape(source)

    def shift(dim: int) -> int:
        extent = shape[dim % len(shape)]
        amount = build.pick((1, -1, 2, -2, 0, extent, -extent - 1))
        return build.widened(amount, (-3, extent // 2, 2 * extent + 1))

    drawn = tuple(build.dim(len(shape)) for _ in range(build.pick((1, 1, 2))))
    dims = build.given.get("dims", build.widened(drawn, [drawn, tuple(range(len(shape)))]))
    if isinstance(dims, tuple) and (len(dims) != 1 or build.is_single_call):
        return build.step("roll", source, shifts=tuple(map(shift, dims)), dims=dims)
    return build.step("roll", source, shifts=shift(drawn[0]), dims=None if build.chance(25) else drawn[0])


@draws("repeat", growth=8)
def repeat(build: ProgramBuilder, source: Ref) -> Ref:
    repeats = [1] * (build.rank(source) + build.pick((0, 0, 1)))
    for _ in range(build.widened(build.pick((1, 1, 2, 0)), [len(repeats)])):
        repeats[build.below(len(repeats))] = build.pick((2, 2, 3))
    return build.step("repeat", source, repeats=tuple(repeats))


@draws("repeat_interleave", growth=3)
def repeat_interleave(build: ProgramBuilder, source: Ref) -> Ref:
    shape = build.shape(source)
    dim = build.dim(len(shape))
    if not shape[dim] or not build.extras.chance(30):
        along = None if build.extras.chance(20) else dim
        times = build.widened(build.pick((2, 2, 3, 1)), [4])
        return build.step("repeat_interleave", source, repeats=times, dim=along)
    counts = build.data.random.integers(0, 3, shape[dim], np.int64, endpoint=True)
    repeats = build.new_input_holding(counts)
    return build.step("repeat_interleave", source, repeats=repeats, dim=dim, output_size=int(counts.sum()))


def copy_of(build: ProgramBuilder, source: Ref) -> Ref:
    """Add a random step whose result has `source`'s shape and its own storage, such as a clone or `* 2`."""
    tensor = build.tensor(source)
    kinds = {"clone": 6, "flip": 4 if tensor.rank else 0}
    if build.computes and tensor.dtype != "bool":
        kinds |= {"arithmetic": 8, "unary": 2}
    kind = build.weighted({**kinds, "to": 1})
    if kind == "flip":
        return flip(build, source)
    if kind == "to":
        return build.step("to", source, dtype=tensor.dtype, copy=True)
    if kind == "clone":
        return build.step("clone", source)
    if kind == "unary":
        return build.step(build.pick(("neg", "relu")), source)
    operations = [("mul", 2), ("add", 1), ("mul", 1), ("add", 0), ("sub", 0), ("rsub", 3), ("mul", -1)]
    op, other = build.pick([*operations, ("div", 1)] if tensor.dtype in FLOATS else operations)
    return build.step(op, source, other=other)


def intermediate(build: ProgramBuilder, source: Ref) -> Ref:
    """Compute a new tensor of `source`'s shape, which a compiler may fuse into the steps that read it."""
    return copy_of(build, source) if build.chance(25) else computed(build, source)


def expanded_copy(build: ProgramBuilder, source: Ref) -> Ref:
    return intermediate(build, views.expand(build, source))


def reordered(build: ProgramBuilder, source: Ref) -> Ref:
    """Copy `source` with its elements flipped, rolled or transposed, keeping its shape."""
    shape = build.shape(source)
    if not shape:
        return intermediate(build, source)
    is_square = len(shape) > 1 and shape[-1] == shape[-2]
    kind = build.weighted({"flip": 2, "roll": 2, "transpose": 2 if is_square else 0})
    if kind == "roll":
        return roll(build, source)
    if kind == "transpose":
        return copy_of(build, build.step("transpose", source, dim0=-1, dim1=-2))
    return build.step("flip", source, dims=(build.dim(len(shape)),))


# The relative odds of these functions when a program draws a copying operation.
WEIGHTS: dict[Drawer, int] = {roll: 2, repeat: 2, repeat_interleave: 2}
AMOUNTS |= {"shifts": 0, "repeats": 1}
