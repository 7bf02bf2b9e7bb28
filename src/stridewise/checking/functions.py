"""Checks a user's own function against the oracle."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from hypothesis import strategies as st

from stridewise import strategies
from stridewise.backends import Backend, KnownDefect
from stridewise.backends.function.backend import Arrays, FunctionBackend
from stridewise.backends.function.calls import Kernel
from stridewise.backends.function.convention import keyword_names
from stridewise.backends.function.importing import import_roots
from stridewise.case import Case, Input
from stridewise.case.files import StrPath
from stridewise.case.operations import Operation, Trait
from stridewise.case.printing import is_default
from stridewise.case.strides import format_strides
from stridewise.case.validation import validate
from stridewise.checking.arguments import require_signature, with_limits
from stridewise.checking.driver import Check, FalseAlarm, run_check
from stridewise.checking.memory import ALLOCATOR_ALIGNMENT, investigate_memory
from stridewise.checking.mismatch import Mismatch
from stridewise.engine.judge import judge
from stridewise.engine.referee import Referee
from stridewise.engine.replaying import referee_for
from stridewise.engine.shrinker import Failure
from stridewise.engine.verdict import MATCHED, Outcome
from stridewise.engine.worker.executor import Executor, LocalExecutor
from stridewise.engine.worker.process import Worker
from stridewise.oracle.interpreter import evaluate
from stridewise.report.failures.explanation import explain
from stridewise.report.failures.saving import FAILURES_DIR
from stridewise.strategies.domain import Domain, channels_last_strides
from stridewise.strategies.kernels.ops import op_named, why_no_op
from stridewise.strategies.parameters import Options, Parameters

_LAUNCHES_SHOWN = 8


def _out_of(case: Case, channels_last: bool = False) -> Input:
    """Describe the `out` tensor that the kernel must fill, with the shape and dtype of the right result."""
    (result,) = evaluate(replace(case, upstream=None)).outputs
    strides = channels_last_strides(result.shape) if channels_last else format_strides(result.shape)
    return Input("out", len(case.buffers), 0, result.shape, strides, result.dtype, owns_storage=True)


def _require_possible_call(operation: Operation, arrays: Arrays, out: object) -> None:
    """Raise ValueError if the function would have to write where it cannot."""
    if str(arrays).startswith("jax") and (out or operation.in_place):
        written = "`out`" if out else f"the first argument of {operation.name}"
        raise ValueError(f"JAX's arrays cannot be changed, so no function can write to {written}")
    if out and operation.in_place:
        raise ValueError(f"{operation.name} writes to its first argument, so it has no `out`")
    if out and operation.has(Trait.SEVERAL_RESULTS):
        raise ValueError(f"{operation.name} has several results, so it has no `out`")


def _import_roots(backend: FunctionBackend) -> list[str]:
    return [root for function in backend.functions.values() for root in import_roots(function)]


class Counts(Counter[Outcome]):
    """How many Cases had each outcome. `emulated` tells whether Triton kernels ran in the emulator."""

    emulated = False

    def __repr__(self) -> str:
        return super().__repr__() + (" (emulated, not run on a GPU)" if self.emulated else "")


def _investigate(failure: Failure, referee: Referee) -> Failure:
    """Add to a failure any out-of-bounds access that explains it, and notes on emulated Triton kernels."""
    backend = referee.executor.backend
    assert isinstance(backend, FunctionBackend)
    failure = investigate_memory(failure, referee)
    if not backend.triton.used:
        return failure
    notes = ["Its Triton kernels were emulated, not run on a GPU."]
    if failure.verdict.difference:  # a fault shows its launch itself
        judge(referee.executor, failure.case)
        notes += [f"  launch: {launch}" for launch in backend.triton.latest_launches()[:_LAUNCHES_SHOWN]]
    return replace(failure, notes=(*failure.notes, *notes))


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
    operation = op_named(op).operation
    if dtypes is not None:
        limits["dtypes"] = dtypes
    if str(arrays).startswith("jax"):  # JAX documents that any operation may flush them to zero
        limits.setdefault("subnormals", False)
    domain = with_limits(domain or Domain(), operation, limits)

    def cases(within: Domain) -> st.SearchStrategy[Case]:
        forward = strategies.cases(op, within)
        return st.one_of(forward, strategies.cases(op, within, gradients=True)) if gradients else forward

    cases(domain)  # a domain that cannot be honoured is refused first
    _require_possible_call(operation, arrays, out)
    out_of = partial(_out_of, channels_last=bool(domain.memory_format)) if out else None
    fixed = [name for name in keyword_names(operation) if domain.fixes(name)]
    backend = FunctionBackend(fn, arrays, gradients, out_of, fixed)
    backend.timeout = timeout
    on_cpu = backend.device == "cpu"
    backend.guard_pages = on_cpu and (bool(isolate) or workers != 1)
    own_keywords = ["out"] if out else []
    tunable = Parameters(parameters, reserved=[*operation.signature, *own_keywords])
    require_signature(fn, op, domain, [*tunable.names, *own_keywords])
    described = Check(
        name=op,
        backend=backend,
        cases=cases,
        domain=domain,
        parameters=tunable,
        seed=0 if seed is None else seed,
        max_examples=max_examples,
        time_budget=time_budget,
        workers=workers,
        isolate=isolate if on_cpu else bool(isolate),
        known=known,
        shrink_time=shrink_time,
        failures_dir=failures_dir,
        import_roots=_import_roots(backend),
        runs_on=f"torch:{backend.device}" if backend.library == "torch" else None,
        investigate=_investigate,
    )
    try:
        counts = Counts(run_check(described))
    except FalseAlarm:
        # The kernel relies on the alignment that every allocator gives, which a guard page had taken away.
        backend.alignment = ALLOCATOR_ALIGNMENT
        counts = Counts(run_check(described))
    counts.emulated = backend.triton.used
    return counts


def _omissions(backend: FunctionBackend, case: Case) -> tuple[str, ...]:
    """Return a note for each argument of the Case that the function's signature does not take."""
    step = case.steps[0]
    operation, kernel = step.operation, backend.callers["kernel"]
    given = {
        name: step[name]
        for name in keyword_names(operation)
        if name in operation.required or not is_default(step, name)
    }
    omitted = (f"{k}={v!r}" for k, v in (given | case.tuning).items() if not kernel.is_passed(k))
    return tuple(f"The function does not take {argument}" for argument in omitted)


