"""Collects the counts and the failures of one search."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from stridewise.engine.features import Coverage
from stridewise.engine.flaws import Flaw, fingerprint, flaws_of, manner
from stridewise.engine.referee import Decision
from stridewise.engine.shrinker import Failure
from stridewise.engine.verdict import FAILED, MATCHED, Outcome

_LISTED_CASES = 10_000  # a report lists no more fingerprints than this for one search


@dataclass
class Findings:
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
    covered: Counter[str] = field(default_factory=Counter)  # Cases that meet each known defect's condition
    fallbacks: Counter[str] = field(default_factory=Counter)
    unsupported: Counter[str] = field(default_factory=Counter)
    coverage: Coverage = field(default_factory=Coverage)
    stopped_by: str = ""  # "failures", "time" or "no more cases", if it ended short of its examples

    @property
    def matched(self) -> int:
        return sum(self.counts[outcome] for outcome in MATCHED)

    @property
    def failed(self) -> int:
        return sum(self.counts[outcome] for outcome in FAILED)

    @property
    def known(self) -> Counter[str]:
        """The number of failures that each known defect explains, by the defect's id."""
        return Counter({defect: kinds.total() for defect, kinds in self.evidence.items()})

    def _list(self, decision: Decision) -> None:
        name, verdict = fingerprint(decision.case), decision.verdict
        has_room = self.counts.total() <= _LISTED_CASES
        if decision.failed or decision.accepted:
            self.failing[name] = manner(verdict)
            if has_room:
                self.flaws[name] = flaws_of(verdict)
        elif has_room:
            outcome = "matched" if verdict.outcome in MATCHED else str(verdict.outcome)
            self.cases[f"known {outcome}" if verdict.failed else outcome].append(name)

    def count(self, decision: Decision, covering: Iterable[str], *, reused: bool) -> None:
        """Add one Case's outcome to the counts. `covering` names the defects whose condition it meets."""
        verdict, attribution = decision.verdict, decision.attribution
        self.counts[decision.outcome] += 1
        self._list(decision)
        if decision.outcome is Outcome.UNSUPPORTED:
            self.unsupported[verdict.message] += 1
            return
        self.reused += reused
        self.aftershocks += decision.aftershock
        self.accepted += decision.accepted
        self.covered.update(covering)
        self.fallbacks.update(verdict.fallbacks)
        self.coverage.add(decision.case)
        for defect in attribution.ids:
            self.evidence[defect][str(attribution.evidence)] += 1
