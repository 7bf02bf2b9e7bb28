"""Checks a user's own function against the oracle."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from stridewise import strategies
from stridewise.backends import Backend, KnownDefect
from stridewise.backends.function.backend import Arrays, FunctionBackend
from stridewise.backends.function.calls import Kernel
from stridewise.backends.function.convention import keyword_names
from stridewise.case import Buffer, Case, Input
from stridewise.case.dtypes import FLOATS, float_limits
from stridewise.case.files import StrPath
from stridewise.case.operations import Operation, Trait
from stridewise.case.printing import is_default
from stridewise.case.strides import format_strides
from stridewise.case.validation import validate
from stridewise.checking.driver import Check
from stridewise.checking.experiments import FalseAlarm, with_stray_access
from stridewise.checking.mismatch import Mismatch
from stridewise.checking.options import Settings, require_signature, with_limits
from stridewise.engine.referee import Referee
from stridewise.engine.replaying import referee_for
from stridewise.engine.shrinker import Failure
from stridewise.engine.verdict import MATCHED, Outcome
from stridewise.engine.worker.executor import Executor
from stridewise.engine.worker.process import Worker, can_fork
from stridewise.oracle.interpreter import evaluate
from stridewise.report.failures.explanation import explain
from stridewise.report.failures.saving import FAILURES_DIR
from stridewise.strategies.domain import Domain, channels_last_strides
from stridewise.strategies.kernels.ops import op_named, why_no_op
from stridewise.strategies.parameters import Options, Parameters


def _out_of(case: Case, channels_last: bool) -> Input:
    """Return an Input for the `out=` tensor that the user's kernel fills, shaped like the oracle's result."""
    (result,) = evaluate(replace(case, upstream=None)).outputs
    strides = channels_last_strides(result.shape) if channels_last else format_strides(result.shape)
    return Input("out", len(case.buffers), 0, result.shape, strides, result.dtype, owns_storage=True)


def _require_possible_call(operation: Operation, backend: FunctionBackend) -> None:
    """Raise ValueError if the call cannot exist, such as an in-place operation on JAX's immutable arrays."""
    if backend.library == "jax" and operation.in_place:
        raise ValueError(f"JAX's arrays cannot be changed, so no function can stand for {operation.name}")
    if backend.out and operation.in_place:
        raise ValueError(f"{operation.name} writes to its first argument, so it has no `out`")
    if backend.out and operation.has(Trait.SEVERAL_RESULTS):
        raise ValueError(f"{operation.name} has several results, so it has no `out`")


class Counts(Counter[Outcome]):
    """How many Cases had each outcome. `emulated` tells whether Triton kernels ran in the emulator."""

    emulated = False

    def __repr__(self) -> str:
        return super().__repr__() + (" (emulated, not run on a GPU)" if self.emulated else "")


def check(
    fn: Kernel,
    op: str,
    arrays: Arrays = "numpy",
    dtypes: Sequence[Any] | None = None,
    seed: int | None = None,
    *,
    domain: Domain | None = None,
    gradients: bool | Kernel = False,
    parameters: Mapping[str, Options] | None = None,
    out: bool = False,
    max_examples: int | None = None,
    time_budget: float | None = None,
    workers: int = 1,
    isolate: bool | None = None,
    timeout: float = 60,
    known: Sequence[KnownDefect] = (),
    shrink_time: float = 20,
    failures_dir: StrPath | None = FAILURES_DIR,
    **limits: Any,
) -> Counts:
    """Compare `fn` with the oracle on drawn cases. Returns the counts of outcomes, or raises Mismatch.

    `fn` gets tensors by position and other arguments by keyword, like the PyTorch function for `op`.
    `limits` are fields of `strategies.Domain`, such as `dilation=1` or `contiguous=True`.
    docs/check.md describes each option.
    """
    __tracebackhide__ = True
    seed = 0 if seed is None else seed
    settings = Settings(seed, max_examples, time_budget, timeout, shrink_time, failures_dir, workers)
    operation = op_named(op).operation
    if dtypes is not None:
        limits["dtypes"] = dtypes
    domain = with_limits(domain or Domain(), operation, limits)
    strategies.cases(op, domain, gradients=bool(gradients))  # refuses a domain that cannot be honoured
    out_of = partial(_out_of, channels_last=bool(domain.memory_format)) if out else None
    backend = FunctionBackend(fn, arrays, gradients, out_of)
    backend.fixed = list(filter(domain.fixes, keyword_names(operation)))
    _require_possible_call(operation, backend)
    if backend.library == "jax" and "subnormals" not in limits:
        domain = replace(domain, subnormals=False)  # JAX documents that any operation may flush them to zero
    if workers > 1 or (isolate is None and not (backend.device == "cpu" and can_fork())):
        isolate = workers > 1
    backend.guard_pages = bool(isolate) and backend.device == "cpu"
    own_keywords = ["out"] if out else []
    tunable = Parameters(parameters, reserved=[*operation.signature, *own_keywords])
    require_signature(fn, op, domain, [*tunable.names, *own_keywords])
    counts = Counts(Check(op, backend, domain, tunable, settings, known, backend.import_roots, isolate).run())
    counts.emulated = backend.triton.used
    return counts


