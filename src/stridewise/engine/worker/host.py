"""The code that runs in a Worker's two processes: the host, and its child.

The host imports the framework once and forks a child to run Cases, so a crash costs a fork, not an import.
The host never runs a Case, so it is always free to notice that its parent is gone.
"""

import ctypes
import faulthandler
import gc
import mmap
import os
import pickle
import resource
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

from stridewise.backends import Backend, BackendUnavailable
from stridewise.backends.function.backend import FunctionBackend
from stridewise.backends.patches import Patch
from stridewise.backends.protocol import Postponed
from stridewise.case import Case
from stridewise.engine.worker.executor import Executor, applied

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
# No further Case of a request starts after this long, so a compiler gets them one at a time.
_SECONDS_AHEAD = 0.05
# With Python's default of 700, garbage collection would take a tenth of the time of a compile.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class Activity(ctypes.Structure):
    """Shared memory in which a worker notes the Case it is running, to be read after a crash or a hang."""

    _fields_ = (
        ("position", ctypes.c_int),  # the index of the Case in its request
        ("is_built", ctypes.c_bool),  # whether the Case has been compiled, and is now running
        ("since", ctypes.c_double),  # the time.monotonic() from which the timeout counts
    )

    @classmethod
    def in_file(cls, descriptor: int) -> "Activity":
        os.ftruncate(descriptor, ctypes.sizeof(cls))
        return cls.from_buffer(mmap.mmap(descriptor, 0))


class _Server(Executor):
    """Runs Cases inside a worker's child process. The Worker calls its methods through a socket."""

    def __init__(self, backend: Backend, activity: Activity, output: int) -> None:
        """Prepare to run Cases in this child process. `output` is the file descriptor of what it prints."""
        super().__init__(backend)
        self._activity, self._output = activity, output
        if isinstance(backend, FunctionBackend):
            backend.before_call = self._restart_timeout

    def _restart_timeout(self) -> None:
        self._activity.since = time.monotonic()

    def _begin(self, position: int) -> None:
        self._activity.position, self._activity.is_built = position, False
        self._restart_timeout()
        os.ftruncate(self._output, 0)  # a crash shows only what its own Case printed

    def _program(self, case: Case, patches: Sequence[Patch]) -> object:
        program = super()._program(case, patches)
        self._activity.is_built = True
        return program

    def _execute_batch(self, cases: Sequence[Case], patches: Sequence[Patch]) -> list[bytes]:
        """Run the Cases so that the backend compiles all their kernels together. Return pickled results.

        A Case stops when it needs a kernel that is not built yet, and is rerun after the shared compile. A
        crash during that compile is blamed on none of the Cases.
        """
        results: dict[int, bytes] = {}

        def take_turns(positions: Iterable[int]) -> None:
            for position in positions:
                self._begin(position)
                with suppress(Postponed):
                    results[position] = pickle.dumps(self.execute(cases[position], patches))
                self.restart()
            self._begin(len(cases))

        take_turns(position for position, case in enumerate(cases) if not self.backend.can_wait(case))
        with self.backend.batch() as catch_up:
            while True:
                take_turns(position for position in range(len(cases)) if position not in results)
                if len(results) == len(cases):
                    return [results[position] for position in range(len(cases))]
                with applied(patches):
                    catch_up()

    def execute_leading(self, cases: Sequence[Case], patches: Sequence[Patch]) -> list[bytes]:
        """Run the first few Cases, and return their results, pickled before a later run can overwrite them.

        If the backend compiles in batches, one batch runs. Otherwise Cases run until 50 ms have passed.
        """
        if len(batch := cases[: self.backend.batch_size]) > 1:
            return self._execute_batch(batch, patches)
        results, stop = [], time.monotonic() + _SECONDS_AHEAD
        for position, case in enumerate(cases):
            self._begin(position)
            results.append(pickle.dumps(self.execute(case, patches)))
            if time.monotonic() > stop:
                break
        return results

    def call(self, method: str, arguments: Sequence[object]) -> object:
        return getattr(self.backend, method)(*arguments)

    def serve(self, connection: Connection) -> NoReturn:
        """Run each method call that arrives on `connection`, and reply with its result and peak memory."""
        try:
            try:
                connection.send((self.start(), 0))
            except BackendUnavailable as error:
                connection.send((BackendUnavailable(str(error)), 0))
            while True:
                method, arguments = connection.recv()
                answer = getattr(self, method)(*arguments)
                connection.send((answer, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


def _supervise(child: int, connection: socket.socket, control: socket.socket) -> None:
    """Wait for a byte or a close on the socket `control`, then kill `child` and reply with its exit code."""

    def wait_for_death() -> int:
        status = os.waitpid(child, 0)[1]
        with suppress(OSError):  # the child's own forks could keep its connection open
            connection.shutdown(socket.SHUT_RDWR)
        return os.waitstatus_to_exitcode(status)

    with suppress(OSError):  # both processes set the group, since either may run first
        os.setpgid(child, child)
    with connection, ThreadPoolExecutor(1) as thread:
        exit_code = thread.submit(wait_for_death)
        with suppress(OSError):
            control.recv(1)
        with suppress(OSError):
            os.killpg(child, signal.SIGKILL)
    with suppress(OSError):
        control.sendall(exit_code.result().to_bytes(4, signed=True))


def serve_as_host(backend: Backend, control: socket.socket, activity: Activity) -> NoReturn:
    """Import the framework once, then fork a child to run Cases whenever the Worker asks on `control`."""
    output = os.dup(1)  # a backend may point standard output at a file of its own
    faulthandler.enable(all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    control.set_inheritable(False)
    backend.preload()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # an inherited handler could take a child's exit code
    children = 0
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if children == 1:  # warming up pays only for a host that needs several children
            with suppress(Exception):  # a Case will meet the same error, and report it
                backend.warm_up()
        gc.freeze()  # or each full collection in a child would walk the framework's objects
        os.set_inheritable(descriptors[0], False)
        if not (child := os.fork()):
            os.setpgid(0, 0)  # whatever the child starts is killed with it
            control.close()
            _Server(backend, activity, output).serve(Connection(descriptors[0]))
        _supervise(child, socket.socket(fileno=descriptors[0]), control)
        children += 1
    os._exit(0)  # frameworks can take seconds to shut down


if __name__ == "__main__":
    sys.path[:], pickled = pickle.load(sys.stdin.buffer)
    control_descriptor, activity_descriptor = map(int, sys.argv[1:])
    serve_as_host(
        pickle.loads(pickled), socket.socket(fileno=control_descriptor), Activity.in_file(activity_descriptor)
    )
