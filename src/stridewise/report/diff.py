"""Compares two JSON reports, and lists the failures that are new, fixed or changed."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from stridewise.engine.flaws import Flaw, is_no_worse, resemble
from stridewise.engine.standing import Status
from stridewise.engine.verdict import FAILED, Outcome
from stridewise.report.notes import counted
from stridewise.report.records import PinnedRecord, ResultRecord, other_cases, path_of
from stridewise.report.summary import Report, total
from stridewise.report.unchecked import compared

# From the mildest to the worst. A wrong result is worst, since nothing tells the user of it.
_SEVERITIES = (Outcome.UNSUPPORTED, Outcome.ERROR, Outcome.TIMEOUT, Outcome.CRASH, Outcome.MISMATCH)
_NOT_SEARCHED = ResultRecord(backend="", family="", property="")
_NOT_RUN = PinnedRecord(backend="", defect="", status=Status.NOT_RUN)
# The name of one of Diff's lists, such as "new", and a line to add to that list.
Change = tuple[str, str]


@dataclass
class Diff:
    new: list[str] = field(default_factory=list)  # also holds failures that have grown worse
    fixed: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # the reasons why the comparison is inconclusive

    @property
    def is_inconclusive(self) -> bool:
        return bool(self.doubts)

    def lines(self) -> list[str]:
        groups = {"new": self.new, "fixed": self.fixed, "changed": self.changed}
        listed = [f"{title}: {line}" for title, lines in groups.items() for line in lines]
        totals = ", ".join(f"{len(lines)} {title}" for title, lines in groups.items())
        listed += [f"NOT CHECKED: {line}" for line in self.not_checked + self.doubts]
        return [*listed, totals]


class _Tried(NamedTuple):
    """How one Case ended in one run."""

    outcome: str  # such as "matched", "known crash" or "mismatch: values"
    is_failing: bool  # whether it failed, and no known defect excuses that
    flaws: list[Flaw]  # empty if the report does not describe the failure

    @property
    def severity(self) -> int:
        """How bad the outcome is, from -1 for a match and 0 for unsupported up to 4 for a wrong result."""
        word = self.outcome.removeprefix("known ").partition(":")[0]
        return _SEVERITIES.index(word) if word in _SEVERITIES else -1

    def __str__(self) -> str:
        is_exception = self.flaws and self.outcome.startswith(Outcome.ERROR)
        return ": ".join([self.outcome, *self.flaws[0]["message"][:1]]) if is_exception else self.outcome


def _failing(result: ResultRecord) -> dict[str, str]:
    """Map each failing Case in a property's record to its outcome.

    If the record does not list them, use its shrunk failures, or else one item for each failing outcome.
    """
    if "failing" in result:
        return result["failing"]
    if shrunk := result.get("failures"):
        return {each["name"]: f"{each.get('outcome')}: {each.get('symptom')}" for each in shrunk}
    return {str(outcome): str(outcome) for outcome in FAILED if result.get("counts", {}).get(outcome)}


def _reaches_as_far(result: ResultRecord, other: ResultRecord) -> bool:
    """Tell whether one run finished, used the seed of the `other` run, and asked for no fewer Cases."""
    is_whole = "failing" in result and "failing" in other and not result.get("stopped_by")
    is_as_long = (result.get("asked") or 0) >= (other.get("asked") or math.inf)
    return is_whole and is_as_long and result.get("seed") == other.get("seed")


def _implied_cases(result: ResultRecord, other: ResultRecord) -> dict[str, str]:
    """Infer the outcomes, in a run that lists only its failures, of the Cases that failed in another run.

    Both arguments are records of one property. Returns {} unless `result` must have drawn those Cases too.
    """
    if not _reaches_as_far(result, other):
        return {}
    if "cases" in other and _reaches_as_far(other, result):
        tried_by_other = other_cases(other) | other["failing"]
        if result["failing"].keys() - tried_by_other.keys():  # the seed drew other Cases in another release
            return {}
    excuses_more = total([result], "known").total() > total([other], "known").total()
    declines_more = total([result])[Outcome.UNSUPPORTED] > total([other])[Outcome.UNSUPPORTED]
    outcome = "known or unsupported" if excuses_more or declines_more else "matched"
    return dict.fromkeys(other["failing"], outcome)


def _tried(result: ResultRecord, other: ResultRecord) -> dict[str, _Tried]:
    """Map each Case in a property's record to its outcome, inferring unlisted ones from the `other` run."""
    not_failing = other_cases(result) if "cases" in result else _implied_cases(result, other)
    tried = {case: _Tried(outcome, False, []) for case, outcome in not_failing.items()}
    for case, outcome in _failing(result).items():
        tried[case] = _Tried(outcome, True, result.get("flaws", {}).get(case, []))
    return tried


