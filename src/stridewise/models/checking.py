"""Checks a model on a backend: as a whole against eager PyTorch, and its Cases against the oracle."""

import math
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from stridewise.backends import Backend, KnownDefect
from stridewise.backends.catalogue import CATALOGUE
from stridewise.backends.models import ModelCompiler
from stridewise.backends.protocol import Unsupported
from stridewise.backends.registry import load_backend
from stridewise.case.files import StrPath
from stridewise.checking.driver import warn_caller
from stridewise.checking.mismatch import Mismatch
from stridewise.checking.options import require_valid_options
from stridewise.models.cases import CaseCheck
from stridewise.models.counts import ModelCounts
from stridewise.models.request import Build, Request
from stridewise.models.shrinking import worst_mismatch
from stridewise.models.sizes import Drawn, checked_ranges, draws
from stridewise.models.tracing import ModelWarning
from stridewise.report.failures.saving import FAILURES_DIR
from stridewise.report.progress import ProgressState, progress_line

DEFAULT_DRAWS = 8
_DECLINED_DRAWS = 200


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


def _check_cases(check: CaseCheck, sizes: Drawn) -> None:
    """Trace the model at these sizes and run its Cases. Update `check.counts`, or raise Mismatch."""
    trace, counts = check.request.trace_at(sizes), check.counts
    counts.add_not_checked(*trace.summary.warnings)
    counts.add_draw(sizes, trace.summary, check.judge_trace(trace, sizes))
    if check.findings:
        raise worst_mismatch(check, *dict.fromkeys([*trace.summary.lines(), *counts.not_checked]))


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
    `(lowest, highest)`. The model is compiled with `options`, and called `calls` times with new data. A known
    defect fails too, unless `allow` holds its id. A backend that cannot compile a whole model runs only the
    Cases traced from it. docs/models.md describes each option.
    """
    __tracebackhide__ = True
    limits = {"time_budget": time_budget, "timeout": timeout, "shrink_time": shrink_time}
    require_valid_options(max_examples=max_examples, seed=seed, failures_dir=failures_dir, **limits)
    if not isinstance(backend, str | Backend):
        raise TypeError(f"backend is a name or a Backend, not {type(backend).__name__}")
    loaded = load_backend(backend) if isinstance(backend, str) else backend
    request = Request(
        build=build,
        backend=backend,
        ranges=checked_ranges(sizes),
        calls=calls,
        options={} if options is None else options,
        allow=_allowed_ids(allow, loaded.known_defects),
        seed=int(seed),
        shrink_time=shrink_time,
        timeout=timeout,
        failures_dir=failures_dir,
    )
    compiler, declined = loaded.model_compiler(), 0
    (compiler or ModelCompiler()).require_options(request.options)
    wanted = max_examples or (DEFAULT_DRAWS if time_budget is None else math.inf)
    stop = time.monotonic() + (time_budget or math.inf)

    def status() -> ProgressState:
        return ProgressState(len(counts.sizes) / wanted, f"{len(counts.sizes)} sizes")

    check_draw: Callable[[Drawn], None]
    with ExitStack() as stack:
        if compiler:
            from stridewise.models.whole.checking import WholeCheck
            from stridewise.models.whole.host import ModelHost
            from stridewise.models.whole.trials import Trials

            whole = WholeCheck(stack.enter_context(closing(Trials(ModelHost(request, loaded, compiler)))))
            check_draw, counts = whole.check_draw, whole.counts
        else:
            cases = CaseCheck(request, backend)
            check_draw, counts = partial(_check_cases, cases), cases.counts
        stack.enter_context(progress_line(loaded.name, status, time_budget))
        for drawn in draws(request.ranges, request.seed):
            try:
                check_draw(drawn)
            except Unsupported:
                declined += 1
            is_late = counts.sizes and time.monotonic() > stop
            if len(counts.sizes) >= wanted or declined >= _DECLINED_DRAWS or is_late:
                break
    if reason := counts.why_nothing_was_compared():
        raise Mismatch(f"{loaded.name}: nothing was compared: {reason}")
    if counts.not_checked:
        warn_caller("\n".join(counts.not_checked), ModelWarning)
    return counts
