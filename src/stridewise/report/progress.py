"""A line on the terminal that shows how far a run has come, and the time that is left."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tqdm import tqdm

_REFRESH_SECONDS = 0.2
_FORMAT = "{desc}: {percentage:3.0f}%|{bar:20}| {elapsed}{postfix}"


class ProgressState(NamedTuple):
    done: float  # the share of the work, from 0 to 1
    text: str


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False


def time_left(done: float, elapsed: float) -> str:
    if done <= 0:
        return "? left"
    return f"{tqdm.format_interval(elapsed * max(1 - done, 0) / done)} left"


@contextmanager
def progress_line(
    title: str, status: Callable[[], ProgressState], seconds: float | None = None
) -> Iterator[None]:
    """Show a progress line on standard error while the block runs, if that is a terminal, and then erase it.

    `status` is called from another thread. `seconds` is a time budget, which may end the work early.
    """
    if not _is_terminal():
        yield
        return
    start, finished = time.monotonic(), threading.Event()
    printable = "".join(character if character.isprintable() else " " for character in title)
    bar = tqdm(desc=printable, total=1, leave=False, dynamic_ncols=True, bar_format=_FORMAT, file=sys.stderr)

    def refresh() -> None:
        while True:
            (done, text), elapsed = status(), time.monotonic() - start
            bar.n = min(max(done, elapsed / seconds if seconds else 0), 1)
            bar.set_postfix_str(f"{time_left(bar.n, elapsed)}, {text}")
            if finished.wait(_REFRESH_SECONDS):
                return

    thread = threading.Thread(target=refresh, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        bar.close()


def print_above(text: str) -> None:
    """Print to standard output without tearing a progress line."""
    tqdm.write(text, file=sys.stdout)
    sys.stdout.flush()
