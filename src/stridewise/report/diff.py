"""What is new, fixed and changed between two reports."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from stridewise.defects.baseline import Failing
from stridewise.defects.standing import Status
from stridewise.report.gaps import compared
from stridewise.report.records import PinnedRecord, ResultRecord, path_of
from stridewise.report.summary import Report
from stridewise.verdict import FAILED


@dataclass
class Diff:
    new: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        groups = {"new": self.new, "fixed": self.fixed, "changed": self.changed}
        listed = [f"{title}: {line}" for title, lines in groups.items() for line in lines]
        totals = ", ".join(f"{len(lines)} {title}" for title, lines in groups.items())
        return [*listed, *(f"NOT CHECKED: {line}" for line in self.not_checked), totals]


def _failing(result: ResultRecord) -> Failing:
    """How each failing Case fails. A report that does not list them all gives its shrunk ones."""
    if "failing" in result:
        return result["failing"]
    if shrunk := result.get("failures"):
        return {f["name"]: f"{f.get('outcome')}: {f.get('symptom')}" for f in shrunk}
    return {outcome: str(outcome) for outcome in FAILED if result.get("counts", {}).get(outcome)}


def _ran_all_cases_of(result: ResultRecord, other: ResultRecord) -> bool:
    is_whole = "failing" in result and "failing" in other and not result.get("stopped_by")
    is_as_long = (result.get("asked") or 0) >= (other.get("asked") or float("inf"))
    return is_whole and is_as_long and result.get("seed") == other.get("seed")


def _only_in(result: ResultRecord, other: ResultRecord) -> list[str]:
    """The manners of the failures that `other` does not have.

    If it may not have run the same Cases, any failure of the same manner is taken for the same bug.
    """
    theirs = _failing(other)
    manners = [manner for case, manner in _failing(result).items() if case not in theirs]
    if _ran_all_cases_of(other, result):
        return manners
    return [manner for manner in manners if manner not in theirs.values()]


def _counted(where: str, manners: Iterable[str]) -> list[str]:
    counts = sorted(Counter(manners).items())
    return [f"{where}: {manner} ({n} {'case' if n == 1 else 'cases'})" for manner, n in counts]


def _compare_results(diff: Diff, before: ResultRecord | None, after: ResultRecord) -> None:
    where = f"{after['backend']} {path_of(after)}"
    before = before or ResultRecord(backend="", family="", property="")
    diff.new += _counted(where, _only_in(after, before))
    if not compared(after) or after.get("stopped_by") == "interruption":
        if compared(before):
            diff.not_checked.append(f"{where}: {after.get('not_checked') or 'the search did not finish'}")
        return
    diff.fixed += _counted(where, _only_in(before, after))
    old, new = _failing(before), _failing(after)
    altered = (
        f"{old[case]} became {manner}" for case, manner in new.items() if old.get(case, manner) != manner
    )
    diff.changed += _counted(where, altered)


def _compare_pinned(diff: Diff, before: PinnedRecord, after: PinnedRecord) -> None:
    old, new = before["status"], after["status"]
    if old == new or Status.NOT_RUN in (old, new):
        return
    where = f"{after['backend']} known defect {after['defect']}"
    if new == Status.FIXED:
        diff.fixed.append(f"{where}: its pinned case passes")
    elif old == Status.FIXED:
        diff.new.append(f"{where}: its pinned case fails again")
    else:
        diff.changed.append(f'{where}: "{old}" became "{new}"')


def diff_reports(old: Report, new: Report) -> Diff:
    diff = Diff()
    earlier = {(result["backend"], path_of(result)): result for result in old.results()}
    for result in new.results():
        _compare_results(diff, earlier.pop((result["backend"], path_of(result)), None), result)
    diff.not_checked += [f"{backend} {path}: the new report lacks it" for backend, path in earlier]
    earlier_pinned = {(record["backend"], record["defect"]): record for record in old.pinned}
    for record in new.pinned:
        if before := earlier_pinned.get((record["backend"], record["defect"])):
            _compare_pinned(diff, before, record)
    if new.incomplete:
        diff.not_checked.append("the new run did not finish")
    return diff
