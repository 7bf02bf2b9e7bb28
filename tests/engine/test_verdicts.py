"""Each verdict can occur, and a dead or hung worker costs only the Case that met it."""

import os
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import planted_backends as planted
import pytest
from planted_backends import unfold_case

import stridewise
from stridewise import oracle, strategies
from stridewise.backends import BackendUnavailable
from stridewise.engine.drawing import draw_lot
from stridewise.engine.judge import judge, judge_leading
from stridewise.engine.worker.executor import Executor
from stridewise.engine.worker.process import Worker


@pytest.mark.parametrize(
    ("backend", "outcome", "symptom", "stage"),
    [
        (planted.Right, "pass", "", ""),
        (planted.FallsBack, "fallback", "", ""),
        (planted.Wrong, "mismatch", "values", ""),
        (planted.WrongShape, "mismatch", "shape", ""),
        (planted.WrongDtype, "mismatch", "dtype", ""),
        (planted.Clobbers, "mismatch", "input contents", ""),
        (planted.Aliases, "mismatch", "aliasing", ""),
        (planted.OutOfBounds, "mismatch", "out-of-bounds write", ""),
        (planted.Raises, "error", "NotImplementedError", "run"),
        (planted.FailsToBuild, "error", "AssertionError", "build"),
        (planted.Segfaults, "crash", "SIGSEGV", "run"),
        (planted.AbortsInBuild, "crash", "SIGABRT", "build"),
        (planted.Hangs, "timeout", "timeout", "run"),
    ],
)
def test_verdict_and_then_the_next_case_passes(backend, outcome, symptom, stage):
    with closing(Worker(backend())) as worker:
        verdict = judge(worker, unfold_case(stride=2))
        assert (verdict.outcome, verdict.symptom, verdict.stage) == (outcome, symptom, stage)
        worker.backend.timeout = 60
        assert judge(worker, unfold_case(stride=1)).outcome == "pass"


def judge_each(executor, cases):
    verdicts = []
    while len(verdicts) < len(cases):
        verdicts += judge_leading(executor, cases[len(verdicts) :])
    return verdicts


@pytest.mark.parametrize(
    ("backend", "outcome"),
    [(planted.Wrong, "mismatch"), (planted.Segfaults, "crash"), (planted.Hangs, "timeout")],
)
def test_running_ahead_blames_the_right_case(backend, outcome):
    cases = [unfold_case(stride) for stride in (1, 1, 2, 1, 3, 1)]
    with closing(Worker(backend())) as worker:
        outcomes = [verdict.outcome for verdict in judge_each(worker, cases)]
    assert outcomes == ["pass", "pass", outcome, "pass", outcome, "pass"]


@pytest.mark.parametrize("executor", [Worker, Executor])
def test_backend_may_reuse_the_arrays_that_it_returned(executor):
    class Recycles(planted.Right):
        workspace = np.empty(64, "f4")

        def run(self, program, case):
            observed = super().run(program, case)
            output = self.workspace[: observed.outputs[0].size].reshape(observed.outputs[0].shape)
            output[...] = observed.outputs[0]
            return replace(observed, outputs=[output])

    with closing(executor(Recycles())) as running:
        assert [v.outcome for v in judge_each(running, [unfold_case(n) for n in (1, 2, 3)])] == ["pass"] * 3


def test_backend_keeps_a_log_of_its_own(tmp_path):
    class Logs(planted.Right):
        def start(self):
            os.dup2(os.open(tmp_path / "log", os.O_WRONLY | os.O_APPEND), 1)
            return super().start()

    (tmp_path / "log").write_text("earlier")
    with closing(Worker(Logs())) as worker:
        assert judge(worker, unfold_case()).outcome == "pass"
    assert (tmp_path / "log").read_text() == "earlier"


def test_slow_backend_does_not_run_ahead():
    class Slow(planted.Right):
        def build(self, case):
            time.sleep(0.1)

    with closing(Worker(Slow())) as worker:
        assert len(worker.execute_ahead([unfold_case(1), unfold_case(2)])) == 1


def test_crash_keeps_the_last_words():
    assert "Check failed: stride == 1" in stridewise.replay(unfold_case(), planted.AbortsInBuild()).message


def test_crash_names_the_function_that_was_running():
    assert stridewise.replay(unfold_case(), planted.Segfaults()).origin == "spoil"


def test_output_of_earlier_cases_is_not_among_the_last_words():
    class Chatty(planted.AbortsInBuild):
        def run(self, program, case):
            print("chatter " * 100, flush=True)
            return super().run(program, case)

    with closing(Worker(Chatty())) as worker:
        passed, crashed = judge_each(worker, [unfold_case(stride=1), unfold_case()])
    assert (passed.outcome, crashed.message) == ("pass", "Check failed: stride == 1")


def test_fallback_names_the_ops():
    assert judge(Executor(planted.FallsBack()), unfold_case()).fallbacks == ("aten::im2col",)


def test_unsupported_is_said_before_running():
    verdict = judge(Executor(planted.Declines()), unfold_case())
    assert (verdict.outcome, verdict.message) == ("unsupported", "it can do nothing")


def test_gradient_may_alias_but_the_output_may_not():
    class SharesWithUpstream(planted.Right):
        features = frozenset({"gradients"})

        def run(self, program, case):
            return replace(super().run(program, case), storages=self.storages)

    case = draw_lot(strategies.cases("unfold", gradients=True), 0)[0]
    backend = SharesWithUpstream()
    for storages, outcome in (([0, 1, 2, 1], "pass"), ([0, 1, 1, 2], "mismatch")):
        backend.storages = storages
        assert judge(Executor(backend), case).outcome == outcome


def test_wrong_strides_are_a_mismatch():
    class Restrides(planted.Right):
        def run(self, program, case):
            return replace(super().run(program, case), strides=[(2, 1)])

    case = stridewise.trace(lambda x: x.t().clone(), np.ones((2, 3), "f4"))
    assert judge(Executor(Restrides()), case).symptom == "strides"


@pytest.mark.parametrize(
    ("backend", "outcome"),
    [(planted.Strict, "pass"), (planted.AcceptsAnything, "mismatch"), (planted.Right, "unsupported")],
)
def test_invalid_arguments_must_be_refused_by_those_who_enforce_the_rule(backend, outcome):
    valid = unfold_case()
    invalid = replace(valid, steps=(valid.steps[0].with_arguments(stride=(0,)),))
    assert judge(Executor(backend()), invalid).outcome == outcome


def test_bits_of_a_rounded_result_are_not_judged():
    def outcome(alpha):
        case = stridewise.trace(lambda x: x.add(x, alpha=alpha).view("int32"), np.arange(4, dtype="f4"))
        return judge(Executor(planted.Right()), case).outcome

    assert (outcome(0.1), outcome(2)) == ("unsupported", "pass")


def test_undefined_program_is_never_judged():
    case = stridewise.trace(lambda x: x[2::2].copy_(x[1:-1:2]), np.arange(7, dtype="f4"))
    smearing = case.steps[1].with_arguments(index=(slice(None, -2, 2),))
    with pytest.raises(oracle.UndefinedBehavior):
        judge(Executor(planted.Right()), replace(case, steps=(case.steps[0], smearing, case.steps[2])))


def test_framework_that_cannot_be_imported_is_no_verdict():
    class Broken(planted.Right):
        def preload(self):
            raise ImportError("libcuda.so is missing")

    with (
        closing(Worker(Broken())) as worker,
        pytest.raises(BackendUnavailable, match=r"libcuda\.so is missing"),
    ):
        judge(worker, unfold_case())
