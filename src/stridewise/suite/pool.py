"""Runs the jobs of `stridewise run` on several processes. Under pytest, xdist does this instead."""

import contextlib
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Generator, Sequence
from ctypes import c_double
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from stridewise.report.records import JobRecord
from stridewise.suite.jobs import Job, time_slices
from stridewise.suite.progress import Progress
from stridewise.suite.run import Run
from stridewise.suite.runner import Assignment, Runner, abandoned, blank_record, example_database

_CONTEXT = multiprocessing.get_context("spawn")
_PROGRESS_SECONDS = 0.5


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _publish_progress(runner: Runner, share_done: c_double) -> None:
    while True:
        search = runner.search
        share_done.value = (
            search.programs_run / search.plan.examples if search and search.plan.examples else 0
        )
        time.sleep(_PROGRESS_SECONDS)


def _serve(connection: Connection, assignment: Assignment, share_done: c_double) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent ends this process
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    runner = Runner(assignment, example_database() if assignment.options.deep else None)
    threading.Thread(target=_publish_progress, args=(runner, share_done), daemon=True).start()
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            connection.send(runner.run(*connection.recv()))


def run_jobs(
    jobs: Sequence[Job], run: Run, progress: Progress
) -> Generator[tuple[Job, JobRecord], None, None]:
    """Yield each job with its record as soon as it is finished. Closing the generator ends the processes."""
    slices, pending = time_slices(jobs, run.options, run.workers), deque(jobs)
    running: dict[Connection, tuple[Job, int]] = {}
    processes: list[BaseProcess] = []
    shares_done = [_CONTEXT.RawValue(c_double) for _ in range(run.workers)]

    def start_process(index: int) -> Connection:
        near_end, far_end = _CONTEXT.Pipe()
        arguments = (far_end, run.assignment(index), shares_done[index])
        process = _CONTEXT.Process(target=_serve, args=arguments, daemon=True)
        process.start()
        processes.append(process)
        far_end.close()
        return near_end

    def hand_out(connection: Connection, index: int) -> None:
        job = pending.popleft()
        running[connection] = (job, index)
        progress.begin(job, shares_done[index])
        with contextlib.suppress(OSError):  # if the process is dead, waiting for its answer finds out
            connection.send((job, slices[job]))

    try:
        for index in range(min(run.workers, len(jobs))):
            hand_out(start_process(index), index)
        while running:
            ready = wait(list(running))
            for connection in [connection for connection in running if connection in ready]:
                job, index = running.pop(connection)
                try:
                    record = connection.recv()
                except (EOFError, OSError):
                    found = run.unfinished(repr(job)) or blank_record(job)
                    record = abandoned(found, f"{job.path} did not finish: its process died")
                    connection.close()
                progress.end(job)
                if pending:
                    hand_out(start_process(index) if connection.closed else connection, index)
                yield job, record
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.join()
