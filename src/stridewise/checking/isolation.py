"""Decides whether a user's function can be checked in a fork of the user's process.

A fork has all the modules and settings of the process, and a crash in it harms nothing. But it lacks the
other threads and the connection to a GPU, so a right function can fail there.
"""

import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from stridewise.backends import BackendUnavailable
from stridewise.engine.judge import judge, judge_afresh
from stridewise.engine.shrinker import Failure
from stridewise.engine.verdict import Outcome
from stridewise.engine.worker.executor import Executor, LocalExecutor
from stridewise.engine.worker.process import Worker

_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")


class CausedByFork(Exception):
    """The function fails only in the fork, so the check must run in the user's process."""


def can_fork() -> bool:
    """Tell whether a fork is safe: only on Linux, and if this process has not loaded XLA or opened a GPU."""
    if sys.platform != "linux" or "jaxlib" in sys.modules or "torch_xla" in sys.modules:
        return False
    # A descriptor's link may vanish while they are listed, which `resolve` tolerates.
    return not any(str(link.resolve()).startswith(_GPU_DEVICES) for link in Path("/proc/self/fd").iterdir())


def is_caused_by_fork(failure: Failure, fork: Executor, import_roots: Sequence[str]) -> bool:
    """Tell whether a failure seen in a forked worker is an exception or a hang that needs the fork to occur.

    A crash or a wrong result may come with damaged memory, so it is never tried in the user's process.
    """
    case, verdict = failure.case, failure.verdict
    if verdict.outcome is Outcome.ERROR:
        recurs = judge_afresh(fork, case).signature == verdict.signature
        return recurs and judge(LocalExecutor(fork.backend), case).signature != verdict.signature
    if verdict.outcome is Outcome.TIMEOUT:
        try:
            with closing(Worker(fork.backend, import_roots)) as new_process:
                return judge(new_process, case).outcome is not Outcome.TIMEOUT
        except (TypeError, BackendUnavailable):  # the function cannot be sent there
            return True
    return False
