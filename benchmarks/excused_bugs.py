"""How often the known defects would excuse a new bug.

    python benchmarks/excused_bugs.py torch-inductor --programs=60

It draws programs, keeps those that the backend gets right, and makes one element of their result wrong. The
fault stays whatever cure is on, as a new bug's would. It is tied to that one Case, so any detour escapes it:
for detours this is the worst case.
"""

import argparse
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import count, islice

from stridewise.backends import Observation
from stridewise.backends.catalogue import defects_of
from stridewise.backends.registry import load_backend
from stridewise.case import Case
from stridewise.defects.referee import Referee
from stridewise.judging.judge import judge
from stridewise.search.drawing import batch_seed, draw_batch
from stridewise.suite.jobs import SearchJob, plan_jobs
from stridewise.suite.options import RunOptions
from stridewise.verdict import MATCHED
from stridewise.worker.process import Worker


def spoil(observed: Observation, case: Case) -> None:
    """Change one element of one output or final buffer, the same one each time."""
    chooser = random.Random(case.digest)
    if tensors := [array for array in (*observed.outputs, *observed.buffers) if array.size]:
        array = chooser.choice(tensors)
        position = chooser.randrange(array.size)
        array.flat[position] = 0 if array.flat[position] else 1


class PlantingWorker(Worker):
    victim: Case | None = None

    def execute_ahead(self, cases, patches=()):
        results = super().execute_ahead(cases, patches)
        for case, result in zip(cases, results, strict=False):
            if case == self.victim and isinstance(result, Observation):
                spoil(result, case)
        return results


def drawn(job: SearchJob, worker: Worker, seed: int) -> Iterator[Case]:
    strategy = job.strategy(worker.backend)
    for number in count():
        yield from draw_batch(strategy, batch_seed(seed, job.path, number))[1:]


def measure(name: str, programs: int, seed: int) -> None:
    planted, excused, excuses = Counter(), Counter(), Counter()
    jobs = [job for job in plan_jobs([name], RunOptions(), 1) if isinstance(job, SearchJob)]
    with closing(PlantingWorker(load_backend(name))) as worker:
        referee = Referee.of(worker, defects_of(worker.backend))
        for job in (job for job in jobs if job.name != "invalid"):
            # The other families have few defects with wrong results, and get a third of the programs.
            share = job.share if job.family == "aliasing" else job.share / 3
            for case in islice(drawn(job, worker, seed), round(programs * share)):
                if judge(worker, case).outcome not in MATCHED:
                    continue
                worker.victim = case
                verdict = judge(worker, case)
                if verdict.failed:  # the change can be within the bound for rounding
                    known = referee.attribute(case, verdict).ids
                    planted[job.family] += 1
                    excused[job.family] += bool(known)
                    excuses.update(known)
                worker.victim = None
    families = ", ".join(f"{family} {excused[family]}/{planted[family]}" for family in planted)
    share = excused.total() / planted.total()
    print(
        f"{name}: {excused.total()} of {planted.total()} excused ({share:.1%})",
        families,
        dict(excuses),
        sep="; ",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="+")
    parser.add_argument("--programs", type=int, default=100, help="aliasing programs to draw")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    for backend in arguments.backends:
        measure(backend, arguments.programs, arguments.seed)
