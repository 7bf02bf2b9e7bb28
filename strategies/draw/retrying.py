"""Draws again where only the oracle can tell whether a Case will do."""

from collections.abc import Callable
from contextlib import suppress

from stridewise.case import Case, InvalidCase
from stridewise.case.validation import validate
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate
from stridewise.strategies.draw.choices import reject

_DRAWS = 8


def has_an_answer(case: Case) -> bool:
    with suppress(InvalidCase, InvalidArgument, UndefinedBehavior):
        validate(case)
        evaluate(case)
        return True
    return False


def first_with_an_answer(draw: Callable[[], Case | None]) -> Case:
    """The first drawn Case that is valid and defined. `draw` gives None for one that will not do."""
    for _ in range(_DRAWS):
        if (case := draw()) is not None and has_an_answer(case):
            return case
    return reject()
