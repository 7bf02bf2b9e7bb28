"""Defines the Verdict, which says how one run of a Case on a backend compares with the oracle."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from stridewise.backends.patches import Patch
from stridewise.backends.protocol import AdapterLimit
from stridewise.case import Case
from stridewise.case.dtypes import Array
from stridewise.oracle.analysis.rounding import Tolerance


class Outcome(StrEnum):
    PASS = "pass"
    FALLBACK = "fallback"
    UNSUPPORTED = "unsupported"
    KNOWN = "known"
    MISMATCH = "mismatch"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"


MATCHED = (Outcome.PASS, Outcome.FALLBACK)
FAILED = (Outcome.MISMATCH, Outcome.ERROR, Outcome.CRASH, Outcome.TIMEOUT)
ADAPTER_LIMIT = AdapterLimit.symptom
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def plain_text(text: str) -> str:
    """Return the text without a terminal's colour codes, and with lone surrogates spelled out."""
    return _COLOUR_CODE.sub("", text).encode(errors="backslashreplace").decode()


class Attempt(NamedTuple):
    """One run of a Case: the Case, and the patches to the framework, such as cures, that were applied."""

    case: Case
    patches: tuple[Patch, ...] = ()


@dataclass(frozen=True, eq=False)
class Difference:
    """A tensor with wrong elements: the right values, the backend's values, and where they differ."""

    name: str
    position: int  # among the outputs, followed by the buffers
    expected: Array
    got: Array
    wrong: Array
    tolerance: Tolerance


@dataclass(frozen=True)
class Verdict:
    """How one run of a Case compares with the oracle, before any known defect is considered."""

    outcome: Outcome
    symptom: str = ""  # see stridewise.backends.Symptom
    message: str = ""
    stage: str = ""  # whether an error, crash or timeout came in "build" or "run"; not a compiler's stage
    origin: str = ""  # the Python function that raised, or that was running at a crash
    detail: str = ""  # a traceback, a dead worker's last output, or a kernel's source
    fallbacks: tuple[str, ...] = ()
    difference: Difference | None = None
    # The last failures that the same worker had before this one, and whose damage may have caused it.
    earlier_failures: tuple[Attempt, ...] = field(default=(), compare=False, repr=False)
    # Set if the Case was refused, as it must be, and it is this valid Case that failed straight afterwards.
    control: Case | None = field(default=None, compare=False, repr=False)
    # Whether an earlier run of the Case, with a compile of its own, failed in the same way.
    has_recurred: bool = field(default=False, compare=False, repr=False)
    origin_file: str = ""  # the path of the file that holds `origin`
    full_message: str = ""  # an exception's text with its line breaks, of which `message` is the start
    further: tuple["Verdict", ...] = ()  # the other ways in which the same run is wrong
    # The tensors that a mismatch is about, as positions among the outputs followed by the buffers.
    # Wrong aliasing is about two of them.
    tensors: tuple[int, ...] = ()
    by_emulator: bool = False  # whether an emulated device reported this mismatch as a fault of a kernel

    def __post_init__(self) -> None:
        for name in ("symptom", "message", "full_message", "origin", "origin_file", "detail"):
            object.__setattr__(self, name, plain_text(str(getattr(self, name))))

    @property
    def failed(self) -> bool:
        return self.outcome in FAILED

    @property
    def signature(self) -> tuple[str, ...]:
        """A key for telling whether two runs failed alike: the outcome, symptom and raising function.

        This is coarser than a known defect's signature, which also names the message and the file.
        """
        # A damaged heap can kill the process anywhere, so the function does not count for a crash.
        return (self.outcome, self.symptom, "" if self.outcome is Outcome.CRASH else self.origin)

    def __str__(self) -> str:
        stage = f" in {self.stage}" if self.stage else ""
        return ": ".join(part for part in (f"{self.outcome}{stage}", self.symptom, self.message) if part)
