"""Records which Case a worker is building or running, so that a crash or a hang is blamed on that Case.

This goes through a shared file, because messages would wake the parent twice for every Case.
"""

import os
import time

_STAGES = ("build", "run")


class Progress:
    """Which Case a worker is on, and whether it is building or running it, in a file its parent can read."""

    def __init__(self, descriptor: int, output: int) -> None:
        """Both arguments are file descriptors: of the progress file, and of the worker's printed output."""
        self._descriptor, self._output = descriptor, output

    def begin(self, position: int) -> None:
        """Note that the worker starts the Case at this index of its request, and clear its printed output."""
        os.pwrite(self._descriptor, b"\0" + position.to_bytes(4), 0)
        os.ftruncate(self._output, 0)  # a crash shows what its own Case printed

    def enter(self, stage: str) -> None:
        os.pwrite(self._descriptor, bytes([_STAGES.index(stage)]), 0)

    def restart_timeout(self) -> None:
        """Give the worker its whole timeout again, from now."""
        os.pwrite(self._descriptor, time.monotonic_ns().to_bytes(8), 5)

    def seconds_since_restart(self) -> float:
        return (time.monotonic_ns() - int.from_bytes(os.pread(self._descriptor, 8, 5))) / 1e9

    def read(self) -> tuple[int, str]:
        noted = os.pread(self._descriptor, 5, 0)
        return int.from_bytes(noted[1:]), _STAGES[noted[0]]
