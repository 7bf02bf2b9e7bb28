"""Programs that run in one batch, or joined into one, each get their own verdict."""

import os
import signal
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import pytest
from planted_backends import Right, Wrong, strided_unfold, unfold_case
from toy_compiler import STRIDE, Toy, unfold

from stridewise import oracle, strategies, trace
from stridewise.backends.protocol import Postponed
from stridewise.case.joining import groups_to_join, is_joinable, joined
from stridewise.case.validation import validate
from stridewise.engine.drawing import draw_lot
from stridewise.engine.judge import judge_leading
from stridewise.engine.referee import Referee
from stridewise.engine.search import Search, SearchPlan
from stridewise.engine.worker.executor import Executor
from stridewise.engine.worker.process import Worker
from stridewise.oracle.analysis.rounding import tolerances
from stridewise.oracle.interpreter import evaluate

PLAIN = [trace(lambda x: oracle.unfold(x, (2,)), np.ones((1, size), "f4")) for size in range(3, 9)]
MIXED = [*PLAIN[:3], unfold_case(stride=2), *PLAIN[3:]]


class Waits(Right):
    """In a batch, each Case waits once in its build and once in its run."""

    batch_size = 8
    turn = None  # in a batch, how often the shared work was done

    @contextmanager
    def batch(self):
        self.turn = 0
        yield self.catch_up
        self.turn = None

    def catch_up(self):
        self.turn += 1

    def build(self, case):
        if self.turn == 0:
            raise Postponed

    def run(self, program, case):
        if self.turn == 1:
            raise Postponed
        return super().run(program, case)


class Crashes(Waits):
    def spoil(self, observed):
        os.kill(os.getpid(), signal.SIGSEGV)


class Hangs(Waits):
    timeout = 2

    def spoil(self, observed):
        time.sleep(60)


class CrashesInSharedWork(Waits, Wrong):
    def catch_up(self):
        os.abort()


class WrongOnlyInBatches(Waits):
    def spoil(self, observed):
        return observed if self.turn is None else Wrong.spoil(self, observed)


class DamagesItsBatch(Crashes):
    """The Case that crashes alone spoils the first Case of a batch."""

    def run(self, program, case):
        observed = super().run(program, case)
        return Wrong.spoil(self, observed) if self.turn and case == MIXED[0] else observed


class CrashesItsBatch(Crashes):
    """The Case that crashes alone makes an earlier Case of its batch crash in its place."""

    is_damaged = False

    def build(self, case):
        self.is_damaged |= self.turn == 0 and strided_unfold(case)
        super().build(case)

    def run(self, program, case):
        observed = super().run(program, case)
        return self.spoil(observed) if self.is_damaged and case == MIXED[0] else observed


class WrongOnlyWhenJoined(Right):
    def run(self, program, case):
        observed = super().run(program, case)
        return Wrong.spoil(self, observed) if len(case.steps) > 1 else observed


def search(executor, cases, **limits):
    plan = SearchPlan("test", len(cases), earlier=cases, shrink_seconds=0, max_failures=5, **limits)
    with closing(executor):
        return Search(Referee.of(executor), plan).run(strategies.cases("unfold"))


@pytest.mark.parametrize(
    ("backend", "outcome"), [(Crashes, "crash"), (Hangs, "timeout"), (CrashesInSharedWork, "mismatch")]
)
def test_a_lost_batch_loses_no_verdict_and_blames_only_the_case_at_fault(backend, outcome):
    verdicts = []
    with closing(Worker(backend())) as worker:
        while len(verdicts) < len(MIXED):
            verdicts += judge_leading(worker, MIXED[len(verdicts) :])
    assert [verdict.outcome for verdict in verdicts] == ["pass"] * 3 + [outcome] + ["pass"] * 3


def test_a_failure_that_shows_only_in_a_batch_is_reported():
    findings = search(Worker(WrongOnlyInBatches()), MIXED)
    (failure,) = findings.failures
    assert (failure.case, failure.recurs, findings.matched) == (MIXED[3], False, 6)


@pytest.mark.parametrize("backend", [DamagesItsBatch, CrashesItsBatch])
def test_a_failure_beside_a_crash_counts_only_if_it_shows_alone(backend):
    findings = search(Worker(backend()), MIXED)
    assert [failure.case for failure in findings.failures] == [MIXED[3]]
    assert (findings.matched, findings.aftershocks) == (6, 1)


def test_each_part_of_a_joined_program_counts():
    findings = search(Executor(Right()), PLAIN, joined=1)
    assert findings.matched == findings.counts.total() == 6


def test_a_joined_program_that_fails_is_put_down_to_its_part():
    findings = search(Executor(Wrong()), MIXED, joined=1)
    (failure,) = findings.failures
    assert (failure.case, findings.matched, findings.failed) == (MIXED[3], 6, 1)
    assert strided_unfold(failure.case)


def test_a_failure_that_shows_only_in_a_joined_program_is_reported():
    findings = search(Executor(WrongOnlyWhenJoined()), PLAIN[:4], joined=1)
    (failure,) = findings.failures
    assert (failure.case, failure.recurs, findings.matched) == (joined(PLAIN[:4]), True, 4)


class AlsoWrongWhenJoined(Toy):
    def run(self, program, case):
        observed = super().run(program, case)
        observed.outputs[-1].flat[-1] += len(case.steps) > 1
        return observed


@pytest.mark.parametrize("defect", [STRIDE, replace(STRIDE, cure=None, applies=strided_unfold)])
@pytest.mark.parametrize(("backend", "new_failures"), [(Toy, 0), (AlsoWrongWhenJoined, 1)])
def test_a_known_failure_of_a_part_hides_no_bug_of_the_joined_program(defect, backend, new_failures):
    cases = [unfold(stride=4), *PLAIN[:3]]
    plan = SearchPlan("test", len(cases), earlier=cases, shrink_seconds=0, joined=1)
    findings = Search(Referee.of(Executor(backend()), [defect]), plan).run(strategies.cases("unfold"))
    assert (findings.matched, findings.known, findings.failed) == (3, {"T1": 1}, new_failures)
    assert [len(failure.case.steps) for failure in findings.failures] == [
        4 if defect.cure else 3
    ] * new_failures


def test_only_programs_that_run_alike_are_joined():
    cases = [case.with_options(threads=number % 2) for number, case in enumerate(PLAIN)]
    assert list(groups_to_join(cases, 5)) == [cases[::2], cases[1:5:2]]
    assert joined(cases[1::2]).options == {"threads": 1}


@pytest.mark.parametrize(
    "strategy",
    [
        strategies.aliasing_programs(),
        strategies.aliasing_programs(shared=True),
        strategies.cases("fold"),
        strategies.cases("conv_transpose2d"),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_joined_programs_do_what_each_does_alone_and_are_judged_as_strictly(strategy, seed):
    cases = list(filter(is_joinable, draw_lot(strategy, seed)))
    whole = joined(cases)
    validate(whole)
    together, apart = evaluate(whole), list(map(evaluate, cases))
    np.testing.assert_equal([x.array for x in together.outputs], [x.array for e in apart for x in e.outputs])
    np.testing.assert_equal(list(together.buffers), [buffer for e in apart for buffer in e.buffers])
    bounds = [allowed.bound for case in cases for allowed in tolerances(case, False)[: len(case.outputs)]]
    for allowed, bound in zip(tolerances(whole, False), bounds, strict=False):
        np.testing.assert_array_equal(allowed.bound, bound)
