"""Finds out whether a known defect is present in this environment, and whether its cure works here."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from stridewise.backends import KnownDefect
from stridewise.backends.patches import Patch
from stridewise.case import Case
from stridewise.judging.judge import judge, judge_afresh
from stridewise.verdict import MATCHED, Verdict
from stridewise.worker.executor import Executor

# For a defect that depends on the processor or on the heap.
_ERRATIC_TRIES = 6


class Status(StrEnum):
    """What became of an entry's pinned Cases."""

    AS_KNOWN = "fails as known"
    FIXED = "fixed"
    CHANGED = "changed"  # it fails in another way
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Standing:
    status: Status
    present: bool  # an absent defect excuses nothing
    note: str = ""  # why the pinned Cases were not run
    cure_fault: str = ""  # why its cure is not trusted
    surprise: tuple[Case, Verdict] | None = None  # a pinned Case that did not do as the entry says


def shows(defect: KnownDefect, verdict: Verdict) -> bool:
    """Is this failure one of the entry's symptoms?"""
    return verdict.failed and any(
        symptom.matches(verdict.symptom, verdict.message, verdict.origin) for symptom in defect.symptoms
    )


def _as_expected(defect: KnownDefect, verdict: Verdict) -> bool:
    """An entry that rests on a cure need not list symptoms."""
    return shows(defect, verdict) if defect.symptoms else verdict.failed


def _run_pinned(executor: Executor, defect: KnownDefect, case: Case, patches: Sequence[Patch]) -> Verdict:
    for _ in range(_ERRATIC_TRIES if defect.hardware_dependent else 1):
        verdict = judge(executor, case, patches)
        if verdict.failed:
            break
    if verdict.earlier_failures and not _as_expected(defect, verdict):
        return judge_afresh(executor, case, patches)
    return verdict


def _cure_fault(executor: Executor, cure: Patch, failing: Sequence[Case], patches: Sequence[Patch]) -> str:
    """Why the cure cannot be trusted; empty if it can be applied, and makes the failing Cases pass."""
    if reason := executor.misfit(cure):
        return reason
    for case in failing:
        verdict = judge(executor, case, [*patches, cure])
        if verdict.earlier_failures:
            verdict = judge_afresh(executor, case, [*patches, cure])
        if verdict.outcome not in MATCHED:
            return f"with it, the pinned case still gives {verdict}"
    return ""


def examine(
    executor: Executor, defect: KnownDefect, patches: Sequence[Patch] = (), *, with_cure: bool = True
) -> Standing:
    """Run the entry's pinned Cases, and then its cure on those that fail. `patches` stay on throughout."""
    cure = defect.cure if with_cure else None
    environment = executor.start()
    if defect.emulator_only and not environment.emulated:
        return Standing(
            Status.NOT_RUN,
            present=defect.seen_on(environment.versions),
            note="only the emulator sees it: run with --emulate",
            cure_fault=_cure_fault(executor, cure, (), patches) if cure else "",
        )
    runs = [(case, _run_pinned(executor, defect, case, patches)) for case in defect.pinned_cases()]
    failing = [(case, verdict) for case, verdict in runs if verdict.failed]
    passing = [(case, verdict) for case, verdict in runs if verdict.outcome in MATCHED]
    if passing and not failing:
        return Standing(Status.FIXED, present=False, surprise=passing[0])
    if defect.hardware_dependent:
        executor.restart()  # it may have damaged the heap
    cure_fault = _cure_fault(executor, cure, [case for case, _ in failing], patches) if cure else ""
    if not failing:
        note = runs[0][1].message if runs else "it has no pinned case"
        return Standing(Status.NOT_RUN, present=True, note=note, cure_fault=cure_fault)
    surprises = [(case, verdict) for case, verdict in failing if not _as_expected(defect, verdict)]
    if not defect.hardware_dependent:
        surprises += passing
    if surprises:
        return Standing(Status.CHANGED, present=True, cure_fault=cure_fault, surprise=surprises[0])
    return Standing(Status.AS_KNOWN, present=True, cure_fault=cure_fault)


class Standings:
    """The standing of each of a backend's known defects, examined when it is first asked for."""

    def __init__(self, executor: Executor, defects: Sequence[KnownDefect]) -> None:
        self.defects: list[KnownDefect] = []
        self.explained: Counter[str] = Counter()  # the failures put down to each id by experiment
        # All by the entry's identity, since ids can repeat.
        self._examiners: dict[int, Executor] = {}
        self._examined: dict[int, Standing] = {}
        self._with_cure: set[int] = set()
        self.add(defects, executor)

    def add(self, defects: Sequence[KnownDefect], examiner: Executor) -> None:
        """Take further entries, whose pinned Cases the `examiner` runs."""
        self.defects += defects
        self._examiners.update(dict.fromkeys(map(id, defects), examiner))

    def _examine(self, defect: KnownDefect, *, with_cure: bool) -> Standing:
        key = id(defect)
        if key not in self._examined or (with_cure and key not in self._with_cure):
            in_the_way = [other for other in self.defects if other.id in defect.hidden_by]
            patches = [other.cure for other in in_the_way if other.cure and self.is_curable(other)]
            self._examined[key] = examine(self._examiners[key], defect, patches, with_cure=with_cure)
            if with_cure or not defect.cure:
                self._with_cure.add(key)
        return self._examined[key]

    def of(self, defect: KnownDefect) -> Standing:
        return self._examine(defect, with_cure=True)

    def is_present(self, defect: KnownDefect) -> bool:
        return self._examine(defect, with_cure=False).present

    def is_curable(self, defect: KnownDefect) -> bool:
        """Is the defect present here, and its cure trusted?"""
        return bool(defect.cure) and self.of(defect).present and not self.of(defect).cure_fault

    def may_be_curable(self, defect: KnownDefect) -> bool:
        """As `is_curable`, but an entry that has not been examined yet gets the benefit of the doubt."""
        return self.is_curable(defect) if id(defect) in self._with_cure else bool(defect.cure)
