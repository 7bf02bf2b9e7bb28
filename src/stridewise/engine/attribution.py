"""Finds out which known defects explain a failure, where possible by rerunning the Case without them.

A cure is a patch that repairs one defect in the framework. A detour is an equivalent Case that avoids the
defect's trigger. If the Case passes with either, that defect was the cause. An exception or a crash can also
be recognised by its signature: its type, its message, and the function that raised it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from stridewise.backends import Environment, KnownDefect
from stridewise.backends.patches import Patch, unchanged
from stridewise.case import Case
from stridewise.engine.equivalence import is_equivalent
from stridewise.engine.judge import judge_thoroughly
from stridewise.engine.standing import Standings, shows
from stridewise.engine.verdict import ADAPTER_LIMIT, MATCHED, Outcome, Verdict
from stridewise.engine.worker.executor import Executor

Defects = tuple[KnownDefect, ...]

# These symptoms say that a result is wrong, but nothing about the cause.
_SILENT_SYMPTOMS = ("values", "input contents", "shape", "dtype", "aliasing", "strides")
_STATIC_SYMPTOMS = ("shape", "dtype")  # a race cannot cause these, so one rerun confirms them
_CONTROL_RUNS, _ERRATIC_CONTROL_RUNS = 2, 6
_MAX_GUESSES = 3  # how many cures are tried alone before all are tried together
_PRIOR_SUSPICIONS = 3  # a defect's likeness to a failure weighs as much as this many earlier failures


class Evidence(StrEnum):
    CURE = "cure"  # the Case passes once that cause is repaired in the framework
    DETOUR = "detour"  # an equivalent Case without the trigger passes
    SIGNATURE = "signature"  # the refusal or crash, its origin and a condition on the Case match
    PINNED = "pinned"  # it is one of the entry's pinned Cases
    # A user's own entry merely states that such Cases are wrong. Built-in entries never do that.
    DECLARED = "declared"


@dataclass(frozen=True)
class Attribution:
    """The known defects that explain a failure, and the evidence for that. A new failure has none."""

    defects: Defects = ()
    evidence: Evidence | None = None
    cures_tried: Defects = ()  # a new failure still shows when these defects are cured
    took_experiments: bool = False  # whether Cases were rerun to explain a new failure

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(defect.id for defect in self.defects))


def is_erratic(defect: KnownDefect, environment: Environment) -> bool:
    """Tell whether the defect may show in one run and not in the next, or show in different ways."""
    strays_on_a_gpu = bool(defect.gpu_symptoms) and environment.architecture is not None
    return defect.hardware_dependent or defect.emulator_only or strays_on_a_gpu


def cures_of(defects: Sequence[KnownDefect]) -> list[Patch]:
    return list(dict.fromkeys(defect.cure for defect in defects if defect.cure))


def needed_among(candidates: Defects, suffice: Callable[[Defects], bool], kept: Defects = ()) -> Defects:
    """Narrow `candidates` down to the defects that are needed, by trying half of them at a time.

    `suffice` tells whether a set of defects is enough, for example whether curing them makes a Case pass. It
    must be true of all the candidates together. The defects in `kept` are added to every set that is tried.
    """
    if len(candidates) <= 1:
        return candidates
    first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
    for half in (first, second):
        if suffice(kept + half):
            return needed_among(half, suffice, kept)
    of_first = needed_among(first, suffice, kept + second)
    return of_first + needed_among(second, suffice, kept + of_first)


def _traits(case: Case) -> set[str]:
    """Return the names of the Case's operations and options, for measuring how alike two Cases are."""
    return {*(step.op.removesuffix("_") for step in case.steps), *case.options}


def _is_signature(defect: KnownDefect, verdict: Verdict) -> bool:
    """Tell whether a failure is specific enough to identify the defect: exceptions are, wrong values not."""
    if verdict.outcome is not Outcome.MISMATCH:
        return True
    return defect.kind != "wrong result" and verdict.symptom not in _SILENT_SYMPTOMS


