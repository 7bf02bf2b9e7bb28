"""Records which Case and stage a worker is in, so that a crash or a hang can be put down to them.

This goes through a shared file, because messages would wake the parent twice for every Case.
"""

import os
import time

_STAGES = ("build", "run")


class Progress:
    """The current Case and stage, kept in a file that the worker and its parent both have open."""

    def __init__(self, descriptor: int, output: int) -> None:
        """`output` is the file that holds what the worker prints."""
        self._descriptor, self._output = descriptor, output

    def begin(self, position: int) -> None:
        """Note that the worker starts on the Case with this position in the request."""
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
