"""Draws writes to a tensor or a slice of it, their out-of-place forms, `out=` and the foreach operations."""

from typing import Any

from stridewise.case import Ref
from stridewise.case.strides import Sizes
from stridewise.oracle.strided import overlap
from stridewise.strategies.draw.builder import Drawer, ProgramBuilder
from stridewise.strategies.ops import indexing, joins, masks, views
from stridewise.strategies.ops.copies import copy_of, reordered
from stridewise.strategies.ops.operands import (
    broadcast_operand,
    created,
    expanded_operand,
    operand,
    operand_dtype,
)
from stridewise.strategies.ops.tables import draws


def update(build: ProgramBuilder, target: Ref) -> None:
    """Change the target by arithmetic in place."""
    tensor = build.tensor(target)
    op = build.weighted({"add_": 4, "mul_": 2, "sub_": 1, "clamp_": 2, "relu_": 1})
    if op == "relu_":
        build.step(op, target)
    elif op == "clamp_":
        build.step(op, target, **build.pick(({"max": 0}, {"min": 3}, {"min": -1, "max": 2})))
    elif build.chance(40) and (op != "mul_" or tensor.itemsize >= 4):
        scaled = {"alpha": 2} if op != "mul_" and build.chance(25) else {}
        build.step(op, target, other=broadcast_operand(build, tensor.shape, tensor.dtype, target), **scaled)
    else:
        build.step(op, target, other=build.pick((2, -1, 3) if op == "mul_" else (10, 1)))


def divide(build: ProgramBuilder, target: Ref) -> None:
    build.step("div_", target, other=build.pick((2, -1, 0.5)))


def overwrite(build: ProgramBuilder, target: Ref) -> None:
    """Replace all elements of the target, without reading them."""
    tensor = build.tensor(target)
    op = build.weighted({"copy_": 4, "fill_": 2, "zero_": 1, "fill_ from a tensor": 1})
    if op == "copy_":
        dtype = operand_dtype(build, target, percent=15)
        build.step(op, target, src=broadcast_operand(build, tensor.shape, dtype, target))
    elif op == "zero_":
        build.step(op, target)
    elif op == "fill_":
        build.step(op, target, value=build.scalar(tensor.dtype))
    else:
        build.step("fill_", target, value=broadcast_operand(build, (), tensor.dtype))


def assign(build: ProgramBuilder, target: Ref) -> None:
    """Add `target[index] = value` or `target[index] += value`, with integers and slices in the index."""
    tensor = build.tensor(target)
    index = views.draw_index(build, tensor.shape)
    if build.chance(30):
        build.step("setitem", target, index=index, value=build.scalar(tensor.dtype))
        return
    value = part = build.step("getitem", target, index=index)
    if build.computes and build.chance(25):
        update(build, part)
    else:
        value = broadcast_operand(build, build.shape(part), tensor.dtype, part)
    build.step("setitem", target, index=index, value=value)


@draws("slice_scatter")
@draws("select_scatter", "diagonal_scatter", lowest_rank=2)
def scatter_view(build: ProgramBuilder, base: Ref) -> Ref:
    """Add a slice_scatter, select_scatter or diagonal_scatter into `base`, which must not be empty."""
    if overlap.repeats_an_address(build.tensor(base)) and not build.is_single_call:
        base = build.step("clone", base)  # otherwise the result would repeat addresses too
    tensor = build.tensor(base)
    dim = build.dim(tensor.rank)
    extent = tensor.shape[dim]
    ops = ["slice_scatter", "select_scatter"] + (["diagonal_scatter"] if tensor.rank > 1 else [])
    op = build.op(build.pick(ops))
    arguments: dict[str, Any]
    if op == "slice_scatter":
        bounds = views.draw_slice(build, extent)
        if build.is_single_call:  # a kernel gets plain positions, and neither None nor negative ones
            bounds = slice(*bounds.indices(extent))
        start = build.widened(bounds.start, range(extent))
        end = build.widened(bounds.stop, range(extent + 2))
        step = build.widened(bounds.step or 1, (1, 2, 3))
        arguments = {"dim": dim, "start": start, "end": end, "step": step} | build.given
        bounds = slice(arguments["start"], arguments["end"], arguments["step"])
        index = views.index_on(dim % tensor.rank, bounds)
        shape = build.preview("getitem", base, index=index)[0].shape
    else:
        if op == "select_scatter":
            arguments = {"dim": dim, "position": build.either_end(build.below(extent), extent)}
        else:
            arguments = views.draw_diagonal(build, tensor.rank)
        shape = build.preview(op.removesuffix("_scatter"), base, **arguments | build.given)[0].shape
    return build.step(op, base, src=expanded_operand(build, shape, tensor.dtype), **arguments)


