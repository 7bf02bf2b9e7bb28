"""Each regression of the benchmark is real. This runs only when --backend names its backend."""

from contextlib import closing

import pytest

from benchmarks.detection.regressions import REGRESSIONS
from stridewise.backends.registry import load_backend
from stridewise.engine.judge import judge
from stridewise.engine.worker.process import Worker


def pytest_generate_tests(metafunc):
    if "chosen" in metafunc.fixturenames:
        names = {regression.backend for regression in REGRESSIONS}
        metafunc.parametrize("chosen", sorted(names.intersection(metafunc.config.getoption("backend") or ())))


def test_regressions_edit_different_functions():
    assert len({regression.function for regression in REGRESSIONS}) == len(REGRESSIONS)


def test_each_witness_fails_only_with_its_regression(chosen):
    with closing(Worker(load_backend(chosen))) as worker:
        for regression in (regression for regression in REGRESSIONS if regression.backend == chosen):
            if reason := worker.misfit(regression):
                pytest.skip(f"the regressions are written for another version: {reason}")
            assert judge(worker, regression.witness, [regression]).failed, regression.id
            assert judge(worker, regression.witness).outcome == "pass", regression.id
