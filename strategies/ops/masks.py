"""Draws bool masks, and the operations that choose elements: masked_fill, where, tril and triu."""

from stridewise.case import Ref
from stridewise.strategies.draw.builder import ProgramBuilder
from stridewise.strategies.ops import views
from stridewise.strategies.ops.elementwise import COMPARISONS, broadcastable
from stridewise.strategies.ops.operands import operand, operand_dtype
from stridewise.strategies.ops.tables import draws


def mask(build: ProgramBuilder, like: Ref, *, may_broadcast: bool = True) -> Ref:
    """Draw a bool tensor that broadcasts to the shape of `like`: an input, a comparison or a triangle."""
    tensor = build.tensor(like)
    shape = tensor.shape
    if build.is_single_call:
        return build.new_input(broadcastable(build, shape), "bool")
    kinds = {"input": 4, "comparison": 5 if build.compares else 0, "triangle": 1 if len(shape) > 1 else 0}
    kind = build.weighted(kinds)
    if kind == "comparison":
        other: Ref | int = build.pick((2, 0, 1))
        if build.chance(25):
            other = operand(build, shape, tensor.dtype)
        return build.step(build.pick(COMPARISONS), like, other=other)
    if may_broadcast and shape and build.chance(25):
        shape = build.pick((shape[1:], (*shape[:-1], 1)))
    if kind == "triangle" and len(shape) > 1:
        ones = build.step("new_full", like, shape=shape, fill_value=True, dtype="bool")
        return build.step(build.pick(("tril", "triu")), ones, diagonal=build.pick((0, 1, -1)))
    return build.new_input(shape, "bool")


def fill_by_mask(build: ProgramBuilder, target: Ref) -> None:
    """Write a number to `target` where a drawn mask is True, by `masked_fill_` or by an assignment."""
    value = build.scalar(build.dtype_of(target))
    if build.has_elements(target) and build.chance(50):
        build.step("setitem", target, index=(mask(build, target, may_broadcast=False),), value=value)
    else:
        build.step("masked_fill_", target, mask=mask(build, target), value=value)


@draws("tril", "triu", lowest_rank=2)
def triangle(build: ProgramBuilder, source: Ref, *, in_place: bool = False) -> Ref:
    """Draw a tril or triu, whose diagonal may lie outside the matrix."""
    if build.rank(source) < 2:
        source = views.expand(build, build.step("unsqueeze", source, dim=0))
    *_, rows, columns = build.shape(source)
    op = build.op(build.pick(("tril", "triu")))
    diagonal = build.pick((0, 0, 1, -1, 2, -2, 40, -40))
    diagonal = build.widened(diagonal, (columns - 1, 1 - rows, columns, -rows))
    return build.step(f"{op}_" if in_place else op, source, diagonal=diagonal)


def chosen_by_mask(build: ProgramBuilder, source: Ref) -> Ref:
    """Add a `masked_fill` or `where` that gives a copy of `source` with some elements replaced."""
    tensor = build.tensor(source)
    condition = mask(build, source)
    if build.chance(35):
        return build.step("masked_fill", source, mask=condition, value=build.scalar(tensor.dtype))
    if build.chance(25):
        other = build.pick((True, False) if tensor.dtype == "bool" else (0, 9))
        return build.step("where", source, condition=condition, other=other)
    partner = operand(build, build.pick((tensor.shape, tensor.shape[1:])), operand_dtype(build, source))
    first, second = build.pick(((source, partner), (partner, source)))
    return build.step("where", first, condition=condition, other=second)
