"""Defects of the tracers with the result of x[mask], whose size depends on data."""

from dataclasses import replace

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.predicates import gathers_by_mask
from stridewise.backends.torch.defects.entries import CASES, COMPILE, EXPORT, WRONG_ELEMENTS, seen_on
from stridewise.backends.torch.defects.lineage import Lineage, flow
from stridewise.case import Case
from stridewise.case.operations import Kind

# Steps whose result or number of results depends on the value of a size, not only on its symbol.
_NEED_THE_SIZE = (
    *("squeeze", "squeeze_", "split", "chunk", "tensor_unfold", "narrow", "expand"),
    *("view", "view_dtype", "reshape", "flatten", "contiguous", "to"),
)
_FAILED_ASSERTION = "Runtime assertion failed for expression"
_DATA_DEPENDENT = "Could not (guard on|extract specialized integer from) data-dependent"


def _comes_from_a_mask(tensor: Lineage) -> bool:
    maker = tensor.maker
    return bool(
        maker and (gathers_by_mask(maker.event) or any(map(_comes_from_a_mask, maker.operands.values())))
    )


def _needs_a_masked_size(case: Case) -> bool:
    """A write or a scatter is carried back through its views, which may need it too."""
    return any(
        _comes_from_a_mask(use.target)
        and (
            use.op in _NEED_THE_SIZE
            or use.op.endswith("_scatter")
            or use.event.step.operation.kind in (Kind.FUNCTION, Kind.WRITE)
        )
        for use in flow(case).uses
    )


def _broadcasts_a_masked_axis(case: Case) -> bool:
    for use in flow(case).uses:
        largest = max(tensor.count for tensor in (*use.event.operands.values(), *use.event.results))
        for name, tensor in use.event.operands.items() if use.sources else ():
            if 1 in tensor.shape and tensor.count < largest and _comes_from_a_mask(use.operands[name]):
                return True
    return False


def _restrides_a_masked_result(case: Case) -> bool:
    targets = (use.target for use in flow(case).of_kind(Kind.METADATA))
    return any(
        target.maker and gathers_by_mask(target.maker.event) and not target.views for target in targets
    )


_NOT_BROADCAST = KnownDefect(
    id="A25",
    cause="An axis whose size depends on a mask is not broadcast when that size turns out to be 1, "
    "so a write from x[mask] fails an assertion or, on Inductor, reads past its end.",
    applies=_broadcasts_a_masked_axis,
    symptoms=[Symptom("RuntimeError", _FAILED_ASSERTION)],
)

DEFECTS = (
    *seen_on(
        ["torch-inductor"], replace(_NOT_BROADCAST, symptoms=[*WRONG_ELEMENTS, *_NOT_BROADCAST.symptoms])
    ),
    *seen_on(["torch-aot-eager", *EXPORT], replace(_NOT_BROADCAST, pinned=CASES / "A25-assertion.json")),
    *seen_on(
        COMPILE,
        KnownDefect(
            id="A28",
            cause="Dynamo asserts the bounds of x[mask]'s size on the tensor as transpose_ has left it, and "
            "so on the wrong axis.",
            kind="crash",
            applies=_restrides_a_masked_result,
            symptoms=[
                Symptom("InternalTorchDynamoError", f"RuntimeError: {_FAILED_ASSERTION}"),
                Symptom("RuntimeError", _FAILED_ASSERTION),
            ],
        ),
    ),
    *seen_on(
        (*COMPILE, *EXPORT),
        KnownDefect(
            id="A84",
            cause="Tracing refuses a step, such as chunk, that needs the data-dependent size of x[mask].",
            kind="refusal",
            applies=_needs_a_masked_size,
            symptoms=[
                Symptom("GuardOnDataDependentSymNode", _DATA_DEPENDENT),
                Symptom("UserError", _DATA_DEPENDENT),  # Dynamo's wrapper
                Symptom("LoweringException", f"GuardOnDataDependentSymNode: {_DATA_DEPENDENT}"),  # Inductor's
            ],
        ),
    ),
)
