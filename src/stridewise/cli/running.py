"""Implements `stridewise run`, which runs the suite without pytest."""

import argparse
import textwrap
from collections.abc import Sequence
from contextlib import closing

from stridewise.cli.statuses import FAILURE, INTERNAL_ERROR, OK
from stridewise.report.progress import print_above
from stridewise.report.records import JobRecord, status_of
from stridewise.report.terminal import summary_lines
from stridewise.suite.jobs import Job, plan_jobs, selected_jobs
from stridewise.suite.options import RunOptions
from stridewise.suite.pool import run_jobs
from stridewise.suite.run import Run, chosen_backends, complaints


def _in_brief(record: JobRecord) -> str:
    if "pinned" in record:
        return status_of(record["pinned"])
    counts = record["result"].get("counts", {})
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count) or "no case"


def _jobs(run: Run, names: Sequence[str], only: Sequence[str] | None) -> list[Job]:
    jobs = plan_jobs(names, run.options, run.workers)
    return selected_jobs(jobs, only) if only else jobs


def run_suite(arguments: argparse.Namespace) -> int:
    options = RunOptions.parsed(arguments, arguments.seed, arguments.deep)
    names = chosen_backends(arguments.backend)
    with closing(Run(options, arguments.workers)) as run:
        _jobs(run, names, arguments.only)  # refuse a bad --only before the last report is overwritten
        run.begin(names)
        print(*run.header, sep="\n", flush=True)
        jobs, completed = _jobs(run, names, arguments.only), False  # the device may allow fewer workers
        try:
            with closing(run_jobs(jobs, run)) as finished:
                for number, (job, record) in enumerate(finished, 1):
                    run.add(record)
                    print_above(f"[{number}/{len(jobs)}] {job.label} {job.path}: {_in_brief(record)}")
                    for text in complaints(record, job.backend, options, run.shown):
                        print_above(f"\n{textwrap.indent(text, '    ')}\n")
            completed = True
        finally:
            run.finish(completed=completed)
            print("", *summary_lines(run.report, run.closing_lines, verbose=arguments.verbose), sep="\n")
    print(f"{'FAILED' if run.report.failed else 'passed'} in {run.seconds:.0f} s")
    if run.report.incomplete:
        return INTERNAL_ERROR
    return FAILURE if run.report.failed else OK
