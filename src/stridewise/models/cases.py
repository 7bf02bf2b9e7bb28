"""Judges the Cases of a model's traces against the oracle."""

from dataclasses import replace
from typing import NamedTuple

from stridewise.backends import Backend
from stridewise.case import Case
from stridewise.engine.referee import Decision
from stridewise.engine.replaying import referee_for
from stridewise.engine.verdict import MATCHED, Outcome
from stridewise.models.collecting import Origin
from stridewise.models.counts import ModelCounts
from stridewise.models.data import why_not_compared, with_exact_data
from stridewise.models.request import Request
from stridewise.models.sizes import Drawn
from stridewise.models.tracing import ModelTrace
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior


class Finding(NamedTuple):
    """A failing Case of a model that was built with these sizes."""

    sizes: Drawn
    origin: Origin
    decision: Decision


class CaseCheck:
    """Runs each distinct Case of a model once on a backend, on small integers, and keeps the outcomes."""

    def __init__(self, request: Request, backend: str | Backend) -> None:
        self.request, self.backend = request, backend
        self.referee = replace(referee_for(backend), excuses=lambda defect: defect.id in request.allow)
        self.counts = ModelCounts()
        self.findings: list[Finding] = []
        self._outcomes: dict[str, Outcome] = {}  # by the digest of the Case

    def _run(self, case: Case, origin: Origin, sizes: Drawn) -> Outcome:
        """Run the Case. Its outcome is UNSUPPORTED if nothing was compared, and the user is told why."""
        too_loose = why_not_compared(case, self.referee.executor.backend.transforms_convolutions)
        decision = self.referee.run(case)
        outcome, subject = decision.outcome, f"a Case from {origin.place}"
        if decision.failed:
            self.findings.append(Finding(sizes, origin, decision))
        elif outcome is Outcome.UNSUPPORTED:
            self.counts.add_not_checked(f"{subject} is unsupported: {decision.verdict.message}")
        elif outcome in MATCHED and too_loose:
            self.counts.add_not_checked(f"{subject} proves nothing: {too_loose}")
            return Outcome.UNSUPPORTED
        elif ids := decision.attribution.ids:
            self.counts.add_allowed(*ids)
            if not all(defect.cure or defect.detour for defect in decision.attribution.defects):
                self.counts.add_not_checked(f"{subject} meets {' and '.join(ids)}, which has no cure")
        return outcome

    def judge(self, traced: Case, origin: Origin, sizes: Drawn) -> bool:
        """Run the Case on as many sets of data as `Backend.fills` asks for, and tell whether all matched."""
        for fill in range(self.referee.executor.backend.fills):
            try:
                case = with_exact_data(traced, self.request.seed + fill)
            except (InvalidArgument, UndefinedBehavior) as error:
                self.counts.add_not_checked(f"what {origin.place} does has no one right result: {error}")
                self.counts[Outcome.UNSUPPORTED] += 1
                return False
            if case.digest in self._outcomes:
                return self._outcomes[case.digest] in MATCHED
            outcome = self._outcomes[case.digest] = self._run(case, origin, sizes)
            self.counts[outcome] += 1
            if outcome not in MATCHED:
                return False
        return True

    def judge_trace(self, trace: ModelTrace, sizes: Drawn) -> int:
        """Run a trace's Cases, and return how many of the model's operations are in Cases that matched.

        It stops at the first failure that no known defect explains.
        """
        operations = 0
        for case, origin in zip(trace, trace.origins, strict=True):
            if self.judge(case, origin, sizes):
                operations += len(case.steps) * origin.occurrences
            if any(not finding.decision.attribution.defects for finding in self.findings):
                break
        return operations
