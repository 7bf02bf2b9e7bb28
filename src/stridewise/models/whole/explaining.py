"""Explains why a whole model fails, by compiling it, or parts of it, again under changed conditions."""

import hashlib
import subprocess
import sys
import time
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stridewise.backends import BackendUnavailable, Environment, KnownDefect
from stridewise.backends.patches import Patch, unchanged
from stridewise.case import Case
from stridewise.case.files import StrPath, write_atomically
from stridewise.engine.attribution import Defects, cures_of, needed_among
from stridewise.engine.locating import OutOfTime
from stridewise.engine.standing import shows
from stridewise.engine.verdict import Outcome
from stridewise.models.events import Place
from stridewise.models.sizes import Drawn, Ranges, lowered
from stridewise.models.whole import advice
from stridewise.models.whole.host import Target
from stridewise.models.whole.trials import TrialResult, Trials
from stridewise.report.failures.record import name_prefix


def is_signature_of(
    defect: KnownDefect, result: TrialResult, cases: Sequence[Case], environment: Environment
) -> bool:
    """Is it the refusal or the crash of an entry without a cure, and does the model have its trigger?"""
    is_loud = result.verdict.outcome is not Outcome.MISMATCH
    return (
        is_loud
        and not defect.cure
        and shows(defect, result.verdict, environment)
        and any(map(defect.applies, cases))
    )


