"""Turns the failure of a whole model into a Mismatch: it runs the experiments, and says what they showed."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from stridewise.checking.mismatch import Mismatch
from stridewise.engine.verdict import Outcome
from stridewise.models.building import Request
from stridewise.models.cases import CaseCheck
from stridewise.models.sizes import described
from stridewise.models.whole.explaining import Explanation

# The shares of `shrink_time` by which these steps must have ended, so that the later ones get their turn.
_SIZES_UNTIL, _NARROWING_UNTIL = 0.4, 0.6


@dataclass
class Reporter:
    """Runs the remaining experiments within the user's `shrink_time`, and words what they showed."""

    request: Request
    explanation: Explanation
    name: str  # of the backend

    def _failing_case(self, deadline: float) -> Mismatch | None:
        """Look for a Case from the failing line that fails by the same defects, and return its Mismatch."""
        found, cases = self.explanation, CaseCheck(self.request, self.request.backend)
        if found.place is None or time.monotonic() >= deadline:
            return None
        try:
            trace = self.request.trace_at(found.whole.sizes)
        except Exception:  # a model that cannot be traced has no Cases
            return None
        for case, origin in zip(trace, trace.origins, strict=True):
            lines = {(place.file, place.line) for place in origin.places}
            if (found.place.file, found.place.line) in lines and time.monotonic() < deadline:
                cases.judge(case, origin, found.whole.sizes)
            for finding in cases.findings:
                # A Case that meets another defect, which the whole model escapes, explains nothing.
                if {each.id for each in finding.decision.attribution.defects if each.cure} == set(found.ids):
                    return cases.mismatch({}, 0 if found.defects else max(deadline - time.monotonic(), 0))
            cases.findings.clear()
        return None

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

    def mismatch(self, *last_lines: str) -> Mismatch:
        found = self.explanation
        start = time.monotonic()
        end = start + self.request.shrink_time
        steps: dict[str, tuple[float, Callable[[], None]]] = {
            "lower sizes": (_SIZES_UNTIL, partial(found.lower_sizes, self.request.ranges)),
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
            if not found.within(start + share * self.request.shrink_time, step)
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
        elif self.request.failures_dir is not None:
            script, line = found.save_script(self.request.failures_dir, self.request.timeout)
            lines.append(line)
        known = found.ids or (of_case.known if of_case else ())
        return Mismatch(
            "\n".join([*lines, *last_lines]), of_case.case if of_case else None, verdict, script, known
        )
