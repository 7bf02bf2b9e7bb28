"""The one place where a Case gets its final outcome."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from stridewise.backends import KnownDefect
from stridewise.backends.patches import Patch, unchanged
from stridewise.case import Case
from stridewise.engine.attribution import Attribution, Defects, Inquiry, cures_of, is_erratic
from stridewise.engine.judge import control_on, judge, judge_afresh
from stridewise.engine.standing import Standings
from stridewise.engine.verdict import MATCHED, Attempt, Outcome, Verdict
from stridewise.engine.worker.executor import Executor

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
    last_matched: deque[Case] = field(default_factory=lambda: deque(maxlen=1))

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
        if verdict.outcome in MATCHED:
            self.last_matched.append(case)
        if not verdict.failed:
            return Decision(case, verdict, verdict.outcome)
        attribution = self.attribute(case, verdict)
        # A failure can damage the worker, for later Cases and for the experiments on itself alike.
        if not attribution.defects and (verdict.earlier_failures or attribution.took_experiments):
            return self._decide_afresh(case, verdict)
        return self._concluded(case, verdict, attribution)

    def attribute(self, case: Case, verdict: Verdict, *, afresh: bool = False) -> Attribution:
        """The known defects behind a failure. With `afresh`, each experiment gets a fresh worker."""
        failed_case = verdict.control or case
        inquiry = Inquiry(self.executor, self.standings, self.cured, failed_case, verdict, afresh=afresh)
        return inquiry.attribute()

    def knows_by_signature(self, case: Case, verdict: Verdict) -> bool:
        """Is it a refusal or a crash that is excused without an experiment?"""
        known = Inquiry(self.executor, self.standings, self.cured, case, verdict).by_signature(verdict)
        return known is not None and all(map(self.excuses, known.defects))

    def _decide_afresh(self, case: Case, first: Verdict) -> Decision:
        """Run an unexplained failure on a fresh worker. What was seen `first` stays unless explained."""
        again = judge_afresh(self.executor, case, self.patches)
        decision = Decision(case, again, again.outcome)
        if again.failed:
            decision = self._concluded(case, again, self.attribute(case, again, afresh=True))
        may_vary = any(is_erratic(defect, self.executor.start()) for defect in decision.attribution.defects)
        is_same_failure = may_vary or again.signature == first.signature
        if decision.failed or is_same_failure:
            return decision
        if self._is_aftershock(case, first):
            return replace(decision, aftershock=True)
        return replace(self._concluded(case, first, Attribution()), recurs=False)

    def _fails_after(self, earlier: Attempt, case: Case, verdict: Verdict) -> tuple[bool, bool]:
        """Replay a pair afresh. Did the first one fail, and did the second, built anew, as in `verdict`?"""
        self.executor.restart()
        first = judge(self.executor, earlier.case, earlier.patches)
        second = judge(self.executor, case, [*self.patches, unchanged])
        self.executor.restart()
        return first.failed, second.signature == verdict.signature

    def _is_aftershock(self, case: Case, verdict: Verdict) -> bool:
        """Does the Case fail so whenever it follows an earlier failure, and not after a Case that passes?"""

        def causes_it(earlier: Attempt) -> bool:
            return all(all(self._fails_after(earlier, case, verdict)) for _ in range(_PAIR_REPLAYS))

        if not any(map(causes_it, reversed(verdict.earlier_failures))):
            return False
        harmless = {control_on(self.executor, case), *self.last_matched} - {case}
        pairs = (self._fails_after(Attempt(other, tuple(self.patches)), case, verdict) for other in harmless)
        return not any(fails_again and not other_failed for other_failed, fails_again in pairs)

    def _concluded(self, case: Case, verdict: Verdict, attribution: Attribution) -> Decision:
        if any(defect.hardware_dependent for defect in attribution.defects):
            self.executor.restart()  # damage to the heap shows too erratically to be traced back later
        if attribution.defects and all(map(self.excuses, attribution.defects)):
            return Decision(case, verdict, Outcome.KNOWN, attribution)
        if self.accepts(case, verdict):
            return Decision(case, verdict, Outcome.KNOWN, attribution, accepted=True)
        return Decision(case, verdict, verdict.outcome, attribution)
