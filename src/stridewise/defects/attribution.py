"""Puts a failure down to known defects, by experiment where that is possible."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from stridewise.backends import KnownDefect
from stridewise.backends.patches import Patch
from stridewise.case import Case
from stridewise.defects.equivalence import is_equivalent
from stridewise.defects.standing import Standings, shows
from stridewise.judging.judge import judge
from stridewise.verdict import ADAPTER_LIMIT, MATCHED, Outcome, Verdict
from stridewise.worker.executor import Executor

Defects = tuple[KnownDefect, ...]

# These say that a result is wrong, and nothing about why.
_SILENT_SYMPTOMS = ("values", "input contents", "shape", "dtype", "aliasing", "strides")
_ERRATIC_TRIES = 5


class Evidence(StrEnum):
    CURE = "cure"  # the Case passes once that cause is repaired in the framework
    DETOUR = "detour"  # an equivalent Case without the trigger passes
    SIGNATURE = "signature"  # the refusal or crash, its origin and a condition on the Case match
    GUESS = "guess"  # a predicate and the symptom match, which proves nothing


@dataclass(frozen=True)
class Attribution:
    """The defects that explain a failure; none if it is new."""

    defects: Defects = ()
    evidence: Evidence | None = None
    cures_tried: Defects = ()  # for a new failure: it remains with these cured
    took_experiments: bool = False  # for a new failure

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(defect.id for defect in self.defects))


def cures_of(defects: Sequence[KnownDefect]) -> list[Patch]:
    return list(dict.fromkeys(defect.cure for defect in defects if defect.cure))


def _needed(candidates: Defects, suffice: Callable[[Defects], bool], kept: Defects = ()) -> Defects:
    """Those of the candidates that matter, found by halving. With `kept`, all of them together suffice."""
    if len(candidates) <= 1:
        return candidates
    first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
    for half in (first, second):
        if suffice(kept + half):
            return _needed(half, suffice, kept)
    of_first = _needed(first, suffice, kept + second)
    return of_first + _needed(second, suffice, kept + of_first)


def _is_signature(defect: KnownDefect, verdict: Verdict) -> bool:
    """Does the failure say enough about its own cause to be recognised without an experiment?"""
    if verdict.outcome is not Outcome.MISMATCH:
        return True
    return defect.kind != "wrong result" and verdict.symptom not in _SILENT_SYMPTOMS


class Inquiry:
    """The experiments on one failure."""

    def __init__(
        self, executor: Executor, standings: Standings, cured: Defects, case: Case, *, afresh: bool = False
    ) -> None:
        """The `cured` defects were cured when it failed. With `afresh`, each run gets a fresh worker."""
        self._executor, self._standings, self._cured = executor, standings, cured
        self._case, self._afresh = case, afresh
        self._defects = [defect for defect in standings.defects if defect not in cured]
        self._has_experimented = False

    def _run(self, cured: Defects, case: Case) -> Verdict:
        self._has_experimented = True
        if self._afresh:
            self._executor.restart()
        return judge(self._executor, case, cures_of(self._cured + cured))

    def _by_signature(self, verdict: Verdict) -> Attribution | None:
        for defect in self._defects:
            matches = _is_signature(defect, verdict) and shows(defect, verdict) and defect.applies(self._case)
            if matches and self._standings.is_present(defect):
                return Attribution((defect,), Evidence.SIGNATURE)
        return None

    def _by_guess(self, verdict: Verdict) -> Attribution | None:
        for defect in self._defects:
            if not (shows(defect, verdict) and defect.applies(self._case)):
                continue
            # An experiment would have proved it, unless the failure comes and goes.
            provable = not defect.hardware_dependent and (defect.detour or self._standings.is_curable(defect))
            if not provable and self._standings.is_present(defect):
                return Attribution((defect,), Evidence.GUESS)
        return None

    def _candidates(self) -> Defects:
        """The entries whose cure or detour is worth a run.

        A failure that comes and goes would pass with any cure, so it must first fail again without one.
        """
        candidates = tuple(
            defect
            for defect in self._defects
            if (defect.detour or self._standings.may_be_curable(defect)) and defect.worth_trying(self._case)
        )
        if not (candidates and any(d.cure or self._detour_of(d) for d in candidates)):
            return ()
        if not self._passes_without(()):
            return candidates
        erratic = tuple(d for d in candidates if d.hardware_dependent or d.emulator_only)
        recurs = erratic and not all(self._passes_without(()) for _ in range(_ERRATIC_TRIES))
        return erratic if recurs else ()

    def _detour_of(self, defect: KnownDefect, case: Case | None = None) -> Case | None:
        """The entry's detour around the Case, or around an earlier detour, if the oracle confirms it."""
        case = case or self._case
        detour = defect.detour(case) if defect.detour else None
        return detour if detour and detour != case and is_equivalent(self._case, detour) else None

    def _run_without(self, defects: Defects) -> Verdict:
        """The verdict once these defects are cured or, where they have no cure, avoided."""
        case = self._case
        curable = tuple(filter(self._standings.may_be_curable, defects))
        for defect in defects:
            if defect not in curable:
                case = self._detour_of(defect, case) or case
        return self._run(curable, case)

    def _passes_without(self, defects: Defects) -> bool:
        return self._run_without(defects).outcome in MATCHED

    def _by_experiment(self, candidates: Defects) -> Attribution:
        """Try all cures together, then the detours on top of them, and narrow down whichever helps."""
        curable = tuple(filter(self._standings.may_be_curable, candidates))
        avoidable = tuple(d for d in candidates if d not in curable and self._detour_of(d))
        needed: Defects = ()
        remaining: list[Verdict] = []
        rounds = [curable] if curable else []
        if avoidable:
            rounds.append(avoidable + curable)
        for tried in rounds:
            verdict = self._run_without(tried)
            if verdict.outcome in MATCHED:
                needed = _needed(tried, self._passes_without)
                break
            remaining.append(verdict)
        # Checking a cure costs two runs, so it waits until the cure matters, or may have done harm.
        has_done_harm = not needed and any(verdict.outcome is Outcome.ERROR for verdict in remaining)
        relied_on = curable if has_done_harm else needed
        absent = [defect for defect in relied_on if not self._standings.is_present(defect)]
        untrusted = [d for d in relied_on if d in curable and not self._standings.is_curable(d)]
        if absent or untrusted:
            return self._by_experiment(tuple(defect for defect in candidates if defect not in absent))
        if needed:
            by_cures = all(defect in curable for defect in needed)
            return Attribution(needed, Evidence.CURE if by_cures else Evidence.DETOUR)
        # An experiment can lead on to a known refusal or crash, behind which no result can be seen.
        for verdict in remaining:
            if behind := self._by_signature(verdict):
                return Attribution(behind.defects, Evidence.GUESS)
        return Attribution(cures_tried=curable, took_experiments=self._has_experimented)

    def attribute(self, verdict: Verdict) -> Attribution:
        if recognised := self._by_signature(verdict):
            return recognised
        # A hang costs a whole timeout for each experiment, and a limit of ours is no defect of theirs.
        if verdict.outcome is Outcome.TIMEOUT or verdict.symptom == ADAPTER_LIMIT:
            return Attribution()
        tried = self._by_experiment(self._candidates())
        return tried if tried.defects else self._by_guess(verdict) or tried
