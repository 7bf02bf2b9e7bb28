"""Runs jobs one after another in this process. Jobs on the same backend share one worker."""

import json
import math
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hypothesis.database import DirectoryBasedExampleDatabase

from stridewise.backends import Backend, BackendUnavailable
from stridewise.backends.catalogue import defects_of
from stridewise.backends.registry import load_backend
from stridewise.case.files import write_atomically
from stridewise.engine.baseline import Baseline, Section
from stridewise.engine.findings import Findings
from stridewise.engine.judge import usable_dtypes
from stridewise.engine.memory import DefectCache
from stridewise.engine.referee import Referee
from stridewise.engine.search import Search, SearchPlan
from stridewise.engine.worker.process import Worker
from stridewise.report.failures.draft import draft_report, peer_verdicts
from stridewise.report.failures.saving import FailureLog
from stridewise.report.records import JobRecord, entry_of
from stridewise.suite.accepting import Acceptor, BaselineRecorder
from stridewise.suite.jobs import Job, SearchJob
from stridewise.suite.options import RunOptions
from stridewise.suite.recording import abandoned, backend_record, blank_record, check_entry, record_file

# How many input shapes are tried on each program that is compiled for symbolic shapes.
_SHAPES, _DEEP_SHAPES = 4, 40


@dataclass(frozen=True)
class Assignment:
    """What a process needs in order to run jobs: the run's options, baseline, folder and time spent."""

    options: RunOptions
    baseline: Baseline
    # The folder for the records of running jobs, and for what the run's processes have examined.
    # A process on another machine than the one that writes the report has none.
    run_folder: str | None
    seconds_spent: float = 0  # how much of the time budget is gone
    worker_index: int = 0


def new_worker(name: str, *, emulate: bool = False, index: int = 0) -> Worker:
    backend = load_backend(name)
    backend.emulate = backend.emulate or emulate
    backend.worker_index = index
    return Worker(backend)


@contextmanager
def started_worker(name: str, options: RunOptions, index: int = 0) -> Iterator[Worker]:
    """Start a worker for the named backend. With --require-device, refuse one that emulates its device."""
    with closing(new_worker(name, emulate=options.emulate, index=index)) as worker:
        environment = worker.start()
        if options.require_device and environment.emulated:
            reason = f": {environment.why_emulated}" if environment.why_emulated else ""
            raise BackendUnavailable(f"--require-device: {name} would emulate its device{reason}")
        yield worker


def referee_under(options: RunOptions, name: str, worker: Worker, run_folder: str | None = None) -> Referee:
    """Return the Referee, which runs Cases and excuses known failures, set up for --no-known and --cured."""
    memory = DefectCache(worker, name, run_folder, lasts=not options.deep)
    referee = Referee.of(worker, defects_of(worker.backend), memory)
    referee = replace(referee, excuses=lambda defect: not options.no_known)
    return referee.with_all_cures() if options.cured else referee


def search_plan(job: SearchJob, backend: Backend, options: RunOptions) -> SearchPlan:
    return SearchPlan(
        name=job.path,
        examples=job.examples(backend, options),
        seed=options.seed,
        shard=job.shard,
        shards=job.shards,
        shrink_seconds=options.shrink_time,
        max_failures=options.max_failures,
        by_hypothesis=options.by_hypothesis,
        fills=backend.fills if options.deep else 1,
        shapes=_DEEP_SHAPES if options.deep else _SHAPES,
        selective=backend.selective,
        joined=backend.joined.get(job.family, 0),
    )


