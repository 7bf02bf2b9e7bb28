"""Starts a worker's host process by forking, so that it inherits the user's classes and settings."""

import contextlib
import os
import socket
import subprocess
import sys
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor

from stridewise.backends import Backend
from stridewise.engine.worker.host import serve_as_host
from stridewise.engine.worker.progress import Progress


class ForkedHost:
    """Forks the host (the process that starts workers), and has `pid` and `wait` like `subprocess.Popen`."""

    def __init__(
        self, backend: Backend, control: socket.socket, parents_end: socket.socket, progress: int, output: int
    ) -> None:
        """Fork the host. `progress` and `output` are descriptors of files that it shares with the parent."""

        def fork() -> int:
            if pid := os.fork():
                return pid
            try:
                os.setsid()  # the host must not get Ctrl-C, so that it lives to end its child
                parents_end.close()
                for descriptor in (1, 2):
                    os.dup2(output, descriptor)
                sys.stdout = sys.stderr = open(2, "w", buffering=1, closefd=False)  # noqa: SIM115
                serve_as_host(control, lambda: backend, Progress(progress, output))
            except BaseException:
                traceback.print_exc()
            os._exit(1)

        # OpenMP keeps a pool of threads for each thread that has used it, and in a copy it would wait for
        # that pool for ever. A new thread has no pool yet.
        with (
            warnings.catch_warnings(action="ignore", category=DeprecationWarning),
            ThreadPoolExecutor(1) as new,
        ):
            self.pid = new.submit(fork).result()

    def wait(self, timeout: float = 60) -> None:
        deadline = time.monotonic() + timeout
        with contextlib.suppress(ChildProcessError):
            while not os.waitpid(self.pid, os.WNOHANG)[0]:
                if time.monotonic() > deadline:
                    raise subprocess.TimeoutExpired("the host", timeout)
                time.sleep(0.002)
