"""Finds out a known defect's standing: whether it is present here, and whether its cure works.

Each known defect has pinned Cases, which are saved examples that show it. It may also have a twin, which is
the nearest Case without its trigger, and must pass.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial

from stridewise.backends import Environment, KnownDefect
from stridewise.backends.patches import Patch
from stridewise.case import Case
from stridewise.engine.judge import judge_afresh, judge_leading, judge_thoroughly
from stridewise.engine.memory import DefectCache, Value
from stridewise.engine.verdict import MATCHED, Verdict
from stridewise.engine.worker.executor import Executor

# How often a pinned Case is tried if its defect depends on the processor or on the heap.
_ERRATIC_TRIES = 6


class Status(StrEnum):
    """The result of running a known defect's pinned Cases and twin, such as "fixed" if all passed."""

    AS_KNOWN = "fails as known"
    FIXED = "fixed"
    CHANGED = "changed"  # it fails in another way
    TWIN_FAILS = "twin fails"  # even the Case without the trigger fails, so something else is broken
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Standing:
    """The result of checking one known defect: whether it is present, and which pinned Cases fail."""

    status: Status
    present: bool  # an absent defect excuses nothing
    note: str = ""  # why the pinned Cases were not run
    failing: tuple[Case, ...] = ()  # the pinned Cases that fail here, and that its cure must repair
    surprise: tuple[Case, Verdict] | None = None  # a pinned Case or a twin that did not do as the entry says
    is_remembered: bool = field(default=False, compare=False)  # an earlier run found this


def shows(defect: KnownDefect, verdict: Verdict, environment: Environment) -> bool:
    """Tell whether the verdict has one of the symptoms that the known defect lists."""
    on_gpu = environment.architecture is not None
    return verdict.failed and any(
        symptom.matches(verdict.symptom, verdict.message, verdict.origin, verdict.origin_file)
        for symptom in (*defect.symptoms, *(defect.gpu_symptoms if on_gpu else ()))
    )


def _as_expected(defect: KnownDefect, verdict: Verdict, environment: Environment) -> bool:
    """Tell whether the verdict has one of the defect's symptoms. If it lists none, any failure counts."""
    return shows(defect, verdict, environment) if defect.symptoms else verdict.failed


def _run_pinned(executor: Executor, defect: KnownDefect, case: Case, patches: Sequence[Patch]) -> Verdict:
    verdict = judge_thoroughly(executor, case, patches, _ERRATIC_TRIES if defect.hardware_dependent else 1)
    if verdict.earlier_failures and not _as_expected(defect, verdict, executor.start()):
        return judge_afresh(executor, case, patches)
    return verdict


def _run_undisturbed(executor: Executor, case: Case, patches: Sequence[Patch]) -> Verdict:
    """Judge a Case that should pass. If it fails on a worker that had failures before, retry on a new one."""
    verdict = judge_thoroughly(executor, case, patches)
    return judge_afresh(executor, case, patches) if verdict.earlier_failures else verdict


def _cure_fault(cure: Patch, failing: Sequence[Case], executor: Executor, patches: Sequence[Patch]) -> str:
    """Return why the cure cannot be trusted, or an empty string if it makes the failing Cases pass."""
    for case in failing:
        verdict = _run_undisturbed(executor, case, [*patches, cure])
        if verdict.outcome not in MATCHED:
            return f"with it, the pinned case still gives {verdict}"
    return ""


def _examine_pinned(executor: Executor, defect: KnownDefect, patches: Sequence[Patch]) -> Standing:
    environment = executor.start()
    if defect.emulator_only and not environment.emulated:
        note = "only the emulator sees it: run with --emulate"
        return Standing(Status.NOT_RUN, present=defect.seen_on(environment.versions), note=note)
    runs = [(case, _run_pinned(executor, defect, case, patches)) for case in defect.pinned_cases()]
    failing = {case: verdict for case, verdict in runs if verdict.failed}
    passing = [(case, verdict) for case, verdict in runs if verdict.outcome in MATCHED]
    if passing and not failing:
        return Standing(Status.FIXED, present=False, surprise=passing[0])
    if not failing:
        note = runs[0][1].message if runs else "it has no pinned case"
        return Standing(Status.NOT_RUN, present=True, note=note)
    surprises = [run for run in failing.items() if not _as_expected(defect, run[1], environment)]
    if defect.hardware_dependent:
        executor.restart()  # it may have damaged the heap
    else:
        surprises += passing
    status = Status.CHANGED if surprises else Status.AS_KNOWN
    return Standing(status, present=True, failing=tuple(failing), surprise=next(iter(surprises), None))


def _is_right_in_a_batch(executor: Executor, defect: KnownDefect, patches: Sequence[Patch]) -> bool:
    """Tell whether the defect's twins pass and its pinned Cases fail as recorded, all run in one batch."""
    twins, pinned = defect.twin_cases(), defect.pinned_cases()
    cases = [*twins, *pinned]
    if not (pinned and 1 < len(cases) <= executor.backend.batch_size) or defect.may_damage_the_heap:
        return False
    verdicts = judge_leading(executor, cases, patches)
    return (
        len(verdicts) == len(cases)
        and all(verdict.outcome in MATCHED for verdict in verdicts[: len(twins)])
        and all(_as_expected(defect, verdict, executor.start()) for verdict in verdicts[len(twins) :])
    )


