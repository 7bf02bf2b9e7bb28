"""Checks a user's own function against the oracle."""

import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st

from stridewise import strategies
from stridewise.backends import Backend, KnownDefect
from stridewise.backends.catalogue import recorded_on
from stridewise.backends.function.backend import Arrays, FunctionBackend, attribute_names, takes, takes_bias
from stridewise.backends.function.calls import Kernel
from stridewise.backends.function.importing import import_roots
from stridewise.backends.registry import load_backend
from stridewise.case import Case, Step
from stridewise.case.files import StrPath
from stridewise.case.operations import CHECKED_OPS, Kind
from stridewise.case.validation import validate
from stridewise.defects.referee import Referee
from stridewise.defects.replaying import referee_for
from stridewise.defects.standing import Standings
from stridewise.report.failures.explanation import explain
from stridewise.report.failures.record import failure_record
from stridewise.report.failures.saving import FAILURES_DIR, FailureLog, how_to_rerun, save_failure
from stridewise.report.gaps import is_far_too_few
from stridewise.search.findings import Findings
from stridewise.search.search import Plan, Search
from stridewise.shrink.shrinker import Failure
from stridewise.strategies.domain import Domain
from stridewise.verdict import MATCHED, Outcome, Verdict
from stridewise.worker.executor import Executor, LocalExecutor
from stridewise.worker.process import Worker

DEFAULT_EXAMPLES = 1200


class Mismatch(AssertionError):
    """A wrong result, an exception, a crash or a hang. `case` is None only if nothing could be compared.

    `known` holds the ids of the framework's known defects that explain it, if the fault is theirs.
    """

    def __init__(
        self,
        message: str,
        case: Case | None = None,
        verdict: Verdict | None = None,
        script: str | None = None,
        known: tuple[str, ...] = (),
    ) -> None:
        super().__init__(message)
        self.case = case
        self.verdict = verdict
        self.script = script
        self.known = known


def _require_signature(fn: Kernel, op: str, domain: Domain) -> None:
    """Raise TypeError if the function lacks an argument: a mistake in the call, not a kernel's bug."""
    operation, _ = CHECKED_OPS[op]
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


def _mismatch(failure: Failure, executor: Executor, folder: StrPath | None) -> Mismatch:
    record = failure_record(failure, executor)
    message = f"{executor.backend.name}: {record['explanation']}"
    if folder is not None:
        try:
            save_failure(record, folder)
            message += f"\n{how_to_rerun(record, folder)}"
        except OSError as error:
            message += (
                f"\nThe case and its script could not be saved ({error}); they are this error's attributes."
            )
    return Mismatch(message, failure.case, failure.verdict, record["script"], failure.attribution.ids)


def _referee(
    executor: Executor, device: str | None, known: Sequence[KnownDefect], stack: ExitStack
) -> Referee:
    """A referee that excuses the user's `known` defects, and names those of PyTorch on this device."""
    known = list(known)
    standings = Standings(executor, known)
    if device:
        eager = load_backend(f"torch:{device}")
        # Their pinned Cases are for other operations too, so PyTorch itself runs them, should need arise.
        standings.add(recorded_on(eager.name), stack.enter_context(closing(Worker(eager))))
    return Referee(executor, standings, excuses=lambda defect: any(defect is own for own in known))


def _require_comparisons(findings: Findings, name: str, asked: int) -> None:
    """Raise if nothing was compared, and warn if far less was than `asked`."""
    __tracebackhide__ = True
    if known := findings.counts[Outcome.KNOWN]:
        reason = f"{known} met a known defect" if findings.matched else "each case met a known defect"
    else:
        reason = "no more lie in the domain" if findings.matched else "no case lies in the domain"
    if not findings.matched:
        raise Mismatch(f"{name}: nothing was compared: {reason}")
    if is_far_too_few(findings.matched, asked):
        message = f"{name}: NOT CHECKED in full: only {findings.matched} of {asked} cases were compared"
        warnings.warn(f"{message}; {reason}", stacklevel=3)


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
    failures_dir: StrPath | None = FAILURES_DIR,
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
    plan = Plan(
        op, max_examples, seed or 0, shrink_seconds=shrink_time, admits=domain.admits, counts_covered=False
    )
    roots = [root for function in backend.functions.values() for root in import_roots(function)]
    executor: Executor = Worker(backend, roots) if isolate else LocalExecutor(backend)
    log = None if failures_dir is None else FailureLog(executor, failures_dir)

    def keep(findings: Findings) -> None:
        if log:
            log.note(findings.failures)

    with closing(executor), ExitStack() as stack:
        findings = Search(_referee(executor, backend.device, known, stack), plan, keep).run(strategy)
        if findings.failures:
            # A bug of the function's own matters more than one of the framework underneath.
            worst = min(findings.failures, key=lambda failure: bool(failure.attribution.defects))
            raise _mismatch(worst, executor, failures_dir)
    _require_comparisons(findings, backend.name, max_examples)
    return findings.counts


def assert_matches(
    target: Kernel | Backend | str, case: Case, arrays: Arrays = "numpy", *, gradients: bool | Kernel = False
) -> None:
    """Raise Mismatch unless a function, or a backend or its name, gets this one Case right."""
    __tracebackhide__ = True
    validate(case)
    if isinstance(target, str | Backend):
        referee = replace(referee_for(target), excuses=lambda defect: False)
    else:
        if len(case.steps) != 1:
            raise ValueError(f"a function stands for one operation, but the Case has {len(case.steps)} steps")
        if case.steps[0].operation.kind is not Kind.FUNCTION:
            raise ValueError(f"{case.steps[0].op} is a tensor method; name a backend to check it")
        autograd = bool(case.upstream) and str(arrays).startswith("torch")
        referee = Referee.of(LocalExecutor(FunctionBackend(target, arrays, gradients or autograd)))
    decision = referee.run(case)
    if decision.outcome not in MATCHED:
        raise Mismatch(explain(Failure.of(decision)), case, decision.verdict, known=decision.attribution.ids)
