"""The far side of a Worker.

A host process imports the framework once and forks a child to run Cases, so a crash costs a fork,
not an import. The host never runs a Case, so it is always free to notice that its parent is gone.
"""

import contextlib
import faulthandler
import gc
import os
import pickle
import resource
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection

from stridewise.backends import Backend, BackendUnavailable
from stridewise.case import Case
from stridewise.worker.executor import LocalExecutor
from stridewise.worker.progress import Progress

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
# No further Case of a request starts after this long, so a compiler gets them one at a time.
_SECONDS_AHEAD = 0.05


def _answers(method: Callable[[Case], object], cases: Sequence[Case], progress: Progress) -> list[bytes]:
    answers, stop = [], time.monotonic() + _SECONDS_AHEAD
    for position, case in enumerate(cases):
        progress.begin(position)
        answers.append(pickle.dumps(method(case)))  # now, since the next run may reuse its arrays
        if time.monotonic() > stop:
            break
    return answers


def _serve(backend: Backend, connection: Connection, progress: Progress) -> None:
    executor = LocalExecutor(backend, on_stage=progress.enter)
    try:
        connection.send((executor.start(), 0))
    except BackendUnavailable as error:
        connection.send((error, 0))
        return
    while True:
        try:
            method, cases = connection.recv()
        except EOFError:
            return
        answers = _answers(getattr(executor, method), cases, progress)
        connection.send((answers, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT))


def _fork_child(backend: Backend, control: socket.socket, descriptor: int, progress: Progress) -> int:
    pid = os.fork()
    if pid:
        with contextlib.suppress(OSError):  # both sides set it, since either may run first
            os.setpgid(pid, pid)
        os.close(descriptor)
        return pid
    try:
        os.setpgid(0, 0)  # so that compilers started by the child die with it
        os.set_inheritable(descriptor, False)
        control.close()
        _serve(backend, Connection(descriptor), progress)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _reap(pid: int) -> int:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def main(descriptor: int, progress: Progress) -> None:
    """A message with a descriptor asks for a child; one without ends the child and asks how it ended."""
    faulthandler.enable(all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    control = socket.socket(fileno=descriptor)
    control.set_inheritable(False)
    sys.path[:], pickled = pickle.load(sys.stdin.buffer)
    backend = pickle.loads(pickled)
    backend.preload()
    gc.freeze()  # or each full collection in a child would walk the framework's objects
    child = None
    try:
        while True:
            message, descriptors, _, _ = socket.recv_fds(control, 1, 1)
            if not message:
                break
            if descriptors:
                child = _fork_child(backend, control, descriptors[0], progress)
            elif child:
                status, child = _reap(child), None
                control.sendall(status.to_bytes(4, signed=True))
    finally:
        if child:
            _reap(child)
    os._exit(0)  # frameworks can take seconds to shut down


if __name__ == "__main__":
    # A copy of the descriptor, since a backend may point standard output at a file of its own.
    main(int(sys.argv[1]), Progress(int(sys.argv[2]), os.dup(1)))
