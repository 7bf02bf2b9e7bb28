"""Runs a user's Triton kernels in the emulator if there is no GPU, and records that they were emulated."""

import os
import re
import tempfile
import textwrap
import traceback
import uuid
import weakref
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from stridewise.backends.protocol import AdapterLimit

_OLDEST_TRITON = (3, 7)
EMULATOR_IMPORT = "from stridewise.backends.emulators.triton import emulated"


def in_emulator(statements: Sequence[str]) -> list[str]:
    """Rewrite statements of a script so that their Triton kernels run in the emulator."""
    block = (textwrap.indent(statement, "    ") for statement in statements)
    return ["with emulated():  # the Triton kernels ran in Stridewise's emulator, not on a GPU", *block]


def _found_no_gpu(error: BaseException | None) -> bool:
    """Did Triton raise this exception, or an earlier one in its chain, while it looked for a GPU driver?"""
    while error:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_name == "_create_driver" and frame.f_globals["__name__"].startswith("triton."):
                return True
        error = error.__context__
    return False


def _triton_fits() -> bool:
    import triton

    return tuple(map(int, re.findall(r"\d+", triton.__version__)[:2])) >= _OLDEST_TRITON


def _may_be_interpreted() -> bool:
    """Is TRITON_INTERPRET set, so that kernels would run unchecked instead of failing for lack of a GPU?"""
    return os.environ.get("TRITON_INTERPRET", "0") != "0" and bool(find_spec("triton")) and _triton_fits()


class TritonEmulation:
    """Calls a function normally until Triton fails to find a GPU, and from then on in the Triton emulator.

    The kernel launches of the latest call are listed in a file, so that other processes can read them.
    """

    def __init__(self) -> None:
        self._file = Path(tempfile.gettempdir(), f"stridewise-launches-{uuid.uuid4().hex}")
        weakref.finalize(self, self._file.unlink, missing_ok=True)

    @property
    def used(self) -> bool:
        return self._file.exists()

    def latest_launches(self) -> list[str]:
        return self._file.read_text(encoding="utf-8").splitlines()

    def call(self, function: Callable[[], Any]) -> Any:
        if not self.used and not _may_be_interpreted():
            try:
                return function()
            except Exception as error:
                if not _found_no_gpu(error):
                    raise
            if not _triton_fits():
                raise AdapterLimit("there is no GPU, and the emulator needs Triton 3.7 or later")
            self._file.touch()
        from stridewise.backends.emulators.triton import emulated

        with emulated() as launches:
            try:
                return function()
            finally:
                if launches or self.used:
                    distinct = dict.fromkeys(map(str, launches))
                    self._file.write_text("\n".join(distinct), encoding="utf-8")
