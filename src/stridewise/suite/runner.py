"""Runs jobs in one process, with one worker that stays for as long as the backend does."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from hypothesis.database import DirectoryBasedExampleDatabase, ExampleDatabase

from stridewise.backends import Backend, BackendUnavailable, Environment
from stridewise.backends.catalogue import defects_of
from stridewise.backends.registry import BUILT_IN, load_backend
from stridewise.judging.judge import judge, judge_afresh, shows
from stridewise.report import page
from stridewise.report.records import (
    Record,
    defect_record,
    environment_record,
    failure_record,
    findings_record,
    how_to_rerun,
)
from stridewise.report.summary import Report
from stridewise.search.search import Plan, Search
from stridewise.shrink.shrinker import Failure
from stridewise.suite.jobs import Job, PinnedJob, SearchJob, TimeSlice
from stridewise.suite.options import RunOptions
from stridewise.verdict import MATCHED
from stridewise.worker.process import Worker

# Shapes that each symbolic compile serves.
_SHAPES, _DEEP_SHAPES = 4, 40


def example_database() -> ExampleDatabase:
    return DirectoryBasedExampleDatabase(".hypothesis/examples")


def chosen_backends(names: Sequence[str] | None) -> list[str]:
    default = next((name for name in ("torch", "tvm-llvm") if BUILT_IN[name].installed), "torch")
    return list(dict.fromkeys(names or [default]))


def _started(worker: Worker, require_device: bool) -> Environment:
    environment = worker.start()
    if require_device and environment.emulated:
        raise BackendUnavailable(
            f"--require-device: {worker.backend.name} found no device, and would emulate one"
        )
    return environment


def probe(name: str, require_device: bool = False) -> Environment:
    """Start the backend once, so that what is wrong with it is said before the run."""
    worker = Worker(load_backend(name))
    try:
        return _started(worker, require_device)
    finally:
        worker.close()


def complaints(record: Record, options: RunOptions) -> list[str]:
    """Why the job fails the run; empty if it does not."""
    texts = [
        f"{failure['explanation']}\n{how_to_rerun(failure, options.failures_dir, record['backend'])}"
        for failure in record.get("failures", ())
    ]
    return [record["problem"], *texts] if record.get("problem") else texts


def write_reports(report: Report, options: RunOptions) -> None:
    if options.report_json:
        report.save(options.report_json)
    if options.report_html:
        page.save_page(report, options.report_html)


def search_plan(job: SearchJob, backend: Backend, options: RunOptions) -> Plan:
    return Plan(
        name=f"{job.family}/{job.property}",
        examples=job.examples(backend, options),
        seed=options.seed,
        shard=job.shard,
        shards=job.shards,
        shrink_seconds=options.shrink_time,
        max_failures=options.max_failures,
        use_known=not options.no_known,
        fills=backend.fills if options.deep else 1,
        shapes=_DEEP_SHAPES if options.deep else _SHAPES,
    )


class Runner:
    def __init__(
        self, options: RunOptions, seconds_spent: float = 0, database: ExampleDatabase | None = None
    ) -> None:
        self.options = options
        self.database = database
        self.deadline = time.monotonic() - seconds_spent + (options.time_budget or math.inf)
        self._workers: dict[str, Worker] = {}

    def _worker(self, name: str) -> Worker:
        if name not in self._workers:
            self.close()
            self._workers[name] = Worker(load_backend(name))
        return self._workers[name]

    def _search(self, job: SearchJob, worker: Worker, seconds: float) -> Record:
        options, backend = self.options, worker.backend
        plan = search_plan(job, backend, options)
        plan = replace(plan, seconds=seconds, deadline=self.deadline, database=self.database)
        findings = Search(worker, defects_of(backend), plan).run(job.strategy(backend))
        return {
            "family": job.family,
            "property": job.property,
            "seed": options.seed,
            **findings_record(findings, worker),
        }

    def _pinned(self, job: PinnedJob, worker: Worker) -> Record:
        (defect,) = (defect for defect in defects_of(worker.backend) if defect.id == job.defect)
        case = defect.pinned_case()
        assert case
        if time.monotonic() > self.deadline:
            return {"defect": defect.id, "status": "not run"}
        verdict = judge(worker, case)
        if verdict.failed and worker.note_failure() and not shows(defect, verdict):
            verdict = judge_afresh(worker, case)
        if shows(defect, verdict) and defect.applies(case):
            return {"defect": defect.id, "status": "fails as known"}
        if verdict.outcome in MATCHED:
            stale = defect.seen_on(worker.start().versions) and not defect.hardware_dependent
            problem = f"The pinned case of {defect.id} passes on the versions that its entry lists."
            return {"defect": defect.id, "status": "fixed", "problem": problem if stale else None}
        return {
            "defect": defect.id,
            "status": "changed",
            "problem": f"The pinned case of {defect.id} no longer fails as its entry says: {verdict}",
            "failures": [failure_record(Failure(case, verdict), worker)] if verdict.failed else [],
        }

    def run(self, job: Job, time_slice: TimeSlice) -> Record:
        start = time.monotonic()
        worker = self._worker(job.backend)
        about = environment_record(_started(worker, self.options.require_device))
        about["defects"] = list(map(defect_record, defects_of(worker.backend)))
        if isinstance(job, PinnedJob):
            record = self._pinned(job, worker)
        else:
            record = self._search(job, worker, time_slice.shortened(self.deadline - time.monotonic()))
        return {
            "backend": job.backend,
            **record,
            "seconds": round(time.monotonic() - start, 2),
            "about": about,
        }

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()
