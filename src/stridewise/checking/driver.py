"""Draws and runs the Cases for `check` and `check_schedule`, and counts outcomes or raises Mismatch."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from itertools import islice

from hypothesis import strategies as st

from stridewise import strategies
from stridewise.backends import Backend, KnownDefect
from stridewise.backends.catalogue import defects_of, recorded_on
from stridewise.backends.function.backend import FunctionBackend
from stridewise.backends.registry import load_backend
from stridewise.case import Case
from stridewise.checking.experiments import (
    FalseAlarm,
    is_caused_by_fork,
    with_other_values,
    with_stray_access,
)
from stridewise.checking.mismatch import Mismatch, mismatch_of, warn_caller
from stridewise.checking.options import Settings
from stridewise.engine.findings import Findings
from stridewise.engine.memory import DefectCache
from stridewise.engine.referee import Referee
from stridewise.engine.search import Search, SearchPlan
from stridewise.engine.standing import Standings
from stridewise.engine.verdict import Outcome
from stridewise.engine.worker.executor import Executor
from stridewise.engine.worker.process import Worker, WorkerPool
from stridewise.report.failures.saving import FailureLog, saved_cases
from stridewise.report.progress import ProgressState, progress_line
from stridewise.report.unchecked import is_far_too_few
from stridewise.strategies.domain import Domain
from stridewise.strategies.kernels.fitting import further_changes
from stridewise.strategies.kernels.ops import op_named
from stridewise.strategies.parameters import Parameters

DEFAULT_EXAMPLES = 1200
_DEFAULT_SCHEDULES = 200  # each one is a compile
_EARLIER_FAILURES = 20


def _status(search: Search) -> ProgressState:
    shrinking = ", shrinking a failure" if search.findings.failures else ""
    return ProgressState(
        search.programs_run / search.plan.examples, f"{search.programs_run} cases{shrinking}"
    )


def _reasons_for_few(findings: Findings) -> str:
    reasons = []
    if known := findings.counts[Outcome.KNOWN]:
        reasons.append(f"{known} met a known defect")
    for reason, _ in findings.unsupported.most_common(1):
        reasons.append(f"{findings.counts[Outcome.UNSUPPORTED]} were declined as unsupported ({reason})")
    if findings.stopped_by == "time":
        reasons.append("the time ran out")
    return "; ".join(reasons) or f"no {'further ' if findings.matched else ''}case lies in the domain"


@dataclass
class Check:
    """One check of a user's function or schedule. The fields mean what the options of `check` do."""

    op: str
    backend: Backend
    domain: Domain
    parameters: Parameters
    settings: Settings
    known: Sequence[KnownDefect]
    import_roots: Sequence[str]  # folders beyond sys.path that a worker needs
    isolate: bool | None = True  # None runs the Cases in a fork of this process
    _real_failures: set[tuple[str, ...]] = field(default_factory=set)  # seen not to be caused by the fork

    def _cases(self, domain: Domain) -> st.SearchStrategy[Case]:
        forward = strategies.cases(self.op, domain)
        if "gradients" not in self.backend.features:
            return forward
        return st.one_of(forward, strategies.cases(self.op, domain, gradients=True))

    def _covers(self, case: Case) -> bool:
        """Tell whether the Case is one that the user's code claims to handle."""
        if case.upstream and "gradients" not in self.backend.features:
            return False
        return op_named(self.op).is_op_of(case) and self.parameters.admits(case) and self.domain.admits(case)

    def _simpler(self, case: Case) -> Iterator[Case]:
        yield from self.parameters.simpler(case)
        yield from further_changes(case, self.domain)

    def _plan(self) -> SearchPlan:
        settings = self.settings
        is_function = isinstance(self.backend, FunctionBackend)
        examples = settings.examples(DEFAULT_EXAMPLES if is_function else _DEFAULT_SCHEDULES)
        saved = () if settings.failures_dir is None else saved_cases(settings.failures_dir, self.backend.name)
        return SearchPlan(
            self.op,
            examples,
            settings.seed,
            seconds=settings.time_budget or math.inf,
            shrink_seconds=settings.shrink_time,
            by_hypothesis=settings.time_budget is not None,
            admits=self._covers,
            simpler=self._simpler,
            earlier=list(islice(filter(self._covers, saved), int(min(_EARLIER_FAILURES, examples)))),
            # A pool waits for its slowest worker after each list of Cases, so the lists should be long.
            lots_at_once=1 if settings.workers == 1 else settings.workers * 2,
            counts_covered=False,
        )

    def _executor(self) -> Executor:
        if self.settings.workers > 1:
            return WorkerPool(self.backend, self.import_roots, self.settings.workers)
        if self.isolate is None:
            self.backend.preload()  # here, so that later checks need not import the framework again
            return Worker(self.backend, self.import_roots, forked=True)
        return Worker(self.backend, self.import_roots) if self.isolate else Executor(self.backend)

    def _referee(self, executor: Executor, stack: ExitStack) -> Referee:
        """Make the object that judges Cases. Only the defects that the user passed can excuse a failure."""
        standings = Standings(executor, [*self.known, *defects_of(self.backend)])
        if isinstance(self.backend, FunctionBackend) and self.backend.library == "torch":
            framework = load_backend(f"torch:{self.backend.device}")
            # The user's function cannot run these defects' pinned Cases, so the framework itself does.
            worker = stack.enter_context(closing(Worker(framework)))
            standings.add(recorded_on(framework.name), worker, DefectCache(worker, framework.name))
        return Referee(executor, standings, excuses=lambda defect: any(defect is own for own in self.known))

    def _leave_fork_if_at_fault(self, findings: Findings, fork: Executor) -> None:
        """If a failure occurs only in a forked worker, stop using forks and raise to restart the check."""
        for failure in findings.failures:
            if failure.undecided and failure.verdict.signature not in self._real_failures:
                if is_caused_by_fork(failure, fork):
                    if failure.verdict.outcome is Outcome.TIMEOUT:
                        advice = "isolate=False saves the wait"
                        warn_caller(f"{self.backend.name} hangs in a fork of this process; {advice}")
                    self.isolate = False
                    raise FalseAlarm
                self._real_failures.add(failure.verdict.signature)

    def _search(self, plan: SearchPlan, executor: Executor, stack: ExitStack) -> Findings:
        """Draw and run the Cases once, and return what was found. Raise Mismatch if a Case fails."""
        __tracebackhide__ = True
        settings, name = self.settings, self.backend.name
        log = None if settings.failures_dir is None else FailureLog(executor, settings.failures_dir)

        def on_failure(findings: Findings) -> None:
            if self.isolate is None:
                self._leave_fork_if_at_fault(findings, executor)
            if log:
                log.note(findings.failures)

        strategy = self.parameters.with_cases(self._cases, self.domain)
        referee = self._referee(executor, stack)
        executor.start()  # importing a framework is no part of the time budget
        search = Search(referee, plan, on_failure)
        if isinstance(executor, WorkerPool):
            executor.deadline = search.stop
        stack.enter_context(progress_line(name, lambda: _status(search), settings.time_budget))
        try:
            findings = search.run(strategy)
            if not findings.failures:
                return findings
            # A bug of the user's own matters more than one of the framework underneath.
            worst = min(findings.failures, key=lambda failure: bool(failure.attribution.defects))
            worst = with_stray_access(worst, executor)
        except FalseAlarm:
            if log:
                log.withdraw()
            raise
        worst = with_other_values(worst, self.parameters, self.domain, executor, settings.shrink_time / 2)
        raise mismatch_of(worst, executor, settings.failures_dir)

    def run(self) -> Counter[Outcome]:
        """Run the check and count its outcomes. Raise Mismatch if a Case fails, or if none was compared."""
        __tracebackhide__ = True
        self.backend.timeout = self.settings.timeout
        plan, findings = self._plan(), None
        while findings is None:
            with suppress(FalseAlarm), closing(self._executor()) as executor, ExitStack() as stack:
                findings = self._search(plan, executor, stack)
        name, compared = self.backend.name, findings.matched
        if not compared:
            raise Mismatch(f"{name}: nothing was compared: {_reasons_for_few(findings)}")
        # With only a time budget no number is asked for, so the number that ran is used.
        asked = plan.examples if math.isfinite(plan.examples) else compared + findings.counts[Outcome.KNOWN]
        if is_far_too_few(compared, asked):
            amount = f"only {compared} of {asked} cases were compared"
            warn_caller(f"{name}: NOT CHECKED in full: {amount}; {_reasons_for_few(findings)}")
        return findings.counts
