"""What TVM's PyTorch importer gets wrong in writes and in arithmetic."""

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.predicates import some_step
from stridewise.backends.torch.defects.lineage import flow
from stridewise.backends.tvm.defects.importer_entry import (
    CASES,
    CUDA,
    WRONG_ELEMENTS,
    importer_defect,
    no_converter,
)
from stridewise.backends.tvm.defects.importer_program import index_arrays, scattered_views
from stridewise.case import Case
from stridewise.case.dtypes import FLOATS
from stridewise.oracle.interpreter import Event


def _must_change_an_argument(case: Case) -> bool:
    """An event's storage holds what the whole program leaves there."""
    return not case.options.get("return_buffers") and any(
        write.event.input.storage.data.tobytes() != case.buffers[case.input(write.target.root).buffer].data
        for write in flow(case).writes
        if write.event.on_input
    )


def _clamps_integers_on_one_side(event: Event) -> bool:
    return event.input.dtype not in FLOATS and None in (event.step["min"], event.step["max"])


def _needs_missing_converter(case: Case) -> bool:
    scatters = any(event.step.op in ("diagonal", "as_strided") for event in scattered_views(case))
    return scatters or some_step("view_dtype diagonal_scatter")(case)


DEFECTS: tuple[KnownDefect, ...] = (
    importer_defect(
        id="A6",
        cause="The importer drops the exported program's input mutations without a word, so an imported "
        "function never changes its arguments.",
        applies=_must_change_an_argument,
        symptoms=(Symptom("input contents"),),
        pinned=CASES / "A6.json",
    ),
    importer_defect(
        id="A78",
        cause="The importer ignores the alpha of add and sub.",
        applies=some_step("add sub add_ sub_", lambda event: event.step["alpha"] != 1),
        symptoms=WRONG_ELEMENTS,
        pinned=CASES / "A78.json",
    ),
    importer_defect(
        id="A79",
        kind="refusal",
        cause="The importer fills in a clamp's missing bound with infinity, which TVM cannot convert to an "
        "integer dtype.",
        applies=some_step("clamp clamp_", _clamps_integers_on_one_side),
        symptoms=(Symptom("RuntimeError", "Cannot convert infinity to BigInt"),),
        pinned=CASES / "A79.json",
    ),
    importer_defect(
        id="A80",
        kind="refusal",
        cause="The importer has no converter for view(dtype), nor for diagonal_scatter and "
        "as_strided_scatter, which every write through diagonal or as_strided becomes.",
        applies=_needs_missing_converter,
        symptoms=(no_converter("view.dtype", "diagonal_scatter.default", "as_strided_scatter.default"),),
        pinned=CASES / "A80.json",
    ),
    importer_defect(
        id="A82",
        kind="crash",
        cause="index_put, and so F.fold, is legalized to CPU loops that nothing binds to threads; TVM builds "
        "them for CUDA without a word, as host code that accesses device memory.",
        applies=some_step("fold setitem index_put_", lambda e: e.step.op == "fold" or index_arrays(e)),
        symptoms=(
            Symptom("host access to device memory", "Memory verification failed .* Variable `out_buf`"),
            Symptom("no kernel"),
        ),
        backends=CUDA,
        pinned=CASES / "A82.json",
    ),
)
