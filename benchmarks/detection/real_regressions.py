"""Measures how soon a default run catches regressions in the real compilers.

    python -m benchmarks real_regressions --cures torch-inductor

All of a family's regressions are planted at once, and the cures of the known defects are on. A time is the
CPU time of all processes from the start of that family's search, without the runs that tell the faults apart.
A regression that only another family would have caught counts as missed. A Case that fails without
any of them is saved in the failures folder.
"""

import argparse
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from benchmarks.cpu_time import cpu_seconds
from benchmarks.detection.regressions import REGRESSIONS
from benchmarks.detection.regressions.race import Fault, FaultyWorker, RaceSearch
from stridewise.backends.catalogue import defects_of
from stridewise.backends.registry import load_backend
from stridewise.engine.referee import Referee
from stridewise.report.failures.saving import FAILURES_DIR, FailureLog
from stridewise.suite.jobs import SearchJob, plan_jobs
from stridewise.suite.options import RunOptions
from stridewise.suite.runner import search_plan


class Clock:
    def __init__(self) -> None:
        self._start = cpu_seconds()

    def seconds(self) -> float:
        return cpu_seconds() - self._start

    @contextmanager
    def paused(self) -> Iterator[None]:
        before = cpu_seconds()
        yield
        self._start += cpu_seconds() - before


def faults_of(referee: Referee, with_cures: bool) -> list[Fault]:
    """Return the backend's planted regressions, and with `with_cures` its known defects as faults too.

    A defect counts on the first backend that its entry lists, unless it comes and goes.
    """
    name = referee.executor.backend.name
    faults = [Fault(r.id, r.part, r.family, planted=r) for r in REGRESSIONS if r.backend == name]
    for defect in referee.cured if with_cures else ():
        if defect.backends[0] == name and not defect.hardware_dependent:
            faults.append(Fault(defect.id, f"cures of {name}", defect.family, uncured=defect))
    return faults


def race(referee: Referee, faults: list[Fault], seed: int) -> dict[Fault, float]:
    """Search one family with all these faults present, and return the seconds until each is caught."""
    worker, options, clock, times = referee.executor, RunOptions(seed=seed), Clock(), {}
    worker.faults = faults
    for job in plan_jobs([worker.backend.name], options, 1):
        if isinstance(job, SearchJob) and job.family == faults[0].family and worker.faults:
            plan = search_plan(job, worker.backend, options)
            search = RaceSearch(referee, plan, lambda f: times.setdefault(f, clock.seconds()), clock.paused)
            search.run(job.strategy(worker.backend))
            FailureLog(worker, FAILURES_DIR).note(search.unexplained)
    return times


def measure(name: str, seeds: range, with_cures: bool) -> dict[Fault, list[float]]:
    with closing(FaultyWorker(load_backend(name))) as worker:
        defects = defects_of(worker.backend)
        cured = tuple(defect for defect in defects if defect.cure and not worker.misfit(defect.cure))
        referee = replace(Referee.of(worker, defects), cured=cured)
        by_family, seconds = defaultdict(list), defaultdict(list)
        for fault in faults_of(referee, with_cures):
            by_family[fault.family].append(fault)
        for seed in seeds:
            for faults in by_family.values():
                times = race(referee, faults, seed)
                for fault in faults:
                    seconds[fault].append(times.get(fault, math.inf))
                    print(
                        f"seed {seed}: {fault.name}: {seconds[fault][-1]:.0f} s", file=sys.stderr, flush=True
                    )
    return seconds


def print_row(name: str, times: list[float]) -> None:
    median = statistics.median(times)
    typical = f"{median:.0f} s" if math.isfinite(median) else "missed"
    print(f"| {name} | {sum(map(math.isfinite, times))} of {len(times)} | {typical} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=list(dict.fromkeys(r.backend for r in REGRESSIONS)))
    parser.add_argument("--cures", action="store_true", help="also take off each cure")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds, by_part = range(options.first_seed, options.first_seed + options.seeds), defaultdict(list)
    print("| fault | runs that caught it | median |\n|---|---|---|")
    for name in options.backends:
        for fault, times in measure(name, seeds, options.cures).items():
            print_row(fault.name, times)
            by_part[fault.part] += times
    for part, times in by_part.items():
        print_row(f"all in {part}", times)


if __name__ == "__main__":
    main()
