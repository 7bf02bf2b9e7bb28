"""Draws a Case again if the oracle finds it invalid or undefined."""

from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec

from stridewise.case import Case, InvalidCase
from stridewise.case.validation import validate
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate
from stridewise.strategies.draw.choices import reject

P = ParamSpec("P")
_DRAWS = 8


def has_an_answer(case: Case) -> bool:
    """Tell whether the Case is valid and the oracle can compute it without meeting undefined behaviour."""
    with suppress(InvalidCase, InvalidArgument, UndefinedBehavior):
        validate(case)
        evaluate(case)
        return True
    return False


def retried(make: Callable[P, Case | None]) -> Callable[P, Case]:
    """Decorate a function that draws a Case, to retry while it returns None or a Case the oracle rejects."""

    def first_with_an_answer(*args: P.args, **keywords: P.kwargs) -> Case:
        for _ in range(_DRAWS):
            case = make(*args, **keywords)
            if case is not None and has_an_answer(case):
                return case
        return reject()

    return first_with_an_answer