class Explanation:
    """What is known about one failure. Each method adds to it, and may raise OutOfTime."""

    def __init__(self, trials: Trials, target: Target, result: TrialResult, cured: Sequence[Patch]) -> None:
        """`cured` holds the cures of the defects that the user allows, which stay on throughout."""
        self._trials, self._cured = trials, tuple(cured)
        self.whole, self.result = target, result  # the model at the lowest sizes that fail, and how it fails
        self.part, self.result_of_part = target, result  # the smallest submodule that fails alone
        self.defects: Defects = ()
        self.cures_tried = 0
        self.passes_without_caches = False
        self.stage: str | None = None
        self.place: Place | None = None
        self._earlier_places: list[Place] = []  # the lines that run before that one
        self.advice: str | None = None
        self.deadline = float("inf")

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(defect.id for defect in self.defects))

    def _run(self, target: Target, *patches: Patch, environ: Mapping[str, str] | None = None) -> TrialResult:
        if time.monotonic() > self.deadline:
            raise OutOfTime
        return self._trials.run(target, *self._cured, *patches, environ=environ)

    def _passes_with(self, defects: Defects) -> bool:
        return self._run(self.whole, *cures_of(defects)).passed

    def find_defects(self, defects: Sequence[KnownDefect], cases: Sequence[Case]) -> None:
        """Try the cures on the whole model, first those whose trigger its Cases hold."""
        self.defects = tuple(
            each for each in defects if is_signature_of(each, self.result, cases, self._trials.environment)
        )[:1]
        if self.defects or self.result.verdict.outcome is Outcome.TIMEOUT:  # each try would hang as long
            return
        # Any patch switches the compile caches off, so without this control each cure would seem to help.
        if self._run(self.whole, unchanged).passed:
            self.passes_without_caches = True
            return
        curable = tuple(each for each in defects if each.cure and not self._trials.misfit(each.cure))
        likely = tuple(each for each in curable if any(map(each.worth_trying, cases)))
        self.cures_tried = len(curable)
        for tried in filter(None, {len(each): each for each in (likely, curable)}.values()):
            result = self._run(self.whole, *cures_of(tried))
            if result.passed:
                self.defects = needed_among(tried, self._passes_with)
            elif not result.fails_like(self.result):  # one cure has met a fault of its own
                self.defects = next(((each,) for each in tried if self._passes_with((each,))), ())
            if self.defects:
                return

    def lower_sizes(self, ranges: Ranges) -> None:
        def fails(sizes: Drawn) -> bool | None:
            target = replace(self.whole, sizes=sizes)
            result = self._run(target)
            if result.eager_failed:
                return None
            if not result.fails_like(self.result):
                return False
            if (
                self.defects
                and self.defects[0].cure
                and not self._run(target, *cures_of(self.defects)).passed
            ):
                return False  # it fails for another reason
            self.whole, self.result = self.part, self.result_of_part = target, result
            return True

        lowered(self.whole.sizes, ranges, fails)

    def narrow(self) -> None:
        """Go down into the first submodule that fails alone, on the inputs that the model gives it."""
        for path in self._trials.ask(self.part, "children") or ():
            target = replace(self.part, path=path)
            if (result := self._run(target)).fails_like(self.result):
                self.part, self.result_of_part = target, result
                self.narrow()
                return

    def find_line(self) -> None:
        """Find the first statement of the part after which it is wrong, by making it return early."""
        cuts = self._trials.ask(self.part, "cuts")
        if not cuts:
            return
        if self.result_of_part.line:
            self.place = Place(cuts[0].place.module, *self.result_of_part.line)
            return

        def fails_after(position: int) -> bool:
            shortened = replace(self.part, patches=(*self.part.patches, cuts[position].rewrite))
            return self._run(shortened).fails_like(self.result)

        position = bisect_left(range(len(cuts) - 1), True, key=fails_after)
        *self._earlier_places, self.place = (cut.place for cut in cuts[: position + 1])

    def locate(self) -> None:
        def passes(*patches: Patch, environ: Mapping[str, str] | None = None) -> bool:
            # With the compiler left out, nothing is compiled, and that is no failure.
            return not self._run(self.part, *patches, environ=environ).verdict.failed

        with suppress(BackendUnavailable):
            self.stage = self._trials.host.compiler.locate(passes)

    def advise(self) -> None:
        """Find a rewrite of one statement with which the whole model passes."""
        host = self._trials.host
        if not (self.place and host.compiler.may_break_graphs(host.options)):
            return
        for place, rewrite in advice.rewrites(self.place, self._earlier_places):
            mends_part = self.part == self.whole or self._run(self.part, rewrite).passed
            if mends_part and self._run(self.whole, rewrite).passed:
                self.place, self.advice = place, advice.described(rewrite)
                return

    def within(self, deadline: float, step: Callable[[], None]) -> bool:
        """Take one step until the deadline. Returns whether it came to its end."""
        self.deadline = deadline
        try:
            step()
        except OutOfTime:
            return False
        return True

    def save_script(self, folder: StrPath, timeout: float) -> tuple[str | None, str]:
        """Save a script for the smallest failing part. Returns its text, and a line for the message."""
        verdict = self.result_of_part.verdict
        digest = hashlib.sha256(f"{self.part} {self.place} {verdict}".encode()).hexdigest()[:10]
        stem = Path(folder, f"{name_prefix(self._trials.host.name)}model-{digest}")
        is_lost = verdict.outcome in (Outcome.CRASH, Outcome.TIMEOUT)
        # The script takes the names of the compiled model's results from the last run.
        result = self.result_of_part if is_lost else self._trials.run(self.part, *self._cured)
        result = result if result.verdict.failed else self.result_of_part
        answer = self._trials.ask(self.part, "script_for", result.round, result.comparison, str(stem))
        script, reason = answer or (None, "the worker was lost")
        if script is None:
            return None, f"No script could be saved: {reason}"
        path = Path(f"{stem}.py")
        write_atomically(path, script)
        line = f"Standalone: python {path}"
        if verdict.outcome is not Outcome.TIMEOUT:
            with suppress(subprocess.TimeoutExpired):
                ran = subprocess.run(
                    [sys.executable, path], capture_output=True, timeout=timeout, check=False
                )
                sign = "AssertionError" if verdict.outcome is Outcome.MISMATCH else verdict.symptom
                if not (ran.returncode < 0 if is_lost else ran.returncode and sign.encode() in ran.stderr):
                    line += " (in a new process, it does not fail in the same way)"
        return script, line
