"""Runs a backend in other processes, which may crash or hang without harm."""

import copy
import fcntl
import math
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, cast

import cloudpickle

from stridewise.backends import Backend, BackendUnavailable, Environment
from stridewise.backends.patches import Patch
from stridewise.backends.reproducer import Reproducer
from stridewise.case import Case
from stridewise.engine.verdict import Outcome, Verdict
from stridewise.engine.worker.executor import Execution, Executor
from stridewise.engine.worker.failures import verdict_of_crash, verdict_of_hang
from stridewise.engine.worker.host import Activity, serve_as_host

_START_SECONDS = 300
# A device can need a moment to recover from a crash. These are the pauses before each further try.
_RESTART_PAUSES = (0.1, 1, 3)
# Compilers leak memory, so a child that has grown by this much is replaced.
_MAX_GROWTH_BYTES = 500 << 20
_FAILURES_REMEMBERED = 4
# Parallelism comes from running several workers.
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TVM_NUM_THREADS"), "1"
)
_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")


def can_fork() -> bool:
    """Tell whether a fork is safe: only on Linux, and if this process has not loaded XLA or opened a GPU."""
    if sys.platform != "linux" or "jaxlib" in sys.modules or "torch_xla" in sys.modules:
        return False
    # A descriptor's link may vanish while they are listed, which `resolve` tolerates.
    return not any(str(link.resolve()).startswith(_GPU_DEVICES) for link in Path("/proc/self/fd").iterdir())


