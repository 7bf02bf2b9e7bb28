"""Runs jobs on several processes, without pytest."""

import multiprocessing
import signal
import time
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait

from stridewise.report.records import Record
from stridewise.suite.jobs import Job, time_slices
from stridewise.suite.options import RunOptions
from stridewise.suite.runner import Runner, example_database


class JobFailed(Exception):
    """Stridewise itself, or a user's predicate, raised."""


def _serve(connection: Connection, options: RunOptions, started: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us, and our worker ends with us
    runner = Runner(options, time.time() - started, example_database() if options.deep else None)
    try:
        while True:
            connection.send(runner.run(*connection.recv()))
    except (EOFError, BrokenPipeError):
        pass
    except Exception:
        connection.send(traceback.format_exc())


def run_jobs(
    jobs: Sequence[Job], options: RunOptions, workers: int, started: float
) -> Iterator[tuple[Job, Record]]:
    """Records as they are finished. `started` is the time.time() from which the budget counts."""
    context = multiprocessing.get_context("spawn")
    slices, pending = time_slices(jobs, options, workers), deque(jobs)
    running: dict[Connection, Job] = {}
    processes = []

    def hand_out(connection: Connection) -> None:
        if pending:
            job = running[connection] = pending.popleft()
            connection.send((job, slices[job]))

    try:
        for _ in range(min(workers, len(jobs))):
            near_end, far_end = context.Pipe()
            processes.append(context.Process(target=_serve, args=(far_end, options, started), daemon=True))
            processes[-1].start()
            far_end.close()
            hand_out(near_end)
        while running:
            ready = wait(list(running))
            for connection in [c for c in running if c in ready]:
                job = running.pop(connection)
                try:
                    record = connection.recv()
                except (EOFError, OSError):
                    record = "its process died"
                if isinstance(record, str):
                    raise JobFailed(f"{job}: {record}")
                hand_out(connection)
                yield job, record
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.join()
