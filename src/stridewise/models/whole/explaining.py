"""Explains why a whole model fails, by compiling it, or parts of it, again under changed conditions."""

import hashlib
import math
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stridewise.backends import BackendUnavailable, KnownDefect
from stridewise.backends.patches import Patch, unchanged
from stridewise.case import Case
from stridewise.case.files import StrPath
from stridewise.checking.mismatch import Mismatch
from stridewise.engine.attribution import Defects, cures_of, needed_among
from stridewise.engine.shrinker import OutOfTime
from stridewise.engine.standing import shows
from stridewise.engine.verdict import Outcome
from stridewise.models.cases import CaseCheck
from stridewise.models.counts import ModelCounts
from stridewise.models.events import Place
from stridewise.models.sizes import Drawn, described, lowered
from stridewise.models.whole.comparing import Comparison
from stridewise.models.whole.host import Target
from stridewise.models.whole.rewriting import advice_for
from stridewise.models.whole.script import fails_alike
from stridewise.models.whole.trials import Trials
from stridewise.report.failures.record import name_prefix

_STALE_CACHE = "It passed when compiled without the caches: one is stale, or the fault comes and goes."


def has_signature_of(defect: KnownDefect, result: Comparison, cases: Sequence[Case], trials: Trials) -> bool:
    """Tell whether a model's error is that of `defect`, which must have no cure and apply to some Case."""
    if result.verdict.outcome is Outcome.MISMATCH or defect.cure:
        return False
    return shows(defect, result.verdict, trials.start()) and any(map(defect.applies, cases))


