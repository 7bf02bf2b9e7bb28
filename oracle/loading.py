"""Loads a saved Case. Only the oracle can tell how large its results would be."""

from contextlib import suppress

from stridewise.case import Case, InvalidCase
from stridewise.case.files import StrPath, read_case
from stridewise.case.validation import MAX_ELEMENTS
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.limits import TooLarge, size_limit
from stridewise.oracle.machine import evaluate


def load_case(path: StrPath) -> Case:
    """Read a saved Case, or raise InvalidCase with a one-line reason."""
    case = read_case(path)
    try:
        # A Case that is invalid or undefined is still well formed.
        with size_limit(MAX_ELEMENTS), suppress(InvalidArgument, UndefinedBehavior):
            evaluate(case)
    except (TooLarge, InvalidCase, NotImplementedError) as error:
        raise InvalidCase(f"{path}: {error}") from None
    return case
