"""Defects of Inductor, which drops copies and puts writes back into the functional graph."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.torch.defects.entries import ISSUES, WRONG_ELEMENTS, seen_on
from stridewise.backends.torch.defects.lineage import Use, as_compiled, flow, some_write
from stridewise.backends.torch.defects.shared_inputs import merged_inputs
from stridewise.case import Case, Input, Ref, numpy_dtype
from stridewise.case.dtypes import Array
from stridewise.case.operations import Kind
from stridewise.oracle.model.geometry import is_dense
from stridewise.oracle.model.strided import Storage, Strided

# Steps that, when they make a fresh tensor, only copy. Inductor's remove_noop_ops may drop them.
_COPIES = ("clone", "contiguous", "to", "reshape", "flatten")
_SHARES_INPUT = Symptom("aliasing", r"\w+ must not share storage with buffer")
_ASSIGNMENTS = ("copy_", "setitem", "index_put_", "fill_")


def _may_be_dropped(copy: Use) -> bool:
    return copy.op in _COPIES and copy.event.input.dtype == copy.event.results[0].dtype


def _originals(use: Use, name: str) -> Iterator[tuple[Use, Strided]]:
    """The operand and the tensors of which it is a copy, each with the step that reads it."""
    yield use, use.event.operands[name]
    maker = use.operands[name].maker
    if maker and _may_be_dropped(maker):
        yield from _originals(maker, maker.event.step["input"].name)
    elif maker and maker.op == "slice_scatter":
        source = maker.event.step["src"].name
        if maker.event.operands[source].shape == maker.event.input.shape:
            yield from _originals(maker, source)


def _assigned_originals(write: Use) -> Iterator[tuple[Use, Strided]]:
    for name in write.sources if write.op in _ASSIGNMENTS else ():
        yield from _originals(write, name)


def _reads_behind_its_writes(read: Array, written: Array) -> bool:
    """Could loops that count upwards, nested in any order, read an address after writing it?"""
    read, written = read.squeeze(), written.squeeze()
    _, read_at, written_at = np.intersect1d(read, written, return_indices=True)
    if read.shape != written.shape or not read.ndim:
        return bool(read_at.size) and written.size > 1
    return bool(
        np.greater(np.unravel_index(read_at, read.shape), np.unravel_index(written_at, read.shape)).any()
    )


def _assigns_a_copy_of_itself(write: Use) -> bool:
    def overtaken(read: Strided) -> bool:
        if write.selects or any(write.operands[name].views for name in write.sources):
            return bool(np.isin(read.addresses(), write.written()).any())
        return _reads_behind_its_writes(read.addresses(), write.written())

    return write.event.on_input and any(
        reader is not write and read.storage is write.event.input.storage and overtaken(read)
        for reader, read in _assigned_originals(write)
    )


def _copies_an_input_that_changes_later(case: Case) -> bool:
    writes = [write for write in flow(case).writes if write.event.on_input]
    return any(
        other.target.root != copy.target.root
        and other.position > reader.position
        and other.event.input.storage is read.storage
        for copy in writes
        for reader, read in _assigned_originals(copy)
        for other in writes
    )


def _writes_a_part(write: Use) -> bool:
    return bool(write.target.views) or write.op in ("setitem", "index_put_")


def _assigns_by_mask(write: Use) -> bool:
    return write.op == "setitem" and any(isinstance(item, Ref) for item in write.event.step["index"])


def _masks_after_a_scatter(case: Case) -> bool:
    writes = list(flow(case).writes)

    def follows_a_scatter(masking: Use) -> bool:
        maker = masking.target.maker
        return bool(maker and maker.op.endswith(("_scatter", "fold"))) or any(
            write.position < masking.position
            and write.event.input.storage is masking.event.input.storage
            and _writes_a_part(write)
            for write in writes
        )

    return any(_assigns_by_mask(write) and follows_a_scatter(write) for write in writes)


def _returned_copies_of_scattered_inputs(case: Case) -> Iterator[tuple[Use, Strided]]:
    """The reads of an input, after a write to a part of it, of which an output is a droppable copy."""
    merged = merged_inputs(as_compiled(case))  # a write to one of these is a scatter into their base
    scatters = [
        write
        for write in flow(case).writes
        if write.event.on_input and (_writes_a_part(write) or write.target.root in merged)
    ]
    makers = (output.maker for output in flow(case).outputs if output.maker and _may_be_dropped(output.maker))
    for maker in makers:
        for reader, read in _originals(maker, maker.event.step["input"].name):
            earlier = (write for write in scatters if write.position < reader.position)
            if is_dense(*read.geometry) and any(w.event.input.storage is read.storage for w in earlier):
                yield reader, read


def _bases_of_fresh_scatters(case: Case) -> Iterator[list[tuple[Use, Strided]]]:
    """For each scatter op, and each write to a part of a fresh tensor, what it starts from."""
    for use in flow(case).uses:
        writes = use.event.step.operation.kind is Kind.WRITE
        if use.op.endswith("_scatter") or (writes and _writes_a_part(use) and not use.event.on_input):
            yield list(_originals(use, use.event.step["input"].name))


def _scatters_into_an_offset_view_of_an_input(case: Case) -> bool:
    def misjudged(view: Strided, base: Input) -> bool:
        """The test has a rule for blocks of a matrix, and compares offsets without their element sizes."""
        block = view.rank == 2 and view.strides[1] == 1 and not is_dense(*view.geometry)
        return bool(view.offset) and (block or view.itemsize != numpy_dtype(base.dtype).itemsize)

    return any(
        misjudged(read, case.input(bases[-1][0].target.root))
        for bases in _bases_of_fresh_scatters(case)
        if bases[-1][0].target.maker is None
        for _, read in bases
    )


def _keeps_a_scatter_across_a_write(case: Case) -> bool:
    def later_writes(reader: Use, read: Strided) -> Iterator[Use]:
        writes = (write for write in flow(case).writes if write.position > reader.position)
        return (w for w in writes if w.event.on_input and w.event.input.storage is read.storage)

    # A scatter takes over only an input itself, not a view of it, and only if nothing reads it afterwards.
    inputs = {(view.shape, view.offset) for view in case.inputs}
    return any(
        (read.shape, read.offset) in inputs and any(later_writes(reader, read))
        for bases in _bases_of_fresh_scatters(case)
        for reader, read in bases
    ) or any(any(later_writes(*copied)) for copied in _returned_copies_of_scattered_inputs(case))


def _is_untouched_input(reader: Use, read: Strided) -> bool:
    """Inductor does keep a returned copy of one."""
    return reader.event.on_input and reader.event.input is read and not reader.follows_a_write


def _returns_two_copies_of_one_result(case: Case) -> bool:
    def storages(maker: Use) -> set[Storage]:
        """The output's own, and those of what it copies or is assigned from."""
        found = {maker.event.results[0].storage}
        if _may_be_dropped(maker):
            originals = _originals(maker, maker.event.step["input"].name)
            found |= {read.storage for reader, read in originals if not _is_untouched_input(reader, read)}
        assignments = [write for write in flow(case).writes if write.event.input.storage in found]
        return found | {read.storage for write in assignments for _, read in _assigned_originals(write)}

    makers = {output.maker for output in flow(case).outputs if output.maker}
    return any(first & second for first, second in combinations(map(storages, makers), 2))


