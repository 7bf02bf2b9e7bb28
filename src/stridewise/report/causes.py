"""Groups the failures of a run by cause, so that a bug which many properties meet is reported once."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import takewhile

from stridewise.engine.flaws import masked
from stridewise.engine.verdict import Outcome
from stridewise.report.records import FailureRecord, PinnedRecord, ResultRecord
from stridewise.report.summary import Report

_WORDS_KEPT, _HEADLINE_LENGTH = 5, 200


@dataclass(frozen=True)
class ReportedCause:
    backend: str
    headline: str
    failure: FailureRecord  # the one with the smallest Case
    places: list[str]  # the properties and pinned Cases that met it


def cause_of(failure: FailureRecord) -> str:
    """Return the key that groups a failure with others of the same bug. Without one, return its name."""
    return failure.get("cause") or failure["name"]


def place_of(entry: ResultRecord | PinnedRecord) -> str:
    """Return the name that `--only` takes for a record's job, such as "windows/fold" or "pinned/A2"."""
    fields = dict(entry)
    return f"pinned/{fields['defect']}" if "defect" in fields else f"{fields['family']}/{fields['property']}"


def _shared_words(line: str, other: str) -> int:
    """Count the words that both lines start with, ignoring differences in numbers and addresses."""
    pairs = zip(line.split(), other.split(), strict=False)
    return len(list(takewhile(lambda pair: masked(pair[0]) == masked(pair[1]), pairs)))


def _shortened(line: str, others: Collection[str]) -> str:
    """Shorten a line of a message for a headline, cutting first from a long start shared with `others`."""
    words = line.split()
    lengths = (_shared_words(line, other) for other in others)
    shared = min((length for length in lengths if 3 * _WORDS_KEPT < length < len(words)), default=0)
    kept = [*words[:_WORDS_KEPT], "...", *words[shared - _WORDS_KEPT :]] if shared else words
    text = " ".join(kept)
    return text if len(text) <= _HEADLINE_LENGTH else f"{text[:_HEADLINE_LENGTH]} ..."


def _headline(failure: FailureRecord, others: Collection[FailureRecord]) -> str:
    """Return a failure's outcome and symptom, with the first line of its message that `others` lack."""
    lines = failure.get("lines", [failure.get("message", "")])
    other_lines = {line for other in others for line in other.get("lines", ())}
    shared = set(map(masked, other_lines))
    line = next((line for line in lines if masked(line) not in shared), lines[0] if lines else "")
    line = _shortened(line, other_lines).removeprefix(f"{failure.get('symptom')}: ")
    stage = f" in {failure['stage']}" if failure.get("stage") else ""
    headline = ": ".join(filter(None, (failure.get("outcome", "") + stage, failure.get("symptom"), line)))
    if failure.get("outcome") != Outcome.ERROR and (operations := failure.get("operations")):
        return f"{headline} ({', '.join(operations)})"  # a wrong result's message is like any other's
    return headline


def causes(report: Report, backend: str) -> list[ReportedCause]:
    entries: list[ResultRecord | PinnedRecord] = [*report.results(backend), *report.pinned_on(backend)]
    failures: dict[str, list[FailureRecord]] = {}
    places: dict[str, dict[str, None]] = {}
    for entry in entries:
        for failure in entry.get("failures", ()):
            failures.setdefault(cause_of(failure), []).append(failure)
            places.setdefault(cause_of(failure), {})[place_of(entry)] = None
    smallest = {cause: min(met, key=lambda f: len(f.get("case", ""))) for cause, met in failures.items()}
    return [
        ReportedCause(
            backend,
            _headline(failure, [f for f in smallest.values() if f is not failure]),
            failure,
            [*places[cause]],
        )
        for cause, failure in smallest.items()
    ]
