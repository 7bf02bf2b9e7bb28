"""Defines the dicts that make up a JSON report. Processes that run jobs send their results in this form.

docs/reports.md describes each key. Keys that are not `Required` may be absent from a file.
"""

from typing import Required, TypedDict

from stridewise.engine.baseline import Cause
from stridewise.engine.flaws import Flaw

Tally = dict[str, int]


class Picture(TypedDict):
    """A 2-D excerpt of a failure's first wrong tensor, for display. NaN and infinities are stored as text."""

    name: str
    shape: list[int]
    origin: list[int]
    expected: list[list[float | str]]
    got: list[list[float | str]]
    wrong: list[list[bool]]


class FailureRecord(TypedDict, total=False):
    name: Required[str]
    outcome: str
    symptom: str
    stage: str  # "build" or "run"
    origin: str
    message: str
    lines: list[str]  # the lines of the message that tell its cause
    operations: list[str]
    cause: str  # failures with the same value here are taken for one bug
    known: str | None
    located: str | None  # the stage or pass at fault
    reproducible: bool
    explanation: str
    case: str
    script: str | None
    companions: dict[str, str]
    draft: str
    picture: Picture | None


class Entry(TypedDict, total=False):
    """The dict keys that ResultRecord (for a property) and PinnedRecord (for a known defect) both have."""

    backend: Required[str]
    seconds: float
    failures: list[FailureRecord]
    problem: str | None  # why this job fails the run, if not because of one of the `failures`


class ResultRecord(Entry, total=False):
    """The counts and failures from testing one property on one backend."""

    family: Required[str]
    property: Required[str]
    seed: int
    asked: int | None
    stopped_by: str
    counts: Tally
    reused: int
    aftershocks: int
    known: Tally
    evidence: dict[str, Tally]
    covered: Tally
    fallbacks: Tally
    unsupported: Tally
    features: Tally
    feature_pairs: list[str]
    failing: dict[str, str]
    flaws: dict[str, list[Flaw]]
    cases: dict[str, str]
    accepted: int
    baseline_fixed: list[str]
    baseline_fixed_causes: list[str]
    baseline_unseen: int
    baseline_refused: Tally
    not_checked: str | None


class PinnedRecord(Entry, total=False):
    """The result of running the Cases that are stored with one known defect to show it."""

    defect: Required[str]
    status: Required[str]
    note: str
    remembered: bool
    inherited: bool  # the defect is recorded only for other backends
    cure_fault: str


class BackendRecord(TypedDict, total=False):
    device: str
    versions: dict[str, str]
    emulated: bool
    why_emulated: str
    missing_dtypes: list[str]
    cured: list[str] | None
    defects: list[dict[str, str | None]]  # the id, kind, nature, cause and upstream of each known defect


class JobRecord(TypedDict, total=False):
    """The result of one job (a property's search or a known defect's check), as sent to the main process."""

    job: Required[str]
    backend: Required[str]
    about: BackendRecord
    result: ResultRecord
    pinned: PinnedRecord
    causes: list[Cause]  # for the baseline, if the run updates it
    error: str  # why the job did not finish


def path_of(entry: Entry) -> str:
    """Return the name that `--only` takes for a record's job, such as "windows/fold" or "pinned/A2"."""
    fields = dict(entry)
    return f"pinned/{fields['defect']}" if "defect" in fields else f"{fields['family']}/{fields['property']}"


def other_cases(result: ResultRecord) -> dict[str, str]:
    """Map the hash of each passing, unsupported or excused Case in a property's record to its outcome."""
    return {case: outcome for outcome, cases in result.get("cases", {}).items() for case in cases.split()}


def status_of(record: PinnedRecord) -> str:
    return record["status"] + (" (remembered)" if record.get("remembered") else "")


def entry_of(record: JobRecord) -> ResultRecord | PinnedRecord:
    return record["result"] if "result" in record else record["pinned"]
