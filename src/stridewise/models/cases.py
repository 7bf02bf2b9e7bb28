"""Judges the Cases of a model's traces against the oracle."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from stridewise.backends.torch.source import TorchPrinter, program_source
from stridewise.case import Case
from stridewise.case.files import StrPath
from stridewise.checking.mismatch import Mismatch, mismatch_of
from stridewise.defects.equivalence import is_equivalent
from stridewise.defects.referee import Referee
from stridewise.judging.judge import judge
from stridewise.models.collecting import Origin
from stridewise.models.data import why_not_compared, with_exact_data
from stridewise.models.events import Place
from stridewise.models.shrinking import Finding, shrunk
from stridewise.models.sizes import Drawn, Ranges, described
from stridewise.models.tracing import ModelTrace
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.shrink.shrinker import Failure
from stridewise.verdict import MATCHED, Outcome


def _in_the_model(case: Case, places: Sequence[Place]) -> Iterator[str]:
    """Each source line, with the steps that come from it."""
    yield "In the model:"
    for number, (step, place) in enumerate(zip(case.steps, places, strict=True)):
        if number == 0 or place != places[number - 1]:
            yield f"  {place}: {place.source}".rstrip(": ")
        yield f"      {TorchPrinter().statement(step)}"


def places_of_writes(case: Case, places: Sequence[Place]) -> list[Place]:
    return [place for step, place in zip(case.steps, places, strict=True) if step.operation.in_place]


class CaseCheck:
    """Runs each distinct Case once on one backend, with exact data, and keeps what came of it."""

    def __init__(self, referee: Referee, seed: int) -> None:
        self.counts: Counter[Outcome] = Counter()
        self.findings: list[Finding] = []
        self.gaps: list[str] = []  # lines that begin with NOT CHECKED
        self.undefined: list[str] = []  # those of them for Cases that have no one right result
        self._referee, self._seed = referee, seed
        self._seen: set[str] = set()

    def _decline(self, line: str) -> None:
        self.counts[Outcome.UNSUPPORTED] += 1
        self.gaps.append(f"NOT CHECKED: {line}")

    def judge(self, traced: Case, origin: Origin, sizes: Drawn) -> None:
        """Run the Case with as many sets of data as are worth it on one compile."""
        backend = self._referee.executor.backend
        for data_seed in range(self._seed, self._seed + backend.fills):
            try:
                case = with_exact_data(traced, data_seed)
            except (InvalidArgument, UndefinedBehavior) as error:
                self._decline(f"what {origin.place} does has no one right result: {error}")
                self.undefined.append(self.gaps[-1])
                return
            if case.digest in self._seen:
                return
            self._seen.add(case.digest)
            too_loose = why_not_compared(case, backend.transforms_convolutions)
            decision = self._referee.run(case)
            if decision.outcome is Outcome.UNSUPPORTED:
                self._decline(f"a Case from {origin.place} is unsupported: {decision.verdict.message}")
            elif decision.outcome in MATCHED and too_loose:
                self._decline(f"a Case from {origin.place} proves nothing: {too_loose}")
            else:
                self.counts[decision.outcome] += 1
            if decision.failed:
                self.findings.append(Finding(sizes, origin, decision, data_seed))
            if decision.outcome is Outcome.KNOWN:
                self._note_allowed(Finding(sizes, origin, decision, data_seed))
            if decision.outcome not in MATCHED:
                return

    def _note_allowed(self, finding: Finding) -> None:
        """A defect that has no cure leaves nothing to compare, which the user must be told."""
        attribution = finding.decision.attribution
        if not all(defect.cure or defect.detour for defect in attribution.defects):
            known = " and ".join(attribution.ids)
            self.gaps.append(
                f"NOT CHECKED: a Case from {finding.origin.place} meets {known}, which has no cure"
            )

    def judge_trace(self, trace: ModelTrace, sizes: Drawn) -> None:
        """Judge all its Cases. It goes on past known defects, since a new one matters more."""
        for case, origin in zip(trace, trace.origins, strict=True):
            self.judge(case, origin, sizes)
            if any(not finding.decision.attribution.defects for finding in self.findings):
                return

    def _detour(self, failure: Failure) -> Iterator[str]:
        """The program with the detours of its known defects, if it then passes on the backend."""
        case = failure.case
        for defect in failure.attribution.defects if failure.recurs else ():
            detour = defect.detour(case) if defect.detour else None
            if detour and detour != case and is_equivalent(failure.case, detour):
                case = detour
                if judge(self._referee.executor, case).outcome in MATCHED:
                    source = textwrap.indent(program_source(case), "    ")
                    yield f"Detour: this computes the same, and passes:\n{source}"
                    return

    def mismatch(
        self, ranges: Ranges, trace_at: Callable[[Drawn], ModelTrace], seconds: float, folder: StrPath | None
    ) -> tuple[Mismatch, Place]:
        """The worst finding, made small within the ranges, and the place in the model that it points to."""
        worst = min(self.findings, key=lambda finding: bool(finding.decision.attribution.defects))
        sizes, failure, places = shrunk(worst, ranges, trace_at, self._referee, seconds)
        mismatch = mismatch_of(failure, self._referee.executor, folder)
        place = (places_of_writes(failure.case, places) or places)[-1]
        with_sizes = f", with {described(sizes)}" if sizes else ""
        lines = [f"in {place}{with_sizes}", str(mismatch), "", *_in_the_model(failure.case, places)]
        lines += self._detour(failure)
        for other in self.findings:
            if other is not worst:
                known = " and ".join(other.decision.attribution.ids)
                lines.append(f"A Case from {other.origin.place} fails too, by the known defect {known}.")
        mismatch.args = ("\n".join(lines),)
        return mismatch, place
