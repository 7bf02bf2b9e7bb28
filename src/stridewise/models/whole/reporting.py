"""Turns the failure of a whole model into a Mismatch: it runs the experiments, and says what they showed."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from stridewise.backends import KnownDefect
from stridewise.case.files import StrPath
from stridewise.checking.mismatch import Mismatch
from stridewise.models.cases import CaseCheck
from stridewise.models.sizes import Drawn, Ranges, described
from stridewise.models.tracing import ModelTrace
from stridewise.models.whole.explaining import Explanation
from stridewise.verdict import Outcome

# The shares of `shrink_time` by which these steps must have ended, so that the later ones get their turn.
_SIZES_UNTIL, _NARROWING_UNTIL = 0.4, 0.6


@dataclass
class Reporter:
    explanation: Explanation
    name: str  # of the backend
    defects: Sequence[KnownDefect]
    ranges: Ranges
    trace_at: Callable[[Drawn], ModelTrace]
    cases: CaseCheck  # on the same backend
    shrink_time: float
    timeout: float
    folder: StrPath | None

    def _failing_case(self, deadline: float) -> Mismatch | None:
        """A Case from the failing line that fails on the backend too, by the same known defects."""
        found, place = self.explanation, self.explanation.place
        trace = self.trace_at(found.whole.sizes)
        for case, origin in zip(trace, trace.origins, strict=True):
            is_near = place and any(
                (each.file, each.line) == (place.file, place.line) for each in origin.places
            )
            if is_near and time.monotonic() < deadline and not self.cases.findings:
                self.cases.judge(case, origin, found.whole.sizes)
                # A Case that meets another defect, which the whole model escapes, explains nothing.
                self.cases.findings = [
                    finding
                    for finding in self.cases.findings
                    if {each.id for each in finding.decision.attribution.defects if each.cure}
                    == set(found.ids)
                ]
        if not self.cases.findings:
            return None
        seconds = 0 if found.defects else max(deadline - time.monotonic(), 0)
        return self.cases.mismatch({}, self.trace_at, seconds, self.folder)[0]

    def _cause(self) -> Iterator[str]:
        found = self.explanation
        for defect in found.defects:
            yield f"Known defect {defect.id}: {defect.cause}"
        ids = ", ".join(f'"{each}"' for each in found.ids)
        if found.defects and found.defects[0].cure:
            yield f"The whole model passes with the cure. To apply it: with stridewise.cured({ids}): ..."
        elif found.passes_without_caches:
            yield "It passed when compiled without the caches: one is stale, or the fault comes and goes."
        elif found.cures_tried:
            yield f"None of the {found.cures_tried} cures of known defects mends it."

    def _lines(self) -> Iterator[str]:
        found, verdict = self.explanation, self.explanation.result.verdict
        where = [f"in {found.place}"] if found.place else []
        where += [f"with {described(found.whole.sizes)}"] if found.whole.sizes else []
        yield from [", ".join(where)] if where else ()
        yield f"{self.name}: {verdict.message if verdict.outcome is Outcome.MISMATCH else verdict}"
        if found.place and found.place.source:
            yield f"The line is: {found.place.source}"
        if found.part != found.whole:
            yield f"The smallest submodule that fails alone is {found.part.path}."
        if found.stage:
            yield f"The stage at fault is {found.stage}."
        yield from self._cause()
        if found.advice:
            yield found.advice

    def mismatch(self) -> Mismatch:
        found = self.explanation
        found.find_defects(self.defects, self.trace_at(found.whole.sizes))
        start = time.monotonic()
        end = start + self.shrink_time
        steps: dict[str, tuple[float, Callable[[], None]]] = {
            "lower sizes": (_SIZES_UNTIL, partial(found.lower_sizes, self.ranges)),
            "a smaller submodule": (_NARROWING_UNTIL, found.narrow),
            "the line": (1, found.find_line),
            "the stage": (1, found.locate),
            "advice": (1, found.advise),
        }
        if found.result.verdict.outcome is Outcome.TIMEOUT or found.passes_without_caches:
            steps.clear()  # each experiment would hang as long, or seem to help
        unfinished = [
            goal
            for goal, (share, step) in steps.items()
            if not found.within(start + share * self.shrink_time, step)
        ]
        lines, script = list(self._lines()), None
        if unfinished:
            lines.append(f"With more shrink_time, it would go on to look for {', '.join(unfinished)}.")
        verdict = found.result.verdict
        if verdict.detail and not found.defects:
            lines += ["", verdict.detail.rstrip()]
        if of_case := self._failing_case(end):
            lines += ["", f"A Case fails too, {of_case}"]
            script = of_case.script
        elif self.folder is not None:
            script, line = found.save_script(self.folder, self.timeout)
            lines.append(line)
        known = found.ids or (of_case.known if of_case else ())
        return Mismatch("\n".join(lines), of_case.case if of_case else None, verdict, script, known)
