"""Measures how long the search of one property takes to meet a known defect.

    python -m benchmarks rediscovery A1 A2

It has seed 0 and no example database, and the pinned cases only vouch for the cures. Times are the CPU time
of all its processes, from start-up until a failure is put down to the defect. One that no entry explains
is shrunk, printed and saved, and the search goes on. It exits with 1 if a defect is not met in 15 minutes.
"""

import math
import sys
from collections import defaultdict
from contextlib import closing

from benchmarks.cpu_time import cpu_seconds
from stridewise.backends.catalogue import defects_of
from stridewise.engine.drawing import draw_lot, lot_seed
from stridewise.engine.referee import Referee
from stridewise.engine.search import Search, SearchPlan
from stridewise.report.failures.saving import FAILURES_DIR, FailureLog
from stridewise.strategies.properties import PROPERTIES
from stridewise.suite.runner import new_worker

LIMIT_SECONDS = 900
WHERE = {
    "A1": ("torch-aot-eager", "aliasing/programs"),
    "A2": ("torch-inductor", "aliasing/sequences"),
    "A3": ("torch-aot-eager", "aliasing/shared_inputs"),
    "A4": ("torch-aot-eager", "aliasing/shared_inputs"),
    "A226": ("xla", "aliasing/programs"),
    "A6": ("tvm-torch", "aliasing/programs"),
    "A7": ("tvm-torch-cuda", "aliasing/programs"),
    "A41": ("torch-inductor", "aliasing/written_copies"),
    "A85": ("torch-aot-eager", "aliasing/odd_views"),
    "A86": ("torch-aot-eager", "aliasing/mixed_dtypes"),
    "A200": ("torch-inductor", "aliasing/indexed"),
    "A201": ("torch-inductor", "aliasing/written_copies"),
    "A202": ("torch-inductor", "aliasing/indexed"),
    "A205": ("torch-inductor", "aliasing/odd_views"),  # on torch 2.14.1
    "A212": ("torch-aot-eager", "aliasing/gradients"),
    "A283": ("tvm-torch", "layout/rearrangements"),
    "A300": ("tvm-cuda", "layout/schedules"),
    "A460": ("torch-inductor-cuda", "aliasing/grids"),
    "A461": ("torch-inductor-cuda", "aliasing/atomics"),
    "A161": ("torch-inductor", "aliasing/parallel"),
    "A400": ("torch-inductor", "aliasing/warm_cache"),
    "A401": ("torch-inductor", "aliasing/warm_cache"),
    "A402": ("torch-inductor", "aliasing/successive_calls"),
    "A420": ("torch-inductor", "aliasing/custom_operators"),
    "A424": ("torch-inductor", "aliasing/reduced_writes"),
    "C1": ("tvm-cuda", "conv_transpose/forward"),
    "C4": ("xla", "conv_transpose/forward"),
    "C110": ("torch", "conv_transpose/half_cancelling"),
    "C160": ("onnxruntime", "conv_transpose/forward"),
    "C500": ("onnxruntime", "layout/lists_of_one"),
    "L2": ("xla", "layout/memory_formats"),
    "L40": ("xla", "layout/shuffles"),
    "L94": ("torch-inductor", "layout/rearrangements"),
    "L421": ("torch-inductor", "layout/pool_gradients"),
    "L422": ("torch-inductor", "aliasing/reduced_views"),
    "L423": ("torch-inductor", "layout/heads"),
    "L540": ("tvm-torch", "layout/pools"),
    "W1": ("tvm-torch", "windows/fold"),
}


def drawn_cases(path: str, backend):
    """Yield the Cases of the property's default run, and then those that a longer run would draw."""
    (prop,) = (prop for prop in PROPERTIES if f"{prop.family}/{prop.name}" == path)
    strategy = prop.strategy(backend.dtypes, backend.variants)
    for number in range(sys.maxsize):
        yield from draw_lot(strategy, lot_seed(0, path, number))[1 if number else 0 :]


def rediscover(name: str, path: str, wanted: set[str]) -> set[str]:
    """Print a row for each of the defects as it is met, and give those that were not."""
    start, missing = cpu_seconds(), set(wanted)
    with closing(new_worker(name)) as worker:
        log = FailureLog(worker, FAILURES_DIR)
        plan = SearchPlan(path, math.inf, shrink_seconds=20, max_failures=100)
        search = Search(Referee.of(worker, defects_of(worker.backend)), plan)
        for count, case in enumerate(drawn_cases(path, worker.backend), 1):
            decision = search.try_case(case)
            seconds = cpu_seconds() - start
            for found in sorted(missing.intersection(decision.attribution.ids)):
                print(f"| {found} | `{name}` | `{path}` | {count} | {seconds:.0f} s |", flush=True)
                missing.remove(found)
            if decision.failed:
                log.note(search.findings.failures)
            if not missing or seconds > LIMIT_SECONDS:
                break
    for failure in search.findings.failures:
        print(f"A new failure: {failure.verdict}\n{failure.case}\n", file=sys.stderr)
    return missing


def main() -> int:
    searches = defaultdict(set)
    for defect_id in sys.argv[1:] or WHERE:
        searches[WHERE[defect_id]].add(defect_id)
    missing = [defect_id for where, wanted in searches.items() for defect_id in rediscover(*where, wanted)]
    if missing:
        print(f"NOT found: {', '.join(missing)}")
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
