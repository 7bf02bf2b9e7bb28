"""Defines the Referee, which decides whether a known defect or a baseline excuses a failure."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from stridewise.backends import KnownDefect
from stridewise.backends.patches import Patch, unchanged
from stridewise.case import Case
from stridewise.engine.attribution import Attribution, Defects, Inquiry, cures_of, is_erratic
from stridewise.engine.judge import control_on, judge, judge_afresh
from stridewise.engine.memory import DefectCache
from stridewise.engine.standing import Standings
from stridewise.engine.verdict import MATCHED, Attempt, Outcome, Verdict
from stridewise.engine.worker.executor import Executor

_PAIR_REPLAYS = 2  # how often two Cases are replayed in a row; once could be a race's luck


@dataclass(frozen=True)
class Decision:
    """A Case's verdict together with its final outcome, in which known defects are taken into account."""

    case: Case
    verdict: Verdict
    outcome: Outcome  # the verdict's outcome, or KNOWN if the failure is excused
    attribution: Attribution = field(default_factory=Attribution)
    accepted: bool = False  # it is excused by a baseline
    recurs: bool = True  # False if it was run again, and did not fail
    aftershock: bool = False  # it failed at first, and an earlier failure was shown to be the cause

    @property
    def failed(self) -> bool:
        """Whether the Case failed with no known defect or baseline to excuse it, which turns the run red."""
        return self.verdict.failed and self.outcome is not Outcome.KNOWN

    @property
    def may_damage_the_heap(self) -> bool:
        """Whether the Case crashed, or met a known defect that can write out of bounds."""
        defects = self.attribution.defects
        return self.verdict.outcome is Outcome.CRASH or any(defect.may_damage_the_heap for defect in defects)


@dataclass(frozen=True)
class Referee:
    """Runs Cases on one backend, and decides which of their failures its known defects explain."""

    executor: Executor
    standings: Standings
    cured: Defects = ()  # these cures are on for every Case
    # Whether a known defect keeps the run green. One that does not is still named in the failure.
    excuses: Callable[[KnownDefect], bool] = lambda defect: True
    accepts: Callable[[Case, Verdict], bool] = lambda case, verdict: False  # asks the user's baseline
    last_matched: deque[Case] = field(default_factory=lambda: deque(maxlen=1))

    @classmethod
    def of(
        cls, executor: Executor, defects: Sequence[KnownDefect] = (), memory: DefectCache | None = None
    ) -> "Referee":
        """Return a Referee that runs Cases on `executor`, and excuses the failures that `defects` cause."""
        return cls(executor, Standings(executor, defects, memory))

    def with_all_cures(self) -> "Referee":
        return replace(self, cured=tuple(filter(self.standings.is_curable, self.standings.defects)))

    @property
    def patches(self) -> list[Patch]:
        return cures_of(self.cured)

    def judge(self, case: Case) -> Verdict:
        """Run the Case once with this referee's cures on, without asking whether a failure is known."""
        return judge(self.executor, case, self.patches)

    def run(self, case: Case) -> Decision:
        return self.decide(case, self.judge(case))

    def decide(self, case: Case, verdict: Verdict) -> Decision:
        """Decide whether a known defect or the baseline excuses a failing verdict. The Case may be rerun."""
        if verdict.outcome in MATCHED:
            self.last_matched.append(case)
        if not verdict.failed:
            return Decision(case, verdict, verdict.outcome)
        attribution = self.attribute(case, verdict)
        # A failure can leave state behind that spoils later Cases, and the experiments on itself too.
        if not attribution.defects and (verdict.earlier_failures or attribution.took_experiments):
            return self._decide_afresh(case, verdict)
        return self._concluded(case, verdict, attribution)

    def attribute(self, case: Case, verdict: Verdict, *, afresh: bool = False) -> Attribution:
        """Find the known defects that explain a failure. With `afresh`, each rerun gets a new worker."""
        failed_case = verdict.control or case
        inquiry = Inquiry(self.executor, self.standings, self.cured, failed_case, verdict, afresh=afresh)
        return inquiry.attribute()

    def _decide_afresh(self, case: Case, first: Verdict) -> Decision:
        """Rerun a Case on a new worker because no defect explains its verdict, `first`. Return the outcome.

        If the Case now passes, it still counts as failed, unless an earlier Case is shown to be the cause.
        """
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
        """Run `earlier.case` and then `case` on a new worker, to see whether the first breaks the second.

        Returns whether the first of them failed, and whether the second failed in the same way as `verdict`.
        """
        self.executor.restart()
        first = judge(self.executor, earlier.case, earlier.patches)
        second = judge(self.executor, case, [*self.patches, unchanged])
        self.executor.restart()
        return first.failed, second.signature == verdict.signature

    def _is_aftershock(self, case: Case, verdict: Verdict) -> bool:
        """Tell whether the Case failed only because an earlier failure had left state behind.

        The Case must fail each time it is replayed after that failure, and never after a Case that passes.
        """

        def causes_it(earlier: Attempt) -> bool:
            return all(all(self._fails_after(earlier, case, verdict)) for _ in range(_PAIR_REPLAYS))

        if not any(map(causes_it, reversed(verdict.earlier_failures))):
            return False
        harmless = {control_on(self.executor, case), *self.last_matched} - {case}
        pairs = (self._fails_after(Attempt(other, tuple(self.patches)), case, verdict) for other in harmless)
        return not any(fails_again and not other_failed for other_failed, fails_again in pairs)

    def _concluded(self, case: Case, verdict: Verdict, attribution: Attribution) -> Decision:
        decision = Decision(case, verdict, verdict.outcome, attribution)
        if decision.may_damage_the_heap:
            self.executor.restart()  # such damage shows too erratically to be traced back later
        if attribution.defects and all(map(self.excuses, attribution.defects)):
            return replace(decision, outcome=Outcome.KNOWN)
        if self.accepts(case, verdict):
            return replace(decision, outcome=Outcome.KNOWN, accepted=True)
        return decision
