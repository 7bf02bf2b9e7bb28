"""The pytest plugin. It is loaded only by `-p stridewise.plugin`, since its --backend could clash.

A test that takes the fixture `conformance` runs once for each job. With a `family` mark, the jobs search that
family's properties. Without one, they run the pinned cases of the known defects.
"""

import contextlib
import json
import os
import pickle
import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import pytest
from hypothesis import settings

from stridewise.backends import BackendUnavailable
from stridewise.backends.registry import load_backend
from stridewise.report.terminal import summary_lines
from stridewise.suite.jobs import Job, PinnedJob, SearchJob, plan_jobs, time_shares
from stridewise.suite.options import RunOptions, UsageError, add_options
from stridewise.suite.run import Run, chosen_backends, complaints, treat_sigterm_as_ctrl_c
from stridewise.suite.runner import Assignment, Runner

_RECORD = "stridewise_record"
_ASSIGNMENT = "stridewise_assignment"
_BETWEEN_FAILURES = f"\n\n{'-' * 40}\n\n"

# This must happen at import, because Hypothesis loads the profile before our pytest_configure runs.
settings.register_profile("deep", derandomize=False, deadline=None)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser.getgroup("stridewise").addoption)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "family(name): the family that a conformance test searches")
    names = chosen_backends(config.getoption("backend"))
    if any(":" in name for name in names):
        sys.path.append(str(config.invocation_params.dir))  # for --backend=module:Class
    if from_controller := getattr(config, "workerinput", None):
        assignment = pickle.loads(from_controller[_ASSIGNMENT])
        workers = from_controller["workercount"]
    else:
        try:
            controller = _Controller(config, names)
        except (UsageError, BackendUnavailable) as error:
            raise pytest.UsageError(str(error)) from None
        config.pluginmanager.register(controller, "stridewise-controller")
        assignment, workers = controller.run.assignment(), 1
    config.pluginmanager.register(_Jobs(config, names, assignment, workers), "stridewise-jobs")


def _options(config: pytest.Config) -> RunOptions:
    seed = config.getoption("hypothesis_seed", None)
    if seed is not None and not str(seed).removeprefix("-").isdecimal():
        raise UsageError(f"--hypothesis-seed must be an integer, not {seed!r}")
    deep = config.getoption("hypothesis_profile", None) == "deep"
    return RunOptions.parsed(config.option, None if seed is None else int(seed), deep)


class _Controller:
    """The pytest hooks that collect the jobs' results and write the reports, in the main process."""

    def __init__(self, config: pytest.Config, names: list[str]) -> None:
        gateways: list[str] = config.getoption("tx", [])
        self.run = Run(_options(config), workers=len(gateways))
        config.add_cleanup(self.run.close)
        self._local_pids: list[int] = []
        self._nodes = 0
        self._runs_tests = not (config.getoption("collectonly") or config.getoption("help", False))
        # With gateways to other machines, the frameworks need not be installed on this one.
        is_local = all(spec.split("*")[-1].startswith("popen") for spec in gateways)
        probed = names if is_local and config.getoption("backend") else []
        for name in probed:
            load_backend(name)
        if self._runs_tests:
            config.add_cleanup(treat_sigterm_as_ctrl_c())  # type: ignore[arg-type]
            self.run.begin(probed)
            del gateways[self.run.workers :]
        if getattr(config.option, "maxschedchunk", 0) is None:
            config.option.maxschedchunk = 1  # jobs are long, so xdist should hand them out one by one

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        is_local = bool(node.gateway.spec.popen)
        node.workerinput[_ASSIGNMENT] = pickle.dumps(self.run.assignment(self._nodes, is_remote=not is_local))
        self._nodes += 1
        if is_local:
            channel = node.gateway.remote_exec("import os; channel.send(os.getpid())")
            self._local_pids.append(channel.receive())

    def pytest_report_header(self) -> list[str]:
        return [f"stridewise: {line}" for line in self.run.header]

    def _take(self, carried: list[Any], report: pytest.TestReport) -> None:
        """Add a job's results to the run's report. A bug that an earlier test printed is cut to one line."""
        backend, record = carried
        self.run.add(record)
        texts = complaints(record, backend, self.run.options, self.run.shown)
        if report.failed and texts != complaints(record, backend, self.run.options):
            report.longrepr = _BETWEEN_FAILURES.join(texts)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        carried = [value for name, value in report.user_properties if name == _RECORD]
        report.user_properties[:] = [pair for pair in report.user_properties if pair[0] != _RECORD]
        if report.when == "call" and carried and carried[-1]:
            self._take(json.loads(str(carried[-1])), report)
        elif report.when not in ("setup", "call", "teardown") or (report.when == "call" and carried):
            self.run.report.incomplete = True  # its worker died, or its job was cut short

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """On Ctrl-C, kill this machine's pytest-xdist processes, which would run for ten seconds more."""
        # pytest and xdist raise subclasses of their own for -x, and then the workers stop by themselves.
        if excinfo.type.__module__.startswith(("builtins", "stridewise")):
            for pid in self._local_pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._runs_tests:
            return
        ended_normally = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        self.run.finish(completed=ended_normally and not session.shouldfail)
        if self.run.report.failed and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.run.report.names:
            terminalreporter.section("stridewise")
            verbose = terminalreporter.verbosity > 0
            for line in summary_lines(self.run.report, self.run.closing_lines, verbose=verbose):
                terminalreporter.write_line(line)


