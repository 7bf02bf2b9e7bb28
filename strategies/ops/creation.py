"""Operations that make a tensor from numbers alone, which a compiler may fold into a constant."""

import math
from typing import Any

from stridewise.case import Ref, Step
from stridewise.case.strides import Sizes
from stridewise.strategies.draw.program_builder import ProgramBuilder
from stridewise.strategies.ops.scale import Resizing
from stridewise.strategies.ops.tables import scales


def created(build: ProgramBuilder, shape: Sizes, dtype: str) -> Ref:
    """Add steps that create a tensor of this shape and dtype, such as new_full, eye or arange."""
    choices, like = build.choices, build.first_input
    alike = [ref for ref in build.live if (build.shape(ref), build.tensor(ref).dtype) == (shape, dtype)]
    kinds = {"new_full": 4, "like": 4 if alike else 0, "eye": 2 if len(shape) == 2 else 0}
    if dtype != "bool" and math.prod(shape) < 100:  # every dtype can count that far
        kinds["arange"] = 2
    kind = choices.weighted(kinds)
    if kind == "eye":
        return build.step("eye", like, n=shape[0], m=shape[1], dtype=dtype)
    if kind == "arange":
        counting = build.step("arange", like, start=0, end=math.prod(shape), dtype=dtype)
        return counting if len(shape) == 1 else build.step("view", counting, shape=shape)
    value = build.scalar(dtype) if choices.chance(40) else choices.pick((0, 1))
    if kind == "new_full":
        return build.step("new_full", like, shape=shape, fill_value=value, dtype=dtype)
    if value == 0:
        return build.step("zeros_like", choices.pick(alike))
    return build.step("full_like", choices.pick(alike), fill_value=value)


@scales("new_full")
def _scale_shape(step: Step, resizing: Resizing) -> dict[str, Any]:
    return {"shape": tuple(map(resizing.scale, step["shape"]))}


@scales("arange", "eye")
def _scale_counts(step: Step, resizing: Resizing) -> dict[str, Any]:
    counts = (name for name in ("end", "n", "m") if type(step.arguments.get(name)) is int)
    return {name: resizing.scale(step[name]) for name in counts}
