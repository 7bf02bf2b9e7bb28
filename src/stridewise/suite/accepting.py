"""Applies a baseline to one search, or records the search's failures for a new baseline.

A baseline is a user's file of failures that should not turn a run red. It groups them by cause, which is our
guess at which failures come from the same bug.
"""

import contextlib
import json
import re
import time

from stridewise.case import Case, files
from stridewise.engine.baseline import Cause, Section, key_of, size_of, small_case
from stridewise.engine.flaws import (
    Flaw,
    cause_key,
    fingerprint,
    flaws_of,
    is_no_worse,
    manner,
    resemble,
    trigger,
)
from stridewise.engine.referee import Decision, Referee
from stridewise.engine.search import SearchPlan
from stridewise.engine.shrinker import Failure, Shrinker
from stridewise.engine.verdict import MATCHED, Outcome, Verdict
from stridewise.oracle.errors import UndefinedBehavior
from stridewise.strategies.changes.simplify import single_changes
from stridewise.strategies.draw.retrying import has_an_answer

_PYTHON_WIDTH = 200
# These changes keep the steps and sizes of a Case, so a second bug in it would still show after them.
_KEEPS_THE_PROGRAM = re.compile(r"with \w+=|in float32|with # contiguous|with the data")


class _Grouper:
    """Groups failures by likely bug. It shrinks them, and tests whether the same change makes them pass."""

    def __init__(self, referee: Referee, plan: SearchPlan) -> None:
        self._referee, self._plan, self._path = referee, plan, plan.name
        self._seconds_left = plan.shrink_seconds * plan.max_failures

    def _passes(self, case: Case) -> bool:
        return has_an_answer(case) and self._referee.judge(case).outcome in MATCHED

    def plainly_has(self, cause: Cause, case: Case, flaw: Flaw) -> bool:
        """Tell, without shrinking, whether a failure belongs to `cause`, a group of failures from one bug.

        An exception belongs if its message matches the group's. A wrong result belongs if `case` has all the
        operations of the group's example Case, and one edit, such as dropping the bias, makes both pass.
        """
        if cause_key(flaw) != cause_key(cause["failure"][0]):
            return False
        if flaw["kind"].startswith(Outcome.ERROR):
            return True
        operations = {step["op"] for step in cause["case"]["steps"]}
        if cause["passes"] is None or not operations <= {step.op for step in case.steps}:
            return False
        triggers = {each for each in map(trigger, cause["passes"]) if _KEEPS_THE_PROGRAM.match(each)}
        if not triggers:
            return not cause["passes"]
        return any(
            trigger(phrase) in triggers and self._passes(other) for phrase, other in single_changes(case)
        )

    def described(self, failure: Failure) -> Cause:
        return Cause(
            failure=flaws_of(failure.verdict),
            python=[line[:_PYTHON_WIDTH] for line in str(failure.case).splitlines()],
            passes=list(failure.passes) if failure.minimal else None,
            located=failure.stage,
            found_in=self._path,
            case=json.loads(files.dumps(failure.case)),
            cases={self._path: {}},
        )

    def shrunk(self, case: Case, verdict: Verdict) -> Cause:
        """Shrink a failing Case if time is left, and return a new cause for the baseline, with that Case."""
        start, failure = time.monotonic(), Failure(case, verdict)
        seconds = min(self._plan.shrink_seconds, self._seconds_left, self._plan.deadline - start)
        if seconds > 0:
            decision = Decision(case, verdict, verdict.outcome, self._referee.attribute(case, verdict))
            failure = Shrinker(self._referee, decision).shrink(seconds)
            self._seconds_left -= time.monotonic() - start
        return self.described(failure)