@dataclass
class Inquiry:
    """Finds the known defects behind one failure, mostly by rerunning its Case with cures or detours."""

    executor: Executor
    standings: Standings
    cured: Defects  # the defects whose cures were on when the Case failed
    case: Case
    verdict: Verdict
    afresh: bool = False  # whether each rerun gets a new worker

    def __post_init__(self) -> None:
        self._defects = [defect for defect in self.standings.defects if defect not in self.cured]
        self._has_experimented = False
        # How often the unchanged Case was compiled anew and failed as it did at first.
        self._recurrences = int(self.verdict.has_recurred)

    def _shows(self, defect: KnownDefect, verdict: Verdict) -> bool:
        return shows(defect, verdict, self.executor.start())

    def _recognised(self, verdict: Verdict) -> Iterator[KnownDefect]:
        """Yield the defects, present or not, whose signature fits the failure and condition fits the Case."""
        for defect in self._defects:
            if _is_signature(defect, verdict) and self._shows(defect, verdict) and defect.applies(self.case):
                yield defect

    def by_signature(self, verdict: Verdict) -> Attribution | None:
        """Return a present defect that has the failure's signature but no usable cure, or None."""
        for defect in self._recognised(verdict):
            if not self.standings.has_fitting_cure(defect) and self.standings.is_present(defect):
                return Attribution((defect,), Evidence.SIGNATURE)
        return None

    def _by_signature_and_cure(self) -> Attribution | None:
        """Return a defect that has the failure's signature and whose cure makes the Case pass, or None.

        A matching signature rules out a chance failure, so the Case is not rerun without the cure.
        """
        for defect in filter(self.standings.is_curable, self._recognised(self.verdict)):
            if self._passes_without((defect,)):
                return Attribution((defect,), Evidence.CURE)
        return None

    def _without_evidence(self) -> Attribution | None:
        """Return a defect with neither a cure nor a detour that explains the failure, or None.

        No rerun can confirm such a defect, so the failing Case must be one of its pinned Cases. A user's own
        defect may instead be marked as explaining every Case that meets its condition.
        """
        standings = self.standings
        for defect in self._defects:
            if not self._shows(defect, self.verdict) or defect.detour or standings.has_fitting_cure(defect):
                continue
            if defect.evidence == Evidence.DECLARED and defect.applies(self.case):
                evidence = Evidence.DECLARED
            elif self.case in defect.pinned_cases():
                evidence = Evidence.PINNED
            else:
                continue
            if standings.is_present(defect):
                return Attribution((defect,), evidence)
        return None

    def _detour_of(self, defect: KnownDefect, case: Case) -> Case | None:
        """Return the defect's detour for `case`, or None unless the oracle confirms that it is equivalent."""
        detour = defect.detour(case) if defect.detour else None
        if not detour or detour == case or not is_equivalent(self.case, detour):
            return None
        # A detour that drops the first call also avoids every fault in the reuse of a compiled graph.
        drops_first_call = self.case.first_call is not None and detour.first_call is None
        return None if drops_first_call and self._needs_first_call else detour

    @cached_property
    def _needs_first_call(self) -> bool:
        return not self._run(replace(self.case, first_call=None), [unchanged]).failed

    def _run(self, case: Case, patches: Sequence[Patch]) -> Verdict:
        self._has_experimented = True
        if self.afresh:
            self.executor.restart()
        verdict = judge_thoroughly(self.executor, case, [*cures_of(self.cured), *patches])
        if case == self.case and verdict.signature == self.verdict.signature:
            self._recurrences += 1
        return verdict

    def _in_order(self, defects: Defects) -> Defects:
        """Sort defects as the backend lists them, so that their cures are always applied in one order."""
        return tuple(defect for defect in self._defects if any(defect is each for each in defects))

    def _run_without(self, defects: Defects) -> Verdict:
        """Rerun the failing Case with these defects cured, or avoided by a detour if they have no cure."""
        case, defects = self.case, self._in_order(defects)
        curable = tuple(filter(self.standings.may_be_curable, defects))
        for defect in defects:
            if defect not in curable:
                case = self._detour_of(defect, case) or case
        return self._run(case, cures_of(curable))

    def _passes_without(self, defects: Defects) -> bool:
        return self._run_without(defects).outcome in MATCHED

    def _fails_again(self, suspects: Defects) -> bool:
        """Tell whether the Case fails again when it is recompiled without curing the defects in `suspects`.

        If it does not, the failure came by chance, and any cure would have seemed to help. An earlier rerun
        that failed in the same way counts too, even if some cures were on.
        """
        if any(is_erratic(defect, self.executor.start()) for defect in suspects):
            runs = (self._run(self.case, [unchanged]) for _ in range(_ERRATIC_CONTROL_RUNS))
            return self._recurrences > 0 or any(run.failed for run in runs)
        wanted = 1 if self.verdict.symptom in _STATIC_SYMPTOMS else _CONTROL_RUNS
        runs = (self._run(self.case, [unchanged]) for _ in range(wanted - self._recurrences))
        return all(run.signature == self.verdict.signature for run in runs)

    def _likelihood(self, defect: KnownDefect) -> tuple[bool, float]:
        """Return a sort key that is higher the likelier it is that the defect is behind this failure.

        Defects that list the failure's symptom rank highest. Next counts how often a defect explained the
        earlier failures it was suspected of, and how like the failing Case its pinned Cases are.
        """
        traits = _traits(self.case)
        likeness = max(
            (len(own & traits) / (len(own) or 1) for own in map(_traits, defect.pinned_cases())), default=0
        )
        explained, suspected = self.standings.explained[defect.id], self.standings.suspected[defect.id]
        return self._shows(defect, self.verdict), (explained + likeness) / (suspected + _PRIOR_SUSPICIONS)

    def _rounds(self, curable: Defects, avoidable: Defects) -> list[Defects]:
        """Return the sets of defects to cure or avoid, one set for each rerun of the failing Case.

        Small guesses come first: the set that explained the last similar failure, then a few likely defects,
        each alone. Then come all the `curable` defects, all those `avoidable` by a detour, and both together.
        """
        last = self.standings.last_needed.get(self.verdict.signature, ())
        rounds = [last] if 1 < len(last) < len(curable) and all(each in curable for each in last) else []
        rounds += [(defect,) for defect in curable[: min(len(curable) // 2, _MAX_GUESSES)]]
        rounds += [curable, avoidable, avoidable + curable]
        return [tried for number, tried in enumerate(rounds) if tried and tried not in rounds[:number]]

    def _experiment(self, curable: Defects, avoidable: Defects) -> tuple[Defects, list[Verdict]]:
        """Rerun the Case with defects cured or avoided by detours, to find which of them cause its failure.

        Returns those defects and an empty list, or else no defects and the verdicts of the fully cured runs.
        """
        still_failing = []
        for tried in self._rounds(curable, avoidable):
            verdict = self._run_without(tried)
            if verdict.outcome in MATCHED:
                return needed_among(tried, self._passes_without), []
            if all(defect in tried for defect in curable):
                still_failing.append(verdict)
        # One cure can run into another fault, and so hide that a second cure suffices.
        if len(curable) > 1 and all(map(self._is_another_new_failure, still_failing)):
            for defect in curable:
                if self._passes_without((defect,)):
                    return (defect,), []
        return (), still_failing

    def _is_another_new_failure(self, verdict: Verdict) -> bool:
        return verdict.signature != self.verdict.signature and not self.by_signature(verdict)

    def _leading_to_a_refusal(self, curable: Defects) -> KnownDefect | None:
        """Return the defect to blame when curing all of `curable` only turns a failure into a known error.

        That is the first whose signature matches the original failure. Otherwise it is one whose cure may
        cause refusals, if curing just the others leaves an unexplained failure. Otherwise it is None.
        """
        if recognised := [defect for defect in self._recognised(self.verdict) if defect in curable]:
            return recognised[0]
        for defect in (defect for defect in curable if defect.cure_may_refuse):
            others = tuple(other for other in curable if other is not defect)
            verdict = self._run_without(others)
            if verdict.failed and not self.by_signature(verdict):
                return defect
        return None

    def _by_experiment(self, candidates: Defects) -> Attribution:
        standings = self.standings
        curable = tuple(filter(standings.may_be_curable, candidates))
        avoidable = tuple(d for d in candidates if d not in curable and self._detour_of(d, self.case))
        needed, still_failing = self._experiment(curable, avoidable)

        # Checking that a defect is present costs runs, so only those that the result depends on are
        # checked. If the Case still fails, that is all of them: a needless cure may itself be the cause.
        relied_on = needed or curable + avoidable
        absent = [defect for defect in relied_on if not standings.is_present(defect)]
        untrusted = [defect for defect in relied_on if defect in curable and not standings.is_curable(defect)]
        if absent or untrusted:
            return self._by_experiment(tuple(defect for defect in candidates if defect not in absent))

        if needed and self._fails_again(needed):
            standings.explained.update(defect.id for defect in needed)
            standings.last_needed[self.verdict.signature] = needed
            by_cures = all(defect in curable for defect in needed)
            return Attribution(self._in_order(needed), Evidence.CURE if by_cures else Evidence.DETOUR)
        for verdict in still_failing:
            behind = self.by_signature(verdict)
            first = behind and self._leading_to_a_refusal(curable)
            if behind and first:
                return Attribution((first, *behind.defects), Evidence.SIGNATURE)
        cures_tried = self._in_order(curable) if still_failing else ()
        return Attribution(cures_tried=cures_tried, took_experiments=self._has_experimented)

    def attribute(self) -> Attribution:
        """Return the known defects that explain the failure. Signatures are tried before costly reruns."""
        if recognised := self.by_signature(self.verdict) or self._by_signature_and_cure():
            return recognised
        # Each experiment on a hang costs a whole timeout, and an adapter's limit is no framework's bug.
        if self.verdict.outcome is Outcome.TIMEOUT or self.verdict.symptom == ADAPTER_LIMIT:
            return self._without_evidence() or Attribution()
        candidates = [d for d in self._defects if (d.cure or d.detour) and d.worth_trying(self.case)]
        tried = self._by_experiment(tuple(sorted(candidates, key=self._likelihood, reverse=True)))
        self.standings.suspected.update(defect.id for defect in candidates)
        return tried if tried.defects else self._without_evidence() or tried
