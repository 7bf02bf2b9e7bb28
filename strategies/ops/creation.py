"""Operations that make a tensor from numbers alone, which a compiler may fold into a constant."""

import math

from stridewise.case import Ref
from stridewise.case.strides import Sizes
from stridewise.strategies.draw.builder import ProgramBuilder


def created(build: ProgramBuilder, shape: Sizes, dtype: str) -> Ref:
    """Add steps that create a tensor of this shape and dtype, such as new_full, eye or arange."""
    like = build.first_input
    alike = [ref for ref in build.live if (build.shape(ref), build.tensor(ref).dtype) == (shape, dtype)]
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
