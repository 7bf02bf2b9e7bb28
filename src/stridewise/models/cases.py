"""Judges the Cases of a model's traces against the oracle."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stridewise.backends import Backend
from stridewise.backends.torch.source import TorchPrinter, program_source
from stridewise.case import Case
from stridewise.checking.mismatch import Mismatch, mismatch_of
from stridewise.engine.equivalence import is_equivalent
from stridewise.engine.judge import judge
from stridewise.engine.replaying import referee_for
from stridewise.engine.shrinker import Failure
from stridewise.engine.verdict import MATCHED, Outcome
from stridewise.models.building import Request
from stridewise.models.collecting import Origin
from stridewise.models.counts import ModelCounts
from stridewise.models.data import why_not_compared, with_exact_data
from stridewise.models.events import Place
from stridewise.models.shrinking import Finding, shrunk
from stridewise.models.sizes import Drawn, Ranges, described
from stridewise.models.tracing import ModelTrace
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior


def _in_the_model(case: Case, places: Sequence[Place]) -> Iterator[str]:
    """Yield each source line of the model, followed by the Case's steps that come from it."""
    yield "In the model:"
    for number, (step, place) in enumerate(zip(case.steps, places, strict=True)):
        if number == 0 or place != places[number - 1]:
            yield f"  {place}: {place.source}".rstrip(": ")
        yield f"      {TorchPrinter().statement(step)}"


class CaseCheck:
    """Runs each distinct Case once on one backend, with exact data, and keeps what came of it."""

    def __init__(self, request: Request, backend: str | Backend) -> None:
        self.counts: Counter[Outcome] = Counter()
        self.findings: list[Finding] = []
        self.not_checked: list[str] = []  # lines that begin with NOT CHECKED
        self.undefined: list[str] = []  # those of them for Cases that have no one right result
        self._request, self._seed = request, request.seed
        self._referee = replace(referee_for(backend), excuses=lambda defect: defect.id in request.allow)
        self._seen: set[str] = set()

    def _decline(self, line: str) -> None:
        self.counts[Outcome.UNSUPPORTED] += 1
        self.not_checked.append(f"NOT CHECKED: {line}")

    def judge(self, traced: Case, origin: Origin, sizes: Drawn) -> None:
        """Run the Case with as many sets of data as are worth it on one compile."""
        backend = self._referee.executor.backend
        for data_seed in range(self._seed, self._seed + backend.fills):
            try:
                case = with_exact_data(traced, data_seed)
            except (InvalidArgument, UndefinedBehavior) as error:
                self._decline(f"what {origin.place} does has no one right result: {error}")
                self.undefined.append(self.not_checked[-1])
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
        """Tell the user of an allowed defect that has no cure, since it leaves nothing to compare."""
        attribution = finding.decision.attribution
        if not all(defect.cure or defect.detour for defect in attribution.defects):
            known = " and ".join(attribution.ids)
            self.not_checked.append(
                f"NOT CHECKED: a Case from {finding.origin.place} meets {known}, which has no cure"
            )

    def judge_trace(self, trace: ModelTrace, sizes: Drawn) -> None:
        """Judge all its Cases. It goes on past known defects, since a new one matters more."""
        for case, origin in zip(trace, trace.origins, strict=True):
            self.judge(case, origin, sizes)
            if any(not finding.decision.attribution.defects for finding in self.findings):
                return

    def _detour(self, failure: Failure) -> Iterator[str]:
        """Yield the program rewritten to avoid its known defects, if it then passes on the backend."""
        case = failure.case
        for defect in failure.attribution.defects if failure.recurs else ():
            detour = defect.detour(case) if defect.detour else None
            if detour and detour != case and is_equivalent(failure.case, detour):
                case = detour
                if judge(self._referee.executor, case).outcome in MATCHED:
                    source = textwrap.indent(program_source(case), "    ")
                    yield f"Detour: this computes the same, and passes:\n{source}"
                    return

    def mismatch(self, ranges: Ranges, seconds: float, *last_lines: str) -> Mismatch:
        """Shrink the worst finding within these sizes and this time, and return its Mismatch."""
        worst = min(self.findings, key=lambda finding: bool(finding.decision.attribution.defects))
        sizes, failure, places = shrunk(worst, ranges, self._request.trace_at, self._referee, seconds)
        mismatch = mismatch_of(failure, self._referee.executor, self._request.failures_dir)
        steps = zip(failure.case.steps, places, strict=True)
        place = ([place for step, place in steps if step.operation.in_place] or places)[-1]
        with_sizes = f", with {described(sizes)}" if sizes else ""
        lines = [f"in {place}{with_sizes}", str(mismatch), "", *_in_the_model(failure.case, places)]
        lines += self._detour(failure)
        for other in self.findings:
            if other is not worst:
                known = " and ".join(other.decision.attribution.ids)
                lines.append(f"A Case from {other.origin.place} fails too, by the known defect {known}.")
        mismatch.args = ("\n".join([*lines, *last_lines]),)
        return mismatch

    def check_draw(self, sizes: Drawn, counts: ModelCounts) -> None:
        """Check the model at these sizes by its Cases alone. Adds to the counts, or raises Mismatch."""
        request, trace = self._request, self._request.trace_at(sizes)
        counts.add_draw(sizes, trace.summary)
        self.judge_trace(trace, sizes)
        counts |= self.counts
        counts.add_not_checked(*trace.summary.warnings, *self.not_checked)
        if self.findings:
            coverage = dict.fromkeys([*trace.summary.lines(), *counts.not_checked])
            raise self.mismatch(request.ranges, request.shrink_time, *coverage)