def _failure_of_function(backend: FunctionBackend, case: Case, isolate: bool) -> Failure | None:
    backend.guard_pages = isolate and backend.device == "cpu"
    executor: Executor = Worker(backend, _import_roots(backend)) if isolate else LocalExecutor(backend)
    with closing(executor):
        referee = Referee.of(executor)
        decision = referee.run(case)
        if decision.outcome in MATCHED:
            return None
        return _investigate(replace(Failure.of(decision), notes=_omissions(backend, case)), referee)


def assert_matches(
    target: Kernel | Backend | str,
    case: Case,
    arrays: Arrays = "numpy",
    *,
    gradients: bool | Kernel = False,
    out: bool | Literal["channels_last"] = False,
    isolate: bool = False,
) -> None:
    """Raise Mismatch unless a function, or a backend or its name, gets this one Case right.

    A function is called as `check` calls it, with the parameters that the Case holds.
    """
    __tracebackhide__ = True
    validate(case)
    failure = None
    if isinstance(target, str | Backend):
        decision = replace(referee_for(target), excuses=lambda defect: False).run(case)
        if decision.outcome not in MATCHED:
            failure = Failure.of(decision)
    else:
        if len(case.steps) != 1:
            raise ValueError(f"a function stands for one operation, but the Case has {len(case.steps)} steps")
        operation = case.steps[0].operation
        if reason := why_no_op(operation):
            raise ValueError(f"no function can stand for {operation.name}: {reason}; name a backend instead")
        _require_possible_call(operation, arrays, out)
        out_of = partial(_out_of, channels_last=out == "channels_last") if out else None
        autograd = bool(case.upstream) and str(arrays).startswith(("torch", "jax"))
        backend = FunctionBackend(target, arrays, gradients or autograd, out_of)
        try:
            failure = _failure_of_function(backend, case, isolate)
        except FalseAlarm:
            backend.alignment = ALLOCATOR_ALIGNMENT
            failure = _failure_of_function(backend, case, isolate)
    if failure:
        raise Mismatch(explain(failure), case, failure.verdict, known=failure.attribution.ids)
