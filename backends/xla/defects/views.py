"""Defects of views, and of writes through them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

import numpy as np

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.predicates import history, some_step
from stridewise.backends.torch.defects import functionalization
from stridewise.backends.xla.defects.entry import WRONG_CONTENTS, on_xla
from stridewise.backends.xla.defects.lineage import links, writes_through
from stridewise.case import Case, Ref
from stridewise.case.operations import Kind
from stridewise.oracle.interpreter import Event
from stridewise.oracle.strided.geometry import format_strides, is_dense
from stridewise.oracle.strided.storage import Storage, Strided

# contiguous() and to() count because they return the slice itself.
_REMEMBER_THEIR_PARENT = ("getitem", "narrow", "select", "split", "chunk", "as_strided", "contiguous", "to")


def _may_copy_differently(event: Event) -> bool:
    step, copied = event.step, bool(event.results) and event.results[0].storage is not event.input.storage
    if (
        step.op == "to"
    ):  # it goes by strides that XLA tensors lack, so it may also copy where PyTorch does not
        formatted = step["memory_format"] != "preserve_format" and not step["copy"]
        return formatted and (copied or event.input.rank in (4, 5))
    return copied and step.op in ("contiguous", "reshape", "flatten")


def _shows_a_false_alias(case: Case) -> bool:
    """Is one side of such a copy changed, and another side looked at afterwards?"""
    if not any(step.operation.in_place for step in case.steps):
        return False
    pairs: list[tuple[Storage, Storage]] = []
    visible: set[Storage] = set()
    damaged: set[Storage] = set()
    for event in history(case):
        source = event.input.storage
        if any(operand.storage in damaged for operand in event.operands.values()):
            return True
        named = zip(event.step.results, event.results, strict=True)
        visible |= {result.storage for name, result in named if name in case.outputs}
        visible |= {source} if event.on_input else set()
        if _may_copy_differently(event):
            copy = event.results[0].storage
            linked = [source, *(second for first, second in pairs if first is source)]
            pairs += [pair for other in linked for pair in ((other, copy), (copy, other))]
        elif event.step.operation.in_place:
            damaged |= {second for first, second in pairs if first is source}
    return bool(damaged & visible)


def _is_identity(event: Event) -> bool:
    """A view, or a change of memory format, that leaves each element where it is."""
    step = event.step
    if step.op in ("to", "contiguous"):
        return event.results[0].dtype == event.input.dtype
    if step.op == "transpose_":
        return bool(not event.input.rank or (step["dim0"] - step["dim1"]) % event.input.rank == 0)
    views = event.results if step.operation.kind is Kind.VIEW else ()
    return any(np.array_equal(view.addresses(), event.input.addresses()) for view in views)


def _copies_a_tensor_of_its_size(event: Event) -> bool:
    """That needs no computation, so the source hands its device buffer on."""
    sources = (event.operands[name] for name in event.step.operands[1:])
    same = any((source.count, source.dtype) == (event.input.count, event.input.dtype) for source in sources)
    return same and event.step.op in ("copy_", "setitem", "fill_")


def _writes_to_a_shared_buffer(case: Case) -> bool:
    """A write to a part of a base gives the base a new buffer, so it takes another to lose the old one."""
    events = history(case) if case.options.get("sync") else ()
    for number, event in enumerate(events):
        whole = event.input.count * event.input.itemsize == event.input.storage.data.size
        if _is_identity(event) or (whole and _copies_a_tensor_of_its_size(event)):
            shared = {tensor.storage for tensor in (*event.operands.values(), *event.results)}
            writes = [later for later in events[number + 1 :] if later.step.operation.kind is Kind.WRITE]
            if sum(write.input.storage in shared for write in writes) >= (1 if whole else 2):
                return True
    return False


def _does_not_tile(unfold: Event) -> bool:
    """The gradient zeroes what no window covers, and adds up what several do."""
    step = unfold.step
    extent = unfold.input.shape[step["dimension"]] if unfold.input.rank else 1
    size: int = step["size"]
    return size != extent and (size != step["step"] or extent % size != 0)


def _stands_in_for_storage(tensor: Strided, as_strided: Event) -> bool:
    """Does the view get the right elements if it is taken from a contiguous copy of the tensor?"""
    view = as_strided.results[0]
    if tensor.storage is not view.storage or tensor.itemsize != view.itemsize:
        return False
    start = as_strided.step["storage_offset"] or 0
    wanted, available = view.addresses(), tensor.addresses().ravel()
    positions = wanted - view.offset + start
    return bool(positions.max(initial=start) < available.size and (available[positions] == wanted).all())


def _restrides_a_view(case: Case) -> bool:
    if not any(step.op == "as_strided" for step in case.steps):
        return False
    for link in links(case):
        if link.event.step.op == "as_strided":
            # A slice remembers its parent, which as_strided then reads from.
            slices = takewhile(lambda view: view.step.op in _REMEMBER_THEIR_PARENT, reversed(link.views))
            if not all(_stands_in_for_storage(event.input, link.event) for event in (link.event, *slices)):
                return True
    return False


def _resembles_another_cut(as_strided: Event, source: Strided) -> bool:
    """Does the view drop one axis of the source, or shorten one by a stride that no slice has?"""
    step, wanted = as_strided.step, as_strided.results[0].addresses()
    shape, strides = tuple(step["shape"]), tuple(step["strides"])
    if step["storage_offset"] or strides != tuple(sorted(strides, reverse=True)):
        return False
    if source.rank != len(shape):
        cuts = (source.addresses().take(0, axis) for axis in range(source.rank) if source.shape[axis])
        return any(cut.shape == shape and (cut != wanted).any() for cut in cuts)
    changed = [axis for axis, extent in enumerate(shape) if extent != source.shape[axis]]
    plain = format_strides(source.shape)
    return len(changed) == 1 and (strides[changed[0]] == 0 or strides[changed[0]] % plain[changed[0]] != 0)


def _is_taken_for_a_cut(case: Case) -> bool:
    """as_strided on a slice is applied to the slice's parent, so every ancestor counts."""
    return any(step.op == "as_strided" for step in case.steps) and any(
        _resembles_another_cut(link.event, event.input)
        for link in links(case)
        if link.event.step.op == "as_strided"
        for event in (*link.views, link.event)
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
_AFTER_A_WRONG_SHAPE = (
    Symptom("RuntimeError", r"The (expanded )?size of (the )?tensor .* must match the"),
    Symptom("RuntimeError", r"output with shape .* doesn't match the broadcast shape"),
    Symptom("IndexError", r"(Dimension out of range|too many indices|.*index -?\d+ .*out of (range|bounds))"),
)
# Where the shape is nearly always wrong, or only the computation has the wrong one, any later step may raise.
_ANY_REFUSAL = (Symptom("RuntimeError"), Symptom("IndexError"))
# torch_xla relies on PyTorch's functionalization, but with a chain of views for every input.
_OF_PYTORCH = {defect.id: defect for defect in functionalization.DEFECTS}

DEFECTS = on_xla(
    KnownDefect(
        id="L2",
        cause="XLA tensors always claim to be contiguous, so contiguous(), reshape() and to() alias their "
        "input where PyTorch copies it, and a write to one changes the other.",
        applies=_shows_a_false_alias,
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
                r"Error while lowering: \[\] (aten::as_strided|xla::as_strided_view_update), "
                r".* Check failed: storage_offset",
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
        symptoms=(*WRONG_CONTENTS, Symptom("shape"), *_ANY_REFUSAL),
    ),
    KnownDefect(
        id="A34",
        cause="After x.copy_(y) or an identity view such as x[...], two tensors hold one device buffer, "
        "and the sync() after a write to one donates it although the other still needs it.",
        kind="refusal",
        applies=_writes_to_a_shared_buffer,
        symptoms=(
            Symptom("RuntimeError", r"Check failed: !buffer->IsDeleted\(\)"),
            Symptom("RuntimeError", r"Check failed: handle->HasValue\(\): Trying to access XLA data"),
            Symptom("RuntimeError", "Invalid buffer passed: buffer has been deleted or donated"),
        ),
    ),
    KnownDefect(
        id="A35",
        cause="as_strided with offset 0, descending strides and a shape close to its input's returns a slice "
        "of the input, such as its first column, even where the strides describe other elements.",
        applies=_is_taken_for_a_cut,
        symptoms=(*WRONG_CONTENTS, Symptom("shape"), *_ANY_REFUSAL),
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
