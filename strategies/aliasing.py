"""Short programs that write through views.

A write goes to an input's storage or to a tensor that is returned, so each one is observed. The
statements follow what bug reports against compilers needed: writes to graph inputs, reads of the
written tensor at other places, results kept across a write, and inputs that share storage.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stridewise.case import Buffer, Case, Input, Ref
from stridewise.case.dtypes import FLOATS
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.machine import evaluate
from stridewise.oracle.model import overlap
from stridewise.oracle.model.dispatch import dispatch
from stridewise.oracle.model.geometry import Sizes, format_strides
from stridewise.oracle.model.views import diagonal, select, slice_along
from stridewise.strategies import view_steps as views
from stridewise.strategies.builder import EXACT_DATA, Builder, draw_dtype
from stridewise.strategies.choices import Choices
from stridewise.strategies.data import Use
from stridewise.strategies.domain import Domain
from stridewise.strategies.simplify import pruned
from stridewise.strategies.sizes import SizeDraws

# Narrow integers would overflow, and what follows an overflow is not promised.
_ARITHMETIC_DTYPES = (*FLOATS, "int32", "int64")
# Leaves room for a few multiplications by small scalars.
_USE = Use(terms=16)


class ProgramBuilder(Builder):
    def __init__(self, choices: Choices, domain: Domain) -> None:
        super().__init__(choices, domain, EXACT_DATA)
        self.dtype = draw_dtype(choices, domain)
        # Arithmetic on reinterpreted bits meets subnormals, which accelerators flush.
        self.reinterprets = choices.chance(5)
        self.computes = self.dtype in _ARITHMETIC_DTYPES and not self.reinterprets
        self.live: list[Ref] = []  # what later statements may read and write
        self.kept: list[Ref] = []  # what is returned

    def new_input(self, shape: Sizes, dtype: str, *, writable: bool = False) -> Ref:
        return self.input(self.input_name(), shape, dtype, _USE, writable=writable)

    def input_name(self) -> str:
        return "xyzuw"[len(self.inputs)] if len(self.inputs) < 5 else f"x{len(self.inputs)}"

    def scalar(self, dtype: str) -> Any:
        if dtype == "bool":
            return self.choices.pick((True, False))
        return self.choices.pick((9, 0, 5, *((-3, 2.5) if self.computes else ())))

    def view_of(self, source: Ref, *, writable: bool, counts: Sizes = (0, 1, 1, 1, 2)) -> Ref:
        for _ in range(self.choices.pick(counts)):
            if self.reinterprets and self.choices.chance(60):
                source = views.reinterpret(self, source)
            elif self.tensor(source).rank < 6:
                source = self.choices.weighted(views.WRITABLE_VIEWS if writable else views.READABLE_VIEWS)(
                    self, source
                )
        return source

    def keep(self, value: Ref) -> None:
        self.kept.append(value)
        if not overlap.repeats(self.tensor(value).addresses()):
            self.live.append(value)


def _shape(build: Builder) -> Sizes:
    choices = build.choices
    rank = choices.weighted({1: 6, 2: 9, 3: 3, 4: 2})
    sizes = SizeDraws(choices, build.domain, [str(choices.integer(0, rank))])
    sizes.small = choices.pick(((2, 2, 3, 4, 1), (2, 3, 4, 4, 5, 6, 8))) if rank < 3 else (1, 2, 2, 3, 4)
    return tuple(sizes.between(str(axis), min(sizes.small), None) for axis in range(rank))


def _add_sharing_inputs(build: ProgramBuilder) -> None:
    """Views of the first input become inputs. They join it or, as `t[:3], t[1:]` do, take its place."""
    choices, base = build.choices, build.inputs[0]
    tensor = build.tensor(Ref(base.name))
    for number in range(choices.pick((1, 2))):
        op, arguments = choices.pick(
            (
                *[("getitem", {"index": views.draw_index(choices, base.shape)})] * 4,
                ("permute", {"dims": tuple(range(tensor.rank))[::-1]}),
            )
        )
        (view,) = dispatch(op, {"input": tensor, **arguments})
        name = build.input_name()
        build.live.append(build.add_input(Input(name, 0, view.offset, view.shape, view.strides, base.dtype)))
        if number:
            build.live.remove(Ref(base.name))


def _cut_to(build: ProgramBuilder, source: Ref, shape: Sizes) -> Ref:
    """A part of the source that broadcasts to the shape, from anywhere in it."""
    choices = build.choices
    if build.tensor(source).rank >= 2 and choices.chance(25):
        source = build.step("transpose", source, dim0=-1, dim1=-2)
    had = build.tensor(source).shape
    surplus = max(len(had) - len(shape), 0)
    index: list[Any] = [choices.integer(0, extent - 1) for extent in had[:surplus]]
    for extent, wanted in zip(had[surplus:], shape[len(shape) - len(had) + surplus :], strict=True):
        length = wanted if wanted <= extent else 1
        start = choices.pick((0, extent - length, (extent - length) // 2))
        index.append(slice(start or None, start + length if start + length < extent else None))
    whole = all(item == slice(None) for item in index)
    return source if whole else build.step("getitem", source, index=tuple(index))


def _copy_of(build: ProgramBuilder, source: Ref) -> Ref:
    """The same shape in fresh storage, sometimes by arithmetic that a compiler can drop."""
    choices, tensor = build.choices, build.tensor(source)
    kind = choices.weighted({"clone": 3, "flip": 2 * bool(tensor.rank), "arithmetic": 4 * build.computes})
    if kind == "flip":
        return build.step("flip", source, dims=(views.draw_axis(choices, tensor.shape)[0],))
    if kind == "clone":
        return build.step("clone", source)
    op, other = choices.pick(
        (("mul", 2), ("add", 1), ("mul", 1), ("add", 0), ("sub", 0), ("rsub", 3), ("mul", -1))
    )
    return build.step(op, source, other=other)


def _source(build: ProgramBuilder, shape: Sizes, dtype: str, destination: Ref | None = None) -> Ref:
    """A tensor that broadcasts to the shape, and that may be read while the destination is written."""
    choices = build.choices
    usable = [ref for ref in build.live if build.tensor(ref).count and build.tensor(ref).dtype == dtype]
    if not usable or not choices.chance(60):
        return build.new_input(
            choices.pick((shape, shape, shape, shape[1:], (*shape[:-1], 1)[: len(shape)])), dtype
        )
    source = _cut_to(build, choices.pick(usable), shape)
    try:
        if destination:
            overlap.check_write(build.tensor(destination), build.tensor(source))
    except (InvalidArgument, UndefinedBehavior):
        return _copy_of(build, source)
    return _copy_of(build, source) if choices.chance(30) else source


def _mask(build: ProgramBuilder, like: Ref) -> Ref:
    tensor = build.tensor(like)
    if build.computes and build.choices.chance(50):
        return build.step(build.choices.pick(("gt", "le")), like, other=build.choices.pick((2, 0)))
    return build.new_input(tensor.shape, "bool")


def _positions(choices: Choices, extent: int, *, distinct: bool) -> Sizes:
    drawn = [choices.integer(0, extent - 1) for _ in range(choices.integer(1, 3))]
    return tuple(choices.dim(position, extent) for position in (dict.fromkeys(drawn) if distinct else drawn))


def _assign(build: ProgramBuilder, target: Ref) -> None:
    choices, tensor = build.choices, build.tensor(target)
    index = views.draw_index(choices, tensor.shape)
    if choices.chance(30):
        build.step("setitem", target, index=index, value=build.scalar(tensor.dtype))
        return
    part = build.step("getitem", target, index=index)
    if build.computes and choices.chance(25):  # what `target[index] += other` runs
        _update(build, part)
        build.step("setitem", target, index=index, value=part)
    else:
        build.step(
            "setitem", target, index=index, value=_source(build, build.tensor(part).shape, tensor.dtype, part)
        )


def _update(build: ProgramBuilder, target: Ref) -> None:
    choices, tensor = build.choices, build.tensor(target)
    op = choices.weighted({"add_": 4, "mul_": 2, "sub_": 1, "clamp_": 2, "relu_": 1})
    if op == "relu_":
        build.step(op, target)
    elif op == "clamp_":
        build.step(op, target, **choices.pick(({"max": 0}, {"min": 3}, {"min": -1, "max": 2})))
    elif choices.chance(40) and (op != "mul_" or tensor.itemsize >= 4):
        scaled = {"alpha": 2} if op != "mul_" and choices.chance(15) else {}
        build.step(op, target, other=_source(build, tensor.shape, tensor.dtype, target), **scaled)
    else:
        build.step(op, target, other=choices.pick((2, -1, 3) if op == "mul_" else (10, 1)))


def _overwrite(build: ProgramBuilder, target: Ref) -> None:
    tensor = build.tensor(target)
    op = build.choices.weighted({"copy_": 4, "fill_": 2, "zero_": 1, "fill_ from a tensor": 1})
    if op == "copy_":
        build.step(op, target, src=_source(build, tensor.shape, tensor.dtype, target))
    elif op == "zero_":
        build.step(op, target)
    else:
        build.step(
            "fill_",
            target,
            value=build.scalar(tensor.dtype) if op == "fill_" else _source(build, (), tensor.dtype),
        )


def _write_selected(build: ProgramBuilder, target: Ref) -> None:
    choices, tensor = build.choices, build.tensor(target)
    kind = (
        choices.pick(("masked_fill_", "mask", "list", "index_put_"))
        if tensor.rank and tensor.count
        else "masked_fill_"
    )
    if kind == "masked_fill_":
        build.step(kind, target, mask=_mask(build, target), value=build.scalar(tensor.dtype))
        return
    if kind == "mask":
        build.step("setitem", target, index=(_mask(build, target),), value=build.scalar(tensor.dtype))
        return
    axis = choices.integer(0, tensor.rank - 1) if kind == "list" else 0
    accumulate = kind == "index_put_" and build.computes and choices.chance(50)
    positions = _positions(choices, tensor.shape[axis], distinct=not accumulate)
    values = _source(build, (*tensor.shape[:axis], len(positions), *tensor.shape[axis + 1 :]), tensor.dtype)
    if build.tensor(values).storage is tensor.storage:
        values = _copy_of(build, values)
    if kind == "list":
        build.step("setitem", target, index=(*(slice(None),) * axis, positions), value=values)
    else:
        index = build.input_holding(build.input_name(), np.array(positions, np.int64))
        build.step(kind, target, indices=(index,), values=values, accumulate=accumulate)


def _shift(build: ProgramBuilder, target: Ref) -> None:
    """Write a tensor from itself, displaced along one axis."""
    choices, shape = build.choices, build.tensor(target).shape
    if max(shape, default=0) < 2:
        return _overwrite(build, target)
    axis = choices.pick([axis for axis, extent in enumerate(shape) if extent > 1])
    by = choices.pick((1, 1, 1, 2)) if shape[axis] > 2 else 1
    written, read = choices.pick(((slice(by, None), slice(-by)), (slice(-by), slice(by, None))))
    lead = (slice(None),) * axis
    value = _copy_of(build, build.step("getitem", target, index=(*lead, read)))
    if build.computes and choices.chance(30):
        build.step("add_", build.step("getitem", target, index=(*lead, written)), other=value)
    else:
        build.step("setitem", target, index=(*lead, written), value=value)


def _write(build: ProgramBuilder) -> None:
    choices = build.choices
    root = choices.pick(build.live)
    kinds = {_update: 7 * build.computes, _overwrite: 3, _assign: 5, _shift: 2, _write_selected: 3}
    write: Callable[[ProgramBuilder, Ref], None] = choices.weighted(kinds)
    target = build.view_of(
        root, writable=True, counts=(0, 0, 1) if write in (_assign, _shift) else (0, 1, 1, 1, 2, 2)
    )
    write(build, target)
    # contiguous() and reshape() may have copied; then only the copy shows the write.
    if build.tensor(target).storage is not build.tensor(root).storage or choices.chance(20):
        build.keep(target)


def _scatter(build: ProgramBuilder, base: Ref) -> Ref:
    if overlap.repeats(build.tensor(base).addresses()):  # a scatter would keep those strides
        base = build.step("clone", base)
    choices, tensor = build.choices, build.tensor(base)
    dim, extent = views.draw_axis(choices, tensor.shape)
    op = choices.pick(("slice_scatter", "select_scatter", *("diagonal_scatter",) * (tensor.rank > 1)))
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
    source = _source(build, shape, tensor.dtype)
    if build.tensor(source).shape != shape:
        source = build.step("expand", source, shape=shape)
    return build.step(op, base, src=source, **arguments)


def _gather(build: ProgramBuilder, source: Ref) -> Ref:
    choices, shape = build.choices, build.tensor(source).shape
    if choices.chance(20):
        return build.step("index", source, index=(build.new_input(shape[:1], "bool"),))
    axis = choices.integer(0, len(shape) - 1)
    return build.step(
        "index", source, index=(*(slice(None),) * axis, _positions(choices, shape[axis], distinct=False))
    )


def _combine(build: ProgramBuilder, source: Ref) -> Ref:
    tensor = build.tensor(source)
    return build.step(
        build.choices.pick(("add", "sub")), source, other=_source(build, tensor.shape, tensor.dtype)
    )


def _function(build: ProgramBuilder, source: Ref) -> Ref:
    """A result of one of the other families, on the source as a one-channel image."""
    shape = build.tensor(source).shape
    rows = build.step(
        "getitem", source, index=(None, None, *(0,) * (len(shape) - 2), *(None,) * (2 - len(shape)))
    )
    kernel = (1, min(shape[-1], build.choices.integer(1, 2)))
    op = build.choices.pick(("unfold", "fold", "conv_transpose"))
    if op == "conv_transpose":
        weight = build.input(build.input_name(), (1, 1, *kernel), build.dtype, Use(64, factors=4))
        return build.step(op, rows, weight=weight, stride=(1, 1))
    columns = build.step("unfold", rows, kernel_size=kernel)
    size = build.tensor(rows).shape[2:]
    return columns if op == "unfold" else build.step("fold", columns, output_size=size, kernel_size=kernel)


def _read(build: ProgramBuilder) -> None:
    """Keep a view or a copy: the one must see later writes, the other must not."""
    source = build.view_of(build.choices.pick(build.live), writable=False, counts=(0, 0, 1, 1, 2))
    tensor = build.tensor(source)
    has_elements = bool(tensor.rank and tensor.count)
    kinds: dict[Callable[[ProgramBuilder, Ref], Ref] | None, int] = {
        None: 5,
        _copy_of: 8,
        _combine: 2 * build.computes,
    }
    kinds |= {_scatter: 3 * has_elements, _gather: has_elements}
    kinds[_function] = has_elements and build.computes and tensor.dtype in ("float32", "float64")
    make = build.choices.weighted(kinds)
    build.keep(make(build, source) if make else source)


def _restride(build: ProgramBuilder) -> None:
    choices = build.choices
    target = build.view_of(choices.pick(build.live), writable=True, counts=(1, 1, 0))
    shape = build.tensor(target).shape
    if len(shape) >= 2 and choices.chance(60):
        dim0, dim1 = views.two_dims(choices, len(shape))
        build.step("transpose_", target, dim0=dim0, dim1=dim1)
    else:
        op, dim = views.draw_squeeze(choices, shape)
        build.step(f"{op}_", target, dim=dim)
    build.keep(target)


def _with_separate_call(choices: Choices, case: Case) -> Case:
    """Call the compiled program twice: once as drawn, and once with each input on a buffer of its own."""
    buffers, separate = list(case.buffers), []
    for view in case.inputs:
        if sum(other.buffer == view.buffer for other in case.inputs) > 1:
            # A compiler rebuilds for other strides, but may not notice other offsets or owners.
            dense = view.strides == format_strides(view.shape)
            flat = case.buffers[view.buffer].array()
            buffers.append(Buffer.of(view.on(flat) if dense else flat))
            view = replace(
                view, buffer=len(buffers) - 1, offset=0 if dense else view.offset, owns_storage=dense
            )
        separate.append(view)
    calls = (case.inputs, tuple(separate))
    second, first = calls[::-1] if choices.chance(25) else calls
    twice = replace(case, buffers=tuple(buffers), inputs=second, first_call=first)
    try:
        evaluate(twice)
    except (InvalidArgument, UndefinedBehavior):  # an absolute as_strided offset fits only one of the calls
        return case
    return twice


def program(choices: Choices, domain: Domain, *, shared: bool = False) -> Case:
    build = ProgramBuilder(choices, domain)
    build.live.append(build.new_input(_shape(build), build.dtype, writable=True))
    if shared:
        _add_sharing_inputs(build)
    inputs = list(build.live)
    plans = ("w", "w", "wr", "rw", "rw", "ww", "ww", "rwr", "wrw", "rww", "www", "mw", "wmw")
    for statement in choices.pick(plans):
        {"w": _write, "r": _read, "m": _restride}[statement](build)
    for ref in inputs if shared else ():  # each input must see the writes to the others
        view = build.view_of(ref, writable=False, counts=(0, 0, 1))
        build.kept.append(_copy_of(build, view) if choices.chance(50) else view)
    case = pruned(build.case(*dict.fromkeys(build.kept or inputs)))
    return _with_separate_call(choices, case) if shared and choices.chance(40) else case


def overlapping_write(choices: Choices, domain: Domain) -> Case:
    """A write that eager PyTorch must refuse: into an expanded tensor, or between overlapping dense views."""
    build = ProgramBuilder(choices, replace(domain, contiguous=True, dtypes=("float32",)))
    rows, columns = choices.integer(3, 6), choices.integer(2, 4)
    base = build.new_input((rows, columns), build.dtype)
    kind = choices.pick(("expanded", "shifted", "row of itself"))
    if kind == "expanded":
        target = build.step("expand", build.step("getitem", base, index=(slice(1),)), shape=(rows, columns))
        source = build.new_input((columns,), build.dtype)
    elif kind == "shifted":
        by = choices.integer(1, (rows - 1) // 2)
        cuts = choices.pick(((slice(by, None), slice(-by)), (slice(-by), slice(by, None))))
        target, source = (build.step("getitem", base, index=(cut,)) for cut in cuts)
    else:
        target, source = base, build.step("getitem", base, index=(choices.integer(0, rows - 1),))
    op = choices.pick(("copy_", "add_", "sub_", "mul_"))
    return build.case(build.step(op, target, **{"src" if op == "copy_" else "other": source}))
