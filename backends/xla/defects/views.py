"""Defects of views, and of writes through them."""

from collections.abc import Iterator
from dataclasses import replace

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.predicates import history, some_step
from stridewise.backends.torch.defects import functionalization
from stridewise.backends.xla.defects.entry import WRONG_CONTENTS, on_xla
from stridewise.backends.xla.defects.lineage import links, writes_through
from stridewise.case import Case, Ref
from stridewise.oracle.machine import Event
from stridewise.oracle.model.geometry import is_contiguous, is_dense
from stridewise.oracle.model.strided import Strided


def _may_copy_differently(event: Event) -> bool:
    step = event.step
    if step.op == "to":
        return step["memory_format"] != "preserve_format" and not step["copy"]
    copies = step.op in ("contiguous", "reshape", "flatten")
    return copies and event.results[0].storage is not event.input.storage


def _changes_one_side_of_a_copy(case: Case) -> bool:
    if not any(step.operation.in_place for step in case.steps):
        return False
    entangled = []
    for event in history(case):
        if _may_copy_differently(event):
            entangled += [event.input.storage, event.results[0].storage]
        elif event.step.operation.in_place and event.input.storage in entangled:
            return True
    return False


def _does_not_tile(unfold: Event) -> bool:
    """The gradient zeroes what no window covers, and adds up what several do."""
    step = unfold.step
    extent = unfold.input.shape[step["dimension"]] if unfold.input.rank else 1
    return step["size"] != extent and (step["size"] != step["step"] or extent % step["step"] != 0)


def _is_whole_storage(tensor: Strided) -> bool:
    return tensor.count * tensor.itemsize == tensor.storage.data.size and is_contiguous(*tensor.geometry)


def _restrides_a_view(case: Case) -> bool:
    return any(step.op == "as_strided" for step in case.steps) and any(
        not all(_is_whole_storage(event.input) for event in (*link.views, link.event))
        for link in links(case)
        if link.event.step.op == "as_strided"
    )


def _is_taken_for_dense(as_strided: Event) -> bool:
    shape, strides = as_strided.results[0].geometry
    return min(strides, default=0) == 1 and not is_dense(shape, strides)


def _slices(event: Event) -> Iterator[tuple[slice, int]]:
    """Each slice of the step, with the extent of its axis."""
    step, shape = event.step, event.input.shape
    if step.op == "slice_scatter":
        yield slice(step["start"], step["end"]), shape[step["dim"]]
        return
    items = [item for item in step["index"] if item is not None]
    taken = [
        event.operands[item.name].rank
        if isinstance(item, Ref) and event.operands[item.name].dtype == "bool"
        else int(item is not Ellipsis)
        for item in items
    ]
    axis = 0
    for item, count in zip(items, taken, strict=True):
        if isinstance(item, slice):
            yield item, shape[axis]
        axis += len(shape) - sum(taken) if item is Ellipsis else count


def _slices_from_before_the_start(event: Event) -> bool:
    return any(min(bounds.start or 0, bounds.stop or 0) < -extent for bounds, extent in _slices(event))


def _has_leading_diagonal(event: Event) -> bool:
    rank = event.input.rank
    return rank > 2 and (event.step["dim1"] % rank, event.step["dim2"] % rank) == (0, 1)


def _scatters_an_empty_diagonal(case: Case) -> bool:
    directly = some_step("diagonal_scatter", lambda event: event.operands[event.step["src"].name].count == 0)
    return directly(case) or writes_through("diagonal", lambda event: event.results[0].count == 0)(case)


# How later steps stumble over a tensor that has got the wrong shape.
_NEXT_OP_FAILS = Symptom("RuntimeError", r"Error while lowering: \[\] .*(INVALID_ARGUMENT|Check failed)")
_AFTER_A_WRONG_SHAPE = (
    Symptom("RuntimeError", r"The (expanded )?size of (the )?tensor .* must match the"),
    Symptom("RuntimeError", r"output with shape .* doesn't match the broadcast shape"),
    Symptom("IndexError", r"(Dimension out of range|too many indices|.*index -?\d+ .*out of (range|bounds))"),
)
# torch_xla relies on PyTorch's functionalization, but with a chain of views for every input.
_OF_PYTORCH = {defect.id: defect for defect in functionalization.DEFECTS}

DEFECTS = on_xla(
    KnownDefect(
        id="L2",
        cause="XLA tensors always claim to be contiguous, so contiguous(), reshape() and to() alias their "
        "input where PyTorch copies it, and a write to one changes the other.",
        applies=_changes_one_side_of_a_copy,
        symptoms=(*WRONG_CONTENTS, Symptom("shape"), *_AFTER_A_WRONG_SHAPE),
    ),
    replace(_OF_PYTORCH["A1"], applies=writes_through("tensor_unfold", _does_not_tile)),
    KnownDefect(
        id="A5",
        cause="as_strided on a view addresses that view's elements, or its parent's, instead of the storage, "
        "and takes a missing offset for 0.",
        applies=_restrides_a_view,
        symptoms=(
            *WRONG_CONTENTS,
            Symptom(
                "RuntimeError",
                r"Error while lowering: \[\] aten::as_strided, .* Check failed: storage_offset",
            ),
            Symptom("RuntimeError", r"setStorage: sizes .* are out of bounds for storage of size"),
            Symptom("RuntimeError", r"Check failed: .* as_strided: storage not big enough"),
        ),
        upstream="https://github.com/pytorch/xla/issues/7859",
    ),
    KnownDefect(
        id="A33",
        cause="With dim1=0 and dim2=1, the defaults, diagonal and diagonal_scatter skip their transpose and "
        "use the last two axes instead, which is right only for a matrix.",
        applies=some_step("diagonal diagonal_scatter", _has_leading_diagonal),
        symptoms=(*WRONG_CONTENTS, Symptom("shape"), _NEXT_OP_FAILS, *_AFTER_A_WRONG_SHAPE),
    ),
    KnownDefect(
        id="A30",
        cause="as_strided_scatter takes any view whose smallest stride is 1 for dense, so a write through "
        "an as_strided view with gaps lands on the wrong elements.",
        applies=writes_through("as_strided", _is_taken_for_dense),
        symptoms=WRONG_CONTENTS,
    ),
    KnownDefect(
        id="A31",
        cause="A negative slice bound before the start of its axis is refused instead of clamped.",
        kind="refusal",
        applies=some_step("getitem setitem index slice_scatter", _slices_from_before_the_start),
        symptoms=(
            Symptom(
                "RuntimeError", r"Value out of range \(expected to be in range of \[-?\d+, -?\d+\], but got -"
            ),
        ),
    ),
    KnownDefect(
        id="A32",
        cause="The lowering of diagonal_scatter pads an empty diagonal to the wrong length, so a write "
        "through one does not compile.",
        kind="refusal",
        applies=_scatters_an_empty_diagonal,
        symptoms=(Symptom("RuntimeError", r"Error while lowering: \[\] xla::diagonal_view_update, "),),
    ),
)