class Worker(Executor):
    """Runs Cases in a child process, forked from a *host* process that has imported the framework."""

    runs_ahead = True

    def __init__(
        self,
        backend: Backend,
        import_roots: Sequence[str] = (),
        environ: Mapping[str, str] | None = None,
        *,
        forked: bool = False,
    ) -> None:
        """Prepare a worker that starts on first use: in a new Python, or with `forked` in a fork of this one.

        `environ` holds extra environment variables for the new Python.
        """
        super().__init__(backend, import_roots)
        self.failures = deque(maxlen=_FAILURES_REMEMBERED)
        self._environ = environ or {}
        self.forked = forked
        self._host: int | None = None  # its process id
        self._child: Connection | None = None
        self._first_peak = 0
        self._slowest = 0.0  # of the requests that were answered, in seconds
        self._patience = math.inf

    def _fork_host(self, control: socket.socket) -> int:
        """Fork this process to make the host, which imports the framework. Return the host's pid."""
        if pid := os.fork():
            self._reap_host: Callable[[], object] = partial(os.waitpid, pid, 0)
            return pid
        try:
            os.setsid()
            self._control.close()
            for descriptor in (1, 2):
                os.dup2(self._output.fileno(), descriptor)
            sys.stdout = sys.stderr = open(2, "w", buffering=1, closefd=False)  # noqa: SIM115
            serve_as_host(self.backend, control, self._activity)
        except BaseException:
            traceback.print_exc()
        os._exit(1)

    def _spawn_host(self, descriptors: Sequence[int]) -> int:
        """Start a new Python that imports the framework and inherits these open files. Return its pid."""
        path_and_backend = pickle.dumps(([*sys.path, *self.import_roots], cloudpickle.dumps(self.backend)))
        # -P keeps a user's own modules from shadowing those that the host starts with.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "stridewise.engine.worker.host", *map(str, descriptors)],
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            pass_fds=descriptors,
            env={**_ONE_THREAD, **os.environ, **self._environ},
            start_new_session=True,
        )
        assert process.stdin
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(path_and_backend)
        self._reap_host = process.wait
        return process.pid

    def _start_host(self) -> int:
        """Start the process that forks the workers, and return its pid. Ctrl-C does not reach it."""
        self._control, far_end = socket.socketpair()
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        # It is emptied before each Case, so the child must always write at its end.
        fcntl.fcntl(self._output, fcntl.F_SETFL, os.O_APPEND)
        with far_end, tempfile.TemporaryFile() as shared:
            self._activity = Activity.in_file(shared.fileno())
            if not self.forked:
                return self._spawn_host([far_end.fileno(), shared.fileno()])
            # OpenMP keeps a pool of threads for each thread that has used it, and in a fork it would wait
            # for that pool for ever. A new thread has no pool yet.
            with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(1) as new_thread:
                return new_thread.submit(self._fork_host, far_end).result()

    @contextmanager
    def _closed_if_interrupted(self) -> Iterator[None]:
        """Close the worker if the `with` body raises, so that a later call cannot get an old reply."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _start_child(self) -> Environment:
        self._host = self._host or self._start_host()
        near_end, far_end = socket.socketpair()
        self._child = Connection(near_end.detach())
        with self._closed_if_interrupted():
            with far_end, suppress(OSError):
                socket.send_fds(self._control, [b"f"], [far_end.fileno()])
            started, self._first_peak = self._receive(_START_SECONDS)
            if isinstance(started, Verdict):
                raise BackendUnavailable(f"{self.backend.name} did not start:\n{started.detail}")
            if isinstance(started, BackendUnavailable):
                raise started
        return cast(Environment, started)

    def start(self) -> Environment:
        """Start the worker process if none runs, and return its Environment. A failed restart is retried."""
        if self._child and self._environment:
            return self._environment
        for pause in _RESTART_PAUSES if self._environment else ():
            try:
                return self._start_child()
            except BackendUnavailable:
                time.sleep(pause)
        self._environment = self._start_child()
        return self._environment

    def _end_child(self, seconds: float = 30) -> int | None:
        """Kill the process that runs Cases. Return its exit code, or None if none comes within `seconds`."""
        child, self._child = self._child, None
        status = b""
        if child:
            with child, suppress(OSError):
                self._control.settimeout(seconds)
                self._control.sendall(b"r")
                status = self._control.recv(4)
        self.failures.clear()
        return int.from_bytes(status, signed=True) if status else None

    def _receive(self, seconds: float) -> tuple[Any, int]:
        """Wait for the worker. Return (its answer, its peak memory), or (Verdict, 0) if it dies or hangs."""
        assert self._child
        self._activity.since = time.monotonic()
        has_died = False
        try:
            while (left := self._activity.since + seconds - time.monotonic()) > 0:
                if self._child.poll(left):
                    answer, peak = self._child.recv()
                    return answer, peak
        except (EOFError, OSError):
            has_died = True
        status = self._end_child()
        stage = "run" if self._activity.is_built else "build"
        if has_died:
            verdict = verdict_of_crash(status, stage, self._output)
        else:
            verdict = verdict_of_hang(seconds, stage, self._output)
        if status is None:
            self.close()
        return verdict, 0

    def _request(self, method: str, *arguments: object, seconds: float | None = None) -> Any:
        """Call a method of the child's `_Server`. Return its result, or a Verdict on a crash or a hang."""
        self.start()
        assert self._child
        with self._closed_if_interrupted():
            self._activity.position, self._activity.is_built = 0, False
            self._output.truncate(0)
            with suppress(OSError):  # if the child is dead, `_receive` finds out
                self._child.send_bytes(cloudpickle.dumps((method, arguments)))
            start = time.monotonic()
            answer, peak = self._receive(seconds or min(self.backend.timeout, self._patience))
        if self._child:
            self._slowest = max(self._slowest, time.monotonic() - start)
        self._first_peak = self._first_peak or peak
        # A `call` may leave state in the child that the next one needs.
        if peak > self._first_peak + _MAX_GROWTH_BYTES and method != "call":
            self.restart()
        return answer

    def execute(self, case: Case, patches: Sequence[Patch] = ()) -> Execution:
        return self.execute_ahead([case], patches)[0]

    def execute_ahead(self, cases: Sequence[Case], patches: Sequence[Patch] = ()) -> list[Execution]:
        answer = self._request("execute_leading", cases, patches)
        if not isinstance(answer, Verdict):
            return list(map(pickle.loads, answer))
        position = self._activity.position
        if position == min(len(cases), self.backend.batch_size) and self.backend.batch_size > 1:
            # The work that a batch shares is no one Case's, so each must show what it does alone.
            return [self.execute(case, patches) for case in cases[:position]]
        # The results of the earlier Cases were lost with the child, so they run again.
        results: list[Execution] = []
        while len(results) < position:
            try:
                results += self.execute_ahead(cases[len(results) : position], patches)
            except BackendUnavailable:
                results.append(Verdict(Outcome.UNSUPPORTED, message="its result was lost in a crash"))
        return [*results, answer]

    def call(self, method: str, *arguments: object, seconds: float) -> Any:
        """Call a backend's method in the worker. Return its result, or a Verdict on a crash or a hang."""
        return self._request("call", method, arguments, seconds=seconds)

    def misfit(self, patch: Patch) -> str | None:
        reason = self._request("misfit", patch)
        return None if reason is None else str(reason)

    def script(self, case: Case) -> Reproducer | str | None:
        answer = self._request("script", case)
        return None if isinstance(answer, Verdict) else answer

    @contextmanager
    def impatient(self) -> Iterator[None]:
        self._patience = max(3 * self._slowest, 0.2) if self._slowest else self.backend.timeout / 20
        try:
            yield
        finally:
            self._patience = math.inf

    def restart(self) -> None:
        self._end_child()

    def close(self) -> None:
        host, self._host = self._host, None
        if host:
            self._end_child(seconds=2)  # a host that is still importing does not answer
            with suppress(OSError):
                os.killpg(host, signal.SIGKILL)
                self._reap_host()
            self._control.close()
            self._output.close()


class WorkerPool(Executor):
    """Runs a list of Cases in parallel on several workers. A single Case runs on the first worker."""

    runs_ahead = True

    def __init__(self, backend: Backend, import_roots: Sequence[str], count: int) -> None:
        super().__init__(backend, import_roots)
        self.deadline = math.inf  # on time.monotonic(); after it, a list is cut short
        self._workers = [Worker(copy.copy(backend), import_roots) for _ in range(count)]
        for index, worker in enumerate(self._workers):
            worker.backend.worker_index = index
        self.failures = self._workers[0].failures
        self._threads = ThreadPoolExecutor(count)  # each thread only waits for its worker's process

    def start(self) -> Environment:
        """Start the workers, close any for which the device has no room, and return their Environment."""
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
        """Run the Cases in parallel and return results in order. An error or the deadline cuts this short."""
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

    def misfit(self, patch: Patch) -> str | None:
        return self._workers[0].misfit(patch)

    def script(self, case: Case) -> Reproducer | str | None:
        return self._workers[0].script(case)

    def impatient(self) -> AbstractContextManager[None]:
        return self._workers[0].impatient()

    def restart(self) -> None:
        for worker in self._workers:
            worker.restart()

    def close(self) -> None:
        # After Ctrl-C a thread may still wait for a hung kernel. Closing its worker ends that wait.
        for worker in self._workers:
            worker.close()
        self._threads.shutdown(wait=False)
