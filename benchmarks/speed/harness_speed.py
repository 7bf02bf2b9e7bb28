"""Compares the Cases per CPU second of the torch backend and of a plain Hypothesis test.

Both check 2-D conv-transposes against the oracle. Ours pays for strided views, larger sizes, a
poisoned heap, and a worker process, whose CPU time is counted.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")

import time
from contextlib import closing
from statistics import harmonic_mean

import numpy as np
import torch
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from benchmarks.cpu_time import cpu_seconds
from stridewise import oracle, strategies
from stridewise.backends.catalogue import defects_of
from stridewise.backends.torch.eager import EagerBackend
from stridewise.engine.referee import Referee
from stridewise.engine.search import Search, SearchPlan
from stridewise.engine.worker.process import Worker

# The two take turns often, since the speed of a shared machine drifts.
CASES, ROUNDS = 400, 10


def plain_test(number: int) -> float:
    pairs = lambda low, high: st.tuples(st.integers(low, high), st.integers(low, high))  # noqa: E731

    @seed(number)
    @settings(max_examples=CASES, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.data())
    def test(data: st.DataObject) -> None:
        batch, groups, inputs, outputs = (data.draw(st.integers(1, 3)) for _ in range(4))
        size, kernel, stride, dilation = map(data.draw, (pairs(3, 8), pairs(1, 3), pairs(1, 3), pairs(1, 2)))
        extra = tuple(data.draw(st.integers(0, step - 1)) for step in stride)
        attributes = (stride, data.draw(pairs(0, 1)), extra, groups, dilation)
        random = np.random.default_rng(data.draw(st.integers(0, 99)))
        shapes = ((batch, groups * inputs, *size), (groups * inputs, outputs, *kernel), (groups * outputs,))
        arrays = [random.standard_normal(shape, np.float32) for shape in shapes]
        got = torch.conv_transpose2d(*map(torch.from_numpy, arrays), *attributes)
        np.testing.assert_allclose(got, oracle.conv_transpose(*arrays, *attributes), atol=1e-4)

    start = time.process_time()
    test()
    return CASES / (time.process_time() - start)


def suite(worker: Worker, number: int) -> float:
    cases = strategies.cases("conv_transpose2d")
    start = cpu_seconds()
    findings = Search(Referee.of(worker, defects_of(worker.backend)), SearchPlan("speed", CASES, number)).run(
        cases
    )
    assert not findings.failures
    return findings.counts.total() / (cpu_seconds() - start)


if __name__ == "__main__":
    with closing(Worker(EagerBackend())) as worker:
        _warm_up, *rates = [(plain_test(number), suite(worker, number)) for number in range(ROUNDS + 1)]
    plain, ours = map(harmonic_mean, zip(*rates, strict=True))
    print(f"plain Hypothesis test: {plain:.0f} cases per CPU second")
    print(f"torch backend:         {ours:.0f} cases per CPU second, {ours / plain:.2f} times as many")