def _change_of_case(old: _Tried, new: _Tried) -> Change | None:
    """Tell how a Case that both runs tried has changed, or return None if it has not."""
    is_wrong = Outcome.MISMATCH in new.outcome.partition(":")[0]
    if old.outcome == new.outcome:
        if not (old.flaws and new.flaws):
            return None
        if is_no_worse(new.flaws, old.flaws):
            return None if is_no_worse(old.flaws, new.flaws) else ("changed", f"{new.outcome} is less wrong")
        if is_wrong:
            return "new", f"{new} is worse, or wrong in another way"
    if new.outcome == "matched" and old.outcome != Outcome.UNSUPPORTED:
        return "fixed", str(old)
    if old.outcome == "matched" and new.is_failing:
        return "new", str(new)
    if new.is_failing:
        is_worse = is_wrong or not old.is_failing or new.severity > old.severity
    else:  # a refusal that becomes a wrong result is worse even if a known defect explains that
        is_worse = is_wrong and 0 <= old.severity < new.severity
    return "new" if is_worse else "changed", f"{old} became {new}"


def _changes(before: ResultRecord, after: ResultRecord, old_exceptions: list[Flaw]) -> Counter[Change]:
    """Compare a property's Cases in an old and a new run, and count each change, such as a new failure.

    `old_exceptions` describes the exceptions that the backend raised anywhere in the old run.
    """
    old, new = _tried(before, after), _tried(after, before)
    old_failures = {tried.outcome for tried in old.values() if tried.is_failing}
    old_flaws = [flaw for tried in old.values() for flaw in tried.flaws]
    old_causes = {failure.get("cause") for failure in before.get("failures", ())}
    new_causes = {failure.get("cause") for failure in after.get("failures", ())}
    has_new_cause = None not in old_causes | new_causes and not new_causes <= old_causes

    def is_like_an_old_failure(tried: _Tried) -> bool:
        # Wrong results look alike, so only their shrunk Cases can show that there is a new bug.
        if has_new_cause and not tried.outcome.startswith(Outcome.ERROR):
            return False
        if tried.flaws and (old_flaws or not old_failures):
            return resemble(tried.flaws, old_flaws + old_exceptions)
        return tried.outcome in old_failures

    changes = [_change_of_case(old[case], new[case]) for case in old.keys() & new.keys()]
    for case, tried in old.items():
        if tried.is_failing and case not in new:
            changes.append(("not_checked", f"{tried.outcome}, where the new run did not try"))
    for case, tried in new.items():
        if tried.is_failing and case not in old:
            untried = f"{tried.outcome}, like an old failure, where the old run did not try"
            changes.append(("not_checked", untried) if is_like_an_old_failure(tried) else ("new", str(tried)))
    return Counter(change for change in changes if change)


def _change_of_pinned(before: PinnedRecord, after: PinnedRecord) -> Change | None:
    old, new = before["status"], after["status"]
    if new == Status.NOT_RUN:
        return None if old == new else ("not_checked", "its pinned case was not run")
    if new == Status.FIXED:
        return None if old in (new, Status.NOT_RUN) else ("fixed", "its pinned case passes")
    if old == Status.FIXED:
        return "new", "its pinned case fails again"
    was_wrong, is_wrong = (record.get("note", "").startswith(Outcome.MISMATCH) for record in (before, after))
    has_new_problem = after.get("problem") and not before.get("problem")
    twin_fails_now = new == Status.TWIN_FAILS and old != new
    if (is_wrong and not was_wrong) or has_new_problem or twin_fails_now:
        return "new", f'"{old}" became "{new}": {after.get("note") or after.get("problem")}'
    return None if old in (new, Status.NOT_RUN) else ("changed", f'"{old}" became "{new}"')


def _exceptions_met(report: Report, backend: str) -> list[Flaw]:
    first_flaws = []
    for result in report.results():
        if result["backend"] == backend:
            first_flaws += [flaws[0] for flaws in result.get("flaws", {}).values()]
    return [flaw for flaw in first_flaws if flaw["kind"].startswith(Outcome.ERROR)]


def diff_reports(old: Report, new: Report) -> Diff:
    diff = Diff()
    unmatched = {(result["backend"], path_of(result)): result for result in old.results()}
    old_pinned = {(record["backend"], record["defect"]): record for record in old.pinned}
    for backend in new.backends:
        name = backend.name
        exceptions = _exceptions_met(old, name)
        for after in backend.results:
            before = unmatched.pop((name, path_of(after)), _NOT_SEARCHED)
            for (group, line), count in sorted(_changes(before, after, exceptions).items()):
                getattr(diff, group).append(f"{name} {path_of(after)}: {line} ({counted(count, 'case')})")
            if compared(before) and not compared(after):
                diff.doubts.append(f"{name} {path_of(after)}: the new run compared nothing")
        for record in backend.pinned:
            if change := _change_of_pinned(old_pinned.get((name, record["defect"]), _NOT_RUN), record):
                group, line = change
                getattr(diff, group).append(f"{name} known defect {record['defect']}: {line}")
        if backend.results and not any(map(compared, backend.results)):
            diff.doubts.append(f"{name}: the new run compared nothing")
    diff.not_checked += [f"{name} {path}: the new report lacks it" for name, path in unmatched]
    if unmatched and len(unmatched) == len(old.results()):
        diff.doubts.append("the new run searched none of the old run's properties")
    if not new.results() and all(record["status"] == Status.NOT_RUN for record in new.pinned):
        diff.doubts.append("the new run tried no case")
    if new.incomplete:
        diff.doubts.append("the new run did not finish")
    return diff
