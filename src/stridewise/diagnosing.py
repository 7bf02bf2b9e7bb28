"""Says whether a failure is a known defect, and otherwise where in the compiler it lies."""

from dataclasses import dataclass

from stridewise.backends import Backend
from stridewise.case import Case
from stridewise.case.validation import validate
from stridewise.engine.replaying import referee_for
from stridewise.engine.shrinker import Shrinker
from stridewise.engine.verdict import Verdict
from stridewise.report.failures.explanation import explain


@dataclass(frozen=True)
class Diagnosis:
    """The result of `diagnose`: the verdict, the known defects that explain it, and the stage at fault."""

    verdict: Verdict  # as `replay` gives it
    known: tuple[str, ...] = ()  # the ids of the known defects that explain the failure
    stage: str | None = None  # the first stage or pass at fault, if one was found
    evidence: str | None = None  # for `known`: "cure", "detour", "signature", "pinned" or "declared"
    explanation: str = ""

    def __str__(self) -> str:
        return self.explanation or str(self.verdict)


def diagnose(case: Case, backend: str | Backend = "torch") -> Diagnosis:
    """Run one Case, and if it fails, rerun it to find the known defect or the compiler stage at fault."""
    validate(case)
    referee = referee_for(backend)
    decision = referee.run(case)
    if not decision.verdict.failed:
        return Diagnosis(decision.verdict)
    failure = Shrinker(referee, decision).located()
    attribution = failure.attribution
    return Diagnosis(failure.verdict, attribution.ids, failure.stage, attribution.evidence, explain(failure))
