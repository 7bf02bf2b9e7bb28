"""How long the search takes to find and shrink a defect that is not excused.

    python benchmarks/rediscovery.py A1 A2

No example database is used, and the pinned cases only vouch for the cures. The other defects stay
excused, so that no time goes into shrinking them.
A failure that no entry explains is shrunk and printed, and the search goes on. One
process works at a time, so wall time is an upper limit on CPU time.
"""

import math
import sys
import time
from contextlib import closing
from dataclasses import replace

from stridewise.backends.catalogue import defects_of
from stridewise.backends.registry import load_backend
from stridewise.defects.referee import Referee
from stridewise.search.findings import Findings
from stridewise.search.search import Plan, Search
from stridewise.shrink.shrinker import Failure
from stridewise.strategies.properties import PROPERTIES
from stridewise.worker.process import Worker

LIMIT_SECONDS = 900
WHERE = {
    "A1": ("torch-aot-eager", "aliasing/programs"),
    "A2": ("torch-inductor", "aliasing/programs"),
    "A3": ("torch-aot-eager", "aliasing/shared_inputs"),
    "A4": ("torch-aot-eager", "aliasing/shared_inputs"),
    "A5": ("xla", "aliasing/programs"),
    "A6": ("tvm-torch", "aliasing/programs"),
    "A7": ("tvm-torch-cuda", "aliasing/programs"),
    "L2": ("xla", "layout/memory_formats"),
    "W1": ("tvm-torch", "windows/fold"),
    "C1": ("tvm-cuda", "conv_transpose/forward"),
    "C4": ("xla", "conv_transpose/forward"),
}


def rediscover(defect_id: str) -> None:
    name, path = WHERE[defect_id]
    (prop,) = (prop for prop in PROPERTIES if f"{prop.family}/{prop.name}" == path)
    backend = load_backend(name)

    def is_wanted(failure: Failure) -> bool:
        return defect_id in failure.attribution.ids

    def stop_if_found(findings: Findings) -> None:
        if any(map(is_wanted, findings.failures)):
            search.stop = -math.inf

    start = time.monotonic()
    with closing(Worker(backend)) as worker:
        plan = Plan(path, math.inf, seconds=LIMIT_SECONDS, shrink_seconds=45, max_failures=100)
        referee = Referee.of(worker, defects_of(backend))
        search = Search(replace(referee, excuses=lambda defect: defect.id != defect_id), plan, stop_if_found)
        findings = search.run(prop.strategy(backend.dtypes, backend.variants))
    seconds = time.monotonic() - start
    result = "found" if any(map(is_wanted, findings.failures)) else "NOT found"
    print(f"{defect_id} on {name}, {findings.counts.total()} cases, {seconds:.0f} s: {result}", flush=True)
    for failure in findings.failures:
        label = defect_id if is_wanted(failure) else "ANOTHER failure"
        extent = "fully" if failure.minimal else "partly"
        print(f"{label}, {extent} shrunk:\n{failure.verdict}\n{failure.case}\n", flush=True)


if __name__ == "__main__":
    for defect_id in sys.argv[1:] or WHERE:
        rediscover(defect_id)