class Explanation:
    """Reruns a failing model to find its known defect, its lowest sizes, and the line and stage at fault."""

    def __init__(self, trials: Trials, target: Target, result: Comparison, cured: Sequence[Patch]) -> None:
        """Prepare to explain a model's failure. Every rerun applies the patches in `cured`."""
        self._trials, self._request, self._cured = trials, trials.host.request, cured
        self._whole, self._result = target, result  # the model at the lowest sizes that fail
        self._part, self._result_of_part = target, result  # the smallest submodule that fails alone
        self._defects: Defects = ()
        self._places: list[Place] = []  # the lines of that submodule, as far as the one at fault
        self._stage: str | None = None
        self._advice: str | None = None
        self._deadline = math.inf
        self._unfinished: list[str] = []  # the goals of the searches that ran out of time

    def _run(self, target: Target, *patches: Patch, environ: Mapping[str, str] | None = None) -> Comparison:
        if time.monotonic() > self._deadline:
            raise OutOfTime
        return self._trials.run(target, *self._cured, *patches, environ=environ)

    def _passes_with(self, defects: Defects) -> bool:
        return self._run(self._whole, *cures_of(defects)).passed

    def _find_defects(self, suspects: Sequence[KnownDefect], cases: Sequence[Case]) -> str | None:
        """Find which known defects among `suspects` cause the failure. Return a message, or None."""
        for defect in suspects:
            if has_signature_of(defect, self._result, cases, self._trials):
                self._defects = (defect,)
                return None
        if self._result.verdict.outcome is Outcome.TIMEOUT:  # each try would hang as long
            return None
        # Any patch switches the compile caches off, so without this control each cure would seem to help.
        if self._run(self._whole, unchanged).passed:
            return _STALE_CACHE
        curable = tuple(each for each in suspects if each.cure and not self._trials.misfit(each.cure))
        likely = tuple(each for each in curable if any(map(each.worth_trying, cases)))
        if not curable:
            return None
        for tried in [likely, curable] if 0 < len(likely) < len(curable) else [curable]:
            result = self._run(self._whole, *cures_of(tried))
            if result.passed:
                self._defects = needed_among(tried, self._passes_with)
            elif not result.fails_like(self._result):  # a cure caused another failure, so try each alone
                self._defects = next(((each,) for each in tried if self._passes_with((each,))), ())
            if self._defects:
                ids = ", ".join(f'"{each.id}"' for each in self._defects)
                return f"The whole model passes with the cure. To apply it: with stridewise.cured({ids}): ..."
        return f"None of the {len(curable)} cures of known defects mends it."

    def _lower_sizes(self) -> None:
        cures = cures_of(self._defects)

        def fails(sizes: Drawn) -> bool | None:
            target = replace(self._whole, sizes=sizes)
            result = self._run(target)
            if not result.fails_like(self._result):
                return None if result.eager_failed else False
            if cures and not self._run(target, *cures).passed:
                return False  # it fails for another reason
            self._whole, self._result = self._part, self._result_of_part = target, result
            return True

        lowered(self._whole.sizes, self._request.ranges, fails)

    def _narrow(self) -> None:
        """Find the innermost submodule that still fails alone, on the inputs that the model gives it."""
        for path in self._trials.ask(self._part, "children") or ():
            target = replace(self._part, path=path)
            result = self._run(target)
            if result.fails_like(self._result):
                self._part, self._result_of_part = target, result
                self._narrow()
                return

    def _find_line(self) -> None:
        """Find the first statement at which the failing module goes wrong, by inserting early returns."""

        def fails_after(position: int) -> bool:
            shortened = replace(self._part, patches=(*self._part.patches, cuts[position].rewrite))
            return self._run(shortened).fails_like(self._result)

        cuts = self._trials.ask(self._part, "cuts")
        if cuts and self._result_of_part.line:
            self._places = [Place(cuts[0].place.module, *self._result_of_part.line)]
        elif cuts:
            position = bisect_left(range(len(cuts) - 1), True, key=fails_after)
            self._places = [cut.place for cut in cuts[: position + 1]]

    def _find_stage(self) -> None:
        def passes(*patches: Patch, environ: Mapping[str, str] | None = None) -> bool:
            # With the compiler left out, nothing is compiled, and that is no failure.
            return not self._run(self._part, *patches, environ=environ).verdict.failed

        with suppress(BackendUnavailable):
            self._stage = self._trials.host.compiler.locate(passes)

    def _advise(self) -> None:
        """Find a rewrite of one statement with which the whole model passes."""
        may_break = self._trials.host.compiler.may_break_graphs(self._request.options)
        for place, rewrite, text in advice_for(self._places if may_break else ()):
            mends_part = self._part == self._whole or self._run(self._part, rewrite).passed
            if mends_part and self._run(self._whole, rewrite).passed:
                self._places, self._advice = [place], text
                return

    def _experiment(self) -> None:
        """Rerun the model to find smaller failing sizes, the part and stage at fault, and a workaround."""
        # Each search must end by its share of that time, so that the later ones get their turn.
        searches = [
            ("lower sizes", 0.4, self._lower_sizes),
            ("a smaller submodule", 0.6, self._narrow),
            ("the line", 1, self._find_line),
            ("the stage", 1, self._find_stage),
            ("advice", 1, self._advise),
        ]
        start = time.monotonic()
        for goal, share, search in searches:
            self._deadline = start + share * self._request.settings.shrink_time
            try:
                search()
            except OutOfTime:
                self._unfinished.append(goal)

    def _failing_case(self) -> Mismatch | None:
        """Return a Mismatch for a Case that reproduces the model's failure at the line at fault, or None."""
        if not self._places or time.monotonic() >= self._deadline:
            return None
        check = CaseCheck(self._request, self._request.backend, ModelCounts())
        ids = {each.id for each in self._defects}
        with suppress(OutOfTime):
            for failing in check.failing_from(self._whole.sizes, self._places[-1:], self._deadline) or ():
                # A Case that meets another defect, which the whole model escapes, explains nothing.
                if {each.id for each in failing.decision.attribution.defects if each.cure} == ids:
                    return check.mismatch(failing, 0 if ids else self._deadline - time.monotonic())
        return None

    def _save_script(self, folder: StrPath) -> tuple[str | None, str]:
        """Save a script for the smallest failing module. Return its text and a line that tells the user."""
        host, result = self._trials.host, self._result_of_part
        digest = hashlib.sha256(f"{self._part} {self._places} {result.verdict}".encode()).hexdigest()[:10]
        path = Path(folder, f"{name_prefix(host.name)}model-{digest}.py")
        answer = self._trials.ask(self._part, "save_script", result, path)
        script, reason = answer or (None, "the worker was lost")
        if script is None:
            return None, f"No script could be saved: {reason}"
        if host.compiler.script_device and self._trials.start().emulated:
            return script, f"Standalone, on a GPU: python {path}"
        is_alike = fails_alike(path, result.verdict, self._request.settings.timeout)
        remark = "" if is_alike else " (in a new process, it does not fail in the same way)"
        return script, f"Standalone: python {path}{remark}"

    def _lines(self, cause: str | None) -> Iterator[str]:
        name, verdict = self._trials.host.name, self._result.verdict
        where = [f"in {self._places[-1]}"] if self._places else []
        if self._whole.sizes:
            where.append(f"with {described(self._whole.sizes)}")
        if where:
            yield ", ".join(where)
        yield f"{name}: {verdict.message if verdict.outcome is Outcome.MISMATCH else verdict}"
        if self._places and self._places[-1].source:
            yield f"The line is: {self._places[-1].source}"
        if self._part != self._whole:
            yield f"The smallest submodule that fails alone is {self._part.path}."
        if self._stage:
            yield f"The stage at fault is {self._stage}."
        yield from (f"Known defect {defect.id}: {defect.cause}" for defect in self._defects)
        yield from filter(None, (cause, self._advice))
        if self._unfinished:
            yield f"With more shrink_time, it would go on to look for {', '.join(self._unfinished)}."
        if verdict.detail and not self._defects:
            yield f"\n{verdict.detail.rstrip()}"

    def mismatch(self, suspects: Sequence[KnownDefect], cases: Sequence[Case], *last_lines: str) -> Mismatch:
        """Investigate the failure, and return a Mismatch that reports it. `cases` are the model's Cases."""
        cause = self._find_defects(suspects, cases)
        settings = self._request.settings
        # After a hang, each experiment would hang as long. With a stale cache, each would seem to help.
        if self._result.verdict.outcome is not Outcome.TIMEOUT and cause != _STALE_CACHE:
            self._experiment()
        verdict, lines = self._result.verdict, list(self._lines(cause))
        known = tuple(dict.fromkeys(defect.id for defect in self._defects))
        case, script = None, None
        if of_case := self._failing_case():
            lines.append(f"\nA Case fails too, {of_case}")
            case, script, known = of_case.case, of_case.script, known or of_case.known
        elif settings.failures_dir is not None:
            script, line = self._save_script(settings.failures_dir)
            lines.append(line)
        return Mismatch("\n".join([*lines, *last_lines]), case, verdict, script, known)
