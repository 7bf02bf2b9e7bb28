"""A CPU clock that includes the time of worker processes."""

from contextlib import suppress

import psutil


def cpu_seconds() -> float:
    """Return the CPU time of this process and of all that it has started, running or ended."""
    seconds, own = 0.0, psutil.Process()
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds
