"""Compares two JSON reports, and lists the failures that are new, fixed or changed."""

import math
from collections import Counter
from dataclasses import dataclass, field

from stridewise.engine.flaws import Flaw, is_no_worse, resemble
from stridewise.engine.standing import Status
from stridewise.engine.verdict import FAILED, Outcome
from stridewise.report.notes import counted
from stridewise.report.records import PinnedRecord, ResultRecord, other_cases, path_of
from stridewise.report.summary import Report
from stridewise.report.unchecked import compared

# From the mildest to the worst. A wrong result is worst, since nothing tells the user of it.
_SEVERITIES = (Outcome.ERROR, Outcome.TIMEOUT, Outcome.CRASH, Outcome.MISMATCH)


@dataclass
class Diff:
    new: list[str] = field(default_factory=list)  # with what has grown worse
    fixed: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    is_inconclusive: bool = False  # the new run did not finish, or compared nothing where the old one did

    def lines(self) -> list[str]:
        groups = {"new": self.new, "fixed": self.fixed, "changed": self.changed}
        listed = [f"{title}: {line}" for title, lines in groups.items() for line in lines]
        totals = ", ".join(f"{len(lines)} {title}" for title, lines in groups.items())
        return [*listed, *(f"NOT CHECKED: {line}" for line in self.not_checked), totals]


def _failing(result: ResultRecord) -> dict[str, str]:
    """Map each failing Case of a search to its outcome and symptom. Old reports list only shrunk Cases."""
    if "failing" in result:
        return result["failing"]
    if shrunk := result.get("failures"):
        return {f["name"]: f"{f.get('outcome')}: {f.get('symptom')}" for f in shrunk}
    return {outcome: str(outcome) for outcome in FAILED if result.get("counts", {}).get(outcome)}


def _outcomes(result: ResultRecord, other: ResultRecord) -> dict[str, str]:
    """Map each Case that the search is known to have tried to its outcome.

    A `result` that lists only its failures is assumed to have tried the Cases that fail in `other` too, if it
    has the same seed and ran at least as many examples.
    """
    is_whole = "failing" in result and "failing" in other and not result.get("stopped_by")
    is_as_long = (result.get("asked") or 0) >= (other.get("asked") or math.inf)
    if "cases" not in result and is_whole and is_as_long and result.get("seed") == other.get("seed"):
        counts, other_counts = result.get("counts", {}), other.get("counts", {})
        has_more_excuses = sum(result.get("known", {}).values()) > sum(other.get("known", {}).values())
        declines_more = counts.get(Outcome.UNSUPPORTED, 0) > other_counts.get(Outcome.UNSUPPORTED, 0)
        outcome = "known or unsupported" if has_more_excuses or declines_more else "matched"
        return dict.fromkeys(_failing(other), outcome) | _failing(result)
    return other_cases(result) | _failing(result)


def _severity(outcome: str) -> int:
    """Rank an outcome such as "known crash" or "mismatch: values". It is -1 for one that is no failure."""
    word = outcome.removeprefix("known ").partition(":")[0]
    return _SEVERITIES.index(word) if word in _SEVERITIES else -1


def _described(outcome: str, flaws: list[Flaw] | None) -> str:
    """Return the outcome as a diff prints it. For an exception, the message's first line is appended."""
    return ": ".join([outcome, *flaws[0]["message"][:1]]) if flaws and _severity(outcome) == 0 else outcome


