"""Validates the options that `check`, `check_schedule` and `check_model` share."""

import math
import os
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_count(value: Any) -> bool:
    return _is_whole(value) and value >= 1


def _seconds(value: Any) -> float:
    """The value as a float. Anything but a number gives NaN, which fails every comparison."""
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan


# For each option, a test of its value, and the words for what that test accepts.
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "max_examples": (lambda value: value is None or _is_count(value), "a whole number from 1 up"),
    "workers": (_is_count, "a whole number from 1 up"),
    "seed": (_is_whole, "a whole number"),
    "time_budget": (
        lambda value: value is None or 0 < _seconds(value) < math.inf,
        "a positive, finite number of seconds",
    ),
    "timeout": (lambda value: 0 < _seconds(value) <= 1e6, "a positive number of seconds, at most 1,000,000"),
    "shrink_time": (lambda value: _seconds(value) >= 0, "a number of seconds from 0 up"),
    "failures_dir": (lambda value: value is None or isinstance(value, str | os.PathLike), "a path or None"),
}


def require_valid_options(**options: Any) -> None:
    """Raise a ValueError that names the first of these options whose value cannot be used."""
    for name, value in options.items():
        is_valid, accepted = _RULES[name]
        if not is_valid(value):
            raise ValueError(f"{name} must be {accepted}, not {value!r}")
