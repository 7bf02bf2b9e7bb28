"""No wrong result passes, and our own faults are not the backend's."""

import ctypes
import os
import signal
import sys
import time
from contextlib import closing
from dataclasses import replace

import planted_backends as planted
import pytest
from toy_compiler import unfold

from stridewise.backends import BackendUnavailable, Environment, Symptom
from stridewise.engine.drawing import draw_lot
from stridewise.engine.judge import judge
from stridewise.engine.referee import Referee
from stridewise.engine.search import Search, SearchPlan
from stridewise.engine.verdict import ADAPTER_LIMIT
from stridewise.engine.worker.executor import Executor
from stridewise.engine.worker.process import Worker
from stridewise.strategies.properties import PROPERTIES

INVALID = replace(unfold(), steps=(unfold().steps[0].with_arguments(stride=(0,)),))


def verdict_of_raising(error):
    class Raises(planted.Right):
        def spoil(self, observed):
            raise error

    return judge(Executor(Raises()), unfold(stride=2))


def test_wrong_value_seen_once_after_a_known_defect_is_a_failure(tmp_path):
    class RacesOnce(planted.WrongButKnown):
        def run(self, program, case):
            observed = super().run(program, case)
            if case == unfold(padding=1) and not (tmp_path / "raced").exists():
                (tmp_path / "raced").touch()
                observed.outputs[0].flat[0] = -5
            return observed

    with closing(Worker(RacesOnce())) as worker:
        referee = Referee.of(worker, worker.backend.known_defects)
        known, raced = referee.run(unfold(stride=2)), referee.run(unfold(padding=1))
    assert known.outcome == "known"
    assert raced.verdict.earlier_failures
    assert (raced.outcome, raced.recurs, raced.aftershock) == ("mismatch", False, False)


def test_failure_that_any_earlier_case_causes_is_no_aftershock():
    class HasADirtyWorkspace(planted.WrongButKnown):
        first = None

        def run(self, program, case):
            self.first = self.first or case
            observed = super().run(program, case)
            if case != self.first and case == unfold(padding=1):
                observed.outputs[0].flat[0] = -5
            return observed

    with closing(Worker(HasADirtyWorkspace())) as worker:
        referee = Referee.of(worker, worker.backend.known_defects)
        assert [referee.run(case).outcome for case in (unfold(stride=2), unfold(padding=1))] == [
            "known",
            "mismatch",
        ]


def test_crash_is_kept_although_the_backend_never_starts_again(tmp_path):
    class DiesForGood(planted.Segfaults):
        known_defects = (replace(planted.STRIDE_DEFECT, symptoms=[Symptom("SIGSEGV")]),)

        def start(self):
            if (tmp_path / "dead").exists():
                raise BackendUnavailable("the device fell off the bus")
            return super().start()

        def spoil(self, observed):
            (tmp_path / "dead").touch()
            return super().spoil(observed)

    with closing(Worker(DiesForGood())) as worker:
        search = Search(Referee.of(worker, worker.backend.known_defects), SearchPlan("test", 9))
        with pytest.raises(BackendUnavailable):
            search.try_case(unfold(stride=2))
    assert [(f.verdict.symptom, f.undecided) for f in search.findings.failures] == [("SIGSEGV", True)]


def test_refusal_that_kills_the_device_is_a_failure():
    class LosesItsContext(planted.Strict):
        dead = False

        def run(self, program, case):
            self.dead = self.dead or case == INVALID
            if self.dead:
                raise RuntimeError("CUDA error: device-side assert triggered")
            return super().run(program, case)

    verdict = judge(Executor(LosesItsContext()), INVALID)
    assert verdict.outcome == "error"
    assert verdict.control.steps[0].op == "unfold"


def test_import_error_is_no_refusal():
    class LacksAModule(planted.Strict):
        def build(self, case):
            if case.structure == INVALID.structure:
                import the_module_of_error_messages  # noqa: F401

    assert judge(Executor(LacksAModule()), INVALID).symptom == "ModuleNotFoundError"


