"""Runs the Cases of one check on several workers, through the interface of a single worker."""

import copy
import math
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress

from stridewise.backends import Backend, Environment
from stridewise.backends.patches import Patch
from stridewise.backends.reproducer import Reproducer
from stridewise.case import Case
from stridewise.engine.verdict import Verdict
from stridewise.engine.worker.executor import Execution
from stridewise.engine.worker.process import Worker


class WorkerPool:
    """Spreads a list of Cases over its workers. Single Cases, as in shrinking, go to the first one."""

    runs_ahead = True

    def __init__(self, backend: Backend, import_roots: Sequence[str], count: int) -> None:
        self.backend = backend
        self.deadline = math.inf  # on time.monotonic(); after it, a list is cut short
        self._workers = [Worker(backend, import_roots)]
        for index in range(1, count):
            own = copy.copy(backend)
            own.worker_index = index
            self._workers.append(Worker(own, import_roots))
        self._first = self._workers[0]
        self.failures = self._first.failures
        # Each thread only waits for its worker's process.
        self._threads = ThreadPoolExecutor(count)
        self._environment: Environment | None = None

    def start(self) -> Environment:
        """Start all workers at once, and keep as many as the backend's devices can serve."""
        if self._environment is None:
            others = [self._threads.submit(worker.start) for worker in self._workers[1:]]
            environment = self._first.start()
            kept = max(environment.max_workers or len(self._workers), 1)
            for number, starting in enumerate(others, 1):
                if number < kept:
                    starting.result()
                else:
                    starting.exception()
                    self._workers[number].close()
            del self._workers[kept:]
            self._environment = environment
        return self._environment

    def execute(self, case: Case, patches: Sequence[Patch] = ()) -> Execution:
        return self._first.execute(case, patches)

    def execute_ahead(self, cases: Sequence[Case], patches: Sequence[Patch] = ()) -> list[Execution]:
        """Run the Cases in parallel, and return results in order. A failure or the deadline ends it early."""
        if len(cases) == 1:
            return [self.execute(cases[0], patches)]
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
            list(self._threads.map(serve, self._workers))
        finally:
            waiting.clear()
        return [results[position] for position in range(len(results))]

    def misfit(self, patch: Patch) -> str | None:
        return self._first.misfit(patch)

    def script(self, case: Case) -> Reproducer | str | None:
        return self._first.script(case)

    def impatient(self) -> AbstractContextManager[None]:
        return self._first.impatient()

    def restart(self) -> None:
        for worker in self._workers:
            worker.restart()

    def close(self) -> None:
        # After Ctrl-C a thread may still wait for a hung kernel. Closing its worker ends that wait.
        for worker in self._workers:
            worker.close()
        self._threads.shutdown(wait=False)