def _reads_elsewhere(use: Use, name: str, write: Use, moved: bool = False) -> bool:
    """Does the operand come from the written storage, but not each element from the one it is written to?"""
    read, maker = use.event.operands[name], use.operands[name].maker
    if read.storage is write.event.input.storage:
        return moved or not np.array_equal(read.addresses(), write.written())
    if maker is None:
        return False
    moved = moved or bool(use.operands[name].views) or maker.op in ("flip", "index")
    return any(_reads_elsewhere(maker, operand, write, moved) for operand in maker.operands)


def _assigns_a_viewed_result_of_itself(write: Use) -> bool:
    """A view that only rearranges is undone by the inverse view of the result. Plain copies are A2's."""
    rearranged = any(
        part.count == view.input.count for view in write.target.views for part in view.results or [view.input]
    )
    return write.event.on_input and any(
        write.operands[name].maker
        and (rearranged or write.operands[name].views)
        and _reads_elsewhere(write, name, write)
        and not _assigns_a_copy_of_itself(write)
        for name in write.sources
    )


def _writes_done_in_place(case: Case) -> Iterator[Use]:
    """Inductor has no other way to do these; the rest it may compute into a fresh buffer."""
    merged = merged_inputs(as_compiled(case))
    for write in flow(case).writes:
        views = {view.step.op for view in write.target.views}
        if write.selects or views & {"as_strided", "diagonal"} or write.target.root in merged:
            yield write


def _shuffles_an_input_after_a_scatter(case: Case) -> bool:
    return any(
        later.position > first.position
        and later.event.input.storage is first.event.input.storage
        and any(_reads_elsewhere(later, name, later) for name in later.sources)
        for first in _writes_done_in_place(case)
        if first.event.on_input
        for later in flow(case).writes
    )


def _scatters_into_a_dtype_view(case: Case) -> bool:
    """After a write through a dtype view, the base is itself a dtype view of the result."""
    return any(
        view.op == "view_dtype"
        and view.position < write.position
        and view.event.input.storage is write.event.input.storage
        and view.event.input.itemsize == view.event.results[0].itemsize
        for write in _writes_done_in_place(case)
        for view in flow(case).uses
    )


