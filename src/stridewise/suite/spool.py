"""Keeps the records of running jobs in a folder, so that a job that is killed loses no failure."""

import contextlib
import hashlib
import json
from pathlib import Path

from stridewise.case.files import write_atomically
from stridewise.report.records import JobRecord


class Spool:
    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)

    def _path(self, job: str) -> Path:
        return self.folder / f"{hashlib.sha256(job.encode(errors='replace')).hexdigest()}.json"

    def put(self, record: JobRecord) -> None:
        """Save a job's record over its last one. Do nothing if the folder is missing, as on a remote host."""
        if self.folder.is_dir():
            with contextlib.suppress(OSError):
                write_atomically(self._path(record["job"]), json.dumps(record))

    def discard(self, job: str) -> None:
        self._path(job).unlink(missing_ok=True)

    def records(self) -> list[JobRecord]:
        return [json.loads(path.read_bytes()) for path in sorted(self.folder.glob("[0-9a-f]*.json"))]
