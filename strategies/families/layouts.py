"""Short programs that change a tensor's memory format or shuffle its pixels."""

from stridewise.case import Case, Ref
from stridewise.case.dtypes import FLOATS
from stridewise.case.operations import OPERATIONS
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import ANY_DATA, FINITE_DATA, Builder, draw_dtype
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.draw.data import MOVED, Use
from stridewise.strategies.draw.program_builder import ProgramBuilder
from stridewise.strategies.draw.sizes import SizeDraws
from stridewise.strategies.ops.layouts import shuffle
from stridewise.strategies.ops.views import as_strided, change_format, permute, reshape, subscript

_PIXEL_SHUFFLES = ("pixel_shuffle", "pixel_unshuffle")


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
    """Draw a pixel_shuffle or pixel_unshuffle, sometimes followed by its inverse or a write to the input."""
    build = ProgramBuilder(choices, domain, ANY_DATA)
    op, inverse = choices.pick((_PIXEL_SHUFFLES, _PIXEL_SHUFFLES[::-1]))
    result = shuffle(build, op)
    ending = choices.weighted({"nothing": 7, "inverse": 1, "write": 2})
    if ending == "inverse":
        factor = build.steps[0][OPERATIONS[op].required[1]]
        result = build.step(inverse, result, **{OPERATIONS[inverse].required[1]: factor})
    elif ending == "write":  # the result must be a copy, even where no element moved
        build.step("zero_", build.first_input)
    return build.case(result)