def _computes_with_a_filled_tensor(case: Case) -> bool:
    def fills(write: Use) -> bool:
        return write.op in ("zero_", "fill_", "setitem") and not write.sources

    return any(
        fills(write) and write.position < use.position and write.event.input.storage is operand.storage
        for use in flow(case).uses
        if use.op.rstrip("_") in ("add", "sub", "mul") and use.sources
        for operand in use.event.operands.values()
        for write in flow(case).writes
    )


DEFECTS = seen_on(
    ["torch-inductor"],
    # The pinned Case is longer than any vector register: what fits in one may be loaded before it is stored.
    KnownDefect(
        id="A2",
        cause="Inductor drops the clone in `x[1:] = x[:-1].clone()` and assigns in place, so the loop reads "
        "elements that it has already overwritten.",
        applies=some_write(_assigns_a_copy_of_itself),
        symptoms=WRONG_ELEMENTS,
        upstream=f"{ISSUES}/197829",
    ),
    KnownDefect(
        id="A20",
        cause="Assigning a scalar by mask replaces the buffer under an intermediate tensor, so an earlier "
        "write to a part of that tensor lands in the new buffer, after the assignment.",
        applies=_masks_after_a_scatter,
        symptoms=WRONG_ELEMENTS,
    ),
    KnownDefect(
        id="A21",
        cause="Inductor drops a copy of an input as a no-op, so another input that is assigned from it "
        "gets the values that a later write leaves there.",
        applies=_copies_an_input_that_changes_later,
        symptoms=WRONG_ELEMENTS,
        upstream=f"{ISSUES}/198131",
    ),
    KnownDefect(
        id="A22",
        cause="Inductor drops the copy of a written input and then does the write in place, so an output "
        "that should be a fresh tensor shares the input's storage.",
        applies=lambda case: any(_returned_copies_of_scattered_inputs(case)),
        symptoms=[_SHARES_INPUT],
        upstream=f"{ISSUES}/195451",
    ),
    KnownDefect(
        id="A23",
        cause="Inductor computes a scatter in the storage of its input whenever the program also writes to "
        "that input, so the later write destroys a result that is still needed.",
        applies=_keeps_a_scatter_across_a_write,
        symptoms=[*WRONG_ELEMENTS, _SHARES_INPUT],
        upstream=f"{ISSUES}/198094",
    ),
    KnownDefect(
        id="A24",
        cause="Inductor drops each returned clone of an intermediate result without noticing that it has "
        "dropped another, so two outputs that should be separate share one storage.",
        applies=_returns_two_copies_of_one_result,
        symptoms=[Symptom("aliasing", r"\w+ must not share storage with (?!buffer)")],
    ),
    KnownDefect(
        id="A26",
        cause="Once an input has been written in place, Inductor's scheduler overlooks reads of it, and "
        "fuses a second write such as `x.add_(x.flip(0))` with the loop that reads it at other positions.",
        applies=_shuffles_an_input_after_a_scatter,
        symptoms=WRONG_ELEMENTS,
        upstream=f"{ISSUES}/198270",
    ),
    KnownDefect(
        id="A27",
        cause="Inductor writes in place to a dtype view as if it were the base, so "
        "`x.view(torch.int32)[mask] = 5` converts every element of x by value; on an intermediate result it "
        "fails to compile.",
        applies=_scatters_into_a_dtype_view,
        symptoms=[*WRONG_ELEMENTS, Symptom("NotImplementedError", "make_reindexer NYI on DtypeView")],
    ),
    KnownDefect(
        id="A37",
        cause="When a result reaches an input as a view, Inductor computes it inside the loop that "
        "overwrites the input, so `v = x.t(); v.copy_(v.flip(0))` reads elements that it has replaced.",
        applies=some_write(_assigns_a_viewed_result_of_itself),
        symptoms=WRONG_ELEMENTS,
    ),
    KnownDefect(
        id="A38",
        cause="Inductor replaces a sum with a tensor of zeros by its other operand, so an output that should "
        "be a fresh tensor is a view of an input.",
        applies=_computes_with_a_filled_tensor,
        symptoms=[_SHARES_INPUT],
    ),
    KnownDefect(
        id="A39",
        cause="PyTorch's overlap test takes some views with an offset for disjoint from their own base, so "
        "Inductor does a scatter in place, and `x[1:, 1:].diagonal_scatter(y)` changes x.",
        applies=_scatters_into_an_offset_view_of_an_input,
        symptoms=[*WRONG_ELEMENTS, _SHARES_INPUT],
    ),
)