class BaselineRecorder(_Grouper):
    """Accepts every failure of a search, and groups the failures by likely bug, for --update-baseline."""

    def __init__(self, referee: Referee, plan: SearchPlan) -> None:
        super().__init__(referee, plan)
        self.causes: dict[str, Cause] = {}

    def accepts(self, case: Case, verdict: Verdict) -> bool:
        flaws = flaws_of(verdict)
        cause = next((c for c in self.causes.values() if self.plainly_has(c, case, flaws[0])), None)
        if cause is None or cause["passes"] is None:
            found = self.described(Failure(case, verdict)) if cause else self.shrunk(case, verdict)
            cause = self.causes.setdefault(key_of(found), found)
            if size_of(found) < size_of(cause):
                cause.update({**found, "cases": cause["cases"]})
        says_no_more = verdict.outcome is not Outcome.MISMATCH and is_no_worse(flaws, cause["failure"])
        cause["cases"][self._path][fingerprint(case)] = [] if says_no_more else flaws
        return True


class Acceptor(_Grouper):
    """Accepts the failures that a baseline records, and those of new Cases that seem to hit the same bugs."""

    def __init__(self, referee: Referee, plan: SearchPlan, section: Section) -> None:
        super().__init__(referee, plan)
        self._section = section
        self._other_cases = set(section.other_cases.get(plan.name, "").split())
        self._small_cases = {small_case(c): c for c in section.causes if c["found_in"] == plan.name}
        self.refused: dict[str, str] = {}  # by a Case's fingerprint, why its failure was not accepted
        self.fixed: list[str] = []  # the kind and message of each cause whose small Case passes

    def worsened_small_cases(self) -> list[Case]:
        """Rerun the Cases that the baseline stores for this property. Return any that fail in a new way."""
        worsened = []
        for case, cause in self._small_cases.items():
            with contextlib.suppress(UndefinedBehavior):
                verdict = self._referee.judge(case)
                if verdict.outcome in MATCHED:
                    flaw = cause["failure"][0]
                    self.fixed.append(": ".join([flaw["kind"], *flaw["message"][:1]]))
                elif verdict.failed and not is_no_worse(flaws_of(verdict), cause["failure"]):
                    worsened.append(case)
        return worsened

    def _recorded_flaws(self, case: Case) -> list[Flaw]:
        flaws = list(self._small_cases[case]["failure"]) if case in self._small_cases else []
        for cause in self._section.causes:
            if (recorded := cause["cases"].get(self._path, {}).get(fingerprint(case))) is not None:
                flaws += recorded or cause["failure"]
        return flaws

    def _has_recorded_cause(self, case: Case, verdict: Verdict, flaws: list[Flaw]) -> bool:
        def all_flaws(cause: Cause) -> list[Flaw]:
            of_cases = (flaw for cases in cause["cases"].values() for each in cases.values() for flaw in each)
            return [*cause["failure"], *of_cases]

        alike = [cause for cause in self._section.causes if resemble(flaws, all_flaws(cause))]
        if any(self.plainly_has(cause, case, flaws[0]) for cause in alike):
            return True
        keys = {key_of(cause) for cause in alike if cause["passes"] is not None}
        if not keys:
            return False
        shrunk = self.shrunk(case, verdict)
        return shrunk["passes"] is not None and key_of(shrunk) in keys

    def _why_not(self, case: Case, verdict: Verdict) -> str | None:
        flaws = flaws_of(verdict)
        otherwise = "the failure is worse than, or other than, the one that it records"
        if recorded := self._recorded_flaws(case):
            return None if is_no_worse(flaws, recorded) else otherwise
        if recorded_manner := self._section.format_1.get(self._path, {}).get(fingerprint(case)):
            # Format 1 records only the first symptom. A stray write to an input is a second bug all the same.
            further = {other.symptom for other in verdict.further} - {verdict.symptom}
            spoils_inputs = "input contents" in further and not case.written_inputs
            return None if recorded_manner == manner(verdict) and not spoils_inputs else otherwise
        if fingerprint(case) in self._other_cases:
            return "there was no such failure when it was recorded"
        if self._has_recorded_cause(case, verdict, flaws):
            return None
        return "the failure has none of its causes"

    def accepts(self, case: Case, verdict: Verdict) -> bool:
        if reason := self._why_not(case, verdict):
            self.refused[fingerprint(case)] = reason
        return reason is None
