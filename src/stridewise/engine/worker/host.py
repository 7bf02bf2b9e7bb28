"""The code that runs in a Worker's processes: the host, and its child.

A host process imports the framework once and forks a child to run Cases, so a crash costs a fork, not an
import. The host never runs a Case, so it is always free to notice that its parent is gone.
"""

import contextlib
import faulthandler
import gc
import os
import pickle
import resource
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import NoReturn

from stridewise.backends import Backend, BackendUnavailable
from stridewise.backends.function.backend import FunctionBackend
from stridewise.backends.patches import Patch
from stridewise.case import Case
from stridewise.engine.worker.executor import LocalExecutor
from stridewise.engine.worker.progress import Progress

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
# No further Case of a request starts after this long, so a compiler gets them one at a time.
_SECONDS_AHEAD = 0.05
# With Python's default of 700, garbage collection would take a tenth of the time of a compile.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Server:
    """Answers a Worker's requests, such as to run Cases, inside the child process that runs the backend."""

    def __init__(self, backend: Backend, progress: Progress) -> None:
        self.executor = LocalExecutor(backend, on_stage=progress.enter)
        self.script, self.misfit = self.executor.script, self.executor.misfit
        self._progress = progress
        if isinstance(backend, FunctionBackend):
            backend.before_call = progress.restart_timeout

    def _begin_turn(self, position: int) -> None:
        self._progress.begin(position)
        self._progress.restart_timeout()

    def execute(self, cases: Sequence[Case], patches: Sequence[Patch]) -> list[bytes]:
        """Run a leading part of `cases` (one batch, or as many as start in 50 ms), and pickle the results."""
        if len(batch := cases[: self.executor.backend.batch_size]) > 1:
            return list(map(pickle.dumps, self.executor.execute_batch(batch, patches, self._begin_turn)))
        answers, stop = [], time.monotonic() + _SECONDS_AHEAD
        for position, case in enumerate(cases):
            self._progress.begin(position)
            # Each result is pickled at once, as the next may reuse its arrays.
            answers.append(pickle.dumps(self.executor.execute(case, patches)))
            if time.monotonic() > stop:
                break
        return answers

    def call(self, method: str, arguments: Sequence[object]) -> object:
        return getattr(self.executor.backend, method)(*arguments)

    def serve(self, connection: Connection) -> None:
        """Answer requests until the connection closes. Each answer includes the peak use of memory."""
        try:
            connection.send((self.executor.start(), 0))
        except BackendUnavailable as error:
            connection.send((BackendUnavailable(str(error)), 0))
            return
        while True:
            try:
                method, arguments = connection.recv()
            except EOFError:
                return
            answer = getattr(self, method)(*arguments)
            connection.send((answer, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT))


class _Child:
    """A forked process that serves one connection, in a process group with all that it starts."""

    def __init__(self, backend: Backend, control: socket.socket, descriptor: int, progress: Progress) -> None:
        self._status: int | None = None
        self._pid = os.fork()
        if self._pid:
            with contextlib.suppress(OSError):  # both sides set it, since either may run first
                os.setpgid(self._pid, self._pid)
            self._connection = socket.socket(fileno=descriptor)
            return
        try:
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.set_inheritable(descriptor, False)
            control.close()
            _Server(backend, progress).serve(Connection(descriptor))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def hang_up_if_dead(self) -> None:
        """If the child process has died, shut its connection down, since its own forks could keep it open."""
        if self._status is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            if pid:
                self._status = status
                with contextlib.suppress(OSError):
                    self._connection.shutdown(socket.SHUT_RDWR)

    def end(self) -> int:
        """Kill the child process and all that it started, and return the child's exit code."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, signal.SIGKILL)
        self._connection.close()
        status = os.waitpid(self._pid, 0)[1] if self._status is None else self._status
        return os.waitstatus_to_exitcode(status)


def _warm_up(backend: Backend) -> None:
    with contextlib.suppress(Exception):  # a Case will meet the same error, and report it
        backend.warm_up()
    gc.freeze()


def _obey(control: socket.socket, backend: Backend, progress: Progress) -> None:
    """Fork and kill the child processes that run Cases, as asked over `control`, until that socket closes.

    A message with a file descriptor asks for a new child. One without asks to end the child, and is answered
    with its exit code.
    """
    # The child's death wakes the wait below, whichever thread takes the signal.
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    signal.set_wakeup_fd(wake.fileno())
    child, children = None, 0
    try:
        while True:
            ready, _, _ = select.select([control, woken], [], [])
            if woken in ready:
                woken.recv(64)
            if child:
                child.hang_up_if_dead()
            if control not in ready:
                continue
            message, descriptors, _, _ = socket.recv_fds(control, 1, 1)
            if not message:
                return
            if descriptors:
                if children == 1:  # warming up pays only for a host that needs several children
                    _warm_up(backend)
                child, children = _Child(backend, control, descriptors[0], progress), children + 1
            elif child:
                status, child = child.end(), None
                control.sendall(status.to_bytes(4, signed=True))
    finally:
        if child:
            child.end()


def serve_as_host(control: socket.socket, load: Callable[[], Backend], progress: Progress) -> NoReturn:
    """Load the backend and its framework, and fork children on request until the parent hangs up."""
    faulthandler.enable(all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    control.set_inheritable(False)
    backend = load()
    backend.preload()
    gc.freeze()  # or each full collection in a child would walk the framework's objects
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _obey(control, backend, progress)
    os._exit(0)  # frameworks can take seconds to shut down


def _backend_from_stdin() -> Backend:
    sys.path[:], pickled = pickle.load(sys.stdin.buffer)
    backend: Backend = pickle.loads(pickled)
    return backend


def main() -> None:
    # A copy of the descriptor, since a backend may point standard output at a file of its own.
    progress = Progress(int(sys.argv[2]), os.dup(1))
    serve_as_host(socket.socket(fileno=int(sys.argv[1])), _backend_from_stdin, progress)


if __name__ == "__main__":
    main()
