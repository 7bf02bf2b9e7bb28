"""Shrinks a failing Case of a model, first by building the model smaller, and then by dropping steps."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from stridewise.case import Case, Step
from stridewise.case.arguments import refs_in
from stridewise.engine.attribution import cures_of
from stridewise.engine.judge import judge
from stridewise.engine.locating import OutOfTime
from stridewise.engine.referee import Decision, Referee
from stridewise.engine.shrinker import Failure, Shrinker
from stridewise.models.data import with_exact_data
from stridewise.models.events import Place
from stridewise.models.sizes import Drawn, Ranges, lowered
from stridewise.models.tracing import ModelTrace, Origin
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior

_SHARE_FOR_SIZES = 0.7


@dataclass(frozen=True)
class Finding:
    """A failing Case of a model that was built with these sizes."""

    sizes: Drawn
    origin: Origin
    decision: Decision
    data_seed: int


def _counterparts(finding: Finding, trace: ModelTrace) -> Iterator[tuple[Case, Origin]]:
    """Yield the Cases of another trace that share the most source lines with the failing Case."""

    def lines(origin: Origin) -> set[tuple[str, int]]:
        return {(place.file, place.line) for place in origin.places}

    wanted = lines(finding.origin)
    pairs = list(zip(trace, trace.origins, strict=True))
    most = max((len(wanted & lines(origin)) for origin in trace.origins), default=0)
    for case, origin in pairs:
        if len(wanted & lines(origin)) == most > 0:
            with suppress(InvalidArgument, UndefinedBehavior):
                yield with_exact_data(case, finding.data_seed), origin


def _with_lower_sizes(
    finding: Finding,
    ranges: Ranges,
    trace_at: Callable[[Drawn], ModelTrace],
    referee: Referee,
    deadline: float,
) -> Finding:
    """Return the failure at the lowest sizes at which the same source lines fail for the same cause."""
    decision = finding.decision
    # With the cures on that did not help it, a new failure cannot turn into a known one.
    patches = cures_of(decision.attribution.cures_tried)
    failing: list[tuple[Drawn, Case, Origin]] = []

    def fails(sizes: Drawn) -> bool | None:
        if time.monotonic() > deadline:
            raise OutOfTime
        try:
            trace = trace_at(sizes)
        except Exception:  # whatever the model says to these sizes, the failure that was found stands
            return None
        for case, origin in _counterparts(finding, trace):
            if case == decision.case or judge(referee.executor, case, patches).signature == signature:
                failing.append((sizes, case, origin))
                return True
        return False

    signature = decision.verdict.signature
    with suppress(OutOfTime):
        lowered(finding.sizes, ranges, fails)
    if not failing:
        return finding
    sizes, case, origin = failing[-1]
    lower = decision if case == decision.case else referee.run(case)
    is_same = lower.failed and lower.attribution.ids == decision.attribution.ids
    return Finding(sizes, origin, lower, finding.data_seed) if is_same else finding


def _settings(step: Step) -> tuple[object, ...]:
    """Describe a step by its operation, its results' names and its arguments other than tensors."""
    plain = {name: value for name, value in step.arguments.items() if not any(refs_in(value))}
    return step.op, step.results, repr(plain)


def _is_part_of(whole: Case, part: Case) -> bool:
    """Tell whether `part` has only steps that `whole` has, on inputs of the same shapes."""
    shapes = {view.name: view.shape for view in whole.inputs}
    has_same_shapes = all(shapes.get(view.name, view.shape) == view.shape for view in part.inputs)
    return has_same_shapes and set(map(_settings, part.steps)) <= set(map(_settings, whole.steps))


def _places(finding: Finding, part: Case) -> list[Place]:
    """Return the model's source line for each step of `part`, which was shrunk from the failing Case."""
    left = list(zip(finding.decision.case.steps, finding.origin.places, strict=True))
    places = []
    for step in part.steps:
        same = [number for number, (other, _) in enumerate(left) if other == step]
        alike = [number for number, (other, _) in enumerate(left) if _settings(other) == _settings(step)]
        number = (same or alike or [0])[0]
        places.append(left[number][1])
        left = left[number + 1 :] or left
    return places


def shrunk(
    finding: Finding,
    ranges: Ranges,
    trace_at: Callable[[Drawn], ModelTrace],
    referee: Referee,
    seconds: float,
) -> tuple[Drawn, Failure, list[Place]]:
    """Return the lowest failing sizes found, the smallest failure there, and each step's source line."""
    start = time.monotonic()
    if finding.decision.recurs and seconds > 0:
        finding = _with_lower_sizes(finding, ranges, trace_at, referee, start + _SHARE_FOR_SIZES * seconds)
    whole = finding.decision.case
    shrinker = Shrinker(referee, finding.decision, lambda part: _is_part_of(whole, part))
    failure = shrinker.shrink(max(start + seconds - time.monotonic(), (1 - _SHARE_FOR_SIZES) * seconds))
    return finding.sizes, failure, _places(finding, failure.case)
