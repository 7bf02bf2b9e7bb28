"""Checks a model on a backend: as a whole against eager PyTorch, and its Cases against the oracle."""

import math
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing
from numbers import Integral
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
from stridewise.models.building import Build, Request, require_build
from stridewise.models.cases import CaseCheck
from stridewise.models.counts import ModelCounts
from stridewise.models.sizes import checked_ranges, draws
from stridewise.models.tracing import ModelWarning
from stridewise.report.failures.saving import FAILURES_DIR
from stridewise.report.progress import ProgressState, progress_line

DEFAULT_DRAWS = 8
_DECLINED_DRAWS = 200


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
    request = Request(
        build=build,
        backend=backend,
        ranges=ranges,
        allow=_allowed_ids(allow, loaded.known_defects),
        seed=int(seed),
        shrink_time=shrink_time,
        timeout=timeout,
        failures_dir=failures_dir,
    )
    counts, declined = ModelCounts(), 0
    wanted = max_examples or (DEFAULT_DRAWS if time_budget is None else math.inf)
    stop = time.monotonic() + (time_budget or math.inf)

    def status() -> ProgressState:
        return ProgressState(len(counts.sizes) / wanted, f"{len(counts.sizes)} sizes")

    with ExitStack() as stack:
        if compiler:
            from stridewise.models.whole.checking import WholeCheck
            from stridewise.models.whole.host import ModelHost
            from stridewise.models.whole.trials import Trials

            host = ModelHost(loaded, compiler, build, int(seed), int(calls), options)
            trials = stack.enter_context(closing(Trials(host, build, timeout)))
            check_draw, counts.is_whole = WholeCheck(request, trials).check_draw, True
        else:
            check_draw = CaseCheck(request, backend).check_draw
        stack.enter_context(progress_line(loaded.name, status, time_budget))
        for drawn in draws(ranges, int(seed)):
            try:
                check_draw(drawn, counts)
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
