"""Checks a model on a backend: as a whole against eager PyTorch, and its Cases against the oracle."""

import math
import time
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

from stridewise.backends import Backend, KnownDefect
from stridewise.backends.catalogue import CATALOGUE, defects_of
from stridewise.backends.models import ModelCompiler
from stridewise.backends.protocol import Unsupported
from stridewise.backends.registry import load_backend
from stridewise.case.files import StrPath
from stridewise.checking.driver import warn_caller
from stridewise.checking.mismatch import Mismatch
from stridewise.checking.options import require_valid_options
from stridewise.defects.attribution import cures_of
from stridewise.defects.replaying import referee_for
from stridewise.models.building import Build, built, note_sizes, require_build
from stridewise.models.cases import CaseCheck
from stridewise.models.sizes import Drawn, Ranges, checked_ranges, draws
from stridewise.models.tracing import ModelTrace, ModelWarning, Summary, trace_quietly
from stridewise.report.failures.saving import FAILURES_DIR
from stridewise.report.progress import Status, progress_line
from stridewise.verdict import MATCHED, Outcome

if TYPE_CHECKING:
    from stridewise.models.whole.trials import Trials

DEFAULT_DRAWS = 8
_DECLINED_DRAWS = 200


class ModelCounts(Counter[Outcome]):
    """The outcomes of the whole model, one for each draw of the sizes, or else those of its Cases.

    Printing it tells what was compared with what.
    """

    is_whole = False  # whether the backend compiled the whole model
    sizes: tuple[Drawn, ...] = ()  # each draw at which the model was checked
    summary = Summary(0, 0)  # of the trace at the first draw
    not_checked: tuple[str, ...] = ()  # a line for each gap, in any draw
    allowed: tuple[str, ...] = ()  # the ids in `allow` that the whole model needed

    @property
    def share_kept(self) -> float:
        return self.summary.share_kept

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self.items())
        lines = [f"{counts}{f' at {len(self.sizes)} sizes' if len(self.sizes) > 1 else ''}."]
        if self.is_whole:
            lines.append(
                "The whole model was compiled and compared with eager PyTorch, for which the oracle vouches "
                f"on {self.summary.kept} of its {self.summary.operations} operations."
            )
        else:
            lines += replace(self.summary, warnings=()).lines()
            lines.append("Only the model's Cases were compared, since this backend compiles no whole model.")
        if self.allowed:
            lines.append(f"It is right only with the cures of {', '.join(self.allowed)}, which are allowed.")
        return "\n".join([*lines, *self.not_checked])


