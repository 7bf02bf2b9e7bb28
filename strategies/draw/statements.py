"""The statements of aliasing programs: writes, reads that are kept, and changes of strides in place."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.case import Ref
from stridewise.case.operations import Kind
from stridewise.case.strides import Sizes
from stridewise.oracle.ops.views import diagonal, select, slice_along
from stridewise.oracle.strided import overlap
from stridewise.strategies.draw import view_steps as views
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.draw.data import Use
from stridewise.strategies.draw.program_builder import ProgramBuilder, copy_of, draw_source, readable

# The dtypes that copy_ converts between. Each holds the drawn data of the others exactly.
CONVERTIBLE = ("float32", "float64", "int32", "int64")


def _mask(build: ProgramBuilder, like: Ref) -> Ref:
    tensor = build.tensor(like)
    if build.computes and build.choices.chance(50):
        return build.step(build.choices.pick(("gt", "le")), like, other=build.choices.pick((2, 0)))
    return build.new_input(tensor.shape, "bool")


def _positions(choices: Choices, extent: int, *, distinct: bool) -> Sizes:
    drawn = [choices.integer(0, extent - 1) for _ in range(choices.integer(1, 3))]
    if not distinct and choices.chance(50):
        drawn.append(drawn[0])
    return tuple(choices.dim(position, extent) for position in (dict.fromkeys(drawn) if distinct else drawn))


def assign(build: ProgramBuilder, target: Ref) -> None:
    choices, tensor = build.choices, build.tensor(target)
    index = views.draw_index(choices, tensor.shape)
    if choices.chance(30):
        build.step("setitem", target, index=index, value=build.scalar(tensor.dtype))
        return
    part = build.step("getitem", target, index=index)
    if build.computes and choices.chance(25):  # what `target[index] += other` runs
        update(build, part)
        build.step("setitem", target, index=index, value=part)
    else:
        value = draw_source(build, build.tensor(part).shape, tensor.dtype, part)
        build.step("setitem", target, index=index, value=value)


def update(build: ProgramBuilder, target: Ref) -> None:
    choices, tensor = build.choices, build.tensor(target)
    op = choices.weighted({"add_": 4, "mul_": 2, "sub_": 1, "clamp_": 2, "relu_": 1})
    if op == "relu_":
        build.step(op, target)
    elif op == "clamp_":
        build.step(op, target, **choices.pick(({"max": 0}, {"min": 3}, {"min": -1, "max": 2})))
    elif choices.chance(40) and (op != "mul_" or tensor.itemsize >= 4):
        scaled = {"alpha": 2} if op != "mul_" and choices.chance(25) else {}
        build.step(op, target, other=draw_source(build, tensor.shape, tensor.dtype, target), **scaled)
    else:
        build.step(op, target, other=choices.pick((2, -1, 3) if op == "mul_" else (10, 1)))


def overwrite(build: ProgramBuilder, target: Ref) -> None:
    tensor = build.tensor(target)
    op = build.choices.weighted({"copy_": 4, "fill_": 2, "zero_": 1, "fill_ from a tensor": 1})
    if op == "copy_":
        wide = [dtype for dtype in CONVERTIBLE if dtype in build.domain.dtypes]
        converts = build.computes and tensor.dtype in wide and build.choices.chance(15)
        dtype = build.choices.pick(wide) if converts else tensor.dtype
        build.step(op, target, src=draw_source(build, tensor.shape, dtype, target))
    elif op == "zero_":
        build.step(op, target)
    elif op == "fill_":
        build.step(op, target, value=build.scalar(tensor.dtype))
    else:
        build.step("fill_", target, value=draw_source(build, (), tensor.dtype))


def write_selected(build: ProgramBuilder, target: Ref) -> None:
    choices, tensor = build.choices, build.tensor(target)
    kinds = ("masked_fill_", "mask", "list", "index_put_", "index_put_")
    kind = choices.pick(kinds) if tensor.rank and tensor.count else "masked_fill_"
    if kind == "masked_fill_":
        build.step(kind, target, mask=_mask(build, target), value=build.scalar(tensor.dtype))
        return
    if kind == "mask":
        build.step("setitem", target, index=(_mask(build, target),), value=build.scalar(tensor.dtype))
        return
    axis = choices.integer(0, tensor.rank - 1) if kind == "list" else 0
    accumulate = kind == "index_put_" and build.computes and choices.chance(65)
    positions = _positions(choices, tensor.shape[axis], distinct=not accumulate)
    shape = (*tensor.shape[:axis], len(positions), *tensor.shape[axis + 1 :])
    values = draw_source(build, shape, tensor.dtype)
    if build.tensor(values).storage is tensor.storage:
        values = copy_of(build, values)
    if kind == "list":
        build.step("setitem", target, index=(*(slice(None),) * axis, positions), value=values)
    else:
        index = build.input_holding(build.input_name(), np.array(positions, np.int64))
        build.step(kind, target, indices=(index,), values=values, accumulate=accumulate)


def shift(build: ProgramBuilder, target: Ref) -> None:
    """Write a tensor from itself, displaced along one axis."""
    choices, shape = build.choices, build.tensor(target).shape
    if max(shape, default=0) < 2:
        return overwrite(build, target)
    axis = choices.pick([axis for axis, extent in enumerate(shape) if extent > 1])
    by = choices.pick((1, 1, 1, 2)) if shape[axis] > 2 else 1
    written, source = choices.pick(((slice(by, None), slice(-by)), (slice(-by), slice(by, None))))
    lead = (slice(None),) * axis
    value = copy_of(build, build.step("getitem", target, index=(*lead, source)))
    if build.computes and choices.chance(30):
        build.step("add_", build.step("getitem", target, index=(*lead, written)), other=value)
    else:
        build.step("setitem", target, index=(*lead, written), value=value)


def write_siblings(build: ProgramBuilder, target: Ref) -> None:
    """Write two parts of one shape, which a compiler may take for one: each on its own, or by a swap."""
    choices, shape = build.choices, build.tensor(target).shape
    if max(shape, default=0) < 2:
        return overwrite(build, target)
    axis = choices.pick([axis for axis, extent in enumerate(shape) if extent > 1])
    half = shape[axis] // 2
    cuts = choices.pick(
        ((0, 1), (0, -1), (slice(half), slice(-half, None)), (slice(0, 2 * half, 2), slice(1, None, 2)))
    )
    first, second = (build.step("getitem", target, index=(*(slice(None),) * axis, cut)) for cut in cuts)
    if choices.chance(30):
        saved = copy_of(build, first)
        build.step("copy_", first, src=readable(build, second, first))
        build.step("copy_", second, src=saved)
    else:
        kind = update if build.computes and choices.chance(50) else overwrite
        kind(build, first)
        kind(build, second)


def write_back(build: ProgramBuilder, target: Ref) -> None:
    """Compute from a tensor and store into it, which invites a compiler to compute in place."""
    tensor = build.tensor(target)
    has_elements = tensor.rank and tensor.count
    makers = {copy_of: 2, _combine: 2 if build.computes else 0, scatter_view: 3 if has_elements else 0}
    value = build.choices.weighted(makers)(build, target)
    build.step("copy_", target, src=value)
    if build.choices.chance(40):
        build.keep(value)


def write(build: ProgramBuilder) -> None:
    choices = build.choices
    root = choices.pick(build.live)
    kinds = {update: 7 if build.computes else 0, overwrite: 3, assign: 5, shift: 2, write_selected: 4}
    kinds |= {write_siblings: 2, write_back: 2}
    kind: Callable[[ProgramBuilder, Ref], None] = choices.weighted(kinds)
    counts = (0, 0, 1) if kind in (assign, shift, write_siblings) else (0, 1, 1, 1, 2, 2, 3)
    target = build.view_of(root, writable=True, counts=counts)
    kind(build, target)
    if build.computes and choices.chance(30):  # a compiler fuses a run of writes to one tensor
        update(build, target)
    # contiguous() and reshape() may have copied; then only the copy shows the write.
    if build.tensor(target).storage is not build.tensor(root).storage or choices.chance(20):
        build.keep(target)


def scatter_view(build: ProgramBuilder, base: Ref) -> Ref:
    if overlap.repeats_an_address(build.tensor(base)):  # a scatter would keep those strides
        base = build.step("clone", base)
    choices, tensor = build.choices, build.tensor(base)
    dim, extent = views.draw_axis(choices, tensor.shape)
    op = choices.pick(["slice_scatter", "select_scatter"] + (["diagonal_scatter"] if tensor.rank > 1 else []))
    arguments: dict[str, Any]
    if op == "slice_scatter":
        bounds = views.draw_slice(choices, extent)
        arguments = {"dim": dim, "start": bounds.start, "end": bounds.stop, "step": bounds.step or 1}
        shape = slice_along(tensor, dim, bounds).shape
    elif op == "select_scatter":
        arguments = {"dim": dim, "position": choices.dim(choices.integer(0, extent - 1), extent)}
        shape = select(tensor, **arguments).shape
    else:
        arguments = views.draw_diagonal(choices, tensor.rank)
        shape = diagonal(tensor, **arguments).shape
    source = draw_source(build, shape, tensor.dtype)
    if build.tensor(source).shape != shape:
        source = build.step("expand", source, shape=shape)
    return build.step(op, base, src=source, **arguments)


def gather_listed(build: ProgramBuilder, source: Ref) -> Ref:
    choices, shape = build.choices, build.tensor(source).shape
    if choices.chance(20):
        return build.step("index", source, index=(build.new_input(shape[:1], "bool"),))
    axis = choices.integer(0, len(shape) - 1)
    positions = _positions(choices, shape[axis], distinct=False)
    return build.step("index", source, index=(*(slice(None),) * axis, positions))


def _combine(build: ProgramBuilder, source: Ref) -> Ref:
    tensor = build.tensor(source)
    op = build.choices.pick(("add", "sub"))
    return build.step(op, source, other=draw_source(build, tensor.shape, tensor.dtype))


def _function(build: ProgramBuilder, source: Ref) -> Ref:
    """A result of one of the other families, on the source as a one-channel image."""
    shape = build.tensor(source).shape
    as_image = (None, None, *(0,) * (len(shape) - 2), *(None,) * (2 - len(shape)))
    rows = build.step("getitem", source, index=as_image)
    kernel = (1, min(shape[-1], build.choices.integer(1, 2)))
    op = build.choices.pick(("unfold", "fold", "conv_transpose"))
    if op == "conv_transpose":
        weight = build.input(build.input_name(), (1, 1, *kernel), build.dtype, Use(64, factors=4))
        return build.step(op, rows, weight=weight, stride=(1, 1))
    columns = build.step("unfold", rows, kernel_size=kernel)
    size = build.tensor(rows).shape[2:]
    return columns if op == "unfold" else build.step("fold", columns, output_size=size, kernel_size=kernel)


def read(build: ProgramBuilder) -> None:
    """Keep a view or a copy: the one must see later writes, the other must not."""
    source = build.view_of(build.choices.pick(build.live), writable=False, counts=(0, 0, 1, 1, 2))
    tensor = build.tensor(source)
    kinds: dict[Callable[[ProgramBuilder, Ref], Ref] | None, int] = {None: 5, copy_of: 8}
    if build.computes:
        kinds[_combine] = 2
    if tensor.rank and tensor.count:
        kinds |= {scatter_view: 3, gather_listed: 1}
        if build.computes and tensor.dtype in ("float32", "float64"):
            kinds[_function] = 1
    make = build.choices.weighted(kinds)
    build.keep(make(build, source) if make else source)


def repeat(build: ProgramBuilder) -> None:
    """Spell an earlier computation again. After a write it is no common subexpression."""
    earlier = [step for step in build.steps if step.operation.kind in (Kind.COPY, Kind.FUNCTION)]
    if not earlier:
        return read(build)
    step = earlier[0]
    build.kept += [Ref(step.results[0]), build.step(step.op, **step.arguments)]


def restride(build: ProgramBuilder) -> None:
    choices = build.choices
    target = build.view_of(choices.pick(build.live), writable=True, counts=(1, 0))
    shape = build.tensor(target).shape
    if len(shape) >= 2 and choices.chance(60):
        dim0, dim1 = views.two_dims(choices, len(shape))
        build.step("transpose_", target, dim0=dim0, dim1=dim1)
    else:
        op, dim = views.draw_squeeze(choices, shape)
        build.step(f"{op}_", target, dim=dim)
    build.keep(target)
