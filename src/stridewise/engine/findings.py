"""Collects the counts and the failures of one search."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from stridewise.backends import KnownDefect
from stridewise.engine.features import features
from stridewise.engine.flaws import Flaw, fingerprint, flaws_of, manner
from stridewise.engine.referee import Decision
from stridewise.engine.shrinker import Failure
from stridewise.engine.verdict import FAILED, MATCHED, Outcome

_LISTED_CASES = 10_000  # a report lists no more fingerprints than this for one search


@dataclass
class Findings:
    """What a search has found. The fields are named as the keys of a result in a JSON report."""

    counts: Counter[Outcome] = field(default_factory=Counter)
    reused: int = 0  # counted Cases that reran another's compile with other data or shapes
    aftershocks: int = 0  # Cases that failed only because an earlier failure had damaged the worker
    accepted: int = 0  # failures that count as `known` because a baseline accepts them
    failures: list[Failure] = field(default_factory=list)  # distinct and shrunk
    # The outcome and symptom of each failure that no known defect excuses, by its Case's fingerprint.
    failing: dict[str, str] = field(default_factory=dict)
    flaws: dict[str, list[Flaw]] = field(default_factory=dict)  # the details of those failures
    # The fingerprints of the other Cases, under "matched", "unsupported", "known error" and so on.
    cases: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    # For each known defect, how many failures it explains, by the kind of evidence.
    evidence: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    known: Counter[str] = field(default_factory=Counter)  # the same failures, by the defect alone
    covered: Counter[str] = field(default_factory=Counter)  # Cases that meet each known defect's condition
    fallbacks: Counter[str] = field(default_factory=Counter)
    unsupported: Counter[str] = field(default_factory=Counter)
    features: Counter[str] = field(default_factory=Counter)  # the Cases with each input feature
    feature_pairs: set[tuple[str, str]] = field(default_factory=set)  # the features that occurred together
    stopped_by: str = ""  # "failures", "time" or "no more cases", if it ended short of its examples

    @property
    def matched(self) -> int:
        return sum(self.counts[outcome] for outcome in MATCHED)

    @property
    def failed(self) -> int:
        return sum(self.counts[outcome] for outcome in FAILED)

    def count(self, decision: Decision, defects: Iterable[KnownDefect], *, reused: bool) -> None:
        """Count one Case: its outcome, its input features, and each of `defects` whose condition it meets."""
        case, verdict, attribution = decision.case, decision.verdict, decision.attribution
        self.counts[decision.outcome] += 1
        has_room = self.counts.total() <= _LISTED_CASES
        if decision.failed or decision.accepted:
            self.failing[fingerprint(case)] = manner(verdict)
            if has_room:
                self.flaws[fingerprint(case)] = flaws_of(verdict)
        elif has_room:
            outcome = "matched" if verdict.outcome in MATCHED else str(verdict.outcome)
            self.cases[f"known {outcome}" if verdict.failed else outcome].append(fingerprint(case))
        if decision.outcome is Outcome.UNSUPPORTED:
            self.unsupported[verdict.message] += 1
            return
        self.reused += reused
        self.aftershocks += decision.aftershock
        self.accepted += decision.accepted
        # Only Cases that pass are varied, so counting variations would make each condition look too wide.
        if verdict.failed or not reused:
            self.covered.update(defect.id for defect in defects if defect.applies(case))
        self.fallbacks.update(verdict.fallbacks)
        names = features(case)
        self.features.update(names)
        self.feature_pairs.update(combinations(names, 2))
        self.known.update(attribution.ids)
        for defect in attribution.ids:
            self.evidence[defect][str(attribution.evidence)] += 1

    def as_record(self) -> Any:
        """Return the counts and other findings, except the failures, as a dict for the JSON report."""
        record = {name: value for name, value in vars(self).items() if name != "failures"}
        record["counts"] = {str(outcome): self.counts[outcome] for outcome in Outcome}
        record["feature_pairs"] = sorted(" + ".join(pair) for pair in self.feature_pairs)
        record["cases"] = {outcome: " ".join(cases) for outcome, cases in self.cases.items()}
        return record
