"""Judges the Cases of a model's traces against the oracle, and reports a failing one and its source lines."""

import textwrap
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from stridewise.backends import Backend
from stridewise.backends.torch.source import TorchPrinter, program_source
from stridewise.case import Case, Step
from stridewise.case.arguments import refs_in
from stridewise.checking.mismatch import Mismatch, mismatch_of
from stridewise.engine.equivalence import is_equivalent
from stridewise.engine.referee import Decision
from stridewise.engine.replaying import referee_for
from stridewise.engine.shrinker import Failure, OutOfTime, Shrinker
from stridewise.engine.verdict import MATCHED, Outcome
from stridewise.models.collecting import Origin
from stridewise.models.counts import ModelCounts
from stridewise.models.data import why_not_compared, with_exact_data
from stridewise.models.events import Place
from stridewise.models.request import Request
from stridewise.models.sizes import Drawn, described, lowered
from stridewise.models.tracing import ModelTrace
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior

_SHARE_FOR_SIZES = 0.7  # of the time for shrinking


def _settings(step: Step) -> tuple[object, ...]:
    """Describe a step by its operation, its results' names and its arguments other than tensors."""
    plain = {name: value for name, value in step.arguments.items() if not any(refs_in(value))}
    return step.op, step.results, repr(plain)


class FailingCase(NamedTuple):
    """A failing Case of a model that was built with these sizes."""

    sizes: Drawn
    origin: Origin
    decision: Decision

    @property
    def cause(self) -> tuple[object, ...]:
        """A key that is equal for failures with the same symptom and the same known defects."""
        return self.decision.verdict.signature, self.decision.attribution.ids

    def contains(self, part: Case) -> bool:
        """Tell whether the Case `part` has only steps of this Case, on inputs of the same shapes."""
        whole = self.decision.case
        shapes = {view.name: view.shape for view in whole.inputs}
        has_same_shapes = all(shapes.get(view.name, view.shape) == view.shape for view in part.inputs)
        return has_same_shapes and set(map(_settings, part.steps)) <= set(map(_settings, whole.steps))

    def place_of(self, step: Step) -> Place:
        """Return the model's source line for `step`, which is from this Case or a shrunk form of it."""
        placed = zip(self.decision.case.steps, self.origin.places, strict=True)
        return max(placed, key=lambda pair: (pair[0] == step, _settings(pair[0]) == _settings(step)))[1]


