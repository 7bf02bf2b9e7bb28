"""Narrows a failure down: to a minimal Case, the changes that make it pass, and the stage at fault."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from stridewise.backends import Backend, BackendUnavailable
from stridewise.backends.patches import Patch
from stridewise.case import Case, InvalidCase
from stridewise.case.validation import validate
from stridewise.engine.attribution import Attribution, Defects
from stridewise.engine.flaws import bug_key
from stridewise.engine.judge import judge, judge_afresh, judge_undamaged
from stridewise.engine.referee import Decision, Referee
from stridewise.engine.verdict import MATCHED, Outcome, Verdict
from stridewise.engine.worker.executor import Executor
from stridewise.engine.worker.process import Worker
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate
from stridewise.strategies.changes.simplify import single_changes

# Shrinks the choices from which a failing Case was drawn. It is given the test of whether a Case still
# fails, and the last Case for which that holds is its result.
Redraw = Callable[[Callable[[Case], bool]], None]

_LOCATING_SHARE = 0.25  # of the time limit, kept for finding the stage at fault
# The shares of the remaining time after which the first two phases of shrinking end.
_SIMPLIFYING_UNTIL, _REDRAWING_UNTIL = 0.6, 0.8


class OutOfTime(BaseException):
    """The time to shrink or diagnose a failure is up. It is a BaseException, so Hypothesis stops too."""


@dataclass(frozen=True)
class Failure:
    """A failing Case with its verdict and diagnosis, such as the stage at fault and what makes it pass."""

    case: Case
    verdict: Verdict
    attribution: Attribution = field(default_factory=Attribution)  # the known defects behind it
    passes: tuple[str, ...] = ()  # the changes that make it pass, such as "with bias=None"
    minimal: bool = False  # no single change makes it simpler
    recurs: bool = True  # False if it did not fail again in a fresh worker
    stage: str | None = None  # the stage or pass at fault
    cured: Defects = ()  # it shows only when these defects are cured
    undecided: bool = False  # it has not been compared with the known defects yet
    notes: tuple[str, ...] = ()  # further sentences for the explanation

    @classmethod
    def of(cls, decision: Decision) -> "Failure":
        return cls(decision.case, decision.verdict, decision.attribution, recurs=decision.recurs)


def as_users_see_it(referee: Referee, failure: Failure) -> Failure:
    """Rerun a failure without cures and return it, marked as needing the cures if the rerun differs."""
    if not referee.cured:
        return failure
    uncured = judge_afresh(referee.executor, failure.case)
    if uncured.signature == failure.verdict.signature:
        return replace(failure, verdict=uncured)
    return replace(failure, cured=referee.cured)


def locate(
    executor: Executor, case: Case, cures: Sequence[Patch] = (), deadline: float = math.inf
) -> str | None:
    """Return the compiler stage at fault for a failing Case, or None. All reruns have `cures` applied."""

    def passes(*patches: Patch, environ: Mapping[str, str] | None = None) -> bool:
        if time.monotonic() > deadline:
            raise OutOfTime
        if environ:
            with contextlib.closing(Worker(executor.backend, executor.import_roots, environ)) as worker:
                return judge(worker, case, [*cures, *patches]).outcome in MATCHED
        return judge_undamaged(executor, case, [*cures, *patches]).outcome in MATCHED

    try:
        return executor.backend.locate(case, passes)
    except (OutOfTime, BackendUnavailable):
        return None


def _broken_rules(case: Case) -> tuple[str, ...] | None:
    """Return the numbers of the rules that the Case breaks, or None if it is malformed or undefined."""
    try:
        validate(case)
        evaluate(case)
    except InvalidArgument as error:
        return error.rules
    except (InvalidCase, UndefinedBehavior):
        return None
    return ()


def _complexity(case: Case) -> tuple[int, int]:
    stored = sum(buffer.size for buffer in case.buffers)
    return len(case.steps), stored + sum(math.prod(view.shape) for view in case.inputs)


class Shrinker:
    """Shrinks one failure, and accepts only smaller Cases that fail through the same bug.

    A smaller Case must have the original's symptom or exception, broken rules and known defects. Cures that
    were tried in vain on the original stay applied, so that a new bug cannot shrink into a known one.
    """

    def __init__(
        self,
        referee: Referee,
        decision: Decision,
        admits: Callable[[Case], bool] = lambda case: True,
        simpler: Callable[[Case], Iterable[Case]] = lambda case: (),
    ) -> None:
        """Prepare to shrink a failure. `simpler` proposes extra smaller Cases, and `admits` can veto any."""
        self._admits, self._simpler = admits, simpler
        self._unshrunk = Failure.of(decision)
        self._executor, self._run_referee = referee.executor, referee
        self._referee = replace(referee, cured=referee.cured + decision.attribution.cures_tried)
        self._rules = _broken_rules(decision.case)
        self._deadline = math.inf
        self._begin(decision.verdict)

    def _begin(self, original: Verdict, *, afresh: bool = False) -> None:
        """Start over from the unshrunk Case and its verdict. With `afresh`, each run gets a new worker."""
        self._key, self._afresh = bug_key(original), afresh
        self._last_failing = self._unshrunk.case
        self._verdicts: dict[Case, Verdict | None] = {self._unshrunk.case: original}
        self._same_bug = {self._unshrunk.case: True}

    def _judge(self, case: Case) -> Verdict | None:
        """Return a smaller Case's verdict, or None if it is filtered out or breaks different rules."""
        if case not in self._verdicts:
            if time.monotonic() > self._deadline:
                raise OutOfTime
            is_comparable = _broken_rules(case) == self._rules and self._admits(case)
            if is_comparable and self._afresh:
                self._executor.restart()
            self._verdicts[case] = self._referee.judge(case) if is_comparable else None
        return self._verdicts[case]

    def _fails(self, case: Case) -> bool:
        """Tell whether the Case shows the bug being shrunk. If so, store the Case in `_last_failing`."""
        verdict = self._judge(case)
        if verdict is None or bug_key(verdict) != self._key:
            return False
        if case not in self._same_bug:
            known = self._referee.attribute(case, verdict).ids
            self._same_bug[case] = known == self._unshrunk.attribution.ids
        if self._same_bug[case]:
            self._last_failing = case
        return self._same_bug[case]

    def _changes(self, case: Case) -> list[tuple[str, Case]]:
        return [
            *self._executor.backend.simpler_options(case),
            *(("", changed) for changed in self._simpler(case)),
            *single_changes(case, valid=not self._rules),
        ]

    def _simplify(self, case: Case) -> tuple[Case, bool]:
        """Simplify the Case step by step while it fails. Return it, and whether this finished in time."""
        visited, resume = {case}, 0
        try:
            while True:
                changes = list(enumerate(changed for _, changed in self._changes(case)))
                # Go on from the last change that helped, since those before it were just tried in vain.
                for position, changed in changes[resume:] + changes[:resume]:
                    if changed not in visited and self._fails(changed):
                        case, resume = changed, position
                        visited.add(case)
                        break
                else:
                    return case, True
        except OutOfTime:
            return case, False

    def _passing_changes(self, case: Case) -> tuple[str, ...]:
        phrases = []
        for phrase, changed in self._changes(case):
            with contextlib.suppress(OutOfTime):
                verdict = self._judge(changed) if phrase else None
                if verdict and verdict.outcome in MATCHED:
                    phrases.append(phrase)
        return tuple(phrases)

    def _smallest(self, seconds: float, redraw: Redraw | None) -> Failure:
        start = time.monotonic()
        self._deadline = start + _SIMPLIFYING_UNTIL * seconds
        best, minimal = self._simplify(self._unshrunk.case)
        self._deadline = start + _REDRAWING_UNTIL * seconds
        with contextlib.suppress(OutOfTime):
            if redraw:
                redraw(self._fails)
        self._deadline = start + seconds
        if self._last_failing != best:
            other, other_is_minimal = self._simplify(self._last_failing)
            if other != best and _complexity(other) <= _complexity(best):
                best, minimal = other, other_is_minimal
        if not minimal:
            best, minimal = self._simplify(best)
        verdict, passes = self._verdicts[best], self._passing_changes(best)
        assert verdict
        return replace(self._unshrunk, case=best, verdict=verdict, passes=passes, minimal=minimal)

    def _confirmed(self, shrunk: Failure) -> Failure | None:
        """Rerun the shrunk failure on a new worker. Return it if the same bug shows again, or else None."""
        if shrunk.case == self._unshrunk.case:
            return shrunk
        verdict = judge_afresh(self._executor, shrunk.case, self._referee.patches)
        return replace(shrunk, verdict=verdict) if bug_key(verdict) == self._key else None

    def located(self) -> Failure:
        """Return the original, unshrunk failure, with the compiler stage at fault added if one is found."""
        failure, patches = self._unshrunk, self._referee.patches
        if not failure.recurs or failure.verdict.outcome is Outcome.TIMEOUT:
            return failure
        if not judge_afresh(self._executor, failure.case, patches).failed:  # any switch would seem to help
            return replace(failure, recurs=False)
        return replace(failure, stage=locate(self._executor, failure.case, patches))

    def shrink(self, seconds: float, redraw: Redraw | None = None) -> Failure:
        """Return the smallest failure that is found in this time, with the compiler stage at fault.

        `redraw` shrinks in a second way: it draws the Case again with simpler choices, such as fewer axes.
        """
        deadline = time.monotonic() + seconds
        executor, unshrunk, patches = self._executor, self._unshrunk, self._referee.patches
        if seconds <= 0 or not unshrunk.recurs:
            return unshrunk
        if unshrunk.verdict.outcome is Outcome.TIMEOUT:
            with executor.impatient():
                shrunk = self._smallest(seconds, redraw)
            return self._confirmed(shrunk) or unshrunk
        again = judge_afresh(executor, unshrunk.case, patches)
        if not again.failed:
            return replace(unshrunk, recurs=False)
        # With the cures that were tried in vain still on, the Case may have another symptom.
        original = again if unshrunk.attribution.cures_tried else unshrunk.verdict
        self._begin(original)
        can_locate = type(executor.backend).locate is not Backend.locate
        share = 1 - _LOCATING_SHARE if can_locate else 1
        confirmed = self._confirmed(self._smallest(share * seconds, redraw))
        if not confirmed:  # an earlier failure may have damaged the worker, so that right Cases failed too
            self._begin(original, afresh=True)
            confirmed = self._smallest(share * (deadline - time.monotonic()), redraw)
        stage = locate(executor, confirmed.case, patches, deadline)
        failure = as_users_see_it(self._referee, replace(confirmed, stage=stage))
        # A shrunk Case that fails only with the added cures is not the bug that was found.
        needs_added_cures = failure.cured and unshrunk.attribution.cures_tried
        if needs_added_cures and not judge_afresh(executor, failure.case, self._run_referee.patches).failed:
            return as_users_see_it(self._run_referee, unshrunk)
        return failure
