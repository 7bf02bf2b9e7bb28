"""Programs in which Inductor may drop a copy, or reuse an input's storage for a fresh tensor."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from stridewise.backends.torch.defects.lineage import Use, as_compiled, flow
from stridewise.backends.torch.defects.shared_inputs import merged_inputs
from stridewise.case import Case, Input, numpy_dtype
from stridewise.case.dtypes import Array
from stridewise.case.operations import Kind
from stridewise.oracle.strided.geometry import is_dense
from stridewise.oracle.strided.storage import Storage, Strided

# Steps that, when they make a fresh tensor, only copy. Inductor's remove_noop_ops may drop them.
_COPIES = ("clone", "contiguous", "to", "reshape", "flatten")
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


def assigns_a_copy_of_itself(write: Use) -> bool:
    def overtaken(read: Strided) -> bool:
        if write.selects or any(write.operands[name].views for name in write.sources):
            return bool(np.isin(read.addresses(), write.written()).any())
        return _reads_behind_its_writes(read.addresses(), write.written())

    return write.event.on_input and any(
        reader is not write and read.storage is write.event.input.storage and overtaken(read)
        for reader, read in _assigned_originals(write)
    )


def copies_an_input_that_changes_later(case: Case) -> bool:
    writes = [write for write in flow(case).writes if write.event.on_input]
    return any(
        other.target.root != copy.target.root
        and other.position > reader.position
        and other.event.input.storage is read.storage
        for copy in writes
        for reader, read in _assigned_originals(copy)
        for other in writes
    )


def writes_a_part(write: Use) -> bool:
    return bool(write.target.views) or write.op in ("setitem", "index_put_")


def returned_copies_of_scattered_inputs(case: Case) -> Iterator[tuple[Use, Strided]]:
    """The reads of an input, after a write to a part of it, of which an output is a droppable copy."""
    merged = merged_inputs(as_compiled(case))  # a write to one of these is a scatter into their base
    scatters = [
        write
        for write in flow(case).writes
        if write.event.on_input and (writes_a_part(write) or write.target.root in merged)
    ]
    for maker in filter(_may_be_dropped, flow(case).output_makers):
        for reader, read in _originals(maker, maker.event.step["input"].name):
            earlier = (write for write in scatters if write.position < reader.position)
            if is_dense(*read.geometry) and any(w.event.input.storage is read.storage for w in earlier):
                yield reader, read


def _bases_of_fresh_scatters(case: Case) -> Iterator[list[tuple[Use, Strided]]]:
    """For each scatter op, and each write to a part of a fresh tensor, what it starts from."""
    for use in flow(case).uses:
        writes = use.event.step.operation.kind is Kind.WRITE
        if use.op.endswith("_scatter") or (writes and writes_a_part(use) and not use.event.on_input):
            yield list(_originals(use, use.event.step["input"].name))


def scatters_into_an_offset_view_of_an_input(case: Case) -> bool:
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


def keeps_a_scatter_across_a_write(case: Case) -> bool:
    def later_writes(reader: Use, read: Strided) -> Iterator[Use]:
        writes = (write for write in flow(case).writes if write.position > reader.position)
        return (w for w in writes if w.event.on_input and w.event.input.storage is read.storage)

    # A scatter takes over an input itself here; views of one are A22's and A39's.
    inputs = {(view.shape, view.offset) for view in case.inputs}
    return any(
        (read.shape, read.offset) in inputs and any(later_writes(reader, read))
        for bases in _bases_of_fresh_scatters(case)
        for reader, read in bases
    ) or any(any(later_writes(*copied)) for copied in returned_copies_of_scattered_inputs(case))


def _is_untouched_input(reader: Use, read: Strided) -> bool:
    """Inductor does keep a returned copy of one."""
    return reader.event.on_input and reader.event.input is read and not reader.follows_a_write


def returns_two_copies_of_one_result(case: Case) -> bool:
    def storages(maker: Use) -> set[Storage]:
        """The output's own, and those of what it copies or is assigned from."""
        found = {maker.event.results[0].storage}
        if _may_be_dropped(maker):
            originals = _originals(maker, maker.event.step["input"].name)
            found |= {read.storage for reader, read in originals if not _is_untouched_input(reader, read)}
        assignments = [write for write in flow(case).writes if write.event.input.storage in found]
        return found | {read.storage for write in assignments for _, read in _assigned_originals(write)}

    makers = flow(case).output_makers
    return any(first & second for first, second in combinations(map(storages, makers), 2))


def returns_a_copy_of_a_copied_input(case: Case) -> bool:
    def reaches_an_input(copy: Use) -> bool:
        chain = [reader for reader, _ in _originals(copy, copy.event.step["input"].name)]
        return chain[-1].event.on_input and any(r.target.maker for r in chain)

    return any(_may_be_dropped(maker) and reaches_an_input(maker) for maker in flow(case).output_makers)


def returns_a_scatter_that_it_writes_back(case: Case) -> bool:
    makers = flow(case).output_makers
    scatters = {maker for maker in makers if maker.op.endswith("_scatter") and maker.event.on_input}
    return any(
        write.event.on_input and write.operands[name].maker in scatters
        for write in flow(case).writes
        for name in write.sources
    )


def computes_with_a_filled_tensor(case: Case) -> bool:
    def fills(write: Use) -> bool:
        return write.op in ("zero_", "fill_", "setitem") and not write.sources

    return any(
        fills(write) and write.position < use.position and write.event.input.storage is operand.storage
        for use in flow(case).uses
        if use.op.rstrip("_") in ("add", "sub", "mul") and use.sources
        for operand in use.event.operands.values()
        for write in flow(case).writes
    )
