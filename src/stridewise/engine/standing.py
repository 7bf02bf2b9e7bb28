"""Finds out a known defect's standing: whether it is present here, and whether its cure works.

Each known defect has pinned Cases, which are saved examples that show it. It may also have a twin, which is
the nearest Case without its trigger, and must pass.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from stridewise.backends import Environment, KnownDefect
from stridewise.backends.patches import Patch
from stridewise.case import Case
from stridewise.engine.judge import judge, judge_afresh
from stridewise.engine.verdict import MATCHED, Verdict
from stridewise.engine.worker.executor import Executor

# How often a pinned Case is tried if its defect depends on the processor or on the heap.
_ERRATIC_TRIES = 6


class Status(StrEnum):
    """The result of running a known defect's pinned Cases and its twin."""

    AS_KNOWN = "fails as known"
    FIXED = "fixed"
    CHANGED = "changed"  # it fails in another way
    TWIN_FAILS = "twin fails"  # even the Case without the trigger fails, so something else is broken
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Standing:
    """Whether one known defect is present in this environment, and whether its cure can be trusted."""

    status: Status
    present: bool  # an absent defect excuses nothing
    note: str = ""  # why the pinned Cases were not run
    cure_fault: str = ""  # why its cure is not trusted
    surprise: tuple[Case, Verdict] | None = None  # a pinned Case or a twin that did not do as the entry says


def shows(defect: KnownDefect, verdict: Verdict, environment: Environment) -> bool:
    """Tell whether the verdict has one of the symptoms that the known defect lists."""
    on_gpu = environment.architecture is not None
    return verdict.failed and any(
        symptom.matches(verdict.symptom, verdict.message, verdict.origin, verdict.origin_file)
        for symptom in (*defect.symptoms, *(defect.gpu_symptoms if on_gpu else ()))
    )


def _as_expected(defect: KnownDefect, verdict: Verdict, environment: Environment) -> bool:
    """Tell whether a pinned Case failed as listed. If the defect lists no symptoms, any failure will do."""
    return shows(defect, verdict, environment) if defect.symptoms else verdict.failed


def _run_pinned(executor: Executor, defect: KnownDefect, case: Case, patches: Sequence[Patch]) -> Verdict:
    for _ in range(_ERRATIC_TRIES if defect.hardware_dependent else 1):
        verdict = judge(executor, case, patches)
        if verdict.failed:
            break
    if verdict.earlier_failures and not _as_expected(defect, verdict, executor.start()):
        return judge_afresh(executor, case, patches)
    return verdict


def _run_undisturbed(executor: Executor, case: Case, patches: Sequence[Patch]) -> Verdict:
    """Judge a Case that should pass. If it fails after other failures, retry it on a new worker."""
    verdict = judge(executor, case, patches)
    return judge_afresh(executor, case, patches) if verdict.earlier_failures else verdict


def _cure_fault(executor: Executor, cure: Patch, failing: Sequence[Case], patches: Sequence[Patch]) -> str:
    """Return why the cure cannot be trusted, or an empty string if it makes the failing Cases pass."""
    if reason := executor.misfit(cure):
        return reason
    for case in failing:
        verdict = _run_undisturbed(executor, case, [*patches, cure])
        if verdict.outcome not in MATCHED:
            return f"with it, the pinned case still gives {verdict}"
    return ""


def _examine_pinned(
    executor: Executor, defect: KnownDefect, patches: Sequence[Patch], cure: Patch | None
) -> Standing:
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
    surprises = [
        (case, verdict) for case, verdict in failing if not _as_expected(defect, verdict, environment)
    ]
    if not defect.hardware_dependent:
        surprises += passing
    if surprises:
        return Standing(Status.CHANGED, present=True, cure_fault=cure_fault, surprise=surprises[0])
    return Standing(Status.AS_KNOWN, present=True, cure_fault=cure_fault)


def examine(
    executor: Executor, defect: KnownDefect, patches: Sequence[Patch] = (), *, with_cure: bool = True
) -> Standing:
    """Run the defect's pinned Cases, its cure on those that fail, and its twin, all with `patches` on."""
    architecture = executor.start().architecture
    if not defect.can_show_on(architecture):
        return Standing(Status.NOT_RUN, present=False, note=f"it cannot show on sm_{architecture}")
    standing = _examine_pinned(executor, defect, patches, defect.cure if with_cure else None)
    for twin in defect.twin_cases() if standing.present else ():
        verdict = _run_undisturbed(executor, twin, patches)
        # Where the pinned Cases are unsupported, their twin may be so too.
        if verdict.failed or (verdict.outcome not in MATCHED and standing.status is not Status.NOT_RUN):
            return replace(standing, status=Status.TWIN_FAILS, present=False, surprise=(twin, verdict))
    return standing


class Standings:
    """Holds a backend's known defects, and examines each one the first time that it is asked about."""

    def __init__(self, executor: Executor, defects: Sequence[KnownDefect]) -> None:
        self.defects: list[KnownDefect] = []
        self.explained: Counter[str] = Counter()  # the failures put down to each id by experiment
        # By `Verdict.signature`, the defects that together explained the last such failure.
        self.last_needed: dict[tuple[str, ...], tuple[KnownDefect, ...]] = {}
        # The following are keyed by `id(defect)`, since two entries can have the same `defect.id`.
        self._examiners: dict[int, Executor] = {}
        self._examined: dict[int, Standing] = {}
        self._with_cure: set[int] = set()
        self._fits: dict[int, bool] = {}
        self.add(defects, executor)

    def add(self, defects: Sequence[KnownDefect], examiner: Executor) -> None:
        """Add further known defects, whose pinned Cases will run on `examiner`."""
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

    def has_fitting_cure(self, defect: KnownDefect) -> bool:
        """Tell whether the defect's cure can be applied to this version of the framework. No Case is run."""
        key = id(defect)
        if key not in self._fits:
            self._fits[key] = defect.cure is not None and not self._examiners[key].misfit(defect.cure)
        return self._fits[key]

    def is_curable(self, defect: KnownDefect) -> bool:
        """Is the defect present here, and its cure trusted?"""
        return bool(defect.cure) and self.of(defect).present and not self.of(defect).cure_fault

    def may_be_curable(self, defect: KnownDefect) -> bool:
        """Like `is_curable`, but assume that a cure works until its defect has been examined."""
        return self.is_curable(defect) if id(defect) in self._with_cure else bool(defect.cure)
