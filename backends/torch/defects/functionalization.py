"""Defects in how PyTorch turns writes through views into pure operations, which every compiler needs."""

from collections.abc import Iterator

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.torch.defects.entries import COMPILE, EXPORT, ISSUES, WRONG_ELEMENTS, seen_on
from stridewise.backends.torch.defects.lineage import (
    Use,
    as_compiled,
    flow,
    is_cut,
    restrides_input,
    restridings_of_inputs,
    some_write,
)
from stridewise.backends.torch.source import cuts_with_as_strided, shares_storage
from stridewise.case import Case
from stridewise.case.operations import Kind
from stridewise.oracle.interpreter import Event
from stridewise.oracle.strided.geometry import is_contiguous
from stridewise.oracle.strided.storage import Strided


def _through_gapped_windows(write: Use) -> bool:
    return any(event.results[0].count < event.input.count for event in write.target.through("tensor_unfold"))


def _through_windows_of_a_scalar(write: Use) -> bool:
    return any(
        not (event.input.rank or event.step["size"]) for event in write.target.through("tensor_unfold")
    )


def _through_windows_wider_than_their_step(write: Use) -> bool:
    return any(event.step["size"] > event.step["step"] for event in write.target.through("tensor_unfold"))


def _made_contiguous(write: Use) -> Iterator[Strided]:
    """The tensors that the out-of-place form of the write returns with other strides."""
    tensors = [windows.input for windows in write.target.through("tensor_unfold")]
    tensors += [write.event.input] * (write.op == "masked_fill_")
    return (tensor for tensor in tensors if not is_contiguous(*tensor.geometry))


def _views_a_base_that_lost_its_strides(case: Case) -> bool:
    """An input that shares storage may be cut from it inside the graph, by a view and a permute."""
    program = flow(case)
    viewed = {use.event.input.storage for use in program.uses if use.op in ("view", "reshape", "flatten")}
    return any(
        any(_made_contiguous(write))
        for write in program.writes
        if write.event.input.storage in viewed or (write.event.on_input and shares_storage(case))
    )


def _writes_through_as_strided(case: Case) -> bool:
    """For export, inputs that share storage are cut from it inside the graph, some by as_strided."""
    cut = shares_storage(case) and cuts_with_as_strided(case)
    return any(
        write.target.through("as_strided") or (cut and write.event.on_input) for write in flow(case).writes
    )


def _as_strided_reaches_past_the_count(case: Case) -> bool:
    """The view ends further into the storage than its base has elements."""
    return any(
        event.results[0].addresses().max(initial=0) >= event.input.count
        for call in (case, as_compiled(case))
        for write in flow(call).writes
        for event in write.target.through("as_strided")
    )


def _copies_only_for_the_strides(event: Event) -> bool:
    step = event.step
    forced = step.op == "to" and (step["copy"] or event.results[0].dtype != event.input.dtype)
    return event.results[0].storage is not event.input.storage and not forced


def _depends_on_layout_of_written_input(case: Case) -> bool:
    program = flow(case)

    def shows_as_an_alias(copy: Use) -> bool:
        sides = (copy.event.input.storage, copy.event.results[0].storage)
        later = (write for write in program.writes if write.position > copy.position)
        returned = copy in program.output_makers
        return returned or any(write.event.input.storage in sides for write in later)

    for use in program.of_kind(Kind.VIEW):
        if use.follows_a_write and use.target.maker is None:
            root = case.input(use.target.root)
            if use.op == "as_strided" and use.event.step["storage_offset"] is not None and root.offset:
                return True
            strided = not is_contiguous(root.shape, root.strides)
            if strided and _copies_only_for_the_strides(use.event) and shows_as_an_alias(use):
                return True
    return False


def _restrides_and_writes_a_cut_input(case: Case) -> bool:
    """The input is given the fresh tensor's strides and offset before its new values are copied in."""
    written = {write.event.input.storage for write in flow(case).writes}
    inputs = (use.event.input for use in restridings_of_inputs(case))
    return any(x.storage in written and is_cut(x) for x in inputs)


