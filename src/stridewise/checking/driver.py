"""Draws and runs the Cases for `check` and `check_schedule`, and counts outcomes or raises Mismatch."""

import math
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import islice

from hypothesis import strategies as st

from stridewise.backends import Backend, KnownDefect
from stridewise.backends.catalogue import defects_of, recorded_on
from stridewise.backends.registry import load_backend
from stridewise.case import Case
from stridewise.case.files import StrPath
from stridewise.checking.isolation import CausedByFork, can_fork, is_caused_by_fork
from stridewise.checking.mismatch import Mismatch, mismatch_of
from stridewise.checking.options import require_valid_options
from stridewise.checking.pool import WorkerPool
from stridewise.checking.tuning import with_other_values
from stridewise.engine.findings import Findings
from stridewise.engine.memory import Memory
from stridewise.engine.referee import Referee
from stridewise.engine.search import Plan, Search
from stridewise.engine.shrinker import Failure
from stridewise.engine.standing import Standings
from stridewise.engine.verdict import Outcome
from stridewise.engine.worker.executor import Executor, LocalExecutor
from stridewise.engine.worker.process import Worker
from stridewise.report.failures.saving import FAILURES_DIR, FailureLog, saved_cases
from stridewise.report.progress import ProgressState, progress_line
from stridewise.report.unchecked import is_far_too_few
from stridewise.strategies.domain import Domain
from stridewise.strategies.kernels.ops import op_named
from stridewise.strategies.kernels.shrinking import further_changes
from stridewise.strategies.parameters import Parameters

DEFAULT_EXAMPLES = 1200
_EARLIER_FAILURES = 20


class FalseAlarm(Exception):
    """Raised when an experiment shows that the check itself caused a failure, which is then dropped."""


@dataclass(frozen=True, kw_only=True)
class Check:
    """The settings of one check. A field named like an option of `stridewise.check` has that meaning."""

    name: str  # part of each seed
    backend: Backend
    cases: Callable[[Domain], st.SearchStrategy[Case]]
    domain: Domain = field(default_factory=Domain)
    # Whether a Case is one that `cases` could draw. By default, a Case of the op `name` in the domain.
    admits: Callable[[Case], bool] | None = None
    parameters: Parameters = field(default_factory=Parameters)
    seed: int = 0
    max_examples: int | None = None
    time_budget: float | None = None
    workers: int = 1
    isolate: bool | None = True
    known: Sequence[KnownDefect] = ()
    shrink_time: float = 20
    failures_dir: StrPath | None = FAILURES_DIR
    import_roots: Sequence[str] = ()  # folders beyond sys.path that a worker needs
    runs_on: str | None = None  # a built-in backend whose known defects the user's code can meet
    # Runs experiments on the shrunk failure, and gives it back with what they showed.
    investigate: Callable[[Failure, Referee], Failure] = lambda failure, referee: failure

    def __post_init__(self) -> None:
        require_valid_options(
            max_examples=self.max_examples,
            workers=self.workers,
            seed=self.seed,
            time_budget=self.time_budget,
            timeout=self.backend.timeout,
            shrink_time=self.shrink_time,
            failures_dir=self.failures_dir,
        )

    @property
    def examples(self) -> float:
        if self.max_examples is not None:
            return self.max_examples
        return DEFAULT_EXAMPLES if self.time_budget is None else math.inf

    def covers(self, case: Case) -> bool:
        """Tell whether the Case is one that the user's code claims to handle."""
        if self.admits:
            return self.parameters.admits(case) and self.admits(case)
        is_own_op = op_named(self.name).is_op_of(case)
        return is_own_op and self.parameters.admits(case) and self.domain.admits(case)

    def simpler(self, case: Case) -> Iterator[Case]:
        yield from self.parameters.simpler(case)
        if not self.admits:
            yield from further_changes(case, self.domain)


def _executor(check: Check) -> Executor:
    if check.workers > 1:
        return WorkerPool(check.backend, check.import_roots, check.workers)
    if check.isolate is None:
        check.backend.preload()  # here, so that later checks need not import the framework again
        return Worker(check.backend, forked=True)
    return Worker(check.backend, check.import_roots) if check.isolate else LocalExecutor(check.backend)


def _referee(check: Check, executor: Executor, stack: ExitStack) -> Referee:
    """Return a Referee, which judges Cases. It excuses only `check.known`, but also names other defects."""
    known = list(check.known)
    standings = Standings(executor, known if check.runs_on else [*known, *defects_of(check.backend)])
    if check.runs_on:
        framework = load_backend(check.runs_on)
        # The user's function cannot run these defects' pinned Cases, so the framework itself does.
        worker = stack.enter_context(closing(Worker(framework)))
        standings.add(recorded_on(framework.name), worker, Memory(worker, framework.name))
    return Referee(executor, standings, excuses=lambda defect: any(defect is own for own in known))


