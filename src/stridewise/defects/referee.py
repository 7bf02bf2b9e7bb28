"""The one place where a Case gets its final outcome."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from stridewise.backends import KnownDefect
from stridewise.backends.patches import Patch
from stridewise.case import Case
from stridewise.defects.attribution import Attribution, Defects, Inquiry, cures_of
from stridewise.defects.standing import Standings
from stridewise.judging.judge import judge, judge_afresh
from stridewise.verdict import Attempt, Outcome, Verdict
from stridewise.worker.executor import Executor

_PAIR_REPLAYS = 2  # one could be a rare race's luck


@dataclass(frozen=True)
class Decision:
    case: Case
    verdict: Verdict
    outcome: Outcome  # the verdict's, or KNOWN if the failure is excused
    attribution: Attribution = field(default_factory=Attribution)
    accepted: bool = False  # it is excused by a baseline
    recurs: bool = True  # False if it was run again, and did not fail
    aftershock: bool = False  # it failed at first, and an earlier failure was shown to be the cause

    @property
    def failed(self) -> bool:
        """Does it turn the run red?"""
        return self.verdict.failed and self.outcome is not Outcome.KNOWN


@dataclass(frozen=True)
class Referee:
    """Judges Cases on one backend, in the light of its known defects."""

    executor: Executor
    standings: Standings
    cured: Defects = ()  # these cures are on for every Case
    # A defect that is not excused is still named.
    excuses: Callable[[KnownDefect], bool] = lambda defect: True
    accepts: Callable[[Case, Verdict], bool] = lambda case, verdict: False

    @classmethod
    def of(cls, executor: Executor, defects: Sequence[KnownDefect] = ()) -> "Referee":
        return cls(executor, Standings(executor, defects))

    def with_all_cures(self) -> "Referee":
        return replace(self, cured=tuple(filter(self.standings.is_curable, self.standings.defects)))

    @property
    def patches(self) -> list[Patch]:
        return cures_of(self.cured)

    def run(self, case: Case) -> Decision:
        return self.decide(case, judge(self.executor, case, self.patches))

    def decide(self, case: Case, verdict: Verdict) -> Decision:
        """The final outcome of a Case that was run with `patches` on. It may run more to find out."""
        if not verdict.failed:
            return Decision(case, verdict, verdict.outcome)
        attribution = self.attribute(case, verdict)
        if attribution.defects or not (verdict.earlier_failures or attribution.took_experiments):
            return self._concluded(case, verdict, attribution)
        # A failure can damage the worker, for later Cases and for the experiments on itself alike.
        again = judge_afresh(self.executor, case, self.patches)
        wrong_result_is_gone = verdict.outcome is Outcome.MISMATCH and again.outcome is Outcome.ERROR
        if again.failed and not wrong_result_is_gone:
            return self._concluded(case, again, self.attribute(case, again, afresh=True))
        if any(self._causes(earlier, case) for earlier in reversed(verdict.earlier_failures)):
            return replace(self.decide(case, again), aftershock=True)
        return replace(self._concluded(case, verdict, Attribution()), recurs=False)

    def attribute(self, case: Case, verdict: Verdict, *, afresh: bool = False) -> Attribution:
        """The known defects behind a failure. With `afresh`, each experiment gets a fresh worker."""
        inquiry = Inquiry(self.executor, self.standings, self.cured, verdict.control or case, afresh=afresh)
        return inquiry.attribute(verdict)

    def _causes(self, earlier: Attempt, case: Case) -> bool:
        """Does the Case, which passes alone, fail each time that it follows the earlier failure?"""
        for _ in range(_PAIR_REPLAYS):
            self.executor.restart()
            judge(self.executor, earlier.case, earlier.patches)
            if not judge(self.executor, case, self.patches).failed:
                return False
        self.executor.restart()
        return True

    def _concluded(self, case: Case, verdict: Verdict, attribution: Attribution) -> Decision:
        if any(defect.hardware_dependent for defect in attribution.defects):
            self.executor.restart()  # damage to the heap shows too erratically to be traced back later
        if attribution.defects and all(map(self.excuses, attribution.defects)):
            return Decision(case, verdict, Outcome.KNOWN, attribution)
        if self.accepts(case, verdict):
            return Decision(case, verdict, Outcome.KNOWN, attribution, accepted=True)
        return Decision(case, verdict, verdict.outcome, attribution)
