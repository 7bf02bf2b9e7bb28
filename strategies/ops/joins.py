"""Draws cat and stack, which join a given tensor of at least one axis with further tensors."""

from stridewise.case import Ref
from stridewise.case.strides import replace_axis
from stridewise.strategies.draw.builder import Drawer, ProgramBuilder
from stridewise.strategies.ops import views
from stridewise.strategies.ops.operands import operand, operand_dtype
from stridewise.strategies.ops.tables import draws


def _joined(build: ProgramBuilder, op: str, source: Ref, others: list[Ref], dim: int) -> Ref:
    """Insert `source` at a drawn place among `others`, and join them all with `op`, which is cat or stack."""
    others.insert(build.extras.integer(0, len(others)), source)
    return build.step(op, others[0], others=tuple(others[1:]), dim=dim)


@draws("cat", growth=3)
def cat(build: ProgramBuilder, source: Ref) -> Ref:
    shape = build.shape(source)
    dim = build.dim(len(shape))
    extent = shape[dim]
    if extent > 1 and build.extras.chance(15):  # compilers look for a split that is joined again
        cut = build.integer(1, extent - 1)
        first, second = build.parts("split", source, split_size=(cut, extent - cut), dim=dim)
        return _joined(build, "cat", first, [second], dim)
    others = []
    for _ in range(build.widened(build.pick((1, 1, 1, 1, 1, 2, 2, 0)), [2, 3])):
        length = build.extent(build.widened(build.pick((extent, extent, 1, 1, 2, 3, 0)), [5, 9]))
        kind = build.extras.weighted({"other": 30, "again": 5, "part": 4, "no axes to match": 1})
        if kind == "again":
            others.append(source)
        elif kind == "part":
            others.append(views.along(build, source, dim % len(shape), views.draw_slice(build, extent)))
        elif kind == "no axes to match":  # cat skips a tensor of shape (0,), whatever the others' rank
            others.append(build.new_input((0,), build.dtype_of(source)))
        else:
            others.append(operand(build, replace_axis(shape, dim, length), operand_dtype(build, source)))
    return _joined(build, "cat", source, others, dim)


@draws("stack", growth=3)
def stack(build: ProgramBuilder, source: Ref) -> Ref:
    shape = build.shape(source)
    others = [
        source if build.extras.chance(20) else operand(build, shape, operand_dtype(build, source))
        for _ in range(build.widened(build.pick((1, 1, 1, 1, 2, 0)), [2, 3]))
    ]
    return _joined(build, "stack", source, others, build.dim(len(shape) + 1))


# The relative odds of these functions when a program draws a copy, a copy to write to, and an `out=` step.
WEIGHTS: dict[Drawer, int] = {cat: 6, stack: 2}
WEIGHTS_BEFORE_WRITE: dict[Drawer, int] = {cat: 16, stack: 4}
WEIGHTS_WITH_OUT: dict[Drawer, int] = {cat: 3, stack: 1}
