"""Loads and saves a Case. Both run it on the oracle first, and refuse it if its tensors get too large."""

from contextlib import suppress

from stridewise.case import Case, InvalidCase
from stridewise.case.files import StrPath, read_case, write_case
from stridewise.case.validation import MAX_ELEMENTS, validate
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate
from stridewise.oracle.limits import TooLarge, size_limit


def _require_within_limits(case: Case, path: StrPath) -> None:
    try:
        # A Case that is invalid or undefined is still well formed.
        with size_limit(MAX_ELEMENTS), suppress(InvalidArgument, UndefinedBehavior):
            evaluate(case)
    except (TooLarge, InvalidCase, NotImplementedError, OverflowError) as error:
        raise InvalidCase(f"{path}: {error}") from None


def load_case(path: StrPath) -> Case:
    """Read a saved Case, or raise InvalidCase with a one-line reason."""
    case = read_case(path)
    _require_within_limits(case, path)
    return case


def save_case(case: Case, path: StrPath) -> None:
    """Write a Case as JSON, or raise InvalidCase if `load_case` would refuse it. No partial file is left."""
    validate(case)
    _require_within_limits(case, path)
    write_case(case, path)
