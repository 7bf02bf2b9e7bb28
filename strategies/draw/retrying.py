"""Draws a Case again if the oracle finds it invalid or undefined."""

from collections.abc import Callable
from contextlib import suppress

from stridewise.case import Case, InvalidCase
from stridewise.case.validation import validate
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate
from stridewise.strategies.draw.choices import reject

_DRAWS = 8


def has_an_answer(case: Case) -> bool:
    """Tell whether the Case is valid and has one right result."""
    with suppress(InvalidCase, InvalidArgument, UndefinedBehavior):
        validate(case)
        evaluate(case)
        return True
    return False


def first_with_an_answer(draw: Callable[[], Case | None]) -> Case:
    """Call `draw` until it returns a Case that is valid and defined. It may return None to try again."""
    for _ in range(_DRAWS):
        if (case := draw()) is not None and has_an_answer(case):
            return case
    return reject()