def _examine(defect: KnownDefect, executor: Executor, patches: Sequence[Patch]) -> Standing:
    """Find out whether the defect is present, by running its pinned Cases and twins with `patches` on."""
    architecture = executor.start().architecture
    if not defect.can_show_on(architecture):
        return Standing(Status.NOT_RUN, present=False, note=f"it cannot show on sm_{architecture}")
    if _is_right_in_a_batch(executor, defect, patches):
        return Standing(Status.AS_KNOWN, present=True, failing=tuple(defect.pinned_cases()))
    standing = _examine_pinned(executor, defect, patches)
    if not standing.present:
        return standing
    for twin in defect.twin_cases():
        verdict = _run_undisturbed(executor, twin, patches)
        # Where the pinned Cases are unsupported, their twin may be so too.
        if verdict.failed or (verdict.outcome not in MATCHED and standing.status is not Status.NOT_RUN):
            return replace(standing, status=Status.TWIN_FAILS, present=False, surprise=(twin, verdict))
    return standing


@dataclass
class _Examination:
    """Stores what is known so far of one defect's presence and cure, and the worker that tests them."""

    executor: Executor
    cache: DefectCache | None
    number: int  # its place among the backend's defects
    standing: Standing | None = None
    misfit: str | None = None
    cure_fault: str | None = None


class Standings:
    """Holds a backend's known defects, and tests on demand whether each is present and its cure works."""

    def __init__(
        self, executor: Executor, defects: Sequence[KnownDefect], memory: DefectCache | None = None
    ) -> None:
        self.defects: list[KnownDefect] = []
        self.explained: Counter[str] = Counter()  # the failures put down to each id by experiment
        self.suspected: Counter[str] = Counter()  # the failures that each id could have caused
        # By `Verdict.signature`, the defects that together explained the last such failure.
        self.last_needed: dict[tuple[str, ...], tuple[KnownDefect, ...]] = {}
        # It is keyed by `id(defect)`, since two entries can have the same `defect.id`.
        self._examinations: dict[int, _Examination] = {}
        self.add(defects, executor, memory)

    def add(
        self, defects: Sequence[KnownDefect], examiner: Executor, memory: DefectCache | None = None
    ) -> None:
        """Add known defects. The worker `examiner` will test if they are present; `memory` caches that."""
        self.defects += defects
        for number, defect in enumerate(defects):
            self._examinations[id(defect)] = _Examination(examiner, memory, number)

    def _question(self, topic: str, defect: KnownDefect) -> str:
        """Return the key under which a check of this defect is cached. `topic` names the kind of check."""
        cases = [[case.digest for case in each] for each in (defect.pinned_cases(), defect.twin_cases())]
        return repr([topic, self._examinations[id(defect)].number, defect.id, defect.symptoms, cases])

    def _ask(
        self, topic: str, defect: KnownDefect, find: Callable[[Executor, list[Patch]], Value], usual: Value
    ) -> Value:
        """Return whether a defect is present or its cure works (the `topic`), from the cache or from `find`.

        `find` gets a worker and the cures of defects that hide this one. `usual` is the expected result.
        """
        own = self._examinations[id(defect)]
        in_the_way = [other for other in self.defects if other.id in defect.hidden_by]
        cures = [other.cure for other in in_the_way if other.cure and self.is_curable(other)]
        search = partial(find, own.executor, cures)
        return own.cache.answer(self._question(topic, defect), search, usual) if own.cache else search()

    def of(self, defect: KnownDefect) -> Standing:
        own = self._examinations[id(defect)]
        if own.standing is None:
            usual = Standing(Status.AS_KNOWN, True, failing=tuple(defect.pinned_cases()), is_remembered=True)
            own.standing = self._ask("standing", defect, partial(_examine, defect), usual)
        return own.standing

    def is_present(self, defect: KnownDefect) -> bool:
        return self.of(defect).present

    def _misfit(self, defect: KnownDefect) -> str:
        own = self._examinations[id(defect)]
        if defect.cure and own.misfit is None:
            own.misfit = own.executor.misfit(defect.cure) or ""
        return own.misfit or ""

    def has_fitting_cure(self, defect: KnownDefect) -> bool:
        """Tell whether the defect's cure can be applied to this version of the framework. No Case is run."""
        return defect.cure is not None and not self._misfit(defect)

    def cure_fault(self, defect: KnownDefect) -> str:
        """Return why the defect's cure cannot be trusted, or an empty string. This may run the cure."""
        own = self._examinations[id(defect)]
        if defect.cure and not self._misfit(defect) and own.cure_fault is None:
            find = partial(_cure_fault, defect.cure, self.of(defect).failing)
            own.cure_fault = self._ask("cure", defect, find, "")
        return own.misfit or own.cure_fault or ""

    def cure_fault_so_far(self, defect: KnownDefect) -> str:
        """Return why the defect's cure is already known not to work, or "". No Case is run to find out."""
        own = self._examinations[id(defect)]
        shared = own.cache and own.cache.of_this_run(self._question("cure", defect))
        return self._misfit(defect) or shared or own.cure_fault or ""

    def is_curable(self, defect: KnownDefect) -> bool:
        """Tell whether the installed framework has the defect, and its cure repairs its pinned Cases."""
        return self.has_fitting_cure(defect) and self.is_present(defect) and not self.cure_fault(defect)

    def may_be_curable(self, defect: KnownDefect) -> bool:
        """Tell whether the cure can be applied, and no check so far found it broken or the defect absent."""
        own = self._examinations[id(defect)]
        is_absent = own.standing is not None and not own.standing.present
        return self.has_fitting_cure(defect) and not is_absent and not own.cure_fault
