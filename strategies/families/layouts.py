"""Short programs that change a tensor's memory format or shuffle its pixels."""

import math

from stridewise.case import Case, Ref
from stridewise.case.dtypes import FLOATS
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import ANY_DATA, FINITE_DATA, Builder, draw_dtype
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.draw.data import MOVED, Use
from stridewise.strategies.draw.sizes import SizeDraws
from stridewise.strategies.ops.layouts import MAX_ELEMENTS, SHUFFLE_FACTORS, required_multiples
from stridewise.strategies.ops.views import as_strided, change_format, permute, reshape, subscript


def memory_formats(choices: Choices, domain: Domain) -> Case:
    """Permute a tensor or change its format, and often end in a step whose result depends on the strides."""
    ending = choices.weighted({"nothing": 4, "write": 3, "as_strided": 1, "reshape": 2})
    writes = ending == "write"
    rank = choices.pick((2, 3, 3, 4, 4, 4, 4, 5))
    sizes = SizeDraws(choices, domain, [str(choices.integer(0, rank - 1))])
    shape = [sizes.of("size", str(axis)) for axis in range(rank)]
    if choices.chance(10):
        shape[choices.integer(0, rank - 1)] = 0
    dtype = draw_dtype(choices, domain, (*FLOATS, "int32", "int64") if writes else None)
    build = Builder(choices, domain, FINITE_DATA if writes else ANY_DATA)
    value: Ref = build.input("x", tuple(shape), dtype, Use(2) if writes else MOVED, writable=writes)
    for _ in range(choices.integer(1, 3)):
        rearrange = choices.pick((permute, permute, change_format, change_format, change_format, subscript))
        value = rearrange(build, value)
    if writes:
        build.step("add_", value, other=10)
    elif ending != "nothing":
        value = (as_strided if ending == "as_strided" else reshape)(build, value)
    return build.case(value)


def shuffles(choices: Choices, domain: Domain) -> Case:
    """Draw a pixel_shuffle or a pixel_unshuffle. Its inverse, or a write to the input, may follow it."""
    ending = choices.weighted({"nothing": 7, "inverse": 1, "write": 2})
    factor = choices.pick(SHUFFLE_FACTORS)
    batch = [choices.pick((1, 2, 2, 3)) for _ in range(choices.pick((1, 1, 1, 0, 2, 2, 3)))]
    sizes = SizeDraws(choices, domain, ("C", "H", "W", "W"))
    extents = [*batch, *(sizes.of("size", axis) for axis in "CHW")]
    while math.prod(extents) * factor**2 > MAX_ELEMENTS:
        extents[extents.index(max(extents))] //= 2
    if choices.chance(5):
        extents[choices.integer(0, len(extents) - 1)] = 0
    *batch, channels, height, width = extents
    calls = [("pixel_shuffle", {"upscale_factor": factor}), ("pixel_unshuffle", {"downscale_factor": factor})]
    if choices.chance(50):
        calls.reverse()
    per_channel, per_side = required_multiples(calls[0][0], factor)
    shape = (*batch, channels * per_channel, height * per_side, width * per_side)
    build = Builder(choices, domain)
    value = source = build.input("x", shape, draw_dtype(choices, domain), writable=ending == "write")
    for op, arguments in calls if ending == "inverse" else calls[:1]:
        value = build.step(op, value, **arguments)
    if ending == "write":  # the result must be a copy, even where no element moved
        build.step("zero_", source)
    return build.case(value)