def _job_of(item: pytest.Item) -> Job | None:
    callspec = getattr(item, "callspec", None)
    job = callspec.params.get("conformance") if callspec else None
    return job if isinstance(job, PinnedJob | SearchJob) else None


class _Jobs:
    """The pytest hooks that turn each job into a test and run it."""

    def __init__(self, config: pytest.Config, names: list[str], assignment: Assignment, workers: int) -> None:
        self.names, self.options, self.workers = names, assignment.options, workers
        self.time_shares: dict[Job, float] = {}
        self.runner = Runner(assignment)
        config.add_cleanup(self.runner.close)

    @cached_property
    def jobs(self) -> list[Job]:
        return plan_jobs(self.names, self.options, self.workers)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "conformance" not in metafunc.fixturenames:
            return
        try:
            jobs = self.jobs
        except BackendUnavailable as error:
            pytest.fail(str(error), pytrace=False)
        if mark := metafunc.definition.get_closest_marker("family"):
            jobs = [job for job in jobs if isinstance(job, SearchJob) and job.family == mark.args[0]]
        else:
            jobs = [job for job in jobs if isinstance(job, PinnedJob)]
        metafunc.parametrize("conformance", jobs, ids=str, indirect=True)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Tag each test with its family, so that `-k layout` also selects the checks of layout defects."""
        if (job := _job_of(item)) and job.family:
            item.extra_keyword_matches.add(job.family)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if selected := {job for item in items if (job := _job_of(item))}:
            order: dict[Job | None, int] = {job: number for number, job in enumerate(self.jobs)}
            items.sort(key=lambda item: order.get(_job_of(item), len(order)))
            self.time_shares = time_shares([job for job in self.jobs if job in selected], self.workers)

    @pytest.fixture
    def conformance(self, request: pytest.FixtureRequest) -> Callable[[], None]:
        """Return a function that runs the job of the requesting test, and fails that test on a failure."""
        job: Job = request.param
        time_share = self.time_shares[job]
        if isinstance(job, PinnedJob) and all(isinstance(other, PinnedJob) for other in self.time_shares):
            job = replace(job, with_cure=True)

        def run() -> None:
            __tracebackhide__ = True
            # A test's report is what xdist carries to the controller, from any machine.
            request.node.user_properties.append((_RECORD, ""))  # stays alone if the job is cut short
            record = self.runner.run(job, time_share)
            request.node.user_properties.append((_RECORD, json.dumps([job.backend, record])))
            if texts := complaints(record, job.backend, self.options):
                pytest.fail(_BETWEEN_FAILURES.join(texts), pytrace=False)

        return run
