"""Hypothesis, in short seeded runs.

In a long run, six of every seven examples are an earlier one with a single choice changed, which
wastes compiles. Its first nine are independent. A short run is also cheap to repeat for shrinking,
and any number of workers can share the seeds out.
"""

import contextlib
import hashlib
import warnings
from collections.abc import Callable

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky, Unsatisfiable

from stridewise.case import Case
from stridewise.shrink.shrinker import OutOfTime

_BATCH = 9


class _Fails(Exception):
    pass


def batch_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8])


def _run(
    strategy: st.SearchStrategy[Case], number: int, test: Callable[[Case], None], *phases: Phase
) -> None:
    chosen = settings(
        max_examples=_BATCH,
        phases=phases,
        database=None,
        deadline=None,
        derandomize=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    with warnings.catch_warnings():
        # Hypothesis prints a failing Case for a note that nobody sees.
        warnings.filterwarnings("ignore", "Generating overly large repr")
        seed(number)(chosen(given(strategy)(test)))()


def draw_batch(strategy: st.SearchStrategy[Case], number: int) -> list[Case]:
    """The Cases of the seed `number`. The first is the simplest of all, whatever the seed."""
    cases: list[Case] = []

    def collect(case: Case) -> None:
        cases.append(case)

    with contextlib.suppress(Unsatisfiable):
        _run(strategy, number, collect, Phase.generate)
    return cases


def shrink_batch(
    strategy: st.SearchStrategy[Case], number: int, fails: Callable[[Case], bool]
) -> Case | None:
    """Draw the batch again and shrink its failure, until `fails` raises OutOfTime at the latest."""
    smallest = None

    def test(case: Case) -> None:
        nonlocal smallest
        if fails(case):
            smallest = case
            raise _Fails

    with contextlib.suppress(_Fails, Flaky, Unsatisfiable, OutOfTime):
        _run(strategy, number, test, Phase.generate, Phase.shrink)
    return smallest
