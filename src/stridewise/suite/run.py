"""Holds the main process's part of a run: it collects the jobs' results, and writes reports and baselines."""

import argparse
import json
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from stridewise.backends import Environment
from stridewise.backends.registry import BUILT_IN
from stridewise.engine.baseline import Baseline, Cause, InvalidBaseline, Section, read_baseline, updating
from stridewise.report import junit, page
from stridewise.report.causes import cause_of
from stridewise.report.failures.saving import how_to_rerun, save_failure
from stridewise.report.notes import counted, not_checked
from stridewise.report.records import JobRecord, entry_of, other_cases, path_of
from stridewise.report.summary import Report
from stridewise.suite.jobs import Job
from stridewise.suite.options import RunOptions, UsageError, output_file
from stridewise.suite.recording import blank_record, record_file
from stridewise.suite.runner import Assignment, started_worker

# Maps a backend and a cause to the property under which such a failure was already printed in full.
Shown = dict[tuple[str, str], str]


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM, so that the run ends as it does on Ctrl-C."""


def treat_sigterm_as_ctrl_c() -> Callable[[], object]:
    """Make SIGTERM raise Terminated, once. Returns the function that undoes this."""

    def interrupt(number: int, frame: object) -> None:
        signal.signal(signal.SIGTERM, lambda number, frame: None)  # the report is still to be written
        raise Terminated("SIGTERM")

    if threading.current_thread() is not threading.main_thread():
        return lambda: None
    earlier = signal.signal(signal.SIGTERM, interrupt)
    return lambda: signal.signal(signal.SIGTERM, earlier)


def chosen_backends(names: Sequence[str] | None) -> list[str]:
    default = next((name for name in ("torch", "tvm-llvm") if BUILT_IN[name].installed), "torch")
    return list(dict.fromkeys(names or [default]))


def complaints(record: JobRecord, backend: str, options: RunOptions, shown: Shown | None = None) -> list[str]:
    """Return the messages that say why the job fails the run, or an empty list if it does not.

    `backend` is the name that the user gave to --backend. `shown` holds the bugs that were already described.
    A failure from one of those gets one line. Any other is described in full, and added to `shown`.
    """
    entry, shown = entry_of(record), {} if shown is None else shown
    texts = [problem] if (problem := entry.get("problem")) else []
    for failure in entry.get("failures", ()):
        key = (record["backend"], cause_of(failure))
        if key in shown:
            saved = how_to_rerun(failure, options.failures_dir).partition("\n")[0]
            texts.append(f"A case fails for the cause that is shown under {shown[key]}. {saved}")
        else:
            shown[key] = path_of(entry)
            rerun = how_to_rerun(failure, options.failures_dir, options.replay_options(backend))
            texts.append(f"{failure['explanation']}\n{rerun}")
    return texts


def write_reports(report: Report, options: RunOptions | argparse.Namespace) -> None:
    if options.report_json:
        report.save(options.report_json, not_checked(report))
    if options.report_html:
        page.save_page(report, options.report_html)
    if options.report_junit:
        junit.save_junit(report, options.report_junit)


def _read_baseline(options: RunOptions) -> Baseline:
    try:
        if options.baseline and options.update_baseline:
            output_file(options.baseline)
        if not options.baseline or (options.update_baseline and not Path(options.baseline).exists()):
            return {}
        return read_baseline(options.baseline)
    except (InvalidBaseline, argparse.ArgumentTypeError) as error:
        raise UsageError(str(error)) from None


class Run:
    """One run of the suite, as the main process sees it. `close` deletes its temporary folder."""

    def __init__(self, options: RunOptions, workers: int) -> None:
        """Prepare the run and read its baseline. Raises UsageError if that file cannot be used."""
        self.options, self.workers = options, workers
        self.report = Report()
        self.header: list[str] = []
        self.closing_lines: list[str] = []
        self.shown: Shown = {}
        self._causes: dict[tuple[str, str], list[Cause]] = {}  # by backend and property, for the baseline
        self._started = time.monotonic()
        self._baseline = _read_baseline(options)
        self._folder = tempfile.TemporaryDirectory(prefix="stridewise-", ignore_cleanup_errors=True)
        self.close = self._folder.cleanup

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def assignment(self, worker_index: int = 0, *, is_remote: bool = False) -> Assignment:
        folder = None if is_remote else self._folder.name
        return Assignment(self.options, self._baseline, folder, self.seconds, worker_index)

    def begin(self, probed: Sequence[str]) -> None:
        """Mark the report files as incomplete, start each backend in `probed` once, and fill `self.header`.

        A backend that cannot start is thus reported before any job runs, and a killed run cannot leave an
        older, green report in place.
        """
        options = self.options
        try:
            write_reports(Report(incomplete=True), options)
        except OSError as error:
            raise UsageError(f"cannot write the report: {error}") from None
        for name in probed:
            with started_worker(name, options) as worker:
                self._describe(name, worker.start())
        source = "cases drawn by Hypothesis" if options.by_hypothesis else "a fixed sample of cases"
        self.header.append(f"{'deep' if options.deep else 'default'} run, seed {options.seed}: {source}")
        if options.cured:
            self.header.append("--cured: the framework is patched with the cures of its known defects")

    def _describe(self, name: str, environment: Environment) -> None:
        self.header.append(f"{name} on {environment}")
        if environment.emulated and environment.why_emulated:
            self.header.append(f"{name} is emulated because: {environment.why_emulated}")
        if self.options.emulate and not environment.emulated:
            self.header.append(f"{name} has no emulator, so --emulate does not change it")
        if environment.max_workers is not None and self.workers > max(environment.max_workers, 1):
            self.workers = max(environment.max_workers, 1)
            self.header.append(f"{name}: its device limits the number of workers to {self.workers}")

    def add(self, record: JobRecord) -> None:
        record_file(self._folder.name, record["job"]).unlink(missing_ok=True)
        self.report.add(record)
        if "causes" in record:
            self._causes[record["backend"], path_of(record["result"])] = record["causes"]
        for failure in entry_of(record).get("failures", ()):
            try:
                save_failure(failure, self.options.failures_dir)
            except OSError as error:
                print(f"stridewise: cannot save the failure {failure['name']}: {error}", file=sys.stderr)

    def last_record(self, job: Job) -> JobRecord:
        """Return the last record that a job saved before its process died, or else a blank one."""
        path = record_file(self._folder.name, repr(job))
        return json.loads(path.read_bytes()) if path.exists() else blank_record(job)

    def _update_baseline(self, path: str) -> None:
        if self.report.incomplete:
            self.closing_lines.append(f"The baseline {path} is unchanged, since the run did not finish.")
            return
        try:
            with updating(path) as baseline:
                for result in self.report.results():
                    backend, name = result["backend"], path_of(result)
                    causes, is_whole = self._causes[backend, name], result.get("stopped_by") != "time"
                    section = baseline.setdefault(backend, Section())
                    section.record(name, causes, other_cases(result), is_whole=is_whole)
        except (InvalidBaseline, OSError) as error:
            self.report.incomplete = True
            self.closing_lines.append(f"The baseline could not be updated: {error}")
            return
        self._baseline = baseline
        count = counted(sum(len(section.causes) for section in baseline.values()), "cause")
        self.closing_lines.append(f"The baseline {path} now holds {count}. Read it before you commit it.")

    def finish(self, *, completed: bool) -> None:
        """Collect what unfinished jobs had found, and write the reports and the baseline."""
        options = self.options
        left_behind = [json.loads(path.read_bytes()) for path in Path(self._folder.name).glob("[!.]*.json")]
        if left_behind or not completed:
            self.report.incomplete = True
        for record in left_behind:
            self.add(record)
            for failure in entry_of(record).get("failures", ()):
                saved = how_to_rerun(failure, options.failures_dir)
                self.closing_lines += ["", f"Found by an unfinished job: {failure['explanation']}", saved]
        if options.baseline and options.update_baseline:
            self._update_baseline(options.baseline)
        if any(self._baseline.get(backend, Section()).format_1 for backend in self.report.names):
            self.closing_lines.append(
                f"The baseline {options.baseline} has entries of format 1, which cannot tell whether a "
                "failure has grown worse, and hold only for the cases that their release drew. To upgrade "
                "them, run their properties with --update-baseline, and read the causes in the file."
            )
        write_reports(self.report, options)
