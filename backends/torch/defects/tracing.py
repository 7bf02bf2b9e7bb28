"""Defects of the tracers, before any compiler sees a graph."""

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.predicates import gathers_by_mask
from stridewise.backends.torch.defects.entries import COMPILE, EXPORT, seen_on
from stridewise.backends.torch.defects.lineage import flow
from stridewise.case import Case


def _uses_masked_result(case: Case) -> bool:
    makers = (lineage.maker for use in flow(case).uses for lineage in use.operands.values())
    return any(maker and gathers_by_mask(maker.event) for maker in makers)


DEFECTS = seen_on(
    (*COMPILE, *EXPORT),
    KnownDefect(
        id="A84",
        cause="Tracing refuses a step, such as chunk, that needs the data-dependent size of x[mask].",
        kind="refusal",
        applies=_uses_masked_result,
        symptoms=[
            Symptom(name, "Could not (guard on|extract specialized integer from) data-dependent")
            for name in ("GuardOnDataDependentSymNode", "UserError")  # the second is Dynamo's wrapper
        ],
    ),
)
