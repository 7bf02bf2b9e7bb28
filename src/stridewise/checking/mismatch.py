"""Tells the caller of a check what went wrong: with a Mismatch, or with a warning."""

import sys
import warnings

from stridewise.case import Case
from stridewise.case.files import StrPath
from stridewise.engine.shrinker import Failure
from stridewise.engine.verdict import Verdict
from stridewise.engine.worker.executor import Executor
from stridewise.report.failures.record import failure_record
from stridewise.report.failures.saving import how_to_rerun, save_failure


class Mismatch(AssertionError):
    """Raised when the checked code gives a wrong result, raises, crashes or hangs.

    `case` is the failing Case, or None if nothing could be compared. If the fault is the framework's, `known`
    holds the ids of the known defects that explain it.
    """

    def __init__(
        self,
        message: str,
        case: Case | None = None,
        verdict: Verdict | None = None,
        script: str | None = None,
        known: tuple[str, ...] = (),
    ) -> None:
        super().__init__(message)
        self.case, self.verdict, self.script, self.known = case, verdict, script, known


def mismatch_of(failure: Failure, executor: Executor, folder: StrPath | None) -> Mismatch:
    """Build the Mismatch for a failure, and save the failure's Case and script in `folder`, if given."""
    record = failure_record(failure, executor)
    message = f"{executor.backend.name}: {record['explanation']}"
    if folder is not None:
        try:
            save_failure(record, folder)
            message += f"\n{how_to_rerun(record, folder)}"
        except OSError as error:
            message += (
                f"\nThe case and script could not be saved ({error}); they are this error's attributes."
            )
    return Mismatch(message, failure.case, failure.verdict, record["script"], failure.attribution.ids)


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the nearest calling line outside Stridewise."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("stridewise."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
