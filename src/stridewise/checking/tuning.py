"""Finds out with which values of a kernel's parameters, such as a tile size, a failing Case passes."""

import time
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from itertools import zip_longest

from stridewise.engine.judge import judge_undamaged
from stridewise.engine.referee import Referee
from stridewise.engine.shrinker import Failure
from stridewise.engine.verdict import MATCHED, Outcome, Verdict
from stridewise.strategies.domain import Domain
from stridewise.strategies.parameters import Parameters

_VALUES_TRIED = 16  # of each parameter


def _what_happens(verdict: Verdict) -> str:
    if verdict.outcome in MATCHED:
        return "It passes"
    return "It is declined" if verdict.outcome is Outcome.UNSUPPORTED else "It also fails"


def with_other_values(
    failure: Failure, parameters: Parameters, domain: Domain, referee: Referee, seconds: float
) -> Failure:
    """Rerun a failing Case with other values of each tuning parameter, and note the outcomes in `failure`."""
    case, executor = failure.case, referee.executor
    if seconds <= 0 or not failure.recurs:
        return failure
    deadline = time.monotonic() + seconds
    trials = [
        [(name, value) for value in parameters.other_values(case, name, _VALUES_TRIED)]
        for name in parameters.names
    ]
    found: dict[str, dict[str, list[str]]] = {name: defaultdict(list) for name in parameters.names}
    with executor.impatient() if failure.verdict.outcome is Outcome.TIMEOUT else nullcontext():
        # The parameters take turns, so that each is tried even if the time is short.
        for name, value in (trial for turn in zip_longest(*trials) for trial in turn if trial):
            changed = case.with_tuning({name: value})
            if domain.where and not domain.where(changed):
                continue
            if time.monotonic() > deadline:
                heading = "There was no time to try it"
            else:
                heading = _what_happens(judge_undamaged(executor, changed, referee.patches))
            found[name][heading].append(f"{name}={value!r}")
    notes = [
        f"{heading} with {' or '.join(values)}"
        for by_heading in found.values()
        for heading, values in sorted(by_heading.items(), key=lambda item: item[0] != "It passes")
    ]
    return replace(failure, notes=(*failure.notes, *notes))
