"""Defects of Inductor, which drops copies and puts writes back into the functional graph."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.torch.defects.entries import ISSUES, WRONG_ELEMENTS, seen_on
from stridewise.backends.torch.defects.lineage import Lineage, Use, flow, some_write
from stridewise.case import Case, Ref
from stridewise.oracle.model.strided import Strided

# Steps that may copy and do nothing else. A scatter that covers its base is a copy of its source.
_COPIES = ("clone", "contiguous", "to", "reshape", "flatten", "slice_scatter")


def _reads(use: Use, names: tuple[str, ...], only: tuple[str, ...] = ()) -> Iterator[tuple[Use, Strided]]:
    """The operands, and what they were computed from (by `only` these ops), each with its reader."""
    for name in names:
        yield use, use.event.operands[name]
        maker = use.operands[name].maker
        if maker and (not only or maker.op in only):
            yield from _reads(maker, maker.event.step.operands, only)


def _overwrites_what_it_is_computed_from(write: Use) -> bool:
    destination = write.event.input
    return write.event.on_input and any(
        reader is not write
        and read.storage is destination.storage
        and np.isin(read.addresses(), write.written()).any()
        for reader, read in _reads(write, write.sources if write.op != "masked_fill_" else ())
    )


def _copies_an_input_that_changes_later(case: Case) -> bool:
    writes = [write for write in flow(case).writes if write.event.on_input]
    return any(
        other.target.root != copy.target.root
        and other.position > reader.position
        and other.event.input.storage is read.storage
        for copy in writes
        if copy.op in ("copy_", "setitem", "fill_")
        for reader, read in _reads(copy, copy.sources, _COPIES)
        for other in writes
    )


def _assigns_by_mask(write: Use) -> bool:
    return write.op == "setitem" and any(isinstance(item, Ref) for item in write.event.step["index"])


def _becomes_index_put(write: Use) -> bool:
    return (write.selects and not _assigns_by_mask(write)) or bool(write.target.through("tensor_unfold"))


def _masks_after_index_put(case: Case) -> bool:
    return any(
        first.event.input.storage is second.event.input.storage
        and _becomes_index_put(first)
        and _assigns_by_mask(second)
        for first, second in combinations(flow(case).writes, 2)
    )


def _returns_copy_of_written_input(case: Case) -> bool:
    writes = [write for write in flow(case).writes if write.event.on_input]

    def equals_new_contents(output: Lineage, write: Use) -> bool:
        maker = output.maker
        if maker is None:
            return False
        copied_in = any(write.operands[name].root == output.root for name in write.sources)
        copied_out = maker.op in _COPIES and any(
            read.storage is write.event.input.storage and reader.position > write.position
            for reader, read in _reads(maker, maker.event.step.operands, _COPIES)
        )
        return copied_in or copied_out

    return any(equals_new_contents(output, write) for output in flow(case).outputs for write in writes)


DEFECTS = seen_on(
    ["torch-inductor"],
    KnownDefect(
        id="A2",
        cause="Inductor writes part of an input in place while the same loop still reads that input at "
        "other positions, although the program made a copy first.",
        applies=some_write(_overwrites_what_it_is_computed_from),
        symptoms=WRONG_ELEMENTS,
        upstream=f"{ISSUES}/197829",
    ),
    KnownDefect(
        id="A20",
        cause="Assigning a scalar by mask replaces the buffer under an intermediate tensor, so an earlier "
        "index_put_ on that tensor lands in the new buffer, after the assignment.",
        applies=_masks_after_index_put,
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
        applies=_returns_copy_of_written_input,
        symptoms=[Symptom("aliasing", r"\w+ must not share storage with buffer")],
        upstream=f"{ISSUES}/195451",
    ),
)
