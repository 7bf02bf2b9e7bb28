"""Builds a job's record: the dict of its results, which is sent to the main process for the reports."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from stridewise.backends import Environment, KnownDefect
from stridewise.engine.referee import Referee
from stridewise.engine.shrinker import Failure
from stridewise.engine.standing import Status
from stridewise.engine.verdict import plain_text
from stridewise.report.failures.record import failure_record
from stridewise.report.records import BackendRecord, JobRecord, PinnedRecord, ResultRecord, entry_of
from stridewise.suite.jobs import Job, PinnedJob


def record_file(run_folder: str, job: str) -> Path:
    """Return the file that holds a running job's record, so that a job that is killed loses no failure."""
    return Path(run_folder, f"{hashlib.sha256(job.encode(errors='replace')).hexdigest()}.json")


def blank_record(job: Job) -> JobRecord:
    """Return the dict for a job's results, as it is before the job has run anything."""
    record = JobRecord(job=repr(job), backend=job.label)
    if isinstance(job, PinnedJob):
        record["pinned"] = PinnedRecord(backend=job.label, defect=job.defect, status=Status.NOT_RUN)
    else:
        record["result"] = ResultRecord(backend=job.label, family=job.family, property=job.name)
    return record


def abandoned(record: JobRecord, reason: str) -> JobRecord:
    """Mark a job's record as unfinished because of `reason`, and return it. Its results so far stay."""
    record["error"] = entry_of(record)["problem"] = plain_text(reason)
    if "result" in record:
        record["result"]["stopped_by"] = "interruption"
    else:
        record["pinned"]["note"] = "its job did not finish"
    return record


def backend_record(
    environment: Environment, defects: Sequence[KnownDefect], cured: Sequence[KnownDefect] | None
) -> BackendRecord:
    """Describe a backend for the report. `cured` lists the defects patched by --cured; None without it."""
    return BackendRecord(
        device=plain_text(environment.device),
        versions={name: plain_text(str(version)) for name, version in environment.versions.items()},
        emulated=environment.emulated,
        why_emulated=plain_text(environment.why_emulated),
        missing_dtypes=list(environment.missing_dtypes),
        cured=None if cured is None else [defect.id for defect in cured],
        defects=[
            {"id": d.id, "kind": d.kind, "nature": d.nature, "cause": d.cause, "upstream": d.upstream}
            for d in defects
        ],
    )


def check_entry(referee: Referee, record: PinnedRecord, *, with_cure: bool) -> None:
    """Run the pinned Cases and twin of the defect `record["defect"]`, and write the results into `record`.

    With `with_cure`, the cure is tested too. Otherwise only what is already known of the cure is reported.
    """
    executor, standings = referee.executor, referee.standings
    defect = next(defect for defect in standings.defects if defect.id == record["defect"])
    standing = standings.of(defect)
    record["status"], record["note"] = standing.status, standing.note
    record["remembered"] = standing.is_remembered
    find_fault = standings.cure_fault if with_cure else standings.cure_fault_so_far
    cure_fault = record["cure_fault"] = find_fault(defect) if standing.present else ""

    # A wrong entry fails the run only on the backends and versions that it lists.
    is_own = not defect.backends or executor.backend.name in defect.backends
    record["inherited"] = not is_own
    is_binding = is_own and defect.seen_on(executor.start().versions) and not defect.hardware_dependent
    if not standing.surprise:
        if is_binding and cure_fault:
            record["problem"] = f"The cure of {defect.id} does not work: {cure_fault}"
        return
    case, verdict = standing.surprise
    record["note"] = str(verdict)
    if standing.status is Status.TWIN_FAILS:
        twin = f"The twin of {defect.id}, which lacks its trigger,"
        record["problem"] = f"{twin} does not pass. The entry excuses nothing."
    elif is_binding and verdict.failed:
        record["problem"] = f"The pinned case of {defect.id} no longer fails as its entry says."
    elif is_binding:
        record["problem"] = f"A pinned case of {defect.id} passes on the versions that its entry lists."
    if "problem" in record and verdict.failed:
        record["failures"] = [failure_record(Failure(case, verdict), executor)]
