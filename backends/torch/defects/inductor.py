"""Defects of Inductor, which drops copies and puts writes back into the functional graph."""

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.torch.defects.entries import ISSUES, WRONG_ELEMENTS, seen_on
from stridewise.backends.torch.defects.inductor_copies import (
    assigns_a_copy_of_itself,
    computes_with_a_filled_tensor,
    copies_an_input_that_changes_later,
    keeps_a_scatter_across_a_write,
    returned_copies_of_scattered_inputs,
    returns_a_copy_of_a_copied_input,
    returns_a_scatter_that_it_writes_back,
    returns_two_copies_of_one_result,
    scatters_into_an_offset_view_of_an_input,
)
from stridewise.backends.torch.defects.inductor_writes import (
    assigns_a_viewed_result_of_itself,
    masks_after_a_scatter,
    scatters_into_a_dtype_view,
    shuffles_an_input_after_a_scatter,
    writes_through_as_strided_of_a_cut_input,
)
from stridewise.backends.torch.defects.lineage import some_write

_SHARES_INPUT = Symptom("aliasing", r"\w+ must not share storage with buffer")

DEFECTS = seen_on(
    ["torch-inductor"],
    # The pinned Case is longer than any vector register: what fits in one may be loaded before it is stored.
    KnownDefect(
        id="A2",
        cause="Inductor drops the clone in `x[1:] = x[:-1].clone()` and assigns in place, so the loop reads "
        "elements that it has already overwritten.",
        applies=some_write(assigns_a_copy_of_itself),
        symptoms=WRONG_ELEMENTS,
        upstream=f"{ISSUES}/197829",
    ),
    KnownDefect(
        id="A20",
        cause="Assigning a scalar by mask replaces the buffer under an intermediate tensor, so an earlier "
        "write to a part of that tensor lands in the new buffer, after the assignment.",
        applies=masks_after_a_scatter,
        symptoms=WRONG_ELEMENTS,
    ),
    KnownDefect(
        id="A21",
        cause="Inductor drops a copy of an input as a no-op, so another input that is assigned from it "
        "gets the values that a later write leaves there.",
        applies=copies_an_input_that_changes_later,
        symptoms=WRONG_ELEMENTS,
        upstream=f"{ISSUES}/198131",
    ),
    KnownDefect(
        id="A22",
        cause="Inductor drops the copy of a written input and then does the write in place, so an output "
        "that should be a fresh tensor shares the input's storage.",
        applies=lambda case: (
            any(returned_copies_of_scattered_inputs(case)) or returns_a_scatter_that_it_writes_back(case)
        ),
        symptoms=[_SHARES_INPUT],
        upstream=f"{ISSUES}/195451",
    ),
    KnownDefect(
        id="A23",
        cause="Inductor computes a scatter in the storage of its input whenever the program also writes to "
        "that input, so the later write destroys a result that is still needed.",
        applies=keeps_a_scatter_across_a_write,
        symptoms=[*WRONG_ELEMENTS, _SHARES_INPUT],
        upstream=f"{ISSUES}/198094",
    ),
    KnownDefect(
        id="A24",
        cause="Inductor drops each returned clone of an intermediate result without noticing that it has "
        "dropped another, so a fresh output shares the storage of another, or of an input, as in "
        "`x.clone().unsqueeze(1).clone()`.",
        applies=lambda case: returns_two_copies_of_one_result(case) or returns_a_copy_of_a_copied_input(case),
        symptoms=[Symptom("aliasing", r"\w+ must not share storage with")],
    ),
    KnownDefect(
        id="A26",
        cause="Once an input has been written in place, Inductor's scheduler overlooks reads of it, and "
        "fuses a second write such as `x.add_(x.flip(0))` with the loop that reads it at other positions.",
        applies=shuffles_an_input_after_a_scatter,
        symptoms=WRONG_ELEMENTS,
        upstream=f"{ISSUES}/198270",
    ),
    KnownDefect(
        id="A27",
        cause="Inductor writes in place to a dtype view as if it were the base, so "
        "`x.view(torch.int32)[mask] = 5` converts every element of x by value; on an intermediate result it "
        "fails to compile.",
        applies=scatters_into_a_dtype_view,
        symptoms=[*WRONG_ELEMENTS, Symptom("NotImplementedError", "make_reindexer NYI on DtypeView")],
    ),
    KnownDefect(
        id="A37",
        cause="When a result reaches an input as a view, Inductor computes it inside the loop that "
        "overwrites the input, so `v = x.t(); v.copy_(v.flip(0))` reads elements that it has replaced.",
        applies=some_write(assigns_a_viewed_result_of_itself),
        symptoms=WRONG_ELEMENTS,
    ),
    KnownDefect(
        id="A38",
        cause="Inductor replaces a sum with a tensor of zeros by its other operand, so an output that should "
        "be a fresh tensor is a view of an input.",
        applies=computes_with_a_filled_tensor,
        symptoms=[_SHARES_INPUT],
    ),
    KnownDefect(
        id="A39",
        cause="PyTorch's overlap test takes some views with an offset for disjoint from their own base, so "
        "Inductor does a scatter in place, and `x[1:, 1:].diagonal_scatter(y)` changes x.",
        applies=scatters_into_an_offset_view_of_an_input,
        symptoms=[*WRONG_ELEMENTS, _SHARES_INPUT],
    ),
    KnownDefect(
        id="A40",
        cause="While an input's old values are still needed, Inductor does a write through as_strided on a "
        "dense copy of it, where the view's strides and offset name other elements.",
        applies=some_write(writes_through_as_strided_of_a_cut_input),
        symptoms=WRONG_ELEMENTS,
    ),
)
