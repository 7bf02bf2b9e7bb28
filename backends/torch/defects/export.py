"""Defects of torch.export."""

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.torch.defects.entries import EXPORT, WRONG_ELEMENTS, seen_on
from stridewise.backends.torch.defects.lineage import flow, restrides_input
from stridewise.backends.torch.source import shares_storage
from stridewise.case import Case
from stridewise.case.operations import Kind


def _restrides_a_graph_input(case: Case) -> bool:
    """Inputs that share storage are cut from their buffers inside the graph, and so are none."""
    return not shares_storage(case) and restrides_input(case, "transpose_", "squeeze_")


def _restrides_part_of_a_view_input(case: Case) -> bool:
    return not shares_storage(case) and any(
        use.event.on_input and not case.input(use.target.root).owns_storage
        for use in flow(case).of_kind(Kind.METADATA)
    )


DEFECTS = seen_on(
    EXPORT,
    KnownDefect(
        id="A16",
        cause="export accepts transpose_ or squeeze_ on an input, but the decomposed program can only copy "
        "the new values into the input's old shape and strides.",
        applies=_restrides_a_graph_input,
        symptoms=[
            *WRONG_ELEMENTS,
            Symptom("shape"),
            Symptom("AssertionError", r"len\(mutations\) \(\d+\) != num_mutated", "from_tracing_metadata"),
            Symptom("RuntimeError", r"output with shape \[.*\] doesn't match the broadcast shape"),
            Symptom("RuntimeError", r"The size of tensor a \(\d+\) must match the size of tensor b"),
        ],
    ),
    KnownDefect(
        id="A17",
        cause="An in-place change of shape on a view of an input that is itself a view makes export guard "
        "on the input's _base, which is None when run_decompositions traces the program again.",
        kind="refusal",
        applies=_restrides_part_of_a_view_input,
        symptoms=[
            Symptom("AttributeError", r"'NoneType' object has no attribute '\w+' While executing %_guards_fn")
        ],
    ),
)
