"""The pytest plugin. Opt in with `-p stridewise.plugin`: auto-loaded, its --backend would clash.

A test that takes the fixture `conformance` runs once for each job: the searches of the family in its
`family` mark, or without one, the pinned cases of the known defects.
"""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import pytest
from hypothesis import settings

from stridewise.backends import BackendUnavailable
from stridewise.backends.registry import load_backend
from stridewise.report.records import save_failure
from stridewise.report.summary import Report
from stridewise.report.terminal import summary_lines
from stridewise.suite.jobs import Job, PinnedJob, SearchJob, TimeSlice, plan_jobs, time_slices
from stridewise.suite.options import RunOptions, add_options
from stridewise.suite.runner import (
    Runner,
    chosen_backends,
    complaints,
    example_database,
    probe,
    write_reports,
)

_RECORD = "stridewise_record"

# At import, since Hypothesis loads the chosen profile before our pytest_configure runs.
settings.register_profile("deep", derandomize=False, database=example_database(), deadline=None)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser.getgroup("stridewise").addoption)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "family(name): the family whose properties a conformance test searches"
    )
    config.pluginmanager.register(_Run(config), "stridewise-run")


def _job_of(item: pytest.Item) -> Job | None:
    job = getattr(item, "callspec", None) and item.callspec.params.get("conformance")  # type: ignore[attr-defined]
    return job if isinstance(job, PinnedJob | SearchJob) else None


class _Run:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.started = time.monotonic()
        self.report = Report()
        self.names = chosen_backends(config.getoption("backend"))
        if any(":" in name for name in self.names):
            sys.path.append(str(config.invocation_params.dir))  # for --backend=module:Class
        self.header: list[str] = []
        self.slices: dict[Job, TimeSlice] = {}
        from_controller: dict[str, Any] = getattr(config, "workerinput", {})
        self.is_controller = not from_controller
        self.workers: int = from_controller.get("workercount", 1)
        seed = config.getoption("hypothesis_seed", None)
        if seed is not None and not str(seed).lstrip("-").isdigit():
            raise pytest.UsageError(f"--hypothesis-seed must be an integer, not {seed!r}")
        deep = config.getoption("hypothesis_profile", None) == "deep"
        self.options = RunOptions.parsed(config.option, None if seed is None else int(seed), deep)
        if not self.is_controller:
            self.options = replace(self.options, seed=int(from_controller["stridewise_seed"]))
            self.started -= from_controller["stridewise_spent"]
        elif config.getoption("backend") and not config.getoption("help", False):
            self._check_backends()
        if getattr(config.option, "maxschedchunk", 0) is None:
            config.option.maxschedchunk = 1  # jobs are long, so xdist should hand them out one by one

    def _check_backends(self) -> None:
        # With gateways to other machines, the frameworks need only be there.
        remote = any(not spec.split("*")[-1].startswith("popen") for spec in self.config.getoption("tx", []))
        try:
            for name in () if remote else self.names:
                load_backend(name)
            for name in () if remote else self.names:
                self.header.append(f"stridewise: {name} on {probe(name, self.options.require_device)}")
        except BackendUnavailable as error:
            raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["stridewise_seed"] = str(self.options.seed)
        node.workerinput["stridewise_spent"] = time.monotonic() - self.started

    def pytest_report_header(self) -> list[str]:
        return [
            *self.header,
            f"stridewise: {'deep' if self.options.deep else 'default'} run, seed {self.options.seed}",
        ]

    @cached_property
    def jobs(self) -> list[Job]:
        return plan_jobs(self.names, self.options, self.workers)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "conformance" in metafunc.fixturenames:
            mark = metafunc.definition.get_closest_marker("family")
            family = mark.args[0] if mark else None
            try:
                jobs = [job for job in self.jobs if getattr(job, "family", None) == family]
            except BackendUnavailable as error:
                pytest.fail(str(error), pytrace=False)
            metafunc.parametrize("conformance", jobs, ids=str, indirect=True)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if selected := {job for item in items if (job := _job_of(item))}:
            order = {job: number for number, job in enumerate(self.jobs)}
            items.sort(key=lambda item: order.get(_job_of(item), len(order)))  # type: ignore[arg-type]
            self.slices = time_slices(
                [job for job in self.jobs if job in selected], self.options, self.workers
            )

    @cached_property
    def runner(self) -> Runner:
        database = settings().database if self.options.deep else None
        runner = Runner(self.options, time.monotonic() - self.started, database)
        self.config.add_cleanup(runner.close)
        return runner

    @pytest.fixture
    def conformance(self, request: pytest.FixtureRequest) -> Callable[[], None]:
        """Call it to run the job, and to fail the test with what it found."""

        def run() -> None:
            __tracebackhide__ = True
            request.node.user_properties.append((_RECORD, "null"))  # all that a job which raises leaves
            try:
                record = self.runner.run(request.param, self.slices[request.param])
            except BackendUnavailable as error:
                pytest.fail(str(error), pytrace=False)
            # A test's report is what xdist carries to the controller, from any machine.
            request.node.user_properties.append((_RECORD, json.dumps(record)))
            if texts := complaints(record, self.options):
                pytest.fail(f"\n\n{'-' * 40}\n\n".join(texts), pytrace=False)

        return run

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self.is_controller:
            return
        carried = [json.loads(str(value)) for name, value in report.user_properties if name == _RECORD]
        report.user_properties[:] = [pair for pair in report.user_properties if pair[0] != _RECORD]
        records = list(filter(None, carried))
        worker_died = report.when not in ("setup", "call", "teardown")
        self.report.incomplete |= report.failed and not records and (bool(carried) or worker_died)
        for record in records if report.when == "call" else ():
            self.report.add(record)
            for failure in record.get("failures", ()):
                save_failure(failure, self.options.failures_dir)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.is_controller and not self.config.getoption("collectonly"):
            self.report.incomplete |= session.exitstatus not in (
                pytest.ExitCode.OK,
                pytest.ExitCode.TESTS_FAILED,
            )
            write_reports(self.report, self.options)
            if self.report.failed and session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.report.names:
            terminalreporter.section("stridewise")
            for line in summary_lines(self.report):
                terminalreporter.write_line(line)