class _Comparison:
    """Compares an old and a new search of one property, and classes each Case as new, fixed or changed."""

    def __init__(self, before: ResultRecord, after: ResultRecord, old_exceptions: list[Flaw]) -> None:
        """`old_exceptions` describes the exceptions that the old run met in any property."""
        self.old, self.new = _outcomes(before, after), _outcomes(after, before)
        self.old_failing, self.new_failing = _failing(before), _failing(after)
        self.old_flaws, self.new_flaws = before.get("flaws", {}), after.get("flaws", {})
        self._all_old_flaws = [flaw for flaws in self.old_flaws.values() for flaw in flaws] + old_exceptions
        old_causes, new_causes = ({f.get("cause") for f in r.get("failures", ())} for r in (before, after))
        self._has_new_cause = None not in old_causes | new_causes and not new_causes <= old_causes

    def _of_untried(self, case: str) -> tuple[str, str]:
        """Classify a Case that fails in the new run and that the old run did not try."""
        outcome, flaws = self.new[case], self.new_flaws.get(case)
        if flaws and (self.old_flaws or not self.old_failing):
            is_alike = resemble(flaws, self._all_old_flaws)
        else:
            is_alike = outcome in self.old_failing.values()
        # Wrong results look alike, so only their shrunk Cases can show that there is a new bug.
        if is_alike and (outcome.startswith(Outcome.ERROR) or not self._has_new_cause):
            return "not_checked", f"{outcome}, like an old failure, where the old run did not try"
        return "new", _described(outcome, flaws)

    def _of_failing_twice(self, case: str) -> tuple[str, str] | None:
        old, new = self.old[case], self.new[case]
        old_flaws, new_flaws = self.old_flaws.get(case), self.new_flaws.get(case)
        if old_flaws and new_flaws and old == new and is_no_worse(new_flaws, old_flaws):
            return None if is_no_worse(old_flaws, new_flaws) else ("changed", f"{new} is less wrong")
        if old == new and not (old_flaws and new_flaws):
            return None
        is_wrong = new.startswith(Outcome.MISMATCH)
        group = "new" if is_wrong or _severity(new) > _severity(old) else "changed"
        if old == new and is_wrong:
            return group, f"{new} is worse, or wrong in another way"
        return group, f"{_described(old, old_flaws)} became {_described(new, new_flaws)}"

    def of(self, case: str) -> tuple[str, str] | None:
        """Return how a Case changed between the runs ("new", "fixed", ...) and a line about it, or None."""
        old, new = self.old.get(case), self.new.get(case)
        if old is None:
            return self._of_untried(case) if case in self.new_failing else None
        if new is None:
            return (
                ("not_checked", f"{old}, where the new run did not try") if case in self.old_failing else None
            )
        if case in self.new_failing and case in self.old_failing:
            return self._of_failing_twice(case)
        if case in self.new_failing:
            line = _described(new, self.new_flaws.get(case))
            return "new", line if old == "matched" else f"{old} became {line}"
        if new == "matched" and _severity(old) >= 0:
            return "fixed", _described(old, self.old_flaws.get(case))
        if old == new:
            return None
        was_refused = old == Outcome.UNSUPPORTED or _severity(old) >= 0
        is_silent_now = was_refused and new == f"known {Outcome.MISMATCH}" and _severity(new) > _severity(old)
        return "new" if is_silent_now else "changed", f"{old} became {new}"


def _compare_results(diff: Diff, old: Report, before: ResultRecord, after: ResultRecord) -> None:
    met = (flaws[0] for result in old.results(after["backend"]) for flaws in result.get("flaws", {}).values())
    comparison = _Comparison(before, after, [flaw for flaw in met if flaw["kind"].startswith(Outcome.ERROR)])
    where = f"{after['backend']} {path_of(after)}"
    found = Counter(filter(None, map(comparison.of, comparison.old | comparison.new)))
    for (group, line), count in sorted(found.items()):
        getattr(diff, group).append(f"{where}: {line} ({counted(count, 'case')})")
    if compared(before) and not compared(after):
        diff.not_checked.append(f"{where}: the new run compared nothing")
        diff.is_inconclusive = True


def _compare_pinned(diff: Diff, before: PinnedRecord, after: PinnedRecord) -> None:
    old, new = before["status"], after["status"]
    where, note = f"{after['backend']} known defect {after['defect']}", after.get("note", "")
    is_wrong_now = note.startswith(Outcome.MISMATCH) and not before.get("note", "").startswith(
        Outcome.MISMATCH
    )
    if new == Status.NOT_RUN:
        diff.not_checked += [f"{where}: its pinned case was not run"] if old != new else []
    elif new == Status.FIXED:
        diff.fixed += [f"{where}: its pinned case passes"] if old not in (new, Status.NOT_RUN) else []
    elif old == Status.FIXED:
        diff.new.append(f"{where}: its pinned case fails again")
    elif (
        is_wrong_now
        or (after.get("problem") and not before.get("problem"))
        or old != new == Status.TWIN_FAILS
    ):
        diff.new.append(f'{where}: "{old}" became "{new}": {note or after.get("problem")}')
    elif old not in (new, Status.NOT_RUN):
        diff.changed.append(f'{where}: "{old}" became "{new}"')


def diff_reports(old: Report, new: Report) -> Diff:
    diff = Diff()
    earlier = {(result["backend"], path_of(result)): result for result in old.results()}
    shares_a_search = False
    for result in new.results():
        before = earlier.pop((result["backend"], path_of(result)), None)
        shares_a_search |= before is not None
        _compare_results(diff, old, before or ResultRecord(backend="", family="", property=""), result)
    diff.not_checked += [f"{backend} {path}: the new report lacks it" for backend, path in earlier]
    earlier_pinned = {(record["backend"], record["defect"]): record for record in old.pinned}
    for record in new.pinned:
        not_run = PinnedRecord(backend="", defect="", status=Status.NOT_RUN)
        _compare_pinned(diff, earlier_pinned.get((record["backend"], record["defect"]), not_run), record)
    idle = (name for name in new.names if new.results(name) and not any(map(compared, new.results(name))))
    reasons = [f"{name}: the new run compared nothing" for name in idle]
    if earlier and not shares_a_search:
        reasons.append("the new run searched none of the old run's properties")
    if not new.results() and all(record["status"] == Status.NOT_RUN for record in new.pinned):
        reasons.append("the new run tried no case")
    if new.incomplete:
        reasons.append("the new run did not finish")
    diff.not_checked += reasons
    diff.is_inconclusive |= bool(reasons)
    return diff
