"""Turns a failure into the plain data that reports store about it."""

import math
import re

import numpy as np

from stridewise.case import files
from stridewise.case.dtypes import Array
from stridewise.engine.flaws import cause_key, flaws_of
from stridewise.engine.judge import judge_without_example
from stridewise.engine.shrinker import Failure
from stridewise.engine.verdict import MATCHED, Difference, Outcome, Verdict
from stridewise.engine.worker.examples import on_own_data
from stridewise.engine.worker.executor import Executor
from stridewise.report.failures.explanation import explain
from stridewise.report.failures.script import standalone_script
from stridewise.report.records import FailureRecord, Picture

_PICTURE_ROWS, _PICTURE_COLUMNS = 24, 32
_UNDECIDED = "The job ended before this was compared with the known defects."
_KEEPS_EXAMPLE = (
    "It passes when it is built on the data that it is called with, so the build keeps something of its "
    "example data. A backend that compiles data in on purpose sets `example_data = False`."
)


def _picture(difference: Difference) -> Picture:
    """Cut the expected and the wrong tensor to a small 2-D window around the first wrong element."""
    columns = difference.wrong.shape[-1] if difference.wrong.ndim else 1
    row, column = np.argwhere(difference.wrong.reshape(-1, columns))[0].tolist()
    top, left = row - row % _PICTURE_ROWS, column - column % _PICTURE_COLUMNS

    def window(array: Array) -> Array:
        return array.reshape(-1, columns)[top : top + _PICTURE_ROWS, left : left + _PICTURE_COLUMNS]

    def numbers(array: Array) -> list[list[float | str]]:
        with np.errstate(invalid="ignore"):
            rows = window(array).astype(np.float64).tolist()
        return [[n if math.isfinite(n) else str(n) for n in row] for row in rows]

    return Picture(
        name=difference.name,
        shape=list(difference.wrong.shape),
        origin=[top, left],
        expected=numbers(difference.expected),
        got=numbers(difference.got),
        wrong=window(difference.wrong).tolist(),
    )


def name_prefix(backend_name: str) -> str:
    """Return the text with which the names of a backend's failures start. A hash of the Case follows it."""
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '-', backend_name)[:60]}-"


def bare_failure_record(failure: Failure, backend_name: str) -> FailureRecord:
    """Make a failure's record without its explanation and script, which take time to produce."""
    verdict = failure.verdict
    flaw = flaws_of(verdict)[0]
    known = " and ".join(failure.attribution.ids)
    operations = list(dict.fromkeys(step.op for step in failure.case.steps))
    return FailureRecord(
        name=name_prefix(backend_name) + failure.case.digest[:10],
        outcome=str(verdict.outcome),
        symptom=verdict.symptom,
        stage=verdict.stage,
        origin=verdict.origin,
        message=verdict.message,
        lines=flaw["message"],
        operations=operations,
        cause=known or cause_key(flaw, operations, failure.passes),
        known=known or None,
        located=failure.stage,
        reproducible=failure.recurs,
        explanation=f"{verdict}\n{_UNDECIDED}" if failure.undecided else str(verdict),
        case=files.dumps(failure.case),
        script=None,
        picture=_picture(verdict.difference) if verdict.difference else None,
    )


def _is_same_failure(first: Verdict, second: Verdict) -> bool:
    """Tell whether two runs raised or crashed in the same way, or gave wrong results with equal messages."""
    return first.signature == second.signature and (bool(first.stage) or first.message == second.message)


def failure_record(failure: Failure, executor: Executor) -> FailureRecord:
    """Make a failure's record, with its explanation and, if the backend writes one, its standalone script."""
    record = bare_failure_record(failure, executor.backend.name)
    record["explanation"] = explain(failure)
    # A script runs one Case, so it cannot show a valid Case that fails only after a refused one.
    verdict, case = failure.verdict, failure.case
    if verdict.control:
        return record
    # Backends compile with other data than they run on. Few failures need that, and it lengthens the script.
    if failure.attribution.ids:
        case = on_own_data(case)
    elif verdict.outcome is not Outcome.TIMEOUT:
        again = judge_without_example(executor, case)
        if again and _is_same_failure(verdict, again):
            case = on_own_data(case)
        elif again and again.outcome in MATCHED and failure.recurs:
            record["explanation"] += f"\n{_KEEPS_EXAMPLE}"
    if own_part := executor.script(case):
        script = standalone_script(
            failure.case, failure.verdict, executor.backend, executor.start(), own_part, failure.stage
        )
        record["script"], record["companions"] = script.source, script.companions
    return record