class Runner:
    def __init__(self, assignment: Assignment) -> None:
        self.assignment, self.options = assignment, assignment.options
        self.deadline = time.monotonic() - assignment.seconds_spent + (self.options.time_budget or math.inf)
        self._current: tuple[str, Referee] | None = None  # the backend of the last job, and its referee
        self._workers = ExitStack()
        self.search: Search | None = None  # that of the running job, for another thread to watch

    def _referee(self, name: str) -> Referee:
        if self._current is None or self._current[0] != name:
            self.close()
            assignment = self.assignment
            worker = self._workers.enter_context(started_worker(name, self.options, assignment.worker_index))
            self._current = name, referee_under(self.options, name, worker, assignment.run_folder)
        return self._current[1]

    def _save(self, record: JobRecord) -> None:
        if (folder := self.assignment.run_folder) and Path(folder).is_dir():
            with suppress(OSError):
                write_atomically(record_file(folder, record["job"]), json.dumps(record))

    def _search(self, job: SearchJob, referee: Referee, seconds: float, record: JobRecord) -> None:
        """Search one property, and save `record` at each failure so that an interruption loses none."""
        options, executor, result = self.options, referee.executor, record["result"]
        log = FailureLog(executor, options.failures_dir)

        def keep(findings: Findings) -> None:
            log.note(findings.failures)
            result.update(findings.as_record())
            result["failures"], result["stopped_by"] = log.records, "interruption"
            self._save(record)
            log.complete()
            self._save(record)

        database = DirectoryBasedExampleDatabase(".hypothesis/examples") if options.deep else None
        plan = search_plan(job, executor.backend, options)
        plan = replace(plan, seconds=seconds, deadline=self.deadline, database=database)
        result["seed"] = options.seed
        result["asked"] = int(plan.examples) if math.isfinite(plan.examples) else None
        section = self.assignment.baseline.get(job.label, Section())
        acceptor, recorder = Acceptor(referee, plan, section), BaselineRecorder(referee, plan)
        accepts = recorder.accepts if options.update_baseline else acceptor.accepts
        search = self.search = Search(replace(referee, accepts=accepts), plan, keep)
        try:
            if not options.update_baseline:
                for case in acceptor.worsened_small_cases():
                    search.try_case(case)
            findings = search.run(job.strategy(executor.backend, usable_dtypes(executor)))
        finally:
            self.search = None
            result.update(search.findings.as_record())
        result["failures"] = log.records
        recorded = section.failing(job.path) - findings.failing.keys()
        result["baseline_fixed"] = sorted(recorded.intersection(findings.cases.get("matched", ())))
        result["baseline_unseen"] = len(recorded) - len(result["baseline_fixed"])
        if options.update_baseline:
            record["causes"] = list(recorder.causes.values())
        elif options.baseline:
            result["baseline_fixed_causes"] = acceptor.fixed
            result["baseline_refused"] = Counter(acceptor.refused.values())
        for failure, saved in zip(findings.failures, log.records, strict=True):
            has_time = options.shrink_time > 0 and time.monotonic() < self.deadline
            peers = peer_verdicts(job.backend, failure.case) if has_time else {}
            saved["draft"] = draft_report(failure, saved, executor, peers)
        if not self.assignment.run_folder:
            log.withdraw()

    def run(self, job: Job, time_share: float) -> JobRecord:
        """Run the job for at most `time_share` of the time left. Return its record, which notes any error."""
        start, record = time.monotonic(), blank_record(job)
        try:
            referee = self._referee(job.backend)
            cured = referee.cured if self.options.cured else None
            record["about"] = backend_record(referee.executor.start(), referee.standings.defects, cured)
            if isinstance(job, SearchJob):
                self._search(job, referee, time_share * (self.deadline - time.monotonic()), record)
            elif time.monotonic() < self.deadline:
                check_entry(referee, record["pinned"], with_cure=job.with_cure or self.options.deep)
        except BackendUnavailable as error:
            abandoned(record, f"{job.path} did not finish: {error}")
        except Exception:
            whose = "an error in Stridewise, or in a backend's or a known defect's own code"
            abandoned(record, f"{job.path} did not finish, through {whose}:\n{traceback.format_exc()}")
        entry_of(record)["seconds"] = round(time.monotonic() - start, 2)
        return record

    def close(self) -> None:
        self._current = None
        self._workers.close()
