"""Groups the failures of a run by cause, so that a bug which many properties meet is reported once."""

from collections.abc import Iterable
from dataclasses import dataclass

from stridewise.engine.flaws import masked
from stridewise.engine.verdict import Outcome
from stridewise.report.records import Entry, FailureRecord, path_of


@dataclass(frozen=True)
class ReportedCause:
    headline: str
    failure: FailureRecord  # the one with the smallest Case
    places: list[str]  # the properties and pinned Cases that met this cause


def cause_of(failure: FailureRecord) -> str:
    """Return the key that groups a failure with others of the same bug. Without one, return its name."""
    return failure.get("cause") or failure["name"]


def _headline(failure: FailureRecord, everyone: Iterable[FailureRecord]) -> str:
    """Return a failure's outcome and symptom, with the first line of its message that no other one has."""
    lines = failure.get("lines") or [failure.get("message", "")]
    shared = {masked(line) for other in everyone if other is not failure for line in other.get("lines", ())}
    line = next((line for line in lines if masked(line) not in shared), lines[0])
    symptom, stage = failure.get("symptom"), f" in {failure['stage']}" if failure.get("stage") else ""
    parts = (failure.get("outcome", "") + stage, symptom, line.removeprefix(f"{symptom}: "))
    headline = ": ".join(filter(None, parts))
    if failure.get("outcome") != Outcome.ERROR and (operations := failure.get("operations")):
        return f"{headline} ({', '.join(operations)})"  # a wrong result's message is like any other's
    return headline


def causes_in(entries: Iterable[Entry]) -> list[ReportedCause]:
    smallest: dict[str, FailureRecord] = {}
    places: dict[str, dict[str, None]] = {}
    for entry in entries:
        for failure in entry.get("failures", ()):
            cause = cause_of(failure)
            smallest[cause] = min(smallest.get(cause, failure), failure, key=lambda f: len(f.get("case", "")))
            places.setdefault(cause, {})[path_of(entry)] = None
    return [
        ReportedCause(_headline(failure, smallest.values()), failure, list(places[cause]))
        for cause, failure in smallest.items()
    ]
