"""Checks a model on a backend: as a whole against eager PyTorch, and its Cases against the oracle."""

import math
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing
from typing import Any

from stridewise.backends import Backend
from stridewise.backends.catalogue import CATALOGUE
from stridewise.backends.models import ModelCompiler
from stridewise.backends.protocol import Unsupported
from stridewise.backends.registry import load_backend
from stridewise.case.files import StrPath
from stridewise.checking.mismatch import Mismatch, warn_caller
from stridewise.checking.options import Settings
from stridewise.models.cases import CaseCheck
from stridewise.models.counts import ModelCounts
from stridewise.models.request import Build, Request
from stridewise.models.sizes import checked_ranges, draws
from stridewise.models.tracing import ModelWarning
from stridewise.report.failures.saving import FAILURES_DIR
from stridewise.report.progress import ProgressState, progress_line

_DEFAULT_DRAWS = 8
_DECLINED_DRAWS = 200


def _allowed_ids(allow: Any, backend: Backend) -> list[str]:
    if not isinstance(allow, Collection):
        raise TypeError(f"allow holds ids of known defects, such as ['A2'], and cannot be {allow!r}")
    ids = [allow] if isinstance(allow, str) else list(allow)
    for name in ids:
        if all(name != defect.id for defect in (*CATALOGUE, *backend.known_defects)):
            raise ValueError(f"allow names {name!r}, which is no known defect; `stridewise known` lists them")
    return ids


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
    settings = Settings(seed, max_examples, time_budget, timeout, shrink_time, failures_dir)
    if not isinstance(backend, str | Backend):
        raise TypeError(f"backend is a name or a Backend, not {type(backend).__name__}")
    loaded = load_backend(backend) if isinstance(backend, str) else backend
    ranges, options = checked_ranges(sizes), {} if options is None else options
    request = Request(build, backend, ranges, calls, options, _allowed_ids(allow, loaded), settings)
    compiler = loaded.model_compiler()
    (compiler or ModelCompiler()).require_options(options)
    counts, wanted, declined = ModelCounts(), settings.examples(_DEFAULT_DRAWS), 0
    stop = time.monotonic() + (time_budget or math.inf)

    def status() -> ProgressState:
        return ProgressState(len(counts.sizes) / wanted, f"{len(counts.sizes)} sizes")

    with ExitStack() as stack:
        if compiler:
            from stridewise.models.whole.checking import WholeCheck

            check: CaseCheck = stack.enter_context(closing(WholeCheck(request, loaded, compiler, counts)))
        else:
            check = CaseCheck(request, backend, counts)
        stack.enter_context(progress_line(loaded.name, status, time_budget))
        for drawn in draws(ranges, request.seed):
            try:
                check.check_draw(drawn)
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
