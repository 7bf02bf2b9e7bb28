"""Provides the processes in which a user's code runs: a fork where that is safe, or a pool of workers."""

import copy
import math
import sys
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from stridewise.backends import Backend, Environment
from stridewise.backends.patches import Patch
from stridewise.case import Case
from stridewise.engine.verdict import Verdict
from stridewise.engine.worker.executor import Execution
from stridewise.engine.worker.process import Worker

_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")


def can_fork() -> bool:
    """Tell whether a fork is safe: only on Linux, and if this process has not loaded XLA or opened a GPU."""
    if sys.platform != "linux" or "jaxlib" in sys.modules or "torch_xla" in sys.modules:
        return False
    # A descriptor's link may vanish while they are listed, which `resolve` tolerates.
    return not any(str(link.resolve()).startswith(_GPU_DEVICES) for link in Path("/proc/self/fd").iterdir())


class WorkerPool:
    """An Executor that spreads a list of Cases over several workers. All other work goes to the first one."""

    def __init__(self, backend: Backend, import_roots: Sequence[str], count: int) -> None:
        self.deadline = math.inf  # on time.monotonic(); after it, a list is cut short
        self._workers = [Worker(backend, import_roots)]
        for index in range(1, count):
            own = copy.copy(backend)
            own.worker_index = index
            self._workers.append(Worker(own, import_roots))
        self._threads = ThreadPoolExecutor(count)  # each thread only waits for its worker's process
        self._environment: Environment | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._workers[0], name)

    def start(self) -> Environment:
        """Start all workers at once, and keep as many as the backend's devices can serve."""
        if self._environment is None:
            starts = [self._threads.submit(worker.start) for worker in self._workers]
            self._environment = starts[0].result()
            while len(self._workers) > max(self._environment.max_workers or len(starts), 1):
                starts.pop().exception()
                self._workers.pop().close()
            for start in starts:
                start.result()
        return self._environment

    def execute_ahead(self, cases: Sequence[Case], patches: Sequence[Patch] = ()) -> list[Execution]:
        """Run the Cases in parallel, and return results in order. A failure or the deadline ends it early."""
        waiting = deque(enumerate(cases))
        results: dict[int, Execution] = {}

        def serve(worker: Worker) -> None:
            with suppress(IndexError):
                while True:
                    position, case = waiting.popleft()
                    result = results[position] = worker.execute(case, patches)
                    if (isinstance(result, Verdict) and result.failed) or time.monotonic() > self.deadline:
                        waiting.clear()

        try:
            list(self._threads.map(serve, self._workers[: len(cases)]))
        finally:
            waiting.clear()
        return [results[position] for position in range(len(results))]

    def restart(self) -> None:
        for worker in self._workers:
            worker.restart()

    def close(self) -> None:
        # After Ctrl-C a thread may still wait for a hung kernel. Closing its worker ends that wait.
        for worker in self._workers:
            worker.close()
        self._threads.shutdown(wait=False)
