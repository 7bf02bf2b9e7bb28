"""Implements `stridewise run`, which runs the suite's jobs on several processes, without pytest."""

import argparse
import multiprocessing
import os
import signal
import textwrap
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from ctypes import c_double
from multiprocessing.connection import Connection, wait

from stridewise.cli.statuses import FAILURE, INTERNAL_ERROR, OK
from stridewise.report.progress import ProgressState, print_above, progress_line
from stridewise.report.records import JobRecord, status_of
from stridewise.report.terminal import summary_lines
from stridewise.suite.jobs import Job, plan_jobs, selected_jobs, time_shares
from stridewise.suite.options import RunOptions
from stridewise.suite.recording import abandoned
from stridewise.suite.run import Run, chosen_backends, complaints
from stridewise.suite.runner import Assignment, Runner

_CONTEXT = multiprocessing.get_context("spawn")


def _serve(connection: Connection, assignment: Assignment, share_done: c_double) -> None:
    """Run the jobs that arrive on the connection, and keep `share_done` up to date for the running job."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent ends this process
    runner, parent = Runner(assignment), multiprocessing.parent_process()

    def publish_until_orphaned() -> None:
        while parent and parent.is_alive():
            search = runner.search
            share_done.value = min(search.programs_run / max(search.plan.examples, 1), 1) if search else 0
            parent.join(0.5)
        os._exit(1)

    threading.Thread(target=publish_until_orphaned, daemon=True).start()
    with suppress(EOFError, BrokenPipeError):
        while True:
            connection.send(runner.run(*connection.recv()))


def progress_of(jobs: Sequence[Job], finished: Sequence[Job], running: Mapping[Job, float]) -> ProgressState:
    """Return the fraction of the run that is done, and a label. `running` says how far each job has got."""
    done = sum(job.weight for job in finished) + sum(job.weight * share for job, share in running.items())
    names = ", ".join(dict.fromkeys(job.path for job in running))
    text = f"{len(finished)}/{len(jobs)} jobs" + (f", now {names}" if names else "")
    return ProgressState(done / (sum(job.weight for job in jobs) or 1), text)


def _in_brief(record: JobRecord) -> str:
    if "pinned" in record:
        return status_of(record["pinned"])
    counts = record["result"].get("counts", {})
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count) or "no case"


def _run_jobs(jobs: Sequence[Job], run: Run) -> None:
    """Run the jobs, and add and print each result as it arrives. No process outlives this function."""
    shares, pending = time_shares(jobs, run.workers), deque(jobs)
    finished: list[Job] = []
    running: dict[Connection, tuple[Job, int]] = {}  # the job of each process, and the number of its worker
    shares_done = [_CONTEXT.RawValue(c_double) for _ in range(run.workers)]
    budget = run.options.time_budget

    def status() -> ProgressState:
        state = progress_of(jobs, finished, {job: shares_done[n].value for job, n in running.copy().values()})
        return state._replace(done=0) if budget and not run.options.max_examples else state

    def start_process(index: int) -> Connection:
        near_end, far_end = _CONTEXT.Pipe()
        arguments = (far_end, run.assignment(index), shares_done[index])
        process = _CONTEXT.Process(target=_serve, args=arguments, daemon=True)
        process.start()
        stack.callback(process.join)
        stack.callback(process.kill)
        far_end.close()
        return near_end

    def hand_out(connection: Connection, index: int) -> None:
        job = pending.popleft()
        shares_done[index].value = 0
        running[connection] = (job, index)
        with suppress(OSError):  # if the process is dead, waiting for its answer finds out
            connection.send((job, shares[job]))

    with progress_line("stridewise", status, budget and max(budget - run.seconds, 1)), ExitStack() as stack:
        for index in range(min(run.workers, len(jobs))):
            hand_out(start_process(index), index)
        while running:
            ready = wait(list(running))
            connection = next(each for each in running if each in ready)
            job, index = running.pop(connection)
            try:
                record = connection.recv()
            except (EOFError, OSError):
                record = abandoned(run.last_record(job), f"{job.path} did not finish: its process died")
                connection.close()
            finished.append(job)
            if pending:
                hand_out(start_process(index) if connection.closed else connection, index)
            run.add(record)
            print_above(f"[{len(finished)}/{len(jobs)}] {job.label} {job.path}: {_in_brief(record)}")
            for text in complaints(record, job.backend, run.options, run.shown):
                print_above(f"\n{textwrap.indent(text, '    ')}\n")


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
        completed = False
        try:
            _run_jobs(_jobs(run, names, arguments.only), run)  # the device may now allow fewer workers
            completed = True
        finally:
            run.finish(completed=completed)
            print("", *summary_lines(run.report, run.closing_lines, verbose=arguments.verbose), sep="\n")
    print(f"{'FAILED' if run.report.failed else 'passed'} in {run.seconds:.0f} s")
    if run.report.incomplete:
        return INTERNAL_ERROR
    return FAILURE if run.report.failed else OK
