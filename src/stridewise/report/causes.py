"""Groups the failures of a run by cause, so that a bug which many properties meet is reported once."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from stridewise.engine.flaws import masked
from stridewise.engine.verdict import Outcome
from stridewise.report.records import Entry, FailureRecord, path_of

_HEADLINE_LENGTH = 160
_WORDS_KEPT = 5  # on each side of the words that a headline leaves out


@dataclass(frozen=True)
class ReportedCause:
    headline: str
    failure: FailureRecord  # the one with the smallest Case
    places: list[str]  # the properties and pinned Cases that met this cause


def cause_of(failure: FailureRecord) -> str:
    """Return a key shared by failures that are taken for one bug, or the failure's name if it has no key."""
    return failure.get("cause") or failure["name"]


def _first_difference(line: str, other: str) -> int:
    """Return the index of the first word at which two lines differ, ignoring numbers, or 0 if none does."""
    pairs = enumerate(zip(line.split(), other.split(), strict=False))
    return next((position for position, (own, theirs) in pairs if masked(own) != masked(theirs)), 0)


def _shortened(line: str, others: Iterable[str]) -> str:
    """Shorten a long line of a message, keeping its start and the place where it differs from `others`."""
    words = line.split()
    shared = max((_first_difference(line, other) for other in others), default=0)
    if len(line) > _HEADLINE_LENGTH and shared > 2 * _WORDS_KEPT:
        words[_WORDS_KEPT : shared - _WORDS_KEPT] = ["..."]
    text = " ".join(words)
    return text if len(text) <= _HEADLINE_LENGTH else f"{text[:_HEADLINE_LENGTH]} ..."


def _headline(failure: FailureRecord, everyone: Iterable[FailureRecord]) -> str:
    """Write a failure's title: its outcome, its symptom, and a message line that no other failure has."""
    lines = failure.get("lines") or [failure.get("message", "")]
    others = {line for other in everyone if other is not failure for line in other.get("lines", ())}
    shared = set(map(masked, others))
    line = next((line for line in lines if masked(line) not in shared), lines[0])
    outcome, symptom = failure.get("outcome", ""), failure.get("symptom")
    kind = f"{outcome} in {failure['stage']}" if failure.get("stage") else outcome
    message = _shortened(line, others).removeprefix(f"{symptom}: ")
    headline = ": ".join(part for part in (kind, symptom, message) if part)
    if outcome != Outcome.ERROR and failure.get("operations"):  # one wrong result's message is like another's
        headline += f" ({', '.join(failure['operations'])})"
    return headline


def causes_in(entries: Iterable[Entry]) -> list[ReportedCause]:
    failures: dict[str, list[FailureRecord]] = defaultdict(list)
    places: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        for failure in entry.get("failures", ()):
            failures[cause_of(failure)].append(failure)
            places[cause_of(failure)].append(path_of(entry))
    smallest = {cause: min(met, key=lambda f: len(f.get("case", ""))) for cause, met in failures.items()}
    return [
        ReportedCause(_headline(failure, smallest.values()), failure, list(dict.fromkeys(places[cause])))
        for cause, failure in smallest.items()
    ]
