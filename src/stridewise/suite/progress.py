"""Estimates how much of a run is done, for the progress line of `stridewise run`."""

from collections.abc import Sequence
from ctypes import c_double

from stridewise.report.progress import ProgressState
from stridewise.suite.jobs import Job, SearchJob

# The work of a pinned job, which runs a few Cases, relative to all the searches of one family.
_PINNED_WEIGHT = 0.02


def _weight(job: Job) -> float:
    return job.share / job.shards if isinstance(job, SearchJob) else _PINNED_WEIGHT


class Progress:
    def __init__(self, jobs: Sequence[Job], *, counts_work: bool = True) -> None:
        """Track these jobs. With `counts_work=False`, meant for a time budget, the share done stays 0."""
        self._count, self._total = len(jobs), sum(map(_weight, jobs))
        self._counts_work = counts_work
        self._finished: list[Job] = []
        self._running: dict[Job, c_double] = {}

    def begin(self, job: Job, share_done: c_double) -> None:
        """Note that a job has started. Its process keeps `share_done` up to date, from 0 to 1."""
        share_done.value = 0
        self._running[job] = share_done

    def end(self, job: Job) -> None:
        del self._running[job]
        self._finished.append(job)

    def status(self) -> ProgressState:
        """Return the share of the work that is done, and the running jobs. Any thread may call this."""
        running = self._running.copy()
        done = sum(map(_weight, self._finished))
        done += sum(_weight(job) * min(share.value, 1) for job, share in running.items())
        names = ", ".join(dict.fromkeys(job.path for job in running))
        text = f"{len(self._finished)}/{self._count} jobs" + (f", now {names}" if names else "")
        return ProgressState(done / self._total if self._counts_work and self._total else 0, text)
