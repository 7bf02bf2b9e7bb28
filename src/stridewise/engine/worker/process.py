"""Runs a backend in another process, which may crash or hang without harm."""

import contextlib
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
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from stridewise.backends import Backend, BackendUnavailable, Environment
from stridewise.backends.patches import Patch
from stridewise.backends.reproducer import Reproducer
from stridewise.case import Case
from stridewise.engine.verdict import Attempt, Outcome, Verdict
from stridewise.engine.worker.executor import Execution
from stridewise.engine.worker.failures import verdict_of_crash, verdict_of_hang
from stridewise.engine.worker.forking import ForkedHost
from stridewise.engine.worker.progress import Progress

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


class _Lost(Exception):
    """Raised when the worker process dies or hangs. `position` is the index of the Case that it was on."""

    def __init__(self, verdict: Verdict, position: int) -> None:
        self.verdict = verdict
        self.position = position


class Worker:
    """Runs Cases in another process, which is forked anew after a crash or a hang. See host.py."""

    runs_ahead = True

    def __init__(
        self,
        backend: Backend,
        import_roots: Sequence[str] = (),
        environ: Mapping[str, str] | None = None,
        *,
        forked: bool = False,
    ) -> None:
        """`import_roots` are folders beyond sys.path that the backend's code needs.

        With `forked`, the backend runs in a fork of this process, made on first use, and not in a new Python.
        """
        self.backend = backend
        self.failures: deque[Attempt] = deque(maxlen=_FAILURES_REMEMBERED)
        self._import_roots = import_roots
        self._environ = environ or {}
        self._forked = forked
        self._host: subprocess.Popen[bytes] | ForkedHost | None = None
        self._child: Connection | None = None
        self._environment: Environment | None = None
        self._first_peak = 0
        self._slowest = 0.0  # of the requests that were answered, in seconds
        self._patience = math.inf

    def _start_host(self) -> None:
        backend = None if self._forked else cloudpickle.dumps(self.backend)
        self._control, far_end = socket.socketpair()
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        # It is emptied before each Case, so the child must always write at its end.
        fcntl.fcntl(self._output, fcntl.F_SETFL, os.O_APPEND)
        self._progress_file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._progress = Progress(self._progress_file.fileno(), self._output.fileno())
        self._progress.begin(0)
        shared = [far_end.fileno(), self._progress_file.fileno()]
        with far_end:
            if self._forked:
                files = self._progress_file.fileno(), self._output.fileno()
                self._host = ForkedHost(self.backend, far_end, self._control, *files)
                return
            # -P keeps a user's own modules from shadowing those that the host starts with. In a session
            # of its own, the host does not get Ctrl-C, and so lives to end its child.
            self._host = subprocess.Popen(
                [sys.executable, "-P", "-m", "stridewise.engine.worker.host", *map(str, shared)],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                pass_fds=shared,
                env={**_ONE_THREAD, **os.environ, **self._environ},
                start_new_session=True,
            )
        assert self._host.stdin
        with contextlib.suppress(BrokenPipeError), self._host.stdin:
            self._host.stdin.write(pickle.dumps(([*sys.path, *self._import_roots], backend)))

    def _start_child(self) -> Environment:
        if self._host is None:
            self._start_host()
        near_end, far_end = socket.socketpair()
        with far_end, contextlib.suppress(OSError):
            socket.send_fds(self._control, [b"f"], [far_end.fileno()])
        self._child = Connection(near_end.detach())
        try:
            started, self._first_peak = self._receive(_START_SECONDS)
        except _Lost as lost:
            started = BackendUnavailable(f"{self.backend.name} did not start:\n{lost.verdict.detail}")
        if isinstance(started, BackendUnavailable):
            self.close()
            raise started
        environment: Environment = started
        return environment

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

    def _end_child(self) -> int | None:
        """Kill the process that runs Cases. Return its exit code, or None if it or its parent is missing."""
        if self._child is None:
            return None
        status = b""
        with contextlib.suppress(OSError):
            self._control.settimeout(30)
            self._control.sendall(b"r")
            status = self._control.recv(4)
        self._child.close()
        self._child = None
        self.failures.clear()
        return int.from_bytes(status, signed=True) if status else None

    def _receive(self, seconds: float) -> Any:
        assert self._child
        left = seconds
        try:
            while left > 0:
                if self._child.poll(left):
                    return self._child.recv()
                left = seconds - self._progress.seconds_since_restart()
        except (EOFError, OSError):
            status = self._end_child()
            position, stage = self._progress.read()
            verdict = verdict_of_crash(status, stage, self._output)
            if status is None:
                self.close()
            raise _Lost(verdict, position) from None
        self._end_child()
        position, stage = self._progress.read()
        raise _Lost(verdict_of_hang(seconds, stage, self._output), position)

    def _request(self, method: str, *arguments: object, seconds: float | None = None) -> Any:
        try:
            self.start()
            assert self._child
            self._progress.begin(0)
            with contextlib.suppress(OSError):  # if the child is dead, `_receive` finds out
                self._child.send_bytes(cloudpickle.dumps((method, arguments)))
            start = time.monotonic()
            answer, peak = self._receive(seconds or min(self.backend.timeout, self._patience))
            self._slowest = max(self._slowest, time.monotonic() - start)
        except _Lost:
            raise
        except BaseException:  # Ctrl-C: the answer would otherwise reach the next request
            self.close()
            raise
        self._first_peak = self._first_peak or peak
        # A `call` may leave state in the child that the next one needs.
        if peak > self._first_peak + _MAX_GROWTH_BYTES and method != "call":
            self.restart()
        return answer

    def execute(self, case: Case, patches: Sequence[Patch] = ()) -> Execution:
        return self.execute_ahead([case], patches)[0]

    def execute_ahead(self, cases: Sequence[Case], patches: Sequence[Patch] = ()) -> list[Execution]:
        """Send the Cases to the worker in one request, and return the results of the leading ones it ran."""
        try:
            return list(map(pickle.loads, self._request("execute", cases, patches)))
        except _Lost as lost:
            position, verdict = lost.position, lost.verdict
        if position == min(len(cases), self.backend.batch_size) and self.backend.batch_size > 1:
            # The work that a batch shares is no one Case's, so each must show what it does alone.
            return [self.execute(case, patches) for case in cases[:position]]
        results: list[Execution] = []
        while len(results) < position:
            results += self._execute_again(cases[len(results) : position], patches)
        return [*results, verdict]

    def _execute_again(self, cases: Sequence[Case], patches: Sequence[Patch]) -> list[Execution]:
        """Rerun Cases whose results were lost when a later Case crashed or hung the worker."""
        try:
            return self.execute_ahead(cases, patches)
        except BackendUnavailable:
            return [Verdict(Outcome.UNSUPPORTED, message="its result was lost in a crash")]

    def call(self, method: str, *arguments: object, seconds: float) -> Any:
        """Call a backend's method in the worker process. If it crashes or hangs, return a Verdict on that."""
        try:
            return self._request("call", method, arguments, seconds=seconds)
        except _Lost as lost:
            return lost.verdict

    def misfit(self, patch: Patch) -> str | None:
        try:
            reason: str | None = self._request("misfit", patch)
        except _Lost as lost:
            return str(lost.verdict)
        return reason

    def script(self, case: Case) -> Reproducer | str | None:
        try:
            own_part: Reproducer | str | None = self._request("script", case)
        except _Lost:
            return None
        return own_part

    @contextlib.contextmanager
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
        if host is None:
            return
        with contextlib.suppress(OSError):  # a forked host of another Worker may hold a copy of the socket
            self._control.shutdown(socket.SHUT_RDWR)
        self._control.close()
        try:
            host.wait(2)
        except subprocess.TimeoutExpired:  # still importing
            os.killpg(host.pid, signal.SIGKILL)
            host.wait()
        if self._child:
            self._child.close()
        self._child = None
        self.failures.clear()
        self._output.close()
        self._progress_file.close()