class CaseCheck:
    """Runs each distinct Case of a model once on a backend, on small integers, and adds to `counts`."""

    def __init__(self, request: Request, backend: str | Backend, counts: ModelCounts) -> None:
        self.request, self._backend, self.counts = request, backend, counts
        self._referee = replace(referee_for(backend), excuses=lambda defect: defect.id in request.allow)
        self._failing: list[FailingCase] = []
        self._outcomes: dict[str, Outcome] = {}  # by the digest of the Case

    def _run(self, case: Case, origin: Origin, sizes: Drawn) -> Outcome:
        """Run a Case and return its outcome, or UNSUPPORTED if it passes but a wrong result would too."""
        too_loose = why_not_compared(case, self._referee.executor.backend.transforms_convolutions)
        decision = self._referee.run(case)
        outcome, subject = decision.outcome, f"a Case from {origin.place}"
        if decision.failed:
            self._failing.append(FailingCase(sizes, origin, decision))
        elif outcome is Outcome.UNSUPPORTED:
            self.counts.add_not_checked(f"{subject} is unsupported: {decision.verdict.message}")
        elif outcome in MATCHED and too_loose:
            self.counts.add_not_checked(f"{subject} proves nothing: {too_loose}")
            return Outcome.UNSUPPORTED
        elif ids := decision.attribution.ids:
            self.counts.add_allowed(*ids)
            if not all(defect.cure or defect.detour for defect in decision.attribution.defects):
                self.counts.add_not_checked(f"{subject} meets {' and '.join(ids)}, which has no cure")
        return outcome

    def _matches(self, traced: Case, origin: Origin, sizes: Drawn) -> bool:
        """Run a Case on as many sets of data as the backend asks for. Tell if all matched the oracle."""
        for fill in range(self._referee.executor.backend.fills):
            try:
                case = with_exact_data(traced, self.request.seed + fill)
            except (InvalidArgument, UndefinedBehavior) as error:
                self.counts.add_not_checked(f"what {origin.place} does has no one right result: {error}")
                self.counts.add_case(Outcome.UNSUPPORTED)
                return False
            if case.digest in self._outcomes:
                return self._outcomes[case.digest] in MATCHED
            outcome = self._outcomes[case.digest] = self._run(case, origin, sizes)
            self.counts.add_case(outcome)
            if outcome not in MATCHED:
                return False
        return True

    def check_trace(self, trace: ModelTrace, sizes: Drawn, *last_lines: str) -> None:
        """Run a model's Cases. Raise a Mismatch if any fails, reporting a new bug before a known defect."""
        vouched = 0  # how many of the model's operations are in Cases that matched
        for case, origin in zip(trace, trace.origins, strict=True):
            if self._matches(case, origin, sizes):
                vouched += len(case.steps) * origin.occurrences
            if self._failing and not self._failing[-1].decision.attribution.defects:
                break
        self.counts.add_draw(sizes, trace.summary, vouched)
        if not self._failing:
            return
        worst, *others = sorted(self._failing, key=lambda each: bool(each.decision.attribution.defects))
        lines = [*last_lines, *self.counts.not_checked]
        for other in others:
            known = " and ".join(other.decision.attribution.ids)
            lines.append(f"A Case from {other.origin.place} fails too, by the known defect {known}.")
        seconds, start = self.request.settings.shrink_time, time.monotonic()
        worst = self._with_lower_sizes(worst, start + _SHARE_FOR_SIZES * seconds)
        left = max(start + seconds - time.monotonic(), (1 - _SHARE_FOR_SIZES) * seconds)
        raise self.mismatch(worst, left, *dict.fromkeys(lines))

    def check_draw(self, sizes: Drawn) -> None:
        """Check the model at these sizes, and add to the counts or raise Mismatch."""
        trace = self.request.trace_at(sizes)
        self.counts.add_not_checked(*trace.summary.warnings)
        self.check_trace(trace, sizes, *trace.summary.lines())

    def failing_from(self, sizes: Drawn, places: Sequence[Place], stop: float) -> list[FailingCase] | None:
        """Trace the model at these sizes, and return its failing Cases from the source lines `places`.

        Return None if tracing fails. Raise OutOfTime if `time.monotonic()` has already reached `stop`.
        """
        if time.monotonic() >= stop:
            raise OutOfTime
        try:
            trace = self.request.trace_at(sizes)
        except Exception:
            return None
        again = CaseCheck(self.request, self._backend, ModelCounts())
        lines = {(place.file, place.line) for place in places}
        for case, origin in zip(trace, trace.origins, strict=True):
            if any((place.file, place.line) in lines for place in origin.places) and time.monotonic() < stop:
                again._matches(case, origin, sizes)
        return again._failing

    def _with_lower_sizes(self, first: FailingCase, stop: float) -> FailingCase:
        """Find the lowest sizes of the model at which a Case fails as `first` does, and return that Case."""
        smaller = [first]

        def fails(sizes: Drawn) -> bool | None:
            if (found := self.failing_from(sizes, first.origin.places, stop)) is None:
                return None
            alike = [each for each in found if each.cause == first.cause]
            smaller.extend(alike[:1])
            return bool(alike)

        with suppress(OutOfTime):
            lowered(first.sizes, self.request.ranges if first.decision.recurs else {}, fails)
        return smaller[-1]

    def _detour(self, failure: Failure) -> list[str]:
        """Return a message that shows a detour of the failing Case, if there is one that passes."""
        case = failure.case
        for defect in failure.attribution.defects:
            detour = defect.detour(case) if defect.detour else None
            if detour and detour != case and is_equivalent(failure.case, detour):
                case = detour
                if self._referee.judge(case).outcome in MATCHED:
                    source = textwrap.indent(program_source(case), "    ")
                    return [f"Detour: this computes the same, and passes:\n{source}"]
        return []

    def mismatch(self, failing: FailingCase, seconds: float, *last_lines: str) -> Mismatch:
        """Shrink a failing Case for up to `seconds`. Return a Mismatch that cites the model's source."""
        failure = Shrinker(self._referee, failing.decision, failing.contains).shrink(seconds)
        mismatch = mismatch_of(failure, self._referee.executor, self.request.settings.failures_dir)
        steps = failure.case.steps
        writes = [step for step in steps if step.operation.in_place]
        at_fault = failing.place_of(writes[-1] if writes else steps[-1])
        with_sizes = f", with {described(failing.sizes)}" if failing.sizes else ""
        lines = [f"in {at_fault}{with_sizes}", str(mismatch), "", "In the model:"]
        for place, from_there in groupby(steps, key=failing.place_of):
            lines.append(f"  {place}: {place.source}".rstrip(": "))
            lines += [f"      {TorchPrinter().statement(step)}" for step in from_there]
        if failure.recurs:
            lines += self._detour(failure)
        mismatch.args = ("\n".join([*lines, *last_lines]),)
        return mismatch
