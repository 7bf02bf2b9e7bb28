"""Runs jobs in one process, with one worker that stays for as long as the backend does."""

import math
import time
import traceback
from collections import Counter
from dataclasses import dataclass, replace

from hypothesis.database import DirectoryBasedExampleDatabase, ExampleDatabase

from stridewise.backends import Backend, BackendUnavailable, Environment
from stridewise.backends.catalogue import defects_of
from stridewise.backends.registry import load_backend
from stridewise.defects.baseline import Baseline, Section
from stridewise.defects.referee import Referee
from stridewise.defects.standing import Status
from stridewise.judging.judge import usable_dtypes
from stridewise.report.failures.draft import draft_report, peer_verdicts
from stridewise.report.failures.record import failure_record
from stridewise.report.failures.saving import FailureLog
from stridewise.report.recording import add_findings, backend_record
from stridewise.report.records import JobRecord, PinnedRecord, ResultRecord, entry_of
from stridewise.search.findings import Findings
from stridewise.search.search import Plan, Search
from stridewise.shrink.shrinker import Failure
from stridewise.suite.accepting import Acceptor, Recorder
from stridewise.suite.jobs import Job, PinnedJob, SearchJob, TimeSlice
from stridewise.suite.options import RunOptions
from stridewise.suite.spool import Spool
from stridewise.verdict import plain_text
from stridewise.worker.process import Worker

# Shapes that each symbolic compile serves.
_SHAPES, _DEEP_SHAPES = 4, 40


@dataclass(frozen=True)
class Assignment:
    """What a process that runs jobs is told about the run."""

    options: RunOptions
    baseline: Baseline
    spool: str  # the folder
    seconds_spent: float = 0  # of the time budget
    worker_index: int = 0
    is_remote: bool = False  # it is on another machine than the report


def example_database() -> ExampleDatabase:
    return DirectoryBasedExampleDatabase(".hypothesis/examples")


def new_worker(name: str, *, emulate: bool = False, index: int = 0) -> Worker:
    backend = load_backend(name)
    backend.emulate = backend.emulate or emulate
    backend.worker_index = index
    return Worker(backend)


def start_on_device(worker: Worker, options: RunOptions) -> Environment:
    """Start the worker, and refuse an emulated device if the options do."""
    environment = worker.start()
    if options.require_device and environment.emulated:
        reason = f": {environment.why_emulated}" if environment.why_emulated else ""
        raise BackendUnavailable(f"--require-device: {worker.backend.name} would emulate its device{reason}")
    return environment


def search_plan(job: SearchJob, backend: Backend, options: RunOptions) -> Plan:
    return Plan(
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
        screened=backend.screened.get(job.family, 0),
    )


def blank_record(job: Job) -> JobRecord:
    """The record of a job that has done nothing yet."""
    record = JobRecord(job=repr(job), backend=job.label)
    if isinstance(job, PinnedJob):
        record["pinned"] = PinnedRecord(backend=job.label, defect=job.defect, status=Status.NOT_RUN)
    else:
        record["result"] = ResultRecord(backend=job.label, family=job.family, property=job.name)
    return record


def abandoned(record: JobRecord, reason: str) -> JobRecord:
    """The record, marked as that of a job that could not finish. What it had found stays."""
    record["error"] = entry_of(record)["problem"] = plain_text(reason)
    if "result" in record:
        record["result"]["stopped_by"] = "interruption"
    else:
        record["pinned"]["note"] = "its job did not finish"
    return record


