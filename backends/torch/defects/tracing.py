"""Defects of the tracers, before any compiler sees a graph."""

from stridewise.backends.known import KnownDefect, Symptom
from stridewise.backends.torch.defects.entries import COMPILE, EXPORT, seen_on
from stridewise.backends.torch.defects.lineage import flow
from stridewise.case import Case


def _uses_masked_result(case: Case) -> bool:
    makers = (lineage.maker for use in flow(case).uses for lineage in use.operands.values())
    return any(
        maker
        and maker.op == "index"
        and any(maker.event.operands[name].dtype == "bool" for name in maker.sources)
        for maker in makers
    )


DEFECTS = seen_on(
    (*COMPILE, *EXPORT),
    KnownDefect(
        id="A84",
        cause="Tracing refuses a step, such as chunk, that needs the data-dependent size of x[mask].",
        kind="refusal",
        applies=_uses_masked_result,
        symptoms=[
            Symptom("GuardOnDataDependentSymNode", "Could not guard on data-dependent"),
            Symptom("UserError", "Could not guard on data-dependent"),  # Dynamo's wrapper of the same error
        ],
    ),
)