def _earlier_failures(check: Check) -> list[Case]:
    """Return the latest failing Cases saved under the checked function's name that lie in the domain."""
    if check.failures_dir is None:
        return []
    saved = saved_cases(check.failures_dir, check.backend.name)
    has_gradients = "gradients" in check.backend.features
    covered = (case for case in saved if (has_gradients or not case.upstream) and check.covers(case))
    return list(islice(covered, int(min(_EARLIER_FAILURES, check.examples))))


def _status(search: Search) -> ProgressState:
    findings, done = search.findings, search.programs_run
    declined = findings.counts[Outcome.UNSUPPORTED]
    text = f"{done} cases" + (f", {declined} declined" if declined else "")
    if findings.failures:
        text += ", shrinking a failure"
    return ProgressState(done / search.plan.examples, text)


def _reasons_for_few(findings: Findings) -> str:
    reasons = []
    if known := findings.counts[Outcome.KNOWN]:
        only_known = known == findings.counts.total()
        reasons.append("each case met a known defect" if only_known else f"{known} met a known defect")
    for reason, _ in findings.unsupported.most_common(1):
        reasons.append(f"{findings.counts[Outcome.UNSUPPORTED]} were declined as unsupported ({reason})")
    if findings.stopped_by == "time":
        reasons.append("the time ran out")
    if not reasons:
        return "no more lie in the domain" if findings.matched else "no case lies in the domain"
    return "; ".join(reasons)


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the nearest calling line outside Stridewise."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("stridewise."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def _require_comparisons(check: Check, findings: Findings) -> None:
    """Raise Mismatch if no Case was compared with the oracle, and warn if far fewer were than requested."""
    __tracebackhide__ = True
    name, compared = check.backend.name, findings.matched
    if not compared:
        raise Mismatch(f"{name}: nothing was compared: {_reasons_for_few(findings)}")
    # With only a time budget no number is asked for, so what ran is the measure.
    asked = check.examples if math.isfinite(check.examples) else compared + findings.counts[Outcome.KNOWN]
    if is_far_too_few(compared, asked):
        amount = f"only {compared} of {asked} cases were compared"
        warn_caller(f"{name}: NOT CHECKED in full: {amount}; {_reasons_for_few(findings)}")


def run_check(check: Check) -> Counter[Outcome]:
    """Run a check and count its outcomes. Raises Mismatch if a Case fails, or if none was compared."""
    __tracebackhide__ = True
    if check.isolate is None and (check.workers > 1 or not can_fork()):
        check = replace(check, isolate=check.workers > 1)
    try:
        return _search(check)
    except CausedByFork as cause:
        if cause.args[0] is Outcome.TIMEOUT:
            warn_caller(f"{check.backend.name} hangs in a fork of this process; isolate=False saves the wait")
    return _search(replace(check, isolate=False))


def _search(check: Check) -> Counter[Outcome]:
    __tracebackhide__ = True
    strategy = check.parameters.with_cases(check.cases, check.domain)
    plan = Plan(
        check.name,
        check.examples,
        check.seed,
        seconds=check.time_budget or math.inf,
        shrink_seconds=check.shrink_time,
        by_hypothesis=check.time_budget is not None,
        admits=check.covers,
        simpler=check.simpler,
        earlier=_earlier_failures(check),
        # A pool waits for its slowest worker after each list of Cases, so the lists should be long.
        batches_at_once=1 if check.workers == 1 else check.workers * 2,
        counts_covered=False,
    )
    with closing(_executor(check)) as executor, ExitStack() as stack:
        log = None if check.failures_dir is None else FailureLog(executor, check.failures_dir)
        referee = _referee(check, executor, stack)
        executor.start()  # importing a framework is no part of the time budget
        confirmed = set()

        def on_failure(findings: Findings) -> None:
            for failure in findings.failures if check.isolate is None else ():
                if failure.undecided and failure.verdict.signature not in confirmed:
                    if is_caused_by_fork(failure, executor, check.import_roots):
                        raise CausedByFork(failure.verdict.outcome)
                    confirmed.add(failure.verdict.signature)
            if log:
                log.note(findings.failures)

        search = Search(referee, plan, on_failure)
        if isinstance(executor, WorkerPool):
            executor.deadline = search.stop
        stack.enter_context(progress_line(check.backend.name, lambda: _status(search), check.time_budget))
        findings = search.run(strategy)
        if findings.failures:
            # A bug of the user's own matters more than one of the framework underneath.
            worst = min(findings.failures, key=lambda failure: bool(failure.attribution.defects))
            try:
                worst = check.investigate(worst, referee)
            except FalseAlarm:
                if log:
                    log.withdraw()
                raise
            worst = with_other_values(worst, check.parameters, check.domain, referee, check.shrink_time / 2)
            raise mismatch_of(worst, executor, check.failures_dir)
    _require_comparisons(check, findings)
    return findings.counts