class Runner:
    def __init__(self, assignment: Assignment, database: ExampleDatabase | None = None) -> None:
        self.assignment, self.options, self.database = assignment, assignment.options, database
        self.deadline = time.monotonic() - assignment.seconds_spent + (self.options.time_budget or math.inf)
        self._referees: dict[str, Referee] = {}
        self.search: Search | None = None  # of the job that is running, for another thread to watch

    def _referee(self, name: str) -> Referee:
        if name not in self._referees:
            self.close()
            options = self.options
            worker = new_worker(name, emulate=options.emulate, index=self.assignment.worker_index)
            referee = Referee.of(worker, defects_of(worker.backend))
            referee = replace(referee, excuses=lambda defect: not options.no_known)
            try:
                start_on_device(worker, options)
                self._referees[name] = referee.with_all_cures() if options.cured else referee
            except BaseException:
                worker.close()
                raise
        return self._referees[name]

    def _search(self, job: SearchJob, referee: Referee, seconds: float, record: JobRecord) -> None:
        """Fill in the record. It is kept up to date, so that an interruption or an error loses no failure."""
        options, executor, result = self.options, referee.executor, record["result"]

        def keep(findings: Findings) -> None:
            log.note(findings.failures)
            add_findings(result, findings)
            result["failures"], result["stopped_by"] = log.records, "interruption"
            spool.put(record)
            log.complete()
            spool.put(record)

        log, spool = FailureLog(executor, options.failures_dir), Spool(self.assignment.spool)
        plan = search_plan(job, executor.backend, options)
        plan = replace(plan, seconds=seconds, deadline=self.deadline, database=self.database)
        result["seed"] = options.seed
        result["asked"] = int(plan.examples) if math.isfinite(plan.examples) else None
        section = self.assignment.baseline.get(job.label, Section())
        baseline = Recorder(referee, plan) if options.update_baseline else Acceptor(referee, plan, section)
        search = self.search = Search(replace(referee, accepts=baseline.accepts), plan, keep)
        try:
            for case in baseline.worsened_small_cases() if isinstance(baseline, Acceptor) else ():
                search.try_leading([case])
            findings = search.run(job.strategy(executor.backend, usable_dtypes(executor)))
        finally:
            self.search = None
            add_findings(result, search.findings)
        result["failures"] = log.records
        recorded = section.failing(job.path) - findings.failing.keys()
        result["baseline_fixed"] = sorted(recorded.intersection(findings.cases.get("matched", ())))
        result["baseline_unseen"] = len(recorded) - len(result["baseline_fixed"])
        if isinstance(baseline, Recorder):
            record["causes"] = list(baseline.causes.values())
        elif options.baseline:
            result["baseline_fixed_causes"] = baseline.fixed
            result["baseline_refused"] = dict(Counter(baseline.refused.values()))
        for failure, saved in zip(findings.failures, log.records, strict=True):
            has_time = options.shrink_time > 0 and time.monotonic() < self.deadline
            peers = peer_verdicts(job.backend, failure.case) if has_time else {}
            saved["draft"] = draft_report(failure, saved, executor, peers)
        if self.assignment.is_remote:
            log.withdraw()

    def _pinned(self, job: PinnedJob, referee: Referee, record: PinnedRecord) -> None:
        """Fill in the record. An outdated entry fails the run only on the versions that it lists."""
        if time.monotonic() > self.deadline:
            return
        executor = referee.executor
        defect = next(defect for defect in referee.standings.defects if defect.id == job.defect)
        standing = referee.standings.of(defect)
        record["status"], record["note"], record["cure_fault"] = (
            standing.status,
            standing.note,
            standing.cure_fault,
        )
        is_binding = defect.seen_on(executor.start().versions) and not defect.hardware_dependent
        if standing.surprise:
            case, verdict = standing.surprise
            record["note"] = str(verdict)
            if standing.status is Status.TWIN_FAILS:
                twin = f"The twin of {defect.id}, which lacks its trigger,"
                record["problem"] = f"{twin} does not pass. The entry excuses nothing."
                record["failures"] = (
                    [failure_record(Failure(case, verdict), executor)] if verdict.failed else []
                )
            elif is_binding and verdict.failed:
                record["problem"] = f"The pinned case of {defect.id} no longer fails as its entry says."
                record["failures"] = [failure_record(Failure(case, verdict), executor)]
            elif is_binding:
                record["problem"] = (
                    f"A pinned case of {defect.id} passes on the versions that its entry lists."
                )
        elif is_binding and standing.cure_fault:
            record["problem"] = f"The cure of {defect.id} does not work: {standing.cure_fault}"

    def run(self, job: Job, time_slice: TimeSlice) -> JobRecord:
        """The job's record. An exception ends this job alone, and is in the record."""
        start, record = time.monotonic(), blank_record(job)
        try:
            referee = self._referee(job.backend)
            cured = referee.cured if self.options.cured else None
            record["about"] = backend_record(referee.executor.start(), referee.standings.defects, cured)
            if isinstance(job, PinnedJob):
                self._pinned(job, referee, record["pinned"])
            else:
                self._search(job, referee, time_slice.shortened(self.deadline - time.monotonic()), record)
        except BackendUnavailable as error:
            abandoned(record, f"{job.path} did not finish: {error}")
        except Exception:
            whose = "an error in Stridewise, or in a backend's or a known defect's own code"
            abandoned(record, f"{job.path} did not finish, through {whose}:\n{traceback.format_exc()}")
        entry_of(record)["seconds"] = round(time.monotonic() - start, 2)
        return record

    def close(self) -> None:
        while self._referees:
            self._referees.popitem()[1].executor.close()
