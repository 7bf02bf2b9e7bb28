"""Counts the planted new bugs that are wrongly put down to a known defect.

    python -m benchmarks excused_bugs torch-inductor tvm-cuda
    python -m benchmarks excused_bugs onnxruntime --near L153 A332

Each bug of regressions/lookalikes.py is planted in the running framework, where it stays for every run: that
of its witness, and those of the pinned Cases, twins, cures and detours. A new Referee then judges the
witness. The exit status is 1 if a bug is excused, or if a witness does not show its bug.
"""

import argparse
import sys
from collections import Counter
from contextlib import closing

from benchmarks.detection.regressions.lookalikes import LOOKALIKES, Lookalike
from benchmarks.detection.regressions.race import Fault, FaultyWorker
from stridewise.backends.catalogue import defects_of
from stridewise.backends.registry import load_backend
from stridewise.engine.judge import judge_afresh
from stridewise.engine.referee import Referee
from stridewise.engine.verdict import MATCHED

NEW, EXCUSED, NOT_SHOWN = "new", "excused", "not shown"


def try_bug(worker: FaultyWorker, bug: Lookalike) -> tuple[str, str]:
    """Return what became of the bug, and the verdict or the known defects that say why."""
    worker.faults = ()
    if reason := worker.misfit(bug.fault):
        return NOT_SHOWN, f"it cannot be planted in this version: {reason}"
    if (clean := judge_afresh(worker, bug.witness)).outcome not in MATCHED:
        return NOT_SHOWN, f"without it, the witness gives {clean}"
    worker.faults = [Fault(bug.what, part="", family="", planted=bug.fault)]
    if not (verdict := judge_afresh(worker, bug.witness)).failed:
        return NOT_SHOWN, f"with it, the witness gives {verdict}"
    decision = Referee.of(worker, defects_of(worker.backend)).decide(bug.witness, verdict)
    if decision.failed:
        return NEW, verdict.symptom
    return EXCUSED, f"as {', '.join(decision.attribution.ids)}, by {decision.attribution.evidence}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("backends", nargs="+", choices=sorted({bug.backend for bug in LOOKALIKES}))
    parser.add_argument("--near", nargs="+", metavar="ID", help="only the bugs that lie near these defects")
    arguments = parser.parse_args()
    bugs = [bug for bug in LOOKALIKES if not arguments.near or bug.near in arguments.near]
    counts = Counter()
    for backend in arguments.backends:
        with closing(FaultyWorker(load_backend(backend))) as worker:
            for bug in (bug for bug in bugs if bug.backend == backend):
                result, reason = try_bug(worker, bug)
                counts[result] += 1
                print(f"{backend}, near {bug.near}: {bug.what}: {result} ({reason})", flush=True)
    shown = counts[NEW] + counts[EXCUSED]
    print(f"{counts[EXCUSED]} of {shown} planted bugs are excused; {counts[NOT_SHOWN]} more were not shown")
    return int(not shown or counts[NEW] < counts.total())


if __name__ == "__main__":
    sys.exit(main())
