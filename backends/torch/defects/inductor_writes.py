"""Programs in which Inductor may misplace or reorder a write."""

from collections.abc import Iterator

import numpy as np

from stridewise.backends.torch.defects.inductor_copies import assigns_a_copy_of_itself, writes_a_part
from stridewise.backends.torch.defects.lineage import Use, as_compiled, flow, is_cut
from stridewise.backends.torch.defects.shared_inputs import merged_inputs
from stridewise.case import Case, Ref


def _assigns_by_mask(write: Use) -> bool:
    return write.op == "setitem" and any(isinstance(item, Ref) for item in write.event.step["index"])


def masks_after_a_scatter(case: Case) -> bool:
    writes = list(flow(case).writes)

    def follows_a_scatter(masking: Use) -> bool:
        maker = masking.target.maker
        return bool(maker and maker.op.endswith(("_scatter", "fold"))) or any(
            write.position < masking.position
            and write.event.input.storage is masking.event.input.storage
            and writes_a_part(write)
            for write in writes
        )

    return any(_assigns_by_mask(write) and follows_a_scatter(write) for write in writes)


def writes_through_as_strided_of_a_cut_input(write: Use) -> bool:
    target = write.target
    return write.event.on_input and bool(target.through("as_strided")) and is_cut(target.views[0].input)


def _reads_elsewhere(use: Use, name: str, write: Use, moved: bool = False) -> bool:
    """Does the operand come from the written storage, but not each element from the one it is written to?"""
    read, maker = use.event.operands[name], use.operands[name].maker
    if read.storage is write.event.input.storage:
        return moved or not np.array_equal(read.addresses(), write.written())
    if maker is None:
        return False
    moved = moved or bool(use.operands[name].views) or maker.op in ("flip", "index")
    return any(_reads_elsewhere(maker, operand, write, moved) for operand in maker.operands)


def assigns_a_viewed_result_of_itself(write: Use) -> bool:
    """A view that only rearranges is undone by the inverse view of the result. Plain copies are A2's."""
    if not write.event.on_input or assigns_a_copy_of_itself(write):
        return False
    rearranged = any(
        part.count == view.input.count for view in write.target.views for part in view.results or [view.input]
    )
    return any(
        write.operands[name].maker
        and (rearranged or write.operands[name].views)
        and _reads_elsewhere(write, name, write)
        for name in write.sources
    )


def _writes_done_in_place(case: Case) -> Iterator[Use]:
    """Inductor has no other way to do these; the rest it may compute into a fresh buffer."""
    merged = merged_inputs(as_compiled(case))
    for write in flow(case).writes:
        views = {view.step.op for view in write.target.views}
        if write.selects or views & {"as_strided", "diagonal"} or write.target.root in merged:
            yield write


def shuffles_an_input_after_a_scatter(case: Case) -> bool:
    return any(
        later.position > first.position
        and later.event.input.storage is first.event.input.storage
        and any(_reads_elsewhere(later, name, later) for name in later.sources)
        for first in _writes_done_in_place(case)
        if first.event.on_input
        for later in flow(case).writes
    )


def scatters_into_a_dtype_view(case: Case) -> bool:
    """After a write through a dtype view, the base is itself a dtype view of the result."""
    return any(
        view.op == "view_dtype"
        and view.position < write.position
        and view.event.input.storage is write.event.input.storage
        and view.event.input.itemsize == view.event.results[0].itemsize
        for write in _writes_done_in_place(case)
        for view in flow(case).uses
    )
