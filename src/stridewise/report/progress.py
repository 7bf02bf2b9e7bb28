"""A line on the terminal that shows how far a run has come, and the time that is left."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tqdm import tqdm

_REFRESH_SECONDS = 0.2
_FORMAT = "{desc}: {percentage:3.0f}%|{bar:20}| {elapsed}, {remaining} left{postfix}"


class ProgressState(NamedTuple):
    done: float  # the share of the work, from 0 to 1
    text: str


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False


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
    finished = threading.Event()
    printable = "".join(character if character.isprintable() else " " for character in title)
    bar = tqdm(desc=printable, total=1, leave=False, dynamic_ncols=True, bar_format=_FORMAT, file=sys.stderr)

    def refresh() -> None:
        while True:
            done, text = status()
            bar.n = min(max(done, bar.format_dict["elapsed"] / seconds if seconds else 0), 1)
            bar.set_postfix_str(text)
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