@pytest.mark.parametrize("prop", [p for p in PROPERTIES if p.rules], ids=lambda prop: prop.family)
def test_each_invalid_case_is_followed_by_a_valid_one(prop):
    class Counts(planted.Strict):
        answered = 0

        def run(self, program, case):
            observed = super().run(program, case)
            self.answered += 1
            return observed

    executor, cases = Executor(Counts()), draw_lot(prop.strategy(["float32"], {}), 1)
    assert {judge(executor, case).outcome for case in cases} == {"pass"}
    assert executor.backend.answered == len(cases)


@pytest.mark.parametrize(
    "fields",
    [{"strides": [(1,)]}, {"strides": []}, {"strides": [None]}, {"storages": [0]}, {"outputs": None}],
    ids=str,
)
def test_malformed_observation_is_the_adapters_fault(fields):
    class Malformed(planted.Right):
        def spoil(self, observed):
            return replace(observed, **fields)

    verdict = judge(Executor(Malformed()), unfold(stride=2))
    assert (verdict.outcome, verdict.symptom) == ("error", ADAPTER_LIMIT)


def test_start_that_fails_once_after_a_crash_is_tried_again(tmp_path):
    class Recovers(planted.Segfaults):
        def start(self):
            starts = len(list(tmp_path.iterdir()))
            (tmp_path / str(starts)).touch()
            if starts == 1:
                raise RuntimeError("the device is busy")
            return super().start()

    with closing(Worker(Recovers())) as worker:
        assert [judge(worker, case).outcome for case in (unfold(stride=2), unfold())] == ["crash", "pass"]
    assert len(list(tmp_path.iterdir())) == 3


def test_crash_keeps_its_last_words_after_much_output():
    class Chatters(planted.Right):
        def spoil(self, observed):
            print("chatter\n" * 300_000, "Check failed: the last words", file=sys.stderr, flush=True)
            os.abort()

    with closing(Worker(Chatters())) as worker:
        verdict = judge(worker, unfold(stride=2))
    assert verdict.message.endswith("Check failed: the last words")
    assert "Check failed: the last words" in verdict.detail
    assert verdict.origin == "spoil"


def test_crash_is_no_hang_although_a_forked_helper_lives_on():
    class ForksAHelper(planted.Segfaults):
        def spoil(self, observed):
            if ctypes.PyDLL(None).fork() == 0:  # as a C library would, unseen by Python's hooks
                time.sleep(600)
                os._exit(0)
            return super().spoil(observed)

    with closing(Worker(ForksAHelper())) as worker:
        assert judge(worker, unfold(stride=2)).symptom == "SIGSEGV"


def test_message_is_plain_text():
    verdict = verdict_of_raising(ValueError("\x1b[1;31mred\x1b[0m \udcff"))
    assert verdict.message == "red \\udcff"
    assert "red \\udcff" in verdict.detail


@pytest.mark.parametrize(
    "complaint", ["/tmp/k.cpp:9:3: error: no match for 'operator|'", "k.cu(9): error: no match"]
)
def test_headline_of_a_compile_error_holds_its_cause(complaint):
    text = (
        f"C++ compile error\n\nCommand:\ng++ {'-I/some/folder ' * 100}\n\nOutput:\n{complaint}\n  9 | a | b"
    )
    assert (
        verdict_of_raising(RuntimeError(text)).message == f"C++ compile error: {complaint.split(': ', 1)[1]}"
    )


def test_dtype_that_the_device_lacks_is_unsupported():
    class NoFloat32(planted.Right):
        def start(self):
            return Environment("gpu", missing_dtypes=("float32",))

    assert str(judge(Executor(NoFloat32()), unfold())) == "unsupported: the device has no float32"


def test_worker_can_be_used_again_after_ctrl_c_during_its_start(tmp_path):
    caller, marker = os.getpid(), tmp_path / "interrupted"

    class IsInterruptedOnce(planted.Right):
        def start(self):
            if not marker.exists():
                marker.write_text(str(os.getpid()))
                os.kill(caller, signal.SIGUSR1)
                time.sleep(600)
            return super().start()

    earlier_handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with closing(Worker(IsInterruptedOnce())) as worker:
        with pytest.raises(KeyboardInterrupt):
            worker.start()
        signal.signal(signal.SIGUSR1, earlier_handler)
        assert judge(worker, unfold()).outcome == "pass"
    with pytest.raises(ProcessLookupError):
        os.kill(int(marker.read_text()), 0)
