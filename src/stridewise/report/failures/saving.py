"""Keeps failures in a folder: each one's Case, its standalone script and the draft of a report."""

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from stridewise.case import Case, InvalidCase
from stridewise.case.files import StrPath, write_atomically
from stridewise.engine.shrinker import Failure
from stridewise.engine.worker.executor import Executor
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate
from stridewise.oracle.loading import load_case
from stridewise.report.failures.record import bare_failure_record, failure_record, name_prefix
from stridewise.report.records import FailureRecord

FAILURES_DIR = ".stridewise/failures"


def _path(record: FailureRecord, folder: StrPath, suffix: str) -> Path:
    return Path(folder, Path(record["name"]).name + suffix)


def _files(record: FailureRecord, folder: StrPath) -> dict[Path, str]:
    texts = {".json": record.get("case"), ".py": record.get("script"), ".md": record.get("draft")}
    return {_path(record, folder, suffix): text for suffix, text in texts.items() if text}


def save_companions(record: FailureRecord, folder: StrPath) -> None:
    """Write the files that the failure's script imports into the script's folder."""
    for name, text in record.get("companions", {}).items():
        write_atomically(Path(folder, Path(name).name), text)


def save_failure(record: FailureRecord, folder: StrPath) -> None:
    for path, text in _files(record, folder).items():
        write_atomically(path, text)
    save_companions(record, folder)


def saved_cases(folder: StrPath, backend_name: str) -> Iterator[Case]:
    """Yield the valid Cases that were saved as failures of this backend, the latest first."""
    times = {}
    for path in Path(folder).glob(f"{name_prefix(backend_name)}{'[0-9a-f]' * 10}.json"):
        with contextlib.suppress(OSError):  # another run may be replacing it
            times[path] = path.stat().st_mtime_ns
    for path in sorted(times, key=lambda path: (-times[path], path)):
        try:
            case = load_case(path)
            evaluate(case)
        except (OSError, InvalidCase, InvalidArgument, UndefinedBehavior):
            continue
        yield case


def how_to_rerun(record: FailureRecord, folder: StrPath, replay_options: Sequence[str] = ()) -> str:
    """Write lines that name a failure's saved files. With `replay_options`, one is a command to rerun it."""
    case, script, draft = (shlex.quote(str(_path(record, folder, end))) for end in (".json", ".py", ".md"))
    command = f"Run it again: stridewise replay {case} {shlex.join(replay_options)}"
    lines = [command if replay_options else f"Saved: {case}"]
    if record.get("script"):
        lines.append(f"Standalone:   python {script}")
    if record.get("draft"):
        lines.append(f"Draft report: {draft}")
    return "\n".join(lines)


class FailureLog:
    """Saves a search's failures as they are found, so that none is lost if the process is killed."""

    def __init__(self, executor: Executor, folder: StrPath) -> None:
        self._executor, self._folder = executor, folder
        self._records: list[tuple[Failure, FailureRecord]] = []
        self._completed: list[Failure] = []
        self._created: set[Path] = set()

    @property
    def records(self) -> list[FailureRecord]:
        return [record for _, record in self._records]

    def _save(self, changed: Sequence[FailureRecord]) -> None:
        """Write the `changed` records to disk, and delete the files of failures that have left this log."""
        current = {path for record in self.records for path in _files(record, self._folder)}
        # The caller saves the final records again, and reports an error then.
        with contextlib.suppress(OSError):
            self._created.update(path for path in current if not path.exists())
            for record in changed:
                save_failure(record, self._folder)
            self._remove([path for path in self._created if path not in current])

    def _remove(self, paths: Sequence[Path]) -> None:
        for path in paths:
            path.unlink(missing_ok=True)
            self._created.remove(path)

    def note(self, failures: Sequence[Failure]) -> None:
        """Replace the log's list of failures, and save the Cases of those that are new to it."""
        earlier = {id(failure): record for failure, record in self._records}
        name = self._executor.backend.name
        self._records = [(f, earlier.get(id(f)) or bare_failure_record(f, name)) for f in failures]
        self._save([record for failure, record in self._records if id(failure) not in earlier])

    def complete(self) -> None:
        """Add an explanation and a script to each saved failure, once its check for known defects is done."""
        for failure, record in self._records:
            if not failure.undecided and not any(failure is done for done in self._completed):
                self._completed.append(failure)
                record.update(failure_record(failure, self._executor))
                self._save([record])

    def withdraw(self) -> None:
        """Delete the files that this log created, as when another process will save the same failures."""
        self._remove(list(self._created))
