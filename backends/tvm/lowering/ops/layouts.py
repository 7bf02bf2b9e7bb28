"""Writes in Relax the operations that regroup channels or axes: layout_transform and the shuffles."""

import math
from collections.abc import Mapping
from typing import Any

from stridewise.backends.tvm.lowering.graph import Expr, Ints, Number, Source, element
from stridewise.backends.tvm.lowering.ops import views
from stridewise.backends.tvm.lowering.tensors import Mutable, fresh
from stridewise.case import Step
from stridewise.case.layouts import Axis, parse_layout
from stridewise.case.strides import format_strides, suggested_format


def extents_of(shape: Ints, layout: str) -> dict[str, int]:
    """Map each letter of a layout to its full size. For NCHW4c and the shape (1, 2, 5, 5, 4), C is 8."""
    extents = {axis.name: 1 for axis in parse_layout(layout)}
    for axis, extent in zip(parse_layout(layout), shape, strict=False):
        extents[axis.name] *= extent
    return extents


def shape_in_layout(extents: Mapping[str, int], layout: str) -> Ints:
    """Return a tensor's shape in a layout such as NCHW4c, given each letter's size. Blocks round up."""
    axes = parse_layout(layout)
    factors = {axis.name: axis.factor for axis in axes if axis.factor}
    return tuple(axis.factor or math.ceil(extents[axis.name] / factors.get(axis.name, 1)) for axis in axes)


def transform(x: Expr, src: str, dst: str, pad_value: Number) -> Expr:
    """Convert a Relax tensor from the layout `src`, such as NCHW, to the layout `dst`, such as NCHW4c."""
    source, target = parse_layout(src), parse_layout(dst)
    old, new = ({axis.name: axis.factor for axis in axes if axis.factor} for axes in (source, target))
    if any(new.get(name, factor) != factor for name, factor in old.items()):
        # An IndexMap must be invertible by TVM's analysis, which cannot regroup one block into another.
        plain = "".join(axis.name for axis in source if not axis.factor)
        return transform(transform(x, src, plain, pad_value), plain, dst, pad_value)

    def variable(axis: Axis) -> str:
        return axis.name.lower() if axis.factor else axis.name

    def index(axis: Axis) -> str:
        if old.get(axis.name) == new.get(axis.name):
            return variable(axis)
        if axis.name in old:
            return f"{axis.name} * {old[axis.name]} + {axis.name.lower()}"
        return f"{axis.name} {'%' if axis.factor else '//'} {new[axis.name]}"

    index_map = Source(f"lambda {', '.join(map(variable, source))}: [{', '.join(map(index, target))}]")
    padding = {"pad_value": element(pad_value, x.dtype)} if new.keys() - old.keys() else {}
    shape = shape_in_layout(extents_of(x.shape, src), dst)
    return x.call("layout_transform", index_map, **padding, shape=shape)


def layout_transform(step: Step, operands: Mapping[str, Any]) -> Mutable:
    return fresh(transform(operands["input"].read(), step["src"], step["dst"], step["pad_value"]))


def pixel_shuffle(input: Mutable, upscale_factor: int) -> Mutable:
    """Write pixel_shuffle as reshapes and a permute, since TVM 0.27 cannot compile its own operator."""
    (*batch, channels, height, width), r = input.shape, upscale_factor
    planes = input.read().reshape((math.prod(batch) * channels // (r * r), r, r, height, width))
    squares = planes.permute((0, 3, 1, 4, 2))
    return fresh(squares.reshape((*batch, channels // (r * r), height * r, width * r)))


def pixel_unshuffle(input: Mutable, downscale_factor: int) -> Mutable:
    """Write pixel_unshuffle as two reshapes and a permute, since Relax has no such operator."""
    (*batch, channels, height, width), r = input.shape, downscale_factor
    squares = input.read().reshape((math.prod(batch) * channels, height // r, r, width // r, r))
    planes = squares.permute((0, 2, 4, 1, 3))
    return fresh(planes.reshape((*batch, channels * r * r, height // r, width // r)))


def channel_shuffle(input: Mutable, groups: int) -> Mutable:
    """Write channel_shuffle as two reshapes and a permute, since Relax has no such operator."""
    if not input.size:
        return views.detach(input)
    batch, channels, *spatial = input.shape
    grouped = input.read().reshape((batch, groups, channels // groups, math.prod(spatial)))
    shuffled = grouped.permute((0, 2, 1, 3)).reshape(input.shape)
    return fresh(shuffled, format_strides(input.shape, suggested_format(input.shape, input.strides)))
