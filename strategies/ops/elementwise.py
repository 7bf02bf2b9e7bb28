"""Arithmetic, comparisons, and every other operation whose operands only have to broadcast."""

from typing import Any

from stridewise.case import Ref, numpy_dtype
from stridewise.case.arguments import Role
from stridewise.case.dtypes import FLOATS
from stridewise.case.strides import Sizes
from stridewise.strategies.draw.builder import ProgramBuilder
from stridewise.strategies.draw.call_builder import CallBuilder
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.ops.tables import draws, draws_call

COMPARISONS = ("gt", "le", "ge", "lt", "eq", "ne")
_ARITHMETIC = ("add", "sub", "rsub", "mul", "neg", "relu")
_MOVES = ("clone", "contiguous", "to", "detach", "zeros_like", "copy_", "fill_", "zero_")
_FURTHER_BOUNDS = [{"min": low, "max": high} for low in (2, 0, None) for high in (5, 1, None) if low != high]


def broadcastable(choices: Choices, shape: Sizes) -> Sizes:
    """Draw a shape that broadcasts to this one. Most often it is the same shape."""
    if not choices.chance(20):
        return shape
    kept = shape[choices.below(len(shape)) :]
    return tuple(1 if choices.chance(40) else extent for extent in kept)


@draws(*_ARITHMETIC, *COMPARISONS, *_MOVES, "where", "masked_fill", may_be_empty=True)
def _from_signature(build: CallBuilder, source: Ref) -> None:
    """Add a call of the tested operation on `source`, and draw a mask, number or tensor for each operand."""
    operation, arguments = build.operation, dict[str, Any]()
    for name in operation.required[1:]:
        if name == "value":  # a tensor in its place could have only one element
            arguments[name] = build.scalar(build.dtype)
        else:
            dtype = "bool" if operation.signature[name].role is Role.SELECTOR else build.dtype
            arguments[name] = build.new_input(broadcastable(build, build.shape(source)), dtype)
    if "alpha" in operation.signature:
        arguments["alpha"] = build.pick((1, 1, 2))
    build.step(operation.name, source, **arguments)


@draws_call("div", "floor_divide", "remainder")
def _division(build: CallBuilder) -> None:
    build.data.flavour = "exact"  # on other data, a quotient that is rounded down has several right values
    source = build.add_source(build.draw_shape())
    values = (1, 2, 3, 4, 7) if build.dtype == "uint8" else (1, 2, 3, 7, -2, -3)
    divisors = build.data.random.choice(values, broadcastable(build, build.shape(source)))
    other = build.new_input_holding(divisors.astype(numpy_dtype(build.dtype)))
    build.step(build.operation.name, source, other=other)


@draws("clamp")
def clamp(build: ProgramBuilder, source: Ref) -> Ref:
    bounds: Any = build.pick(({"max": 2}, {"min": 3}, {"min": -1, "max": 2}))
    return build.step("clamp", source, **build.widened(bounds, _FURTHER_BOUNDS))


def computed(build: ProgramBuilder, source: Ref) -> Ref:
    """Add an elementwise step on `source`, such as adding a number, and return the new tensor."""
    dtype = build.dtype_of(source)
    if dtype == "bool":
        return build.step("eq", source, other=False)
    if not build.computes_on(source):
        return build.step("clone", source)
    kind = build.weighted({"add": 5, "mul": 4, "rsub": 1, "clamp": 1, "remainder": 1, "floor_divide": 1})
    if kind == "clamp":
        return clamp(build, source)
    if kind in ("remainder", "floor_divide") and dtype in FLOATS:
        kind = "add"  # a quotient of floats may be rounded before it is rounded down
    return build.step(kind, source, other=build.pick((1, 10) if kind == "add" else (2, 3, -2)))
