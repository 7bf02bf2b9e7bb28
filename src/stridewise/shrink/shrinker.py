"""Makes a failing Case minimal within a time limit, and finds the single changes that make it pass."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from stridewise.backends import KnownDefect
from stridewise.case import Case, InvalidCase
from stridewise.case.validation import validate
from stridewise.judging.judge import explaining, judge, judge_afresh
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate
from stridewise.strategies.changes.simplify import single_changes
from stridewise.verdict import MATCHED, Outcome, Verdict
from stridewise.worker.executor import Executor

Redraw = Callable[[Callable[[Case], bool]], Case | None]


class OutOfTime(BaseException):
    """Shrinking has used its time. It is no Exception, so that it also ends a Hypothesis run."""


@dataclass(frozen=True)
class Failure:
    case: Case
    verdict: Verdict
    known: str | None = None  # the entry that would have excused it
    passes: tuple[str, ...] = ()  # phrases such as "with bias=None"
    minimal: bool = True  # False if shrinking ran out of time
    recurs: bool = True  # False if it did not fail again in a fresh worker


def _broken_rules(case: Case) -> tuple[str, ...] | None:
    """None for a Case that cannot be judged at all."""
    try:
        validate(case)
        evaluate(case)
    except InvalidArgument as error:
        return error.rules
    except (InvalidCase, UndefinedBehavior):
        return None
    return ()


def _complexity(case: Case) -> tuple[int, int]:
    return len(case.steps), sum(buffer.size for buffer in case.buffers) + sum(
        math.prod(v.shape) for v in case.inputs
    )


class Shrinker:
    """Keeps to one bug: the same symptom, the same broken rules, and the same known defect or none."""

    def __init__(
        self,
        executor: Executor,
        defects: Sequence[KnownDefect],
        case: Case,
        verdict: Verdict,
        admits: Callable[[Case], bool] = lambda case: True,
    ) -> None:
        self.executor, self.defects, self.admits = executor, defects, admits
        self.case, self.verdict = case, verdict
        self.known = explaining(defects, case, verdict)
        self.rules = _broken_rules(case)
        self.verdicts: dict[Case, Verdict | None] = {case: verdict}
        self.deadline = math.inf

    def _judge(self, case: Case) -> Verdict | None:
        if case not in self.verdicts:
            if time.monotonic() > self.deadline:
                raise OutOfTime
            comparable = _broken_rules(case) == self.rules and self.admits(case)
            self.verdicts[case] = judge(self.executor, case) if comparable else None
        return self.verdicts[case]

    def _fails(self, case: Case) -> bool:
        verdict = self._judge(case)
        if verdict is None or verdict.signature != self.verdict.signature:
            return False
        return explaining(self.defects, case, verdict) is self.known

    def _simplify(self, case: Case) -> tuple[Case, bool]:
        """Take single changes while they still fail. Also tells whether none is left."""
        visited, resume = {case}, 0
        try:
            while True:
                changes = [changed for _, changed in single_changes(case, valid=not self.rules)]
                # Going on from the last success spares retrying what has just failed to help.
                for position in (*range(resume, len(changes)), *range(min(resume, len(changes)))):
                    if changes[position] not in visited and self._fails(changes[position]):
                        case, resume = changes[position], position
                        visited.add(case)
                        break
                else:
                    return case, True
        except OutOfTime:
            return case, False

    def _passing_changes(self, case: Case) -> tuple[str, ...]:
        phrases = []
        for phrase, changed in single_changes(case, valid=not self.rules):
            with contextlib.suppress(OutOfTime):
                if phrase and (verdict := self._judge(changed)) and verdict.outcome in MATCHED:
                    phrases.append(phrase)
        return tuple(phrases)

    def shrink(self, seconds: float, redraw: Redraw | None = None) -> Failure:
        """`redraw` lets Hypothesis shrink, which can change what single changes cannot, such as a rank."""
        unshrunk = Failure(self.case, self.verdict, self.known.id if self.known else None, minimal=False)
        if seconds <= 0:
            return unshrunk
        if self.verdict.outcome is not Outcome.TIMEOUT:
            recurs = judge_afresh(self.executor, self.case).failed
            return self._shrink(seconds, redraw) if recurs else replace(unshrunk, recurs=False)
        # One whole timeout would outlast the shrinking, so only the result waits that long.
        with self.executor.impatient():
            shrunk = self._shrink(seconds, redraw)
        verdict = judge(self.executor, shrunk.case)
        return replace(shrunk, verdict=verdict) if verdict.outcome is Outcome.TIMEOUT else unshrunk

    def _shrink(self, seconds: float, redraw: Redraw | None) -> Failure:
        known = self.known.id if self.known else None
        start = time.monotonic()
        self.deadline = start + 0.6 * seconds
        best, minimal = self._simplify(self.case)
        self.deadline = start + 0.8 * seconds
        drawn = redraw(self._fails) if redraw else None
        self.deadline = start + seconds
        if (
            drawn
            and (other := self._simplify(drawn))[0] != best
            and _complexity(other[0]) <= _complexity(best)
        ):
            best, minimal = other
        if not minimal:
            best, minimal = self._simplify(best)
        verdict = self.verdicts[best]
        assert verdict
        return Failure(best, verdict, known, self._passing_changes(best), minimal)