def _through_dtype_of_another_width(write: Use) -> bool:
    elementwise = write.op in ("masked_fill_", "add_", "sub_", "mul_") and write.sources
    views = write.target.through("view_dtype") if elementwise else ()
    return any(event.results[0].itemsize != event.input.itemsize for event in views)


DEFECTS = seen_on(
    (*COMPILE, *EXPORT),
    KnownDefect(
        id="A1",
        cause="A write through Tensor.unfold is carried back to the base by unfold's gradient, "
        "which zeroes every element that no window covers.",
        applies=some_write(_through_gapped_windows),
        symptoms=WRONG_ELEMENTS,
        upstream=f"{ISSUES}/198102",
    ),
    KnownDefect(
        id="A10",
        cause="Functionalization refuses a write through as_strided when the chain holds any other view.",
        kind="refusal",
        applies=_writes_through_as_strided,
        symptoms=[
            Symptom(
                "RuntimeError",
                r"During torch\.compile, encountered a mutation on a view chain of length \d+, "
                r"where view \d+ was an as_strided\(\) call",
            )
        ],
    ),
    KnownDefect(
        id="A11",
        cause="The shape function of as_strided_scatter takes the base's element count for the size of its "
        "storage, and so refuses a write through as_strided on an input with a storage offset.",
        kind="refusal",
        applies=_as_strided_reaches_past_the_count,
        symptoms=[
            Symptom("RuntimeError", r"as_strided_scatter: sizes .* are out of bounds for storage of size")
        ],
    ),
    KnownDefect(
        id="A12",
        cause="masked_fill_, and a write through Tensor.unfold, are replaced by forms with a contiguous "
        "result, so a later view fails on its strides, as in `x.view(2, 3).t().masked_fill_(mask, 0)`.",
        kind="refusal",
        applies=_views_a_base_that_lost_its_strides,
        symptoms=[Symptom("ValueError", "Cannot view a tensor with shape", "_reshape_view_helper_core_alg")],
    ),
    KnownDefect(
        id="A13",
        cause="Functionalization refuses any write through Tensor.unfold with size > step as overlapping, "
        "even if there is only one window.",
        kind="refusal",
        applies=some_write(_through_windows_wider_than_their_step),
        symptoms=[
            Symptom(
                "RuntimeError",
                "While executing unfold, functionalization encountered a tensor being mutated that has "
                "internal overlap",
            )
        ],
    ),
    KnownDefect(
        id="A14",
        cause="After a write through the empty window of a 0-d tensor, unfold's gradient gives the base "
        "the shape (0,).",
        kind="refusal",
        applies=some_write(_through_windows_of_a_scalar),
        symptoms=[
            Symptom("RuntimeError", "expand: the requested shape has too few dimensions"),
            Symptom("RuntimeError", r"output with shape \[\] doesn't match the broadcast shape \[0\]"),
            Symptom("RuntimeError", r"shape error in scatter op, can not broadcast torch\.Size\(\[0\]\)"),
        ],
    ),
    KnownDefect(
        id="A15",
        cause="After unsqueeze_ on an input, the guards are made from a tensor with one axis too many; "
        "Dynamo means to break the graph there, but misses an input that contiguous() has returned.",
        kind="refusal",
        applies=lambda case: restrides_input(case, "unsqueeze_"),
        symptoms=[Symptom("IndexError", "list index out of range", "produce_guards_verbose")],
    ),
    KnownDefect(
        id="A18",
        cause="After a write to a strided or offset input, functionalization goes on with a fresh dense "
        "tensor, so contiguous() of a view no longer copies, as_strided's offset points elsewhere, and with "
        "squeeze_ or transpose_ the write lands on other elements of the storage.",
        applies=lambda case: (
            _depends_on_layout_of_written_input(case) or _restrides_and_writes_a_cut_input(case)
        ),
        symptoms=[*WRONG_ELEMENTS, Symptom("aliasing")],
    ),
    KnownDefect(
        id="A19",
        cause="A write through a dtype view of another width takes its strides from the other operand, "
        "and the result can then not be viewed as the base's dtype.",
        kind="refusal",
        applies=some_write(_through_dtype_of_another_width),
        symptoms=[Symptom("RuntimeError", r"self\.stride\(-?\d+\) must be (divisible by \d+|1) to view")],
    ),
)