def _without_subnormals(buffer: Buffer) -> Buffer:
    """Replace each subnormal number in the buffer by the smallest normal one of the same sign."""
    if buffer.dtype not in FLOATS:
        return buffer
    values, smallest = buffer.array(), float_limits(buffer.dtype).smallest_normal
    with np.errstate(invalid="ignore"):  # a signalling NaN
        is_subnormal = (values != 0) & (np.abs(values) < smallest)
    values[is_subnormal] = np.copysign(smallest, values[is_subnormal])
    return Buffer.of(values)


def _omissions(backend: FunctionBackend, case: Case) -> tuple[str, ...]:
    """Return a line of text for each argument, like `dilation=2`, that the user's function cannot take."""
    step, takes = case.steps[0], backend.callers["kernel"].takes
    names, required = keyword_names(step.operation), step.operation.required
    given = {name: step[name] for name in names if name in required or not is_default(step, name)}
    omitted = (f"{name}={value!r}" for name, value in (given | case.tuning).items() if not takes(name, False))
    return tuple(f"The function does not take {argument}" for argument in omitted)


def _require_match(referee: Referee, case: Case) -> None:
    """Run the Case, and raise Mismatch unless it passes. No known defect excuses a failure here."""
    __tracebackhide__ = True
    decision = replace(referee, excuses=lambda defect: False).run(case)
    if decision.outcome not in MATCHED:
        failure, backend = Failure.of(decision), referee.executor.backend
        if isinstance(backend, FunctionBackend):
            failure = with_stray_access(replace(failure, notes=_omissions(backend, case)), referee.executor)
        raise Mismatch(explain(failure), case, failure.verdict, known=failure.attribution.ids)


def assert_matches(
    target: Kernel | Backend | str,
    case: Case,
    arrays: Arrays = "numpy",
    *,
    gradients: bool | Kernel = False,
    out: bool | Literal["channels_last"] = False,
    isolate: bool = False,
    subnormals: bool = False,
) -> None:
    """Raise Mismatch unless a function, or a backend or its name, gets this one Case right.

    A function is called as `check` calls it, with the parameters that the Case holds. JAX may flush subnormal
    numbers to zero, so unless `subnormals` is set, a JAX function gets the smallest normal ones instead.
    """
    __tracebackhide__ = True
    validate(case)
    if isinstance(target, str | Backend):
        return _require_match(referee_for(target), case)
    if len(case.steps) != 1:
        raise ValueError(f"a function stands for one operation, but the Case has {len(case.steps)} steps")
    operation = case.steps[0].operation
    if reason := why_no_op(operation):
        raise ValueError(f"no function can stand for {operation.name}: {reason}; name a backend instead")
    out_of = partial(_out_of, channels_last=out == "channels_last") if out else None
    backend = FunctionBackend(target, arrays, gradients, out_of)
    _require_possible_call(operation, backend)
    if case.upstream and not gradients and backend.library in ("torch", "jax"):
        backend = FunctionBackend(target, arrays, True, out_of)
    if backend.library == "jax" and not subnormals:
        case = replace(case, buffers=tuple(map(_without_subnormals, case.buffers)))
    backend.guard_pages = isolate and backend.device == "cpu"
    while True:
        executor = Worker(backend, backend.import_roots) if isolate else Executor(backend)
        with suppress(FalseAlarm), closing(executor):
            return _require_match(Referee.of(executor), case)
