"""Tells whether a search compared enough for its passing to mean something, and if not, why."""

from collections import Counter

from stridewise.engine.verdict import FAILED, MATCHED, Outcome
from stridewise.report.records import ResultRecord

NOTHING_RAN = "lack of time or examples"
_ENOUGH = 0.25  # the share of the Cases asked for that must be compared
_STOPS = {
    "time": "the time ran out",
    "no more cases": "no more distinct cases could be drawn",
    "interruption": "the search did not finish",
}


def compared(result: ResultRecord) -> int:
    """Count the Cases whose result was compared with the oracle's, whether or not it matched.

    Exceptions and crashes leave no result, and are not counted. Nor are failures that a known defect excuses.
    """
    counts = result.get("counts", {})
    matched = sum(counts.get(outcome, 0) for outcome in MATCHED)
    return matched + counts.get(Outcome.MISMATCH, 0) + _accepted_wrong_results(result)


def _accepted_wrong_results(result: ResultRecord) -> int:
    wrong = sum(manner.startswith(Outcome.MISMATCH) for manner in result.get("failing", {}).values())
    return min(max(wrong - result.get("counts", {}).get(Outcome.MISMATCH, 0), 0), result.get("accepted", 0))


def is_far_too_few(cases: int, asked: float) -> bool:
    return cases == 0 or cases < _ENOUGH * asked


def _reasons(result: ResultRecord) -> list[str]:
    counts, reasons = result.get("counts", {}), []
    if known := counts.get(Outcome.KNOWN, 0) - result.get("accepted", 0):
        commonest = [defect for defect, _ in Counter(result.get("known", {})).most_common(4)]
        reasons.append(f"{known} met known defects ({', '.join(commonest)})")
    if without_result := result.get("accepted", 0) - _accepted_wrong_results(result):
        reasons.append(f"{without_result} raised, crashed or hung, as the baseline accepts")
    for reason, count in Counter(result.get("unsupported", {})).most_common(1):
        reasons.append(f"{count} were unsupported ({reason})")
    if stop := _STOPS.get(result.get("stopped_by", "")):
        reasons.append(stop)
    return reasons


def why_not_checked(result: ResultRecord) -> str | None:
    """Say why too few Cases of a property were compared. Return None if enough were, or if any failed."""
    counts = result.get("counts", {})
    if not any(counts.values()) and result.get("stopped_by") != "interruption":
        return NOTHING_RAN
    programs = compared(result) - result.get("reused", 0)
    # A run with a time budget asks for no number of Cases, so it is held to the number that ran.
    asked = result.get("asked") or programs + counts.get(Outcome.KNOWN, 0)
    if any(counts.get(outcome) for outcome in FAILED) or not is_far_too_few(max(programs, 0), asked):
        return None
    amount = f"only {programs} of {asked} cases were compared" if programs > 0 else "nothing was compared"
    return "; ".join([amount, *_reasons(result)])
