"""Runs the jobs of `stridewise run` on several processes, as xdist does for pytest, and shows progress."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, suppress
from ctypes import c_double
from multiprocessing.connection import Connection, wait

from stridewise.report.progress import ProgressState, progress_line
from stridewise.report.records import JobRecord
from stridewise.suite.jobs import Job, time_shares
from stridewise.suite.recording import abandoned
from stridewise.suite.run import Run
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
    """Estimate how much of a run is done. `running` gives each running job's share that is done."""
    done = sum(job.weight for job in finished) + sum(job.weight * share for job, share in running.items())
    names = ", ".join(dict.fromkeys(job.path for job in running))
    text = f"{len(finished)}/{len(jobs)} jobs" + (f", now {names}" if names else "")
    return ProgressState(done / (sum(job.weight for job in jobs) or 1), text)


def run_jobs(jobs: Sequence[Job], run: Run) -> Generator[tuple[Job, JobRecord], None, None]:
    """Yield each job with its record as soon as it is finished. Closing the generator ends the processes."""
    shares, pending, finished = time_shares(jobs, run.workers), deque(jobs), list[Job]()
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
        job, shares_done[index].value = pending.popleft(), 0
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
            yield job, record
