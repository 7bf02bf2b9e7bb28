"""Measures the share of MetaSchedule's candidate schedules that the emulator can run.

    python -m benchmarks metaschedule_candidates [--candidates 40]

They are those that each family's property `schedules` draws, for sm_80 and without tensor cores. One counts
as run unless it meets a limit of the emulator. It exits with 1 if under 95% run, or one fails in a new way.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import count, islice

from stridewise.backends.catalogue import defects_of
from stridewise.case import Case
from stridewise.engine.drawing import draw_lot
from stridewise.engine.referee import Decision, Referee
from stridewise.engine.verdict import ADAPTER_LIMIT, Outcome
from stridewise.strategies.properties import PROPERTIES, Property
from stridewise.suite.runner import new_worker


def candidates(prop: Property, dtypes) -> Iterator[Case]:
    strategy = prop.strategy(dtypes, {})
    for seed in count():
        yield from (case for case in draw_lot(strategy, seed)[1:] if "candidate" in case.options)


def described(decision: Decision) -> str:
    if decision.verdict.symptom == ADAPTER_LIMIT:
        return ADAPTER_LIMIT
    if decision.failed:
        print(f"{decision.verdict}\n{decision.case}\n", file=sys.stderr)
        return "new failure"
    return f"known ({', '.join(decision.attribution.ids)})" if decision.verdict.failed else "pass"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=40, help="for each family")
    wanted, total = parser.parse_args().candidates, Counter()
    with closing(new_worker("tvm-cuda", emulate=True)) as worker:
        referee = Referee.of(worker, defects_of(worker.backend))
        for prop in (prop for prop in PROPERTIES if prop.name == "schedules"):
            decisions = map(referee.run, candidates(prop, worker.backend.dtypes))
            scheduled = (decision for decision in decisions if decision.outcome is not Outcome.UNSUPPORTED)
            counts = Counter(map(described, islice(scheduled, wanted)))
            print(f"{prop.family}: {dict(counts)}", flush=True)
            total += counts
    share = 1 - total[ADAPTER_LIMIT] / total.total()
    print(f"{total.total()} candidates: {total['pass']} match, and {share:.1%} meet no limit of the emulator")
    return 0 if share >= 0.95 and not total["new failure"] else 1


if __name__ == "__main__":
    sys.exit(main())
