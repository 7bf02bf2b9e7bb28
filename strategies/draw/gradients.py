"""Upstream gradients."""

from stridewise.case import Case, Ref
from stridewise.strategies.draw.builder import Builder
from stridewise.strategies.draw.data import Use
from stridewise.strategies.draw.placement import Placement


def with_upstream(build: Builder, output: Ref, shape: tuple[int, ...], use: Use) -> Case:
    dtype = build.inputs[0].dtype
    if not build.domain.contiguous and build.choices.chance(20):
        # What `.sum().backward()` sends: one element, with stride 0 on every axis.
        values = build.data.values(shape, dtype, use)
        upstream = build.input_holding("g", values, Placement(0, (0,) * len(shape), 1, False))
    else:
        upstream = build.input("g", shape, dtype, use)
    return build.case(output, upstream=upstream)
