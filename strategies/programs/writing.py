"""Draws writes that take several steps, such as a tensor's shift onto itself. `any_write` picks any write."""

from functools import partial

from stridewise.case import Ref
from stridewise.case.dtypes import FLOATS
from stridewise.strategies.draw.builder import Drawer, ProgramBuilder, Write
from stridewise.strategies.ops import indexing, masks, views, writes
from stridewise.strategies.ops.copies import copy_of, reordered
from stridewise.strategies.ops.operands import readable


def _long_axes(build: ProgramBuilder, target: Ref) -> list[int]:
    return [axis for axis, extent in enumerate(build.shape(target)) if extent > 1]


def shift(build: ProgramBuilder, target: Ref) -> None:
    """Write a tensor from a copy of itself that is displaced along one axis."""
    shape = build.shape(target)
    axes = _long_axes(build, target)
    if not axes:
        return writes.overwrite(build, target)
    axis = build.pick(axes)
    by = build.pick((1, 1, 1, 2)) if shape[axis] > 2 else 1
    written, source = build.pick(((slice(by, None), slice(-by)), (slice(-by), slice(by, None))))
    value = copy_of(build, views.along(build, target, axis, source))
    if build.computes and build.chance(30):
        build.step("add_", views.along(build, target, axis, written), other=value)
    else:
        build.step("setitem", target, index=views.index_on(axis, written), value=value)


def write_siblings(build: ProgramBuilder, target: Ref) -> None:
    """Write to, or swap, two equally shaped slices of `target`, such as its first two rows or its halves."""
    axes = _long_axes(build, target)
    if not axes:
        return writes.overwrite(build, target)
    axis = build.pick(axes)
    extent = build.shape(target)[axis]
    cuts: tuple[int | slice, ...] = build.pick(
        ((0, 1), (0, -1), views.halves(extent), views.evens_and_odds(extent))
    )
    first, second = (views.along(build, target, axis, cut) for cut in cuts)
    if build.chance(30):
        saved = copy_of(build, first)
        build.step("copy_", first, src=readable(build, second, first))
        build.step("copy_", second, src=saved)
    else:
        kind = writes.update if build.computes and build.chance(50) else writes.overwrite
        kind(build, first)
        kind(build, second)


def add_or_copy(build: ProgramBuilder, target: Ref, source: Ref, *, add_percent: int) -> None:
    if build.computes_on(target) and build.chance(add_percent):
        build.step("add_", target, other=source)
    else:
        build.step("copy_", target, src=source)


def from_itself(build: ProgramBuilder, target: Ref) -> None:
    """Assign or add to `target` a reordered copy of itself, or to one half of `target` its other half."""
    axes = _long_axes(build, target)
    if axes and build.chance(60):
        axis = build.pick(axes)
        extent = build.shape(target)[axis]
        cuts = build.pick((views.evens_and_odds(extent), views.halves(extent)))
        parts = [views.along(build, target, axis, cut) for cut in reversed(cuts)]
        target, source = build.either_order(parts, 35)
    else:
        source = reordered(build, target)
    add_or_copy(build, target, source, add_percent=35)


def write_back(build: ProgramBuilder, target: Ref) -> None:
    """Add `target.copy_(f(target))`, which a compiler may turn into an in-place operation."""
    weights: dict[Drawer, int] = {copy_of: 2, writes.arithmetic: 2 if build.computes else 0}
    weights[writes.scatter_view] = 3 if build.has_elements(target) else 0
    value = build.weighted(weights)(build, target)
    build.step("copy_", target, src=value)
    if build.chance(40):
        build.keep(value)


def any_write(build: ProgramBuilder, target: Ref, favoured: dict[Write, int] | None = None) -> None:
    """Add a random kind of write to `target`. `favoured` overrides the odds of some kinds of write."""
    tensor = build.tensor(target)
    weights: dict[Write, int] = {writes.overwrite: 2, writes.assign: 3, masks.fill_by_mask: 1}
    if build.computes_on(target):
        weights |= {writes.update: 3, writes.divide: 1 if tensor.dtype in FLOATS else 0}
    if build.has_elements(target):
        weights |= {indexing.scatter_in_place: 6, indexing.assign_at_positions: 6}
        weights |= {indexing.update_at_positions: 2, shift: 1, write_siblings: 1, from_itself: 2}
        weights |= {write_back: 1, partial(masks.triangle, in_place=True): 1 if tensor.rank > 1 else 0}
        weights |= favoured or {}
    build.weighted(weights)(build, target)


def through_expand(build: ProgramBuilder, source: Ref) -> None:
    """Expand `source`. Write a number to that view, or any values to a slice that repeats no address."""
    dtype = build.dtype_of(source)
    target = views.expand(build, source)
    if build.chance(25):
        target = build.pick((views.permute, views.subscript))(build, target)
    kinds = {"fill_": 3, "zero_": 1, "mask": 1}
    if build.has_elements(target):
        kinds |= {"setitem": 2, "index_fill_": 1, "one copy": 4}
    kind, shape = build.weighted(kinds), build.shape(target)
    if kind == "zero_":
        build.step(kind, target)
    elif kind == "fill_":
        build.step(kind, target, value=build.scalar(dtype))
    elif kind == "mask":
        masks.fill_by_mask(build, target)
    elif kind == "setitem":
        build.step(kind, target, index=views.draw_index(build, shape), value=build.scalar(dtype))
    elif kind == "index_fill_":
        dim = build.dim(len(shape))
        index = indexing.positions(build, shape[dim], distinct=True)
        build.step(kind, target, dim=dim, index=index, value=build.scalar(dtype))
    else:
        strides = build.tensor(target).strides
        one_copy = tuple(slice(None) if stride else build.pick((0, -1)) for stride in strides)
        any_write(build, build.step("getitem", target, index=one_copy))
