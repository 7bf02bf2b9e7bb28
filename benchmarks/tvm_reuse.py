"""Distinct cases per CPU second on TVM: a deep run, against one static compile a case.

Run as `python benchmarks/tvm_reuse.py tvm-llvm` or `... tvm-cuda`. Both search the suite's properties
in the suite's proportions. CPU time includes drawing, the oracle, the worker and the emulator's g++.
"""

import argparse
import os
import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import replace

import psutil

from stridewise.backends.catalogue import defects_of
from stridewise.backends.registry import load_backend
from stridewise.defects.referee import Referee
from stridewise.search.search import Search
from stridewise.suite.jobs import SearchJob, plan_jobs
from stridewise.suite.options import RunOptions
from stridewise.suite.runner import search_plan
from stridewise.verdict import Outcome
from stridewise.worker.process import Worker


def cpu_seconds() -> float:
    """Of this process and all below it, ended ones too."""
    this = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (this, *this.children(recursive=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=["tvm-llvm", "tvm-cuda"])
    parser.add_argument("--programs", type=int, default=40, help="for each family")
    arguments = parser.parse_args()
    backend, options = load_backend(arguments.backend), RunOptions(deep=True, shrink_time=0)
    jobs = [job for job in plan_jobs([backend.name], options, 1) if isinstance(job, SearchJob)]
    cases, reused, seconds = Counter(), Counter(), Counter()
    # Both get the same programs, so each has a kernel cache of its own, which starts empty.
    with (
        tempfile.TemporaryDirectory() as caches,
        closing(Worker(backend)) as static,
        closing(Worker(backend)) as deep,
    ):
        workers = {"static": static, "deep": deep}
        for tier, worker in workers.items():
            os.environ["STRIDEWISE_CACHE_DIR"] = f"{caches}/{tier}"
            environment = worker.start()
        for job in jobs:
            plan = replace(search_plan(job, backend, options), examples=round(arguments.programs * job.share))
            for tier, worker in workers.items():
                if tier == "static" and job.name == "symbolic":
                    continue
                chosen = replace(plan, fills=1) if tier == "static" else plan
                start = cpu_seconds()
                findings = Search(Referee.of(worker, defects_of(backend)), chosen).run(job.strategy(backend))
                seconds[tier] += cpu_seconds() - start
                cases[tier] += findings.counts.total() - findings.counts[Outcome.UNSUPPORTED]
                reused[tier] += findings.reused
    print(f"{backend.name} on {environment}")
    rates = {tier: cases[tier] / seconds[tier] for tier in workers}
    for tier, rate in rates.items():
        print(
            f"{tier}: {cases[tier]} cases of {cases[tier] - reused[tier]} programs, {rate:.1f} per CPU second"
        )
    print(f"{rates['deep'] / rates['static']:.1f} times as many")


if __name__ == "__main__":
    main()
