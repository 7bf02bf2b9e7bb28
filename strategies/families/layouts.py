"""Short programs that change a tensor's memory format or shuffle its pixels."""

from stridewise.case import Case, Ref
from stridewise.case.operations import OPERATIONS
from stridewise.strategies.draw.builder import (
    ANY_DATA,
    ARITHMETIC_DTYPES,
    FINITE_DATA,
    CaseBuilder,
    ProgramBuilder,
)
from stridewise.strategies.draw.choices import Drawing
from stridewise.strategies.draw.data import MOVED, Use
from stridewise.strategies.draw.sizes import SizeDraws
from stridewise.strategies.ops.layouts import shuffle
from stridewise.strategies.ops.views import as_strided, change_format, permute, reshape, subscript

_PIXEL_SHUFFLES = ("pixel_shuffle", "pixel_unshuffle")


def memory_formats(draw: Drawing) -> Case:
    """Draw a program that permutes a tensor or changes its memory format, and may then write or reshape."""
    ending = draw.weighted({"nothing": 4, "write": 3, "as_strided": 1, "reshape": 2})
    writes = ending == "write"
    rank = draw.pick((2, 3, 3, 4, 4, 4, 4, 5))
    sizes = SizeDraws(draw, [str(draw.below(rank))])
    shape = [sizes.of("size", str(axis)) for axis in range(rank)]
    if draw.chance(10):
        shape[draw.below(rank)] = 0
    dtype = draw.pick_dtype(ARITHMETIC_DTYPES if writes else ())
    build = CaseBuilder(draw, FINITE_DATA if writes else ANY_DATA)
    value: Ref = build.input("x", tuple(shape), dtype, Use(2) if writes else MOVED, writable=writes)
    for _ in range(draw.integer(1, 3)):
        rearrange = draw.pick((permute, permute, change_format, change_format, change_format, subscript))
        value = rearrange(build, value)
    if writes:
        build.step("add_", value, other=10)
    elif ending != "nothing":
        value = (as_strided if ending == "as_strided" else reshape)(build, value)
    return build.case(value)


def shuffles(draw: Drawing) -> Case:
    """Draw a pixel_shuffle or pixel_unshuffle, sometimes followed by its inverse or a write to the input."""
    build = ProgramBuilder(draw, ANY_DATA)
    op, inverse = draw.pick((_PIXEL_SHUFFLES, _PIXEL_SHUFFLES[::-1]))
    result = shuffle(build, op)
    ending = draw.weighted({"nothing": 7, "inverse": 1, "write": 2})
    if ending == "inverse":
        factor = build.steps[0][OPERATIONS[op].required[1]]
        result = build.step(inverse, result, **{OPERATIONS[inverse].required[1]: factor})
    elif ending == "write":  # the result must be a copy, even where no element moved
        build.step("zero_", build.first_input)
    return build.case(result)
