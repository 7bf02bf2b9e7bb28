"""A failure is excused only by a defect that is present, and on the evidence that its entry has."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import planted_backends as planted
import pytest
import toy_compiler
from toy_compiler import (
    PADDING,
    STRIDE,
    Toy,
    WithNewBug,
    cure_padding,
    exceeds,
    unfold,
    without_dilation_pass,
)

import stridewise
from stridewise import oracle, strategies
from stridewise.backends import KnownDefect, Symptom, wrapping
from stridewise.backends.predicates import meets_values
from stridewise.engine.equivalence import is_equivalent
from stridewise.engine.referee import Referee
from stridewise.engine.search import Search, SearchPlan
from stridewise.engine.shrinker import Shrinker
from stridewise.engine.worker.executor import Executor
from stridewise.engine.worker.process import Worker
from stridewise.strategies.changes.variations import refills


def decide(case, *defects, backend=None):
    return Referee.of(Executor(backend or Toy()), defects).run(case)


def excused_by(case, *defects, backend=None):
    decision = decide(case, *defects, backend=backend)
    assert decision.verdict.failed
    assert (decision.outcome == "known") == bool(decision.attribution.ids)
    return decision.attribution.ids, decision.attribution.evidence


@pytest.mark.parametrize(
    ("case", "ids"),
    [(unfold(stride=4), ("T1",)), (unfold(padding=2), ("T2",)), (unfold(padding=2, stride=4), ("T1", "T2"))],
)
def test_exactly_the_cures_that_matter_are_named(case, ids):
    assert excused_by(case, STRIDE, PADDING) == (ids, "cure")


def test_a_pair_of_cures_that_helped_before_is_tried_first(monkeypatch):
    idle = [replace(PADDING, id=f"I{number}", cure=without_dilation_pass) for number in range(6)]
    referee = Referee.of(Executor(backend := Toy()), [STRIDE, *idle, PADDING])
    assert referee.run(unfold(padding=2, stride=4)).attribution.ids == ("T1", "T2")
    runs, run = [], backend.run
    monkeypatch.setattr(backend, "run", lambda program, case: runs.append(case) or run(program, case))
    assert referee.run(unfold(padding=3, stride=4)).attribution.ids == ("T1", "T2")
    assert len(runs) == 4  # with no cure, with both, and with each alone
    assert referee.run(unfold(padding=3)).attribution.ids == ("T2",)


def test_second_bug_behind_a_known_one_is_new_although_a_predicate_holds():
    too_wide = replace(STRIDE, applies=lambda case: True)
    assert excused_by(unfold(padding=2, stride=2), too_wide) == ((), None)


def test_cure_is_tried_only_where_it_is_worth_it():
    assert excused_by(unfold(stride=4), replace(STRIDE, worth_trying=lambda case: False)) == ((), None)


@pytest.mark.parametrize(
    "evidence", [{}, {"cure": None, "applies": lambda case: True}], ids=["cure", "declared"]
)
def test_defect_whose_pinned_case_passes_excuses_nothing(evidence):
    assert excused_by(unfold(stride=4), replace(STRIDE, **evidence))[0] == ("T1",)
    assert excused_by(unfold(stride=4), replace(STRIDE, pinned=unfold(), **evidence)) == ((), None)


def test_refusal_whose_pinned_case_passes_excuses_nothing():
    refusal = replace(planted.STRIDE_DEFECT, kind="refusal", symptoms=[Symptom("NotImplementedError")])
    assert excused_by(unfold(stride=4), refusal, backend=planted.Raises()) == (("P1",), "signature")
    assert excused_by(unfold(stride=4), replace(refusal, pinned=unfold()), backend=planted.Raises())[0] == ()


def test_defect_that_depends_on_the_heap_is_tried_several_times():
    class ShowsEveryThirdTime(planted.Wrong):
        runs = 0

        def spoil(self, observed):
            self.runs += 1
            return super().spoil(observed) if self.runs % 3 == 0 else observed

    for erratic in (True, False):
        defect = replace(planted.STRIDE_DEFECT, hardware_dependent=erratic)
        referee = Referee.of(Executor(ShowsEveryThirdTime()), [defect])
        assert referee.standings.is_present(defect) == erratic


@wrapping("toy_compiler:renamed_in_this_version")
def outdated_cure(original):
    pass


@pytest.mark.parametrize(
    ("cure", "fault"), [(outdated_cure, "AttributeError"), (cure_padding, "still gives")]
)
def test_entry_whose_cure_does_not_fit_falls_back_to_its_next_evidence(cure, fault):
    unfit = replace(STRIDE, cure=cure)
    assert fault in Referee.of(Executor(Toy()), [unfit]).standings.cure_fault(unfit)
    assert excused_by(unfold(stride=4), unfit) == ((), None)
    assert excused_by(unfold(stride=4), replace(unfit, applies=planted.strided_unfold)) == ((), None)
    assert excused_by(unfold(stride=2), unfit) == (
        (("T1",), "pinned") if cure is outdated_cure else ((), None)
    )


def test_cure_that_does_not_fit_does_not_spoil_the_others():
    assert excused_by(unfold(padding=2), replace(STRIDE, cure=outdated_cure), PADDING) == (("T2",), "cure")


@wrapping("toy_compiler:padding_pass")
def cure_padding_but_raise_on_strides(original, case, result):
    if exceeds(case, "stride", 1):
        raise OverflowError("only this cure leads here")


def test_cure_that_runs_into_another_fault_does_not_hide_the_one_that_suffices():
    troubled = replace(PADDING, cure=cure_padding_but_raise_on_strides)
    assert excused_by(unfold(stride=4), troubled, STRIDE) == (("T1",), "cure")
    assert excused_by(unfold(stride=4, padding=1), troubled, STRIDE) == ((), None)


def test_cure_that_does_not_cure_its_own_pinned_case_is_not_trusted():
    assert excused_by(unfold(padding=2), replace(STRIDE, cure=cure_padding)) == ((), None)


def test_failure_that_comes_and_goes_is_not_put_down_to_a_cure():
    class WrongOnce(Toy):
        runs = 0

        def run(self, program, case):
            observed = super().run(program, case)
            self.runs += 1
            observed.outputs[0].flat[0] += self.runs == 1
            return observed

    decision = decide(unfold(), STRIDE, PADDING, backend=WrongOnce())
    assert (decision.outcome, decision.recurs) == ("mismatch", False)


def test_cures_are_part_of_the_key_of_a_build():
    class DecidesWhileCompiling(Toy):
        example_data = False

        def build_key(self, case):
            return case.structure

        def build(self, case):
            return super().run(None, case)

        def run(self, program, case):
            return program

    assert excused_by(unfold(stride=4), STRIDE, backend=DecidesWhileCompiling()) == (("T1",), "cure")


def sliced_afterwards(case):
    """The strided unfold as a plain one, of which every few columns are taken."""
    (step,), x = case.steps, case.buffers[0].array()[None]
    stride, padding = step.per_axis("stride")[0], step["padding"]
    return stridewise.trace(lambda x: oracle.unfold(x, (2,), padding=padding)[:, ::stride].clone(), x)


def test_detour_excuses_only_if_it_is_equivalent_and_passes():
    avoided = replace(STRIDE, cure=None, detour=sliced_afterwards)
    assert excused_by(unfold(stride=4), avoided) == (("T1",), "detour")
    assert excused_by(unfold(stride=4, padding=1), avoided) == ((), None)
    assert excused_by(unfold(stride=4, padding=1), avoided, PADDING) == (("T1", "T2"), "detour")
    assert excused_by(unfold(stride=4), replace(avoided, detour=lambda case: unfold())) == ((), None)


def test_detour_that_drops_the_first_call_excuses_no_fault_of_the_second():
    class WrongInASecondCall(Toy):
        def run(self, program, case):
            observed = super().run(program, case)
            if case.first_call:
                observed.outputs[0].flat[-1] = -77
            return observed

    avoided = replace(STRIDE, cure=None, detour=sliced_afterwards)
    strided, plain = (replace(case, first_call=case.inputs) for case in (unfold(stride=4), unfold()))
    assert excused_by(strided, avoided) == (("T1",), "detour")
    assert excused_by(plain, avoided, backend=WrongInASecondCall()) == ((), None)


@pytest.mark.parametrize(
    ("detour", "equivalent"),
    [
        pytest.param(lambda x: x.mul_(2)[1:], True, id="same"),
        pytest.param(lambda x: x.mul_(3)[1:], False, id="values"),
        pytest.param(lambda x: (x * 2)[1:], False, id="no write"),
        pytest.param(lambda x: x.mul_(2)[1:].clone(), False, id="sharing"),
        pytest.param(lambda x: x.mul_(2)[None, 1:], False, id="shape"),
    ],
)
def test_equivalence_covers_values_writes_and_sharing(detour, equivalent):
    x = oracle.tensor([1.0, 2.0, 3.0])
    assert (
        is_equivalent(stridewise.trace(lambda x: x.add_(x)[1:], x), stridewise.trace(detour, x)) == equivalent
    )


def test_defect_that_only_the_emulator_sees_is_not_judged_on_a_device():
    defect = replace(planted.STRIDE_DEFECT, emulator_only=True)
    on_device, emulated = (
        Referee.of(Executor(backend), [defect]).standings.of(defect)
        for backend in (planted.Right(), planted.Emulated())
    )
    assert (on_device.status, on_device.present, "--emulate" in on_device.note) == ("not run", True, True)
    assert (emulated.status, emulated.present) == ("fixed", False)


def test_new_bug_is_shrunk_with_the_cures_on_and_located():
    def is_behind_both(case):
        return exceeds(case, "dilation", 1) and exceeds(case, "stride", 1) and exceeds(case, "padding", 0)

    with closing(Worker(WithNewBug())) as worker:
        search = Search(Referee.of(worker, Toy.known_defects), SearchPlan("test", 40, shrink_seconds=300))
        (failure,) = search.run(strategies.cases("unfold1d").filter(is_behind_both)).failures
    (step,) = failure.case.steps
    assert (step["dilation"], step["stride"], step["padding"]) == ((2,), (1,), (0,))
    assert (failure.attribution.ids, failure.stage, failure.cured) == ((), "the dilation pass", ())


@wrapping("toy_compiler:padding_pass")
def cure_padding_but_raise_on_others(original, case, result):
    if not exceeds(case, "padding", 0):
        raise OverflowError("only this cure leads here")


def test_failure_is_not_shrunk_to_a_case_that_only_the_cures_make_fail():
    referee = Referee.of(Executor(Toy()), [replace(PADDING, cure=cure_padding_but_raise_on_others)])
    found = referee.run(unfold(stride=2))
    failure = Shrinker(referee, found).shrink(60)
    assert (failure.case, failure.verdict.symptom, failure.cured) == (found.case, "values", ())


def test_with_all_cures_on_nothing_is_left_to_excuse():
    referee = Referee.of(Executor(Toy()), Toy.known_defects)
    plain, cured = (
        Search(each, SearchPlan("test", 20)).run(strategies.cases("unfold1d")).counts
        for each in (referee, referee.with_all_cures())
    )
    assert plain["known"] > 0
    assert cured == {"pass": 20}


def test_diagnose_names_the_defect_or_the_stage():
    backend = WithNewBug()
    passed, known, new = (
        stridewise.diagnose(case, backend) for case in (unfold(), unfold(stride=2), unfold(2, 1, 2))
    )
    assert (passed.verdict.outcome, passed.known, passed.stage) == ("pass", (), None)
    assert (known.verdict.outcome, known.known, known.evidence) == ("mismatch", ("T1",), "cure")
    assert (new.verdict.outcome, new.known, new.stage) == ("mismatch", (), "the dilation pass")
    with pytest.raises(stridewise.Mismatch, match="known defect T1") as caught:
        stridewise.assert_matches(backend, unfold(stride=2))
    assert caught.value.known == ("T1",)


def test_users_own_entry_may_declare_which_cases_are_wrong():
    entry = KnownDefect(id="mine", cause="", applies=planted.strided_unfold, symptoms=[Symptom("values")])
    assert excused_by(unfold(stride=2), entry, backend=planted.Wrong()) == (("mine",), "declared")


def test_cure_gets_no_credit_for_what_a_new_build_repairs():
    class KeepsOldData(Toy):
        example_data = False

        def build_key(self, case):
            return case.structure

        def build(self, case):
            return case

        def run(self, program, case):
            return super().run(None, program)

    referee = Referee.of(Executor(KeepsOldData()), [STRIDE])
    (refilled,) = refills(unfold(), 1)
    assert [referee.run(case).outcome for case in (unfold(), refilled)] == ["pass", "mismatch"]


def test_failure_of_another_kind_does_not_hide_behind_a_known_one():
    class RaisesOnce(Toy):
        runs = 0

        def build(self, case):
            self.runs += 1
            assert self.runs > 1

    decision = decide(unfold(stride=2), STRIDE, backend=RaisesOnce())
    assert (decision.outcome, decision.recurs) == ("error", False)


@wrapping("toy_compiler:dilation_pass")
def cure_that_now_does_harm(original, case, result):
    result.flat[1] = -99


def test_cure_of_an_absent_defect_does_not_turn_a_known_failure_red():
    absent = replace(PADDING, id="T3", pinned=unfold(), cure=cure_that_now_does_harm)
    assert excused_by(unfold(stride=4), STRIDE, absent) == (("T1",), "cure")


def test_wrong_result_is_not_excused_by_a_known_refusal_of_its_detour():
    class RefusesSlices(Toy):
        def build(self, case):
            assert len(case.steps) == 1

    refusal = KnownDefect(
        id="R", cause="", kind="refusal", applies=lambda case: True, symptoms=[Symptom("AssertionError")]
    )
    avoided = replace(STRIDE, cure=None, detour=sliced_afterwards)
    assert excused_by(unfold(stride=4), avoided, refusal, backend=RefusesSlices()) == ((), None)


def test_cure_that_explained_the_last_failure_spares_the_halving():
    class CountsRuns(Toy):
        runs = 0

        def build(self, case):
            self.runs += 1

    idle = replace(PADDING, id="T3", cure=without_dilation_pass)
    referee = Referee.of(Executor(backend := CountsRuns()), [idle, PADDING, STRIDE])
    assert referee.run(unfold(stride=4)).attribution.ids == ("T1",)
    backend.runs = 0
    assert referee.run(unfold(stride=5)).attribution.ids == ("T1",)
    assert backend.runs == 4  # the Case, its cure, and two controls
    assert referee.run(unfold(stride=5, padding=1)).attribution.ids == ("T2", "T1")


def test_entry_whose_twin_fails_too_excuses_nothing(monkeypatch):
    entry = replace(STRIDE, twin=unfold())
    assert excused_by(unfold(stride=4), entry) == (("T1",), "cure")
    monkeypatch.setattr(toy_compiler, "stride_pass", lambda case, result: result.fill(-5))
    assert excused_by(unfold(stride=4), STRIDE) == (("T1",), "cure")
    assert excused_by(unfold(stride=4), entry) == ((), None)
    standing = Referee.of(Executor(Toy()), [entry]).standings.of(entry)
    assert (standing.status, standing.surprise[0]) == ("twin fails", unfold())


def test_entry_without_evidence_excuses_only_its_pinned_cases():
    entry = replace(STRIDE, cure=None)
    assert entry.evidence == "none yet"
    assert excused_by(unfold(stride=3), entry) == (("T1",), "pinned")
    assert excused_by(unfold(stride=4), entry) == ((), None)


def refusing(name):
    def refuse(case, result):
        if exceeds(case, name, 1):
            raise ValueError(name)

    return refuse


REFUSAL = replace(STRIDE, kind="refusal", applies=lambda case: True, symptoms=[Symptom("ValueError")])


def test_refusal_whose_entry_has_a_cure_is_excused_only_if_that_cures_it(monkeypatch):
    monkeypatch.setattr(toy_compiler, "stride_pass", refusing("stride"))
    monkeypatch.setattr(toy_compiler, "dilation_pass", refusing("dilation"))
    assert excused_by(unfold(stride=4), REFUSAL) == (("T1",), "cure")
    assert excused_by(unfold(dilation=2), REFUSAL) == ((), None)
    assert excused_by(unfold(dilation=2, stride=4), REFUSAL) == ((), None)
    assert excused_by(unfold(stride=4), replace(REFUSAL, cure=outdated_cure)) == (("T1",), "signature")
    behind = replace(REFUSAL, id="R", cure=None, pinned=None, symptoms=[Symptom("ValueError", "dilation")])
    assert excused_by(unfold(dilation=2, stride=4), REFUSAL, behind) == (("T1", "R"), "signature")


@pytest.mark.parametrize(
    ("file", "ids"),
    [("engine/test_attribution.py", ("T1",)), ("attribution.py", ()), ("toy_compiler.py", ())],
)
def test_signature_matches_the_file_that_raised(monkeypatch, file, ids):
    monkeypatch.setattr(toy_compiler, "stride_pass", refusing("stride"))
    entry = replace(REFUSAL, cure=None, symptoms=[Symptom("ValueError", origin="refuse", file=file)])
    assert excused_by(unfold(stride=4), entry)[0] == ids


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("program", "data", "met"),
    [
        (lambda x: x.flip(0), [0.0, 1.0], set()),
        (lambda x: x.flip(0), [-0.0, -np.inf], {"-0.0", "inf"}),
        (lambda x: x.mul_(-1).fill_(2), [0.0, 1.0], {"-0.0"}),
        (lambda x: x * np.inf, [0.0, 0.0], {"inf", "nan"}),
    ],
)
def test_special_values_are_found_wherever_the_case_meets_them(program, data, met, dtype):
    case = stridewise.trace(program, np.array(data, dtype))
    assert {name for name in ("-0.0", "inf", "nan") if meets_values(name)(case)} == met


@pytest.mark.parametrize(
    ("architecture", "status"), [(75, "not run"), (80, "fails as known"), (None, "changed")]
)
def test_entry_knows_its_architectures_and_how_it_shows_on_a_gpu(architecture, status):
    class OnDevice(Toy):
        def start(self):
            return replace(super().start(), architecture=architecture)

    emulated, real = [Symptom("out-of-bounds read")], [Symptom("values")]
    entry = replace(STRIDE, min_architecture=80, symptoms=emulated, gpu_symptoms=real)
    standing = Referee.of(Executor(OnDevice()), [entry]).standings.of(entry)
    assert (standing.status, standing.present) == (status, architecture != 75)


@wrapping("toy_compiler:stride_pass")
def refuse_strides(original, case, result):
    if case == unfold(stride=4):
        raise ValueError("stride")


def test_wrong_result_that_a_cure_turns_into_a_known_refusal_is_excused_only_if_the_entry_says_so():
    refusal = replace(REFUSAL, id="R", cure=None, pinned=None)
    noticing = replace(STRIDE, cure=refuse_strides)
    assert excused_by(unfold(stride=4), noticing, refusal) == ((), None)
    assert excused_by(unfold(stride=4), replace(noticing, cure_may_refuse=True), refusal)[0] == ("T1", "R")
    assert excused_by(unfold(stride=4), noticing, replace(PADDING, cure_may_refuse=True), refusal)[0] == ()


def test_cure_whose_pinned_case_is_most_alike_is_tried_first(monkeypatch):
    unlike = stridewise.trace(lambda x: x + 1, np.ones(2, "float32"))
    idle = [replace(PADDING, id=f"I{n}", cure=without_dilation_pass, pinned=unlike) for n in range(15)]
    referee = Referee.of(Executor(backend := Toy()), [*idle, STRIDE])
    assert referee.standings.is_curable(STRIDE)
    runs, run = [], backend.run
    monkeypatch.setattr(backend, "run", lambda program, case: runs.append(case) or run(program, case))
    assert referee.run(unfold(stride=4)).attribution.ids == ("T1",)
    assert len(runs) == 4  # the Case, its cure, and two controls
