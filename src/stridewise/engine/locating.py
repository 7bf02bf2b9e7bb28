"""Finds the stage of a compiler at which a failure arises."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import closing

from stridewise.backends import Backend, BackendUnavailable
from stridewise.backends.patches import Patch
from stridewise.case import Case
from stridewise.engine.judge import judge, judge_undamaged
from stridewise.engine.verdict import MATCHED
from stridewise.engine.worker.executor import Executor
from stridewise.engine.worker.process import Worker


class OutOfTime(BaseException):
    """The time for experiments on a failure is used up. As a BaseException, it also stops Hypothesis."""


def can_locate(backend: Backend) -> bool:
    return type(backend).locate is not Backend.locate


def locate(
    executor: Executor, case: Case, cures: Sequence[Patch] = (), deadline: float = math.inf
) -> str | None:
    """Return the compiler stage at fault for a Case that fails with `cures` on, or None if none is found."""

    def passes(*patches: Patch, environ: Mapping[str, str] | None = None) -> bool:
        if time.monotonic() > deadline:
            raise OutOfTime
        if environ:
            with closing(Worker(executor.backend, environ=environ)) as worker:
                return judge(worker, case, [*cures, *patches]).outcome in MATCHED
        return judge_undamaged(executor, case, [*cures, *patches]).outcome in MATCHED

    try:
        return executor.backend.locate(case, passes)
    except (OutOfTime, BackendUnavailable):
        return None