def arithmetic(build: ProgramBuilder, source: Ref) -> Ref:
    """Add an add, sub, mul or clamp of `source`, and return its result. Each of them also accepts `out=`."""
    tensor = build.tensor(source)
    op = build.pick(("add", "sub", "mul", "clamp"))
    if op == "clamp":
        return build.step(op, source, min=-1, max=build.pick((2, None)))
    if op == "mul" or build.chance(30):
        return build.step(op, source, other=build.pick((2, 1, 3)))
    other = reordered(build, source) if build.chance(40) else operand(build, tensor.shape, tensor.dtype)
    return build.step(op, source, other=other)


def _destination(build: ProgramBuilder, source: Ref, shape: Sizes, dtype: str) -> Ref:
    """Draw a tensor for `out=`: an input, a created one, a part of a larger one, or the source itself."""
    fits = (build.shape(source), build.dtype_of(source)) == (shape, dtype)
    kind = build.weighted({"input": 3, "created": 2, "part": 4, "strided": 1, "source": 5 if fits else 0})
    if kind == "source":
        return source
    if kind == "strided":
        return build.new_input(shape, dtype, writable=True)
    if kind == "created":
        return created(build, shape, dtype)
    if kind == "input":
        return build.new_input_holding(build.data.values(shape, dtype))
    whole = build.new_input_holding(build.data.values((2, *shape), dtype))
    if build.chance(50):
        whole = copy_of(build, whole)
    build.keep(whole)
    return build.step("select", whole, dim=0, position=build.pick((1, 0)))


def through_out(build: ProgramBuilder, source: Ref) -> Ref:
    """Apply an operation with `out=` to `source`, which must not be empty. Return the `out` tensor."""
    weights: dict[Drawer, int] = {**joins.WEIGHTS_WITH_OUT, masks.triangle: 2, **indexing.WEIGHTS_WITH_OUT}
    weights[arithmetic] = 9 if build.computes_on(source) else 0
    # The step without `out=` tells the shape. Nothing uses its result, so it is left out of the Case.
    result = build.tensor(build.weighted(weights)(build, source))
    step = build.steps[-1]
    arguments = {"first" if name == "input" else name: value for name, value in step.arguments.items()}
    return build.step(f"{step.op}_out", _destination(build, source, result.shape, result.dtype), **arguments)


def _list_operand(build: ProgramBuilder, target: Ref, targets: list[Ref]) -> Ref:
    """Draw the second operand for `target` in a `torch._foreach_*` call, often from the written `targets`."""
    tensor = build.tensor(target)
    alike = [ref for ref in targets if build.shape(ref) == tensor.shape]
    kind = build.weighted({"other": 4, "member": 2, "copy": 2, "reordered": 3})
    if kind == "other":
        return operand(build, tensor.shape, tensor.dtype, target)
    member = build.pick(alike)
    if kind == "member":
        return member
    return copy_of(build, member) if kind == "copy" else reordered(build, member)


def write_each(build: ProgramBuilder, targets: list[Ref]) -> None:
    """Add one foreach step that writes all the targets."""
    ops = {"foreach_copy_": 3, "foreach_zero_": 1}
    if all(map(build.computes_on, targets)):
        ops |= {"foreach_add_": 6, "foreach_mul_": 2}
    op = build.weighted(ops)
    arguments: dict[str, Any] = {}
    if op == "foreach_mul_" or (op == "foreach_add_" and build.chance(20)):
        arguments["other"] = build.pick((2, 3, -1))
    elif op != "foreach_zero_":
        sources = tuple(_list_operand(build, target, targets) for target in targets)
        arguments["src" if op == "foreach_copy_" else "other"] = sources
        if op == "foreach_add_" and build.chance(20):
            arguments["alpha"] = 2
    build.step(op, targets[0], others=tuple(targets[1:]), **arguments)
