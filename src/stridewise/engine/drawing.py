"""Draws Cases in seeded lots of nine, with Hypothesis or with the generator in `sample`.

In a long run of Hypothesis, six of every seven examples are an earlier one with a single choice changed,
which wastes compiles. Only the first nine examples are independent. A short lot is also cheap to draw again
for shrinking, and workers can divide the seeds among themselves.
"""

import contextlib
import hashlib
import warnings
from collections.abc import Callable
from functools import partial
from itertools import islice

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky, Unsatisfiable

from stridewise.case import Case
from stridewise.engine.sample import sample, shrink_choices
from stridewise.engine.shrinker import Redraw
from stridewise.strategies.draw.choices import maker_of

_LOT_SIZE = 9
_SETTINGS = settings(
    max_examples=_LOT_SIZE,
    phases=[Phase.generate, Phase.shrink],
    database=None,
    deadline=None,
    derandomize=False,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
    verbosity=Verbosity.quiet,
)


class _Fails(Exception):
    """Raised inside a Hypothesis test when a Case fails, to make Hypothesis shrink that Case."""


def lot_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8])


def _run_hypothesis(strategy: st.SearchStrategy[Case], number: int, test: Callable[[Case], None]) -> None:
    """Have Hypothesis call `test` on a few Cases from seed `number`, and shrink one that raises _Fails."""
    with warnings.catch_warnings(), contextlib.suppress(_Fails, Flaky, Unsatisfiable):
        # Hypothesis prints a failing Case for a note that nobody sees.
        warnings.filterwarnings("ignore", "Generating overly large repr")
        seed(number)(_SETTINGS(given(strategy)(test)))()


def _shrink_with_hypothesis(
    strategy: st.SearchStrategy[Case], number: int, failing: Case, fails: Callable[[Case], bool]
) -> None:
    """Have Hypothesis redraw the Case `failing` from seed `number`, and shrink it while `fails` is true."""
    is_reached = False

    def test(case: Case) -> None:
        nonlocal is_reached
        is_reached = is_reached or case == failing
        if is_reached and fails(case):
            raise _Fails

    _run_hypothesis(strategy, number, test)


def draw_with_redraws(
    strategy: st.SearchStrategy[Case], number: int, *, by_hypothesis: bool = False
) -> list[tuple[Case, Redraw]]:
    """Draw a few Cases from the seed `number`, and pair each with a function that shrinks it.

    The first Case is the strategy's simplest, whatever the seed. Hypothesis draws the Cases if
    `by_hypothesis` is set or the strategy has a filter or user-written parts. Otherwise `sample` does.
    """
    if not by_hypothesis and (make := maker_of(strategy)):
        drawn = islice(sample(make, number), _LOT_SIZE)
        return [(case, partial(shrink_choices, make, positions)) for case, positions in drawn]
    cases: list[Case] = []
    _run_hypothesis(strategy, number, lambda case: cases.append(case))
    return [(case, partial(_shrink_with_hypothesis, strategy, number, case)) for case in cases]


def draw_lot(strategy: st.SearchStrategy[Case], number: int) -> list[Case]:
    """Return the Cases that a default run draws with the seed `number`."""
    return [case for case, _ in draw_with_redraws(strategy, number)]
