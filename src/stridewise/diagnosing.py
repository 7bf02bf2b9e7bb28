"""Says whether a failure is a known defect, and otherwise where in the compiler it lies."""

from dataclasses import dataclass, replace

from stridewise.backends import Backend
from stridewise.case import Case
from stridewise.case.validation import validate
from stridewise.engine.attribution import cures_of
from stridewise.engine.judge import judge_afresh
from stridewise.engine.locating import locate
from stridewise.engine.referee import Decision, Referee
from stridewise.engine.replaying import referee_for
from stridewise.engine.shrinker import Failure
from stridewise.engine.verdict import Outcome, Verdict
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


def located(referee: Referee, decision: Decision) -> Failure:
    """Return a Case's failure with the stage at fault. Cures that did not help stay on in that search."""
    failure = Failure.of(decision)
    if not decision.recurs or decision.verdict.outcome is Outcome.TIMEOUT:
        return failure
    cures = cures_of(referee.cured + decision.attribution.cures_tried)
    if not judge_afresh(referee.executor, decision.case, cures).failed:  # any switch would seem to help
        return replace(failure, recurs=False)
    return replace(failure, stage=locate(referee.executor, decision.case, cures))


def diagnose(case: Case, backend: str | Backend = "torch") -> Diagnosis:
    """Run one Case, and if it fails, rerun it to find the known defect or the compiler stage at fault."""
    validate(case)
    referee = referee_for(backend)
    decision = referee.run(case)
    if not decision.verdict.failed:
        return Diagnosis(decision.verdict)
    failure = located(referee, decision)
    attribution = failure.attribution
    return Diagnosis(failure.verdict, attribution.ids, failure.stage, attribution.evidence, explain(failure))
