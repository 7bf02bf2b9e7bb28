"""Runs 100,000 Cases that round on eager PyTorch, to see whether rounding is taken for a failure."""

import sys
from collections import Counter
from contextlib import closing

from stridewise.backends.catalogue import defects_of
from stridewise.backends.registry import load_backend
from stridewise.case.dtypes import FLOATS
from stridewise.engine.referee import Referee
from stridewise.engine.search import Search, SearchPlan
from stridewise.engine.worker.process import Worker
from stridewise.report.failures.explanation import explain
from stridewise.strategies.properties import PROPERTIES

NAMES = ("forward", "gradients", "fold", "chains")
PROGRAMS, FILLS = 4400, 5

if __name__ == "__main__":
    totals: Counter[str] = Counter()
    failed = False
    with closing(Worker(load_backend("torch"))) as worker:
        for prop in (prop for prop in PROPERTIES if prop.name in NAMES):
            name = f"{prop.family}/{prop.name}"
            plan = SearchPlan(name, PROGRAMS, seed=1, fills=FILLS, max_failures=5, shrink_seconds=10)
            findings = Search(Referee.of(worker, defects_of(worker.backend)), plan).run(
                prop.strategy(FLOATS, {})
            )
            totals.update({str(outcome): count for outcome, count in findings.counts.items()})
            failed |= bool(findings.failures)
            print(
                name,
                dict(findings.known),
                *map(explain, findings.failures),
                dict(totals),
                sep="\n",
                flush=True,
            )
    sys.exit(failed)