@dataclass(kw_only=True)
class _ModelCheck:
    build: Build
    backend: str | Backend
    ranges: Ranges
    allow: Collection[str]
    seed: int
    shrink_time: float
    timeout: float
    folder: StrPath | None
    counts: ModelCounts = field(default_factory=ModelCounts)
    _latest: tuple[Drawn, ModelTrace] | None = None

    def cases_on(self, backend: str | Backend) -> CaseCheck:
        return CaseCheck(
            replace(referee_for(backend), excuses=lambda defect: defect.id in self.allow), self.seed
        )

    def note(self, *lines: str) -> None:
        self.counts.not_checked = tuple(dict.fromkeys((*self.counts.not_checked, *lines)))

    def trace_at(self, sizes: Drawn) -> ModelTrace:
        """Build and trace the model. Its random numbers depend on the seed alone, so a failure repeats."""
        from stridewise.models.recording.state import kept_random_state

        if self._latest is None or self._latest[0] != sizes:
            with kept_random_state():
                try:
                    self._latest = sizes, trace_quietly(*built(self.build, sizes, self.seed))
                except Exception as error:
                    note_sizes(error, sizes)
                    raise
        return self._latest[1]

    def trace_or_nothing(self, sizes: Drawn) -> ModelTrace:
        """The trace, or an empty one for a model that runs but cannot be traced."""
        try:
            return self.trace_at(sizes)
        except Exception:
            return ModelTrace.of((), (), Summary(0, 0))

    def begin_draw(self, sizes: Drawn, trace: ModelTrace) -> None:
        if not self.counts.sizes:
            self.counts.summary = trace.summary
        self.counts.sizes += (sizes,)

    def raise_for_findings(self, cases: CaseCheck, *more: str) -> None:
        if cases.findings:
            mismatch, _ = cases.mismatch(self.ranges, self.trace_at, self.shrink_time, self.folder)
            mismatch.args = ("\n".join([str(mismatch), *more]),)
            raise mismatch

    def check_cases(self, cases: CaseCheck, sizes: Drawn) -> None:
        """Check one draw on a backend that takes no module."""
        trace = self.trace_at(sizes)
        self.begin_draw(sizes, trace)
        cases.judge_trace(trace, sizes)
        self.counts.clear()
        self.counts.update(cases.counts)
        self.note(*trace.summary.warnings, *cases.gaps)
        self.raise_for_findings(cases, *dict.fromkeys([*trace.summary.lines(), *self.counts.not_checked]))

    def check_whole(self, trials: "Trials", on_eager: CaseCheck, sizes: Drawn) -> None:
        """Check one draw: eager against the oracle, and then the compiled model against eager."""
        from stridewise.models.whole.explaining import Explanation, is_signature_of
        from stridewise.models.whole.host import Target
        from stridewise.models.whole.reporting import Reporter

        try:
            trace, trace_error = self.trace_at(sizes), None
        except Unsupported:
            raise
        except Exception as error:  # whether that is the model's own error shows in the worker's eager run
            trace, trace_error = ModelTrace.of((), (), Summary(0, 0)), error
        on_eager.judge_trace(trace, sizes)
        self.raise_for_findings(
            on_eager, "So eager PyTorch, by which the compiled model is judged, is wrong itself."
        )
        defects = defects_of(trials.host.backend)
        allowed = [defect for defect in defects if defect.id in self.allow]
        cures = [cure for cure in cures_of(allowed) if not trials.misfit(cure)]
        on_eager_too = set(cures_of([defect for defect in allowed if "torch" in defect.backends]))
        target = Target(sizes, patches=tuple(cure for cure in cures if cure in on_eager_too))
        cures = [cure for cure in cures if cure not in on_eager_too]

        result = trials.run(target)
        if result.eager_failed:
            raise trace_error or RuntimeError(
                f"the model fails in eager PyTorch, in the worker: {result.verdict}\n{result.verdict.detail}"
            )
        self.begin_draw(sizes, trace)
        if trace_error:
            self.note(f"NOT CHECKED: eager PyTorch, since the model cannot be traced: {trace_error!r}")
        self.note(*on_eager.undefined)
        outcome = result.verdict.outcome
        if result.verdict.failed and cures:
            result, outcome = trials.run(target, *cures), Outcome.KNOWN
            self.counts.allowed = tuple(dict.fromkeys(each.id for each in allowed if each.cure in cures))
        if excused := [
            each.id for each in allowed if is_signature_of(each, result, trace, trials.environment)
        ]:
            self.note(f"NOT CHECKED: the whole model meets {excused[0]}, which has no cure")
            outcome = Outcome.UNSUPPORTED
        elif result.verdict.failed:
            others = [defect for defect in defects if defect not in allowed]
            cases = self.cases_on(self.backend)
            limits = (self.shrink_time, self.timeout, self.folder)
            explanation = Explanation(trials, target, result, cures)
            reporter = Reporter(
                explanation, trials.host.name, others, self.ranges, self.trace_or_nothing, cases, *limits
            )
            mismatch = reporter.mismatch()
            mismatch.args = ("\n".join([str(mismatch), *on_eager.undefined]),)
            raise mismatch
        elif result.verdict.outcome is Outcome.UNSUPPORTED:
            self.note(f"NOT CHECKED: the whole model: {result.verdict.message}")
        self.note(*(f"NOT CHECKED: {gap}" for gap in result.comparison.gaps))
        self.counts[outcome] += 1

    def require_comparisons(self, name: str) -> None:
        counts = self.counts
        if any(counts[outcome] for outcome in (*MATCHED, Outcome.KNOWN)):
            return
        reason = "\n".join(counts.not_checked) if counts.is_whole else f"each Case was unsupported.\n{counts}"
        if not counts.sizes:
            reason = "build declined all sizes that were drawn"
        elif not counts.total():
            reason = f"the model gave no Case.\n{counts.summary}"
        raise Mismatch(f"{name}: nothing was compared: {reason}")


