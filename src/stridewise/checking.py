"""Checks a user's own function against the oracle."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from os import PathLike
from typing import Any

from hypothesis import strategies as st

from stridewise import strategies
from stridewise.backends import Backend, KnownDefect
from stridewise.backends.function.backend import Arrays, FunctionBackend, attribute_names, takes, takes_bias
from stridewise.backends.function.calls import Kernel
from stridewise.backends.function.importing import import_roots
from stridewise.case import Case, Step
from stridewise.case.operations import OPERATIONS, Kind
from stridewise.case.validation import validate
from stridewise.judging.judge import judge, replay
from stridewise.report.explanation import explain
from stridewise.report.records import FAILURES_DIR, failure_record, how_to_rerun, save_failure
from stridewise.search.search import Plan, Search
from stridewise.shrink.shrinker import Failure
from stridewise.strategies.domain import Domain
from stridewise.verdict import MATCHED, Outcome, Verdict
from stridewise.worker.executor import Executor, LocalExecutor
from stridewise.worker.process import Worker

DEFAULT_EXAMPLES = 1200


class Mismatch(AssertionError):
    """A wrong result, an exception, a crash or a hang. `case` is None only if nothing could be compared."""

    def __init__(
        self,
        message: str,
        case: Case | None = None,
        verdict: Verdict | None = None,
        script: str | None = None,
    ) -> None:
        super().__init__(message)
        self.case = case
        self.verdict = verdict
        self.script = script


def _require_signature(fn: Kernel, op: str, domain: Domain) -> None:
    """A function that lacks an argument is a mistake in the call of check, not a bug in the kernel."""
    operation = OPERATIONS[op.rstrip("123d") + "d" * ("fold" in op)]
    for name in attribute_names(Step(operation.name, {})):
        default = operation.defaults.get(name)
        if not takes(fn, **{name: 0}) and (
            default is None or getattr(domain, name) not in (default, (default, default))
        ):
            hint = "" if default is None else f"; if it has none, pass {name}={default} to check"
            raise TypeError(f"{op} is called with the keyword {name}, which the function does not take{hint}")
    if (
        "bias" in operation.defaults
        and domain.bias is not False
        and not takes_bias(fn, Step(operation.name, {}))
    ):
        raise TypeError(
            f"{op} is called with a bias as its third argument; if it has none, pass bias=False to check"
        )


def _mismatch(failure: Failure, executor: Executor, folder: str | PathLike[str] | None) -> Mismatch:
    record = failure_record(failure, executor)
    message = f"{executor.backend.name}: {record['explanation']}"
    if folder is not None:
        try:
            save_failure(record, str(folder))
            message += f"\n{how_to_rerun(record, str(folder), backend=None)}"
        except OSError as error:
            message += (
                f"\nThe case and its script could not be saved ({error}); they are this error's attributes."
            )
    return Mismatch(message, failure.case, failure.verdict, record["script"])


def check(
    fn: Kernel,
    op: str,
    arrays: Arrays = "numpy",
    dtypes: Sequence[Any] | None = None,
    seed: int | None = None,
    *,
    domain: Domain | None = None,
    gradients: bool | Kernel = False,
    max_examples: int = DEFAULT_EXAMPLES,
    isolate: bool = False,
    timeout: float = 60,
    known: Sequence[KnownDefect] = (),
    shrink_time: float = 20,
    failures_dir: str | PathLike[str] | None = FAILURES_DIR,
    **limits: Any,
) -> Counter[Outcome]:
    """Compare `fn` with the oracle on drawn cases. Returns the counts of outcomes, or raises Mismatch.

    `fn` gets tensors by position and attributes by keyword, as its torch.nn.functional twin does.
    `limits` are fields of `strategies.Domain`, such as `dilation=1` or `contiguous=True`.
    docs/check.md describes each option.
    """
    __tracebackhide__ = True
    if unknown := set(limits) - set(Domain.__dataclass_fields__):
        raise TypeError(
            f"check takes no {min(unknown)}; a domain has {', '.join(Domain.__dataclass_fields__)}"
        )
    if max_examples < 1:
        raise ValueError(f"max_examples must be at least 1, not {max_examples}")
    if dtypes is not None:
        limits["dtypes"] = dtypes
    domain = replace(domain or Domain(), **limits)
    strategy = strategies.cases(op, domain)
    if gradients:
        strategy = st.one_of(strategy, strategies.cases(op, domain, gradients=True))
    backend = FunctionBackend(fn, arrays, gradients)
    backend.timeout = timeout
    _require_signature(fn, op, domain)
    plan = Plan(op, max_examples, seed or 0, shrink_seconds=shrink_time, admits=domain.admits)
    roots = [root for function in backend.functions.values() for root in import_roots(function)]
    executor: Executor = Worker(backend, roots) if isolate else LocalExecutor(backend)
    with closing(executor):
        findings = Search(executor, known, plan).run(strategy)
        if findings.failures:
            raise _mismatch(findings.failures[0], executor, failures_dir)
    if not findings.matched:
        reason = "each case met a known defect" if findings.known else "no case lies in the domain"
        raise Mismatch(f"{backend.name}: nothing was compared: {reason}")
    return findings.counts


def assert_matches(
    target: Kernel | Backend | str, case: Case, arrays: Arrays = "numpy", *, gradients: bool | Kernel = False
) -> None:
    """Raise Mismatch unless a function, or a backend or its name, gets this one Case right."""
    __tracebackhide__ = True
    if isinstance(target, str | Backend):
        verdict = replay(case, target)
    else:
        validate(case)
        if len(case.steps) != 1:
            raise ValueError(f"a function stands for one operation, but the Case has {len(case.steps)} steps")
        if case.steps[0].operation.kind is not Kind.FUNCTION:
            raise ValueError(f"{case.steps[0].op} is a tensor method; name a backend to check it")
        autograd = bool(case.upstream) and str(arrays).startswith("torch")
        verdict = judge(LocalExecutor(FunctionBackend(target, arrays, gradients or autograd)), case)
    if verdict.outcome not in MATCHED:
        raise Mismatch(explain(Failure(case, verdict, minimal=False)), case, verdict)
