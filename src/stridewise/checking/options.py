"""Holds and validates the options that `check`, `check_schedule` and `check_model` share."""

import math
import os
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from stridewise.case.files import StrPath


def _seconds(value: Any) -> float:
    """Return the value as a float. Anything but a number gives NaN, which fails every comparison."""
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan


def require_whole(name: str, value: Any, lowest: float = 1) -> None:
    """Raise a ValueError unless the option `name` is an integer of at least `lowest`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < lowest:
        limit = f" from {lowest} up" if math.isfinite(lowest) else ""
        raise ValueError(f"{name} must be a whole number{limit}, not {value!r}")


@dataclass(frozen=True)
class Settings:
    """The options of a check that have these names. A value that cannot be used raises a ValueError."""

    seed: int
    max_examples: int | None
    time_budget: float | None
    timeout: float
    shrink_time: float
    failures_dir: StrPath | None
    workers: int = 1

    def __post_init__(self) -> None:
        require_whole("seed", self.seed, -math.inf)
        require_whole("workers", self.workers)
        if self.max_examples is not None:
            require_whole("max_examples", self.max_examples)
        if self.time_budget is not None and not 0 < _seconds(self.time_budget) < math.inf:
            raise ValueError(f"time_budget must be a positive, finite number, not {self.time_budget!r}")
        if not 0 < _seconds(self.timeout) <= 1e6:
            raise ValueError(f"timeout must be a positive number, at most 1,000,000, not {self.timeout!r}")
        if not _seconds(self.shrink_time) >= 0:
            raise ValueError(f"shrink_time must be a number of seconds from 0 up, not {self.shrink_time!r}")
        if not isinstance(self.failures_dir, str | os.PathLike | None):
            raise ValueError(f"failures_dir must be a path or None, not {self.failures_dir!r}")

    def examples(self, default: int) -> float:
        """Return how many examples to try. With only a time budget, there is no limit."""
        return self.max_examples or (default if self.time_budget is None else math.inf)