def _require_arguments(backend: Any, calls: Any, seed: Any, options: Any) -> None:
    if not isinstance(backend, str | Backend):
        raise TypeError(f"backend is a name or a Backend, not {type(backend).__name__}")
    if isinstance(calls, bool) or not isinstance(calls, Integral) or calls < 1:
        raise ValueError(f"calls must be a whole number from 1 up, not {calls!r}")
    if not 0 <= seed < 1 << 32:
        raise ValueError(f"seed must be a whole number from 0 to 2**32 - 1, not {seed!r}")
    if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
        raise TypeError(f"options maps keywords of the compiler to values, and cannot be {options!r}")


def _allowed_ids(allow: Any, own: Collection[KnownDefect]) -> frozenset[str]:
    if not isinstance(allow, Collection):
        raise TypeError(f"allow holds ids of known defects, such as ['A2'], and cannot be {allow!r}")
    ids = [allow] if isinstance(allow, str) else list(allow)
    known = [defect.id for defect in (*CATALOGUE, *own)]
    if unknown := [each for each in ids if each not in known]:
        raise ValueError(
            f"allow names {unknown[0]!r}, which is no known defect; `stridewise known` lists them"
        )
    return frozenset(ids)


def check_model(
    build: Build,
    backend: str | Backend = "torch",
    sizes: Mapping[str, tuple[int, int]] | None = None,
    max_examples: int | None = None,
    *,
    calls: int = 3,
    options: Mapping[str, Any] | None = None,
    allow: Collection[str] = (),
    time_budget: float | None = None,
    timeout: float = 600,
    seed: int = 0,
    shrink_time: float = 60,
    failures_dir: StrPath | None = FAILURES_DIR,
) -> ModelCounts:
    """Compile a model and compare it with eager PyTorch. Returns counts of outcomes, or raises Mismatch.

    `build(**sizes)` returns `(model, args)` or `(model, args, kwargs)`, and `sizes` maps its keywords to
    `(lowest, highest)`. The model is compiled with `options`, and called `calls` times with new data.
    A known defect fails too, unless `allow` holds its id. A backend that takes no module gets only the
    model's Cases. docs/models.md describes each option.
    """
    __tracebackhide__ = True
    ranges, options = checked_ranges(sizes), {} if options is None else options
    require_build(build, ranges)
    limits = {"time_budget": time_budget, "timeout": timeout, "shrink_time": shrink_time}
    require_valid_options(max_examples=max_examples, seed=seed, failures_dir=failures_dir, **limits)
    _require_arguments(backend, calls, seed, options)
    loaded = load_backend(backend) if isinstance(backend, str) else backend
    compiler = loaded.model_compiler()
    (compiler or ModelCompiler()).require_options(options)
    check = _ModelCheck(
        build=build,
        backend=backend,
        ranges=ranges,
        allow=_allowed_ids(allow, loaded.known_defects),
        seed=int(seed),
        shrink_time=shrink_time,
        timeout=timeout,
        folder=failures_dir,
    )
    counts = check.counts
    wanted = max_examples or (DEFAULT_DRAWS if time_budget is None else math.inf)
    stop, declined = time.monotonic() + (time_budget or math.inf), 0
    with ExitStack() as stack:
        cases, trials = check.cases_on(compiler.eager if compiler else backend), None
        if compiler:
            from stridewise.models.whole.host import ModelHost
            from stridewise.models.whole.trials import Trials

            host = ModelHost(loaded, compiler, build, int(seed), int(calls), options)
            trials, counts.is_whole = stack.enter_context(closing(Trials(host, build, timeout))), True
        done = lambda: Status(len(counts.sizes) / wanted, f"{len(counts.sizes)} sizes")  # noqa: E731
        stack.enter_context(progress_line(loaded.name, done, time_budget))
        for drawn in draws(ranges, int(seed)):
            try:
                check.check_whole(trials, cases, drawn) if trials else check.check_cases(cases, drawn)
            except Unsupported:
                declined += 1
            is_late = counts.sizes and time.monotonic() > stop
            if len(counts.sizes) >= wanted or declined >= _DECLINED_DRAWS or is_late:
                break
    check.require_comparisons(loaded.name)
    if counts.not_checked:
        warn_caller("\n".join(counts.not_checked), ModelWarning)
    return counts
