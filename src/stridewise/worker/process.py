"""Runs a backend in another process, which may crash or hang without harm."""

import contextlib
import fcntl
import math
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from stridewise.backends import Backend, BackendUnavailable, Environment, Observation
from stridewise.backends.reproducer import Reproducer
from stridewise.case import Case
from stridewise.verdict import Outcome, Verdict
from stridewise.worker.progress import Progress

_START_SECONDS = 300
# Compilers leak. A child that has grown by this much is replaced, which keeps long runs flat.
_MAX_GROWTH_BYTES = 500 << 20
_OUTPUT_SHOWN = 4000
# Parallelism comes from running several workers.
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TVM_NUM_THREADS"), "1"
)


class _Lost(Exception):
    def __init__(self, verdict: Verdict, position: int) -> None:
        self.verdict = verdict
        self.position = position


def _crash(status: int | None, stage: str, output: str) -> Verdict:
    symptom = signal.Signals(-status).name if status and status < 0 else f"exit status {status}"
    last_words, _, stack = output.partition("Fatal Python error")
    innermost = re.search(r", line \d+ in (\S+)", stack)
    message = " ".join(last_words.split())[:400]
    return Verdict(Outcome.CRASH, symptom, message, stage, innermost[1] if innermost else "", output)


class Worker:
    runs_ahead = True

    def __init__(self, backend: Backend, import_roots: Sequence[str] = ()) -> None:
        """`import_roots` are folders beyond sys.path that the backend's code needs."""
        self.backend = backend
        self._import_roots = import_roots
        self._host: subprocess.Popen[bytes] | None = None
        self._child: Connection | None = None
        self._first_peak = 0
        self._has_failed = False
        self._slowest = 0.0  # of the requests that were answered, in seconds
        self._patience = math.inf

    def _start_host(self) -> None:
        pickled = pickle.dumps(([*sys.path, *self._import_roots], cloudpickle.dumps(self.backend)))
        self._control, far_end = socket.socketpair()
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        # It is emptied before each Case, so the child must always write at its end.
        fcntl.fcntl(self._output, fcntl.F_SETFL, os.O_APPEND)
        self._progress_file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._progress = Progress(self._progress_file.fileno(), self._output.fileno())
        self._progress.begin(0)
        shared = [far_end.fileno(), self._progress_file.fileno()]
        with far_end:
            # -P keeps a user's own modules from shadowing those that the host starts with. In a session
            # of its own, the host does not get Ctrl-C, and so lives to end its child.
            self._host = subprocess.Popen(
                [sys.executable, "-P", "-m", "stridewise.worker.host", *map(str, shared)],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                pass_fds=shared,
                env={**_ONE_THREAD, **os.environ},
                start_new_session=True,
            )
        assert self._host.stdin
        with contextlib.suppress(BrokenPipeError), self._host.stdin:
            self._host.stdin.write(pickled)

    def start(self) -> Environment:
        if self._child is None:
            if self._host is None:
                self._start_host()
            near_end, far_end = socket.socketpair()
            with far_end, contextlib.suppress(OSError):
                socket.send_fds(self._control, [b"f"], [far_end.fileno()])
            self._child, self._has_failed = Connection(near_end.detach()), False
            try:
                started, self._first_peak = self._receive(_START_SECONDS)
            except _Lost as lost:
                started = BackendUnavailable(f"{self.backend.name} did not start:\n{lost.verdict.detail}")
            if isinstance(started, BackendUnavailable):
                self.close()
                raise started
            self._environment: Environment = started
        return self._environment

    def _last_output(self) -> str:
        self._output.seek(0)
        # faulthandler ends with a list of every extension module, which says nothing.
        text = (
            self._output.read(1 << 20).decode(errors="replace").partition("\nExtension modules:")[0].strip()
        )
        half = _OUTPUT_SHOWN // 2
        return text if len(text) <= _OUTPUT_SHOWN else f"{text[:half]}\n[...]\n{text[-half:]}"

    def _end_child(self) -> int | None:
        if self._child is None:
            return None
        status = b""
        with contextlib.suppress(OSError):
            self._control.settimeout(30)
            self._control.sendall(b"r")
            status = self._control.recv(4)
        self._child.close()
        self._child = None
        return int.from_bytes(status, signed=True) if status else None

    def _receive(self, seconds: float) -> Any:
        assert self._child
        try:
            if self._child.poll(seconds):
                return self._child.recv()
        except (EOFError, OSError):
            status, output = self._end_child(), self._last_output()
            position, stage = self._progress.read()
            if status is None:
                self.close()
            raise _Lost(_crash(status, stage, output), position) from None
        self._end_child()
        position, stage = self._progress.read()
        message = f"no answer within {seconds:g} s"
        raise _Lost(Verdict(Outcome.TIMEOUT, "timeout", message, stage, detail=self._last_output()), position)

    def _request(self, method: str, cases: Sequence[Case]) -> list[Any]:
        try:
            self.start()
            assert self._child
            self._progress.begin(0)
            with contextlib.suppress(OSError):  # a dead child shows in the answer
                self._child.send((method, cases))
            start = time.monotonic()
            answers, peak = self._receive(min(self.backend.timeout, self._patience))
            self._slowest = max(self._slowest, time.monotonic() - start)
        except _Lost:
            raise
        except BaseException:  # Ctrl-C: the answer would otherwise reach the next request
            self.close()
            raise
        self._first_peak = self._first_peak or peak
        if peak > self._first_peak + _MAX_GROWTH_BYTES:
            self.restart()
        return list(map(pickle.loads, answers))

    def execute_ahead(self, cases: Sequence[Case]) -> list[Observation | Verdict]:
        """For a fast backend, switching between the processes costs more than a Case does."""
        try:
            return self._request("execute", cases)
        except _Lost as lost:
            # The earlier results died with the child.
            return [*map(self.execute, cases[: lost.position]), lost.verdict]

    def execute(self, case: Case) -> Observation | Verdict:
        return self.execute_ahead([case])[0]

    def script(self, case: Case) -> Reproducer | str | None:
        try:
            source: Reproducer | str | None = self._request("script", [case])[0]
        except _Lost:
            return None
        return source

    def note_failure(self) -> bool:
        earlier, self._has_failed = self._has_failed, True
        return earlier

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
        self._control.close()
        try:
            host.wait(2)
        except subprocess.TimeoutExpired:  # still importing
            os.killpg(host.pid, signal.SIGKILL)
            host.wait()
        if self._child:
            self._child.close()
        self._child = None
        self._output.close()
        self._progress_file.close()
