"""Shrinks a model's failing Case, first by building the model smaller, and names its source lines."""

import textwrap
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from stridewise.backends.torch.source import TorchPrinter, program_source
from stridewise.case import Case, Step
from stridewise.case.arguments import refs_in
from stridewise.checking.mismatch import Mismatch, mismatch_of
from stridewise.engine.equivalence import is_equivalent
from stridewise.engine.judge import judge
from stridewise.engine.locating import OutOfTime
from stridewise.engine.shrinker import Failure, Shrinker
from stridewise.engine.verdict import MATCHED
from stridewise.models.cases import CaseCheck, Finding
from stridewise.models.events import Place
from stridewise.models.sizes import Drawn, described, lowered

_SHARE_FOR_SIZES = 0.7


def findings_from(
    check: CaseCheck, sizes: Drawn, places: Sequence[Place], deadline: float
) -> list[Finding] | None:
    """Build the model at these sizes, and return the failures of its Cases that use a line in `places`.

    It returns None if the model cannot be traced at these sizes, and raises OutOfTime after the deadline.
    """
    if time.monotonic() >= deadline:
        raise OutOfTime
    try:
        trace = check.request.trace_at(sizes)
    except Exception:
        return None
    again, lines = CaseCheck(check.request, check.backend), {(place.file, place.line) for place in places}
    for case, origin in zip(trace, trace.origins, strict=True):
        if any((place.file, place.line) in lines for place in origin.places) and time.monotonic() < deadline:
            again.judge(case, origin, sizes)
    return again.findings


def _with_lower_sizes(check: CaseCheck, finding: Finding, deadline: float) -> Finding:
    """Rebuild the model at lower sizes, and return the smallest failure that is like `finding`.

    Two failures are alike if they share a source line, a symptom and their known defects.
    """

    def cause(of: Finding) -> tuple[object, ...]:
        return of.decision.verdict.signature, of.decision.attribution.ids

    def fails(sizes: Drawn) -> bool | None:
        if (found := findings_from(check, sizes, finding.origin.places, deadline)) is None:
            return None
        same = [each for each in found if cause(each) == cause(finding)]
        failing.extend(same[:1])
        return bool(same)

    failing = [finding]
    with suppress(OutOfTime):
        lowered(finding.sizes, check.request.ranges, fails)
    return failing[-1]


def _settings(step: Step) -> tuple[object, ...]:
    """Describe a step by its operation, its results' names and its arguments other than tensors."""
    plain = {name: value for name, value in step.arguments.items() if not any(refs_in(value))}
    return step.op, step.results, repr(plain)


def _is_part_of(whole: Case, part: Case) -> bool:
    """Tell whether `part` has only steps that `whole` has, on inputs of the same shapes."""
    shapes = {view.name: view.shape for view in whole.inputs}
    has_same_shapes = all(shapes.get(view.name, view.shape) == view.shape for view in part.inputs)
    return has_same_shapes and set(map(_settings, part.steps)) <= set(map(_settings, whole.steps))


def _place_of(step: Step, finding: Finding) -> Place:
    """Return the model's source line for a step that is left after shrinking the failing Case."""
    placed = zip(finding.decision.case.steps, finding.origin.places, strict=True)
    return max(placed, key=lambda pair: (pair[0] == step, _settings(pair[0]) == _settings(step)))[1]


def _detour(check: CaseCheck, failure: Failure) -> Iterator[str]:
    """Yield a message that shows a detour of the failing Case, if there is one that passes."""
    case = failure.case
    for defect in failure.attribution.defects if failure.recurs else ():
        detour = defect.detour(case) if defect.detour else None
        if detour and detour != case and is_equivalent(failure.case, detour):
            case = detour
            if judge(check.referee.executor, case).outcome in MATCHED:
                source = textwrap.indent(program_source(case), "    ")
                yield f"Detour: this computes the same, and passes:\n{source}"
                return


def shrunk_mismatch(check: CaseCheck, finding: Finding, seconds: float, *last_lines: str) -> Mismatch:
    """Drop steps from a failing Case for `seconds`, and return a Mismatch with the model's source lines."""
    whole = finding.decision.case
    failure = Shrinker(check.referee, finding.decision, lambda part: _is_part_of(whole, part)).shrink(seconds)
    mismatch = mismatch_of(failure, check.referee.executor, check.request.failures_dir)
    steps = failure.case.steps
    at_fault = _place_of(([step for step in steps if step.operation.in_place] or steps)[-1], finding)
    with_sizes = f", with {described(finding.sizes)}" if finding.sizes else ""
    lines = [f"in {at_fault}{with_sizes}", str(mismatch), "", "In the model:"]
    for place, from_there in groupby(steps, key=lambda step: _place_of(step, finding)):
        lines.append(f"  {place}: {place.source}".rstrip(": "))
        lines += [f"      {TorchPrinter().statement(step)}" for step in from_there]
    mismatch.args = ("\n".join([*lines, *_detour(check, failure), *last_lines]),)
    return mismatch


def worst_mismatch(check: CaseCheck, *last_lines: str) -> Mismatch:
    """Shrink one of the check's failures and return its Mismatch. A new failure goes before a known one."""
    worst, *others = sorted(check.findings, key=lambda finding: bool(finding.decision.attribution.defects))
    seconds, start = check.request.shrink_time, time.monotonic()
    if worst.decision.recurs:
        worst = _with_lower_sizes(check, worst, start + _SHARE_FOR_SIZES * seconds)
    lines = []
    for other in others:
        known = " and ".join(other.decision.attribution.ids)
        lines.append(f"A Case from {other.origin.place} fails too, by the known defect {known}.")
    left = max(start + seconds - time.monotonic(), (1 - _SHARE_FOR_SIZES) * seconds)
    return shrunk_mismatch(check, worst, left, *lines, *last_lines)
