"""Checks a user's own TVM schedule for CUDA against the oracle."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from stridewise import strategies
from stridewise.backends import KnownDefect
from stridewise.backends.function.calls import Kernel
from stridewise.backends.function.convention import Caller, keyword_names
from stridewise.backends.function.importing import import_roots
from stridewise.backends.tvm.schedules.user_backend import ScheduleBackend
from stridewise.case import Case
from stridewise.case.files import StrPath
from stridewise.checking.driver import Check
from stridewise.checking.options import Settings, require_signature, with_limits
from stridewise.engine.verdict import Outcome
from stridewise.report.failures.saving import FAILURES_DIR
from stridewise.strategies.domain import Domain
from stridewise.strategies.kernels.ops import op_named
from stridewise.strategies.parameters import Options, Parameters


def _for_kernels(domain: Domain) -> Domain:
    """Restrict the domain to contiguous, non-empty inputs, since a TVM kernel can take no others."""
    if domain.memory_format:
        raise ValueError('a schedule gets contiguous tensors; for channels last, pass layout="NHWC"')

    def has_work(case: Case) -> bool:
        return all(0 not in view.shape for view in case.inputs) and (not domain.where or domain.where(case))

    return replace(domain, contiguous=True, where=has_work)


def check_schedule(
    schedule: Kernel,
    op: str,
    *,
    parameters: Mapping[str, Options] | None = None,
    tir_pipeline: str = "default",
    emulate: bool = False,
    domain: Domain | None = None,
    seed: int = 0,
    max_examples: int | None = None,
    time_budget: float | None = None,
    workers: int = 1,
    timeout: float = 240,
    known: Sequence[KnownDefect] = (),
    shrink_time: float = 60,
    failures_dir: StrPath | None = FAILURES_DIR,
    **limits: Any,
) -> Counter[Outcome]:
    """Compile a TVM schedule for drawn shapes, attributes and parameters, and compare it with the oracle.

    `schedule` is called as the function of `check` is, but with shapes in the place of tensors, and with
    `dtype` if it takes that. It returns an s_tir.Schedule, a PrimFunc or an IRModule, whose buffers are the
    operands and then the result. It runs in a worker, on the GPU or else in the emulator.

    Returns the counts of outcomes, or raises Mismatch. docs/schedules.md describes each option.
    """
    __tracebackhide__ = True
    settings = Settings(seed, max_examples, time_budget, timeout, shrink_time, failures_dir, workers)
    if not callable(schedule):
        raise TypeError(f"schedule must be a function from shapes to a module, not {type(schedule).__name__}")
    if limits.get("contiguous") is False:
        raise ValueError("a schedule gets only contiguous tensors")
    operation = op_named(op).operation
    domain = _for_kernels(with_limits(domain or Domain(unbatched=False), operation, limits))
    strategies.cases(op, domain)  # a domain that cannot be honoured is refused first
    tunable = Parameters(parameters, reserved=[*operation.signature, "dtype"])
    others = ["dtype"] if len(domain.dtypes) > 1 or Caller("schedule", schedule).takes("dtype") else []
    require_signature(schedule, op, domain, [*tunable.names, *others])
    backend = ScheduleBackend(schedule, tir_pipeline, list(filter(domain.fixes, keyword_names(operation))))
    backend.emulate = emulate
    return Check(op, backend, domain, tunable, settings, known, import_roots(schedule)).run()
