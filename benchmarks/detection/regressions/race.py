"""Lets one search look for many planted faults at once, and removes each as soon as it is caught."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stridewise.backends import KnownDefect
from stridewise.backends.patches import Patch
from stridewise.case import Case
from stridewise.engine.attribution import Inquiry
from stridewise.engine.judge import judge
from stridewise.engine.referee import Decision, Referee
from stridewise.engine.search import Search, SearchPlan
from stridewise.engine.shrinker import Failure
from stridewise.engine.verdict import MATCHED, Outcome, Verdict
from stridewise.engine.worker.process import Worker


@dataclass(frozen=True, eq=False)
class Fault:
    """A bug for the search to find: a planted regression, or a known defect that is left uncured."""

    name: str
    part: str
    family: str
    planted: Patch | None = None
    uncured: KnownDefect | None = None


class FaultyWorker(Worker):
    faults: Sequence[Fault] = ()

    def execute_ahead(self, cases, patches=()):
        taken_off = [fault.uncured.cure for fault in self.faults if fault.uncured]
        planted = [fault.planted for fault in self.faults if fault.planted]
        return super().execute_ahead(
            cases, [*planted, *(patch for patch in patches if patch not in taken_off)]
        )


class RaceSearch(Search):
    """Runs with all cures on. A fault is caught by a Case that fails with it alone, and passes with none."""

    def __init__(
        self, referee: Referee, plan: SearchPlan, on_catch: Callable[[Fault], None], unclocked
    ) -> None:
        """`unclocked` is a context manager for the runs that tell the faults apart."""
        super().__init__(referee, plan)
        self._worker, self._on_catch, self._unclocked = referee.executor, on_catch, unclocked
        self.unexplained: list[Failure] = []  # these fail with no fault, and so are new

    def _is_known(self, case: Case, verdict: Verdict) -> bool:
        """Tell whether the failure is a known exception or crash that is excused without an experiment."""
        inquiry = Inquiry(self._worker, self.referee.standings, self.referee.cured, case, verdict)
        known = inquiry.by_signature(verdict)
        return known is not None and all(map(self.referee.excuses, known.defects))

    def _judge_with(self, case: Case, faults: Sequence[Fault]) -> Verdict:
        self._worker.faults = faults
        return judge(self._worker, case, self.referee.patches)

    def _caught(self, case: Case, suspects: Sequence[Fault]) -> list[Fault]:
        """Find by bisection those of the suspected faults that each make the Case fail."""
        if not suspects:
            return []
        verdict = self._judge_with(case, suspects)
        if len(suspects) == 1:
            is_red = verdict.failed and not self._is_known(case, verdict)
            return list(suspects) if is_red else []
        if not verdict.failed:
            return []
        half = len(suspects) // 2
        return self._caught(case, suspects[:half]) + self._caught(case, suspects[half:])

    def _decide(self, case: Case, verdict: Verdict) -> Decision:
        if not verdict.failed:
            return Decision(case, verdict, verdict.outcome)
        faults, caught = self._worker.faults, []
        with self._unclocked():
            is_known = self._is_known(case, verdict)
            clean = verdict if is_known else self._judge_with(case, ())
            if clean.outcome in MATCHED:
                caught = self._caught(case, [f for f in faults if f.planted or f.uncured.worth_trying(case)])
            elif not is_known and not self._is_known(case, clean):
                self.unexplained.append(Failure(case, clean))
        self._worker.faults = [fault for fault in faults if fault not in caught]
        for fault in caught:
            self._on_catch(fault)
        if not self._worker.faults:
            self.stop = 0
        return Decision(case, verdict, Outcome.KNOWN)
