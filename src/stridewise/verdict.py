"""What became of one Case."""

from dataclasses import dataclass
from enum import StrEnum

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
ADAPTER_LIMIT = "limit of stridewise"


@dataclass(frozen=True, eq=False)
class Difference:
    """The first tensor with wrong elements."""

    name: str
    position: int  # among the outputs, followed by the buffers
    expected: Array
    got: Array
    wrong: Array
    tolerance: Tolerance


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    symptom: str = ""  # see stridewise.backends.Symptom
    message: str = ""
    stage: str = ""  # "build" or "run", for an error, a crash or a timeout
    origin: str = ""  # the Python function that raised, or that was running at a crash
    detail: str = ""  # a traceback, a dead worker's last output, or a kernel's source
    fallbacks: tuple[str, ...] = ()
    difference: Difference | None = None

    @property
    def failed(self) -> bool:
        return self.outcome in FAILED

    @property
    def signature(self) -> tuple[str, ...]:
        """Failures with one signature are taken for one bug while shrinking."""
        # Where a damaged heap kills the process is chance.
        return (self.outcome, self.symptom, "" if self.outcome is Outcome.CRASH else self.origin)

    def __str__(self) -> str:
        stage = f" in {self.stage}" if self.stage else ""
        return ": ".join(filter(None, (f"{self.outcome}{stage}", self.symptom, self.message)))
