"""Draws an operation's other tensors: new inputs, parts of earlier tensors, or computed or created ones."""

import math
from typing import Any

from stridewise.case import Ref
from stridewise.case.strides import Sizes
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.strided import overlap
from stridewise.strategies.draw.builder import ProgramBuilder
from stridewise.strategies.ops.copies import copy_of, intermediate

# Each of these dtypes holds the drawn data of the others exactly.
_CONVERTIBLE = ("float32", "float64", "int32", "int64")


def operand_dtype(build: ProgramBuilder, source: Ref, percent: int = 10) -> str:
    """Return `source`'s dtype, or in `percent` of draws a dtype to which its values convert without loss."""
    dtype = build.dtype_of(source)
    convertible = [name for name in _CONVERTIBLE if name in build.domain.dtypes]
    if build.computes and dtype in convertible and build.extras.chance(percent):
        return build.pick(convertible)
    return dtype


def created(build: ProgramBuilder, shape: Sizes, dtype: str) -> Ref:
    """Add steps that create a constant tensor of this shape and dtype, such as new_full, eye or arange."""
    like = build.first_input
    alike = [ref for ref in build.live if (build.shape(ref), build.dtype_of(ref)) == (shape, dtype)]
    kinds = {"new_full": 4, "like": 4 if alike else 0, "eye": 2 if len(shape) == 2 else 0}
    if dtype != "bool" and math.prod(shape) < 100:  # every dtype can count that far
        kinds["arange"] = 2
    kind = build.weighted(kinds)
    if kind == "eye":
        return build.step("eye", like, n=shape[0], m=shape[1], dtype=dtype)
    if kind == "arange":
        counting = build.step("arange", like, start=0, end=math.prod(shape), dtype=dtype)
        return counting if len(shape) == 1 else build.step("view", counting, shape=shape)
    value = build.scalar(dtype) if build.chance(40) else build.pick((0, 1))
    if kind == "new_full":
        return build.step("new_full", like, shape=shape, fill_value=value, dtype=dtype)
    if value == 0:
        return build.step("zeros_like", build.pick(alike))
    return build.step("full_like", build.pick(alike), fill_value=value)


def cut_to(build: ProgramBuilder, source: Ref, shape: Sizes) -> Ref:
    """Return a slice of `source`, or of its transpose, that broadcasts to `shape`."""
    if build.rank(source) >= 2 and build.chance(25):
        source = build.step("transpose", source, dim0=-1, dim1=-2)
    had = build.shape(source)
    surplus = max(len(had) - len(shape), 0)
    index: list[Any] = [build.below(extent) for extent in had[:surplus]]
    for extent, wanted in zip(had[surplus:], shape[len(shape) - len(had) + surplus :], strict=True):
        length = wanted if wanted <= extent else 1
        start = build.pick((0, extent - length, (extent - length) // 2))
        index.append(slice(start or None, start + length if start + length < extent else None))
    whole = all(item == slice(None) for item in index)
    return source if whole else build.step("getitem", source, index=tuple(index))


def readable(build: ProgramBuilder, source: Ref, destination: Ref) -> Ref:
    """Return `source`, or a copy if a write from it to `destination` is unsafe because the two overlap."""
    try:
        overlap.check_write(build.tensor(destination), build.tensor(source))
    except (InvalidArgument, UndefinedBehavior):
        return copy_of(build, source)
    return source


def broadcast_operand(build: ProgramBuilder, shape: Sizes, dtype: str, destination: Ref | None = None) -> Ref:
    """Draw a tensor that broadcasts to `shape`, and is safe to read during a write to `destination`."""
    usable = [ref for ref in build.live if build.tensor(ref).count and build.dtype_of(ref) == dtype]
    if not usable or not build.chance(60):
        shapes = (shape, shape, shape, shape[1:], (*shape[:-1], 1) if shape else ())
        return build.new_input(build.extras.pick(shapes), dtype)
    source = cut_to(build, build.pick(usable), shape)
    if build.chance(30):
        return copy_of(build, source)
    return readable(build, source, destination) if destination else source


def expanded_operand(build: ProgramBuilder, shape: Sizes, dtype: str, apart_from: Ref | None = None) -> Ref:
    """Draw a tensor that broadcasts to the shape, copy it if it aliases `apart_from`, and expand it."""
    source = broadcast_operand(build, shape, dtype)
    if apart_from and build.share_storage(source, apart_from):
        source = copy_of(build, source)
    return source if build.shape(source) == shape else build.step("expand", source, shape=shape)


def operand(build: ProgramBuilder, shape: Sizes, dtype: str, apart_from: Ref | None = None) -> Ref:
    """Draw a tensor of exactly this shape that shares no storage with `apart_from`."""
    kind = build.extras.weighted({"input": 4, "computed": 2, "earlier": 3, "created": 1})
    if kind == "created":
        return created(build, shape, dtype)
    if kind == "earlier" and 0 not in shape:
        return expanded_operand(build, shape, dtype, apart_from)
    source = build.new_input(shape, dtype)
    return intermediate(build, source) if kind == "computed" else source
