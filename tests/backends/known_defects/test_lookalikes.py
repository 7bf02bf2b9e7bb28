"""The known defects excuse no new bug in the code that they touch. This runs only with --backend."""

from contextlib import closing

import pytest

from benchmarks.detection.excused_bugs import NEW, try_bug
from benchmarks.detection.regressions.lookalikes import LOOKALIKES
from benchmarks.detection.regressions.race import FaultyWorker
from stridewise.backends.registry import load_backend

# The cheap ones. `python -m benchmarks excused_bugs` plants all.
NEAR = {
    "torch": ("A160", "A161"),
    "tvm-cuda": ("C2", "C59"),
    "xla": ("A1", "A35", "A90", "A91", "L42"),
    "onnxruntime": ("A332", "A341", "L153"),
}


def pytest_generate_tests(metafunc):
    metafunc.parametrize("chosen", sorted(NEAR.keys() & set(metafunc.config.getoption("backend") or ())))


def test_planted_bug_is_new(chosen):
    bugs = [bug for bug in LOOKALIKES if bug.backend == chosen and bug.near in NEAR[chosen]]
    assert {bug.near for bug in bugs} == set(NEAR[chosen])
    with closing(FaultyWorker(load_backend(chosen))) as worker:
        if reasons := [reason for bug in bugs if (reason := worker.misfit(bug.fault))]:
            pytest.skip(f"the bugs are written for another version: {reasons[0]}")
        for bug in bugs:
            result, reason = try_bug(worker, bug)
            assert result == NEW, f"{bug.what}: {reason}"
