"""What a baseline accepts, and how its file keeps that."""

import json
import threading
from dataclasses import replace
from functools import cache

import pytest
from commands import ROOT
from failing_backends import (
    PATH,
    UNFOLDS,
    Failing,
    aliased,
    destroyed_input,
    garbage,
    nan,
    one_ulp,
    one_ulp_in_the_first,
    other_refusal,
    referee_and_plan,
    refusal,
    wrong_dtype,
    wrong_shape,
)

import stridewise
from stridewise.engine.baseline import InvalidBaseline, Section, read_baseline, small_case, updating
from stridewise.engine.flaws import cause_key, flaws_of
from stridewise.engine.search import Search
from stridewise.engine.worker.failures import verdict_of_exception
from stridewise.suite.accepting import Acceptor, BaselineRecorder


@cache
def recording(*faults):
    referee, plan = referee_and_plan(Failing(*faults))
    recorder = BaselineRecorder(referee, plan)
    findings = Search(replace(referee, accepts=recorder.accepts), plan).run(UNFOLDS)
    assert findings.accepted > 3
    return list(recorder.causes.values()), findings.cases["matched"]


def recorded(*faults):
    section = Section()
    section.record(PATH, *recording(*faults), is_whole=True)
    return section


def search_with(section, backend, seed=0):
    referee, plan = referee_and_plan(backend, seed)
    acceptor = Acceptor(referee, replace(plan, max_failures=3), section)
    return Search(replace(referee, accepts=acceptor.accepts), replace(plan, shrink_seconds=0)).run(UNFOLDS)


# Another seed draws other Cases, as another release may.
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("fault", [one_ulp, garbage, refusal])
def test_recorded_bug_is_accepted_on_any_cases(fault, seed):
    findings = search_with(recorded(fault), Failing(fault), seed)
    assert findings.accepted > 3
    assert not findings.failed


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (one_ulp, [garbage]),
        (one_ulp, [nan]),
        (one_ulp, [garbage, destroyed_input]),
        (garbage, [garbage, destroyed_input]),
        (garbage, [garbage, aliased]),
        (wrong_shape, [wrong_shape, garbage]),
        (wrong_dtype, [wrong_dtype, garbage]),
        (garbage, [refusal]),
        (refusal, [other_refusal]),
        (refusal, [one_ulp]),
    ],
)
def test_worse_or_other_failure_is_not_accepted(before, after, seed):
    findings = search_with(recorded(before), Failing(*after), seed)
    assert findings.failed > 3
    assert not findings.accepted


def test_recorded_case_may_improve_but_no_other_element_may_go_wrong():
    assert not search_with(recorded(garbage), Failing(one_ulp)).failed
    assert search_with(recorded(one_ulp), Failing(one_ulp_in_the_first)).failed


@pytest.mark.parametrize(("fault", "seed"), [(refusal, 0), (garbage, 0), (garbage, 1)])
def test_recorded_symptom_is_not_accepted_on_cases_without_its_trigger(fault, seed):
    assert search_with(recorded(fault), Failing(fault, elsewhere=[fault]), seed).failed


def test_small_case_tells_a_fixed_cause_from_a_worse_one():
    fixed, worse = (
        Acceptor(*referee_and_plan(backend), recorded(one_ulp)) for backend in (Failing(), Failing(garbage))
    )
    assert (fixed.worsened_small_cases(), len(fixed.fixed)) == ([], 1)
    assert (len(worse.worsened_small_cases()), worse.fixed) == (1, [])


def test_file_shows_one_cause_with_its_message_and_a_small_case(tmp_path):
    with updating(tmp_path / "b.json") as baseline:
        baseline["b"] = recorded(refusal)
    assert read_baseline(tmp_path / "b.json") == baseline
    (cause,) = baseline["b"].causes
    assert small_case(cause).buffers[0].size == 1
    for part in ("NotImplementedError", "no kernel for (1, 1", "oracle.unfold(x, (1,), stride=(2,))"):
        assert part in (tmp_path / "b.json").read_text()


def test_search_that_ran_out_of_time_keeps_what_it_did_not_try():
    section = recorded(refusal)
    first, *rest = sorted(section.failing(PATH))
    section.record(PATH, [], [first], is_whole=False)
    assert section.failing(PATH) == set(rest)
    section.record(PATH, [], [first], is_whole=True)
    assert section == Section(other_cases={PATH: first})


def test_two_updates_at_once_keep_both(tmp_path):
    def update():
        with updating(tmp_path / "b.json") as baseline:
            baseline["second"] = recorded(refusal)

    second = threading.Thread(target=update)
    with updating(tmp_path / "b.json") as baseline:
        baseline["first"] = recorded(refusal)
        second.start()
        second.join(0.3)
    second.join()
    assert set(read_baseline(tmp_path / "b.json")) == {"first", "second"}


def test_update_writes_through_a_link_and_keeps_the_permissions(tmp_path):
    link, target = tmp_path / "link.json", tmp_path / "elsewhere" / "b.json"
    link.symlink_to(target)
    for backend in ("first", "second"):
        with updating(link) as baseline:
            baseline[backend] = Section()
        mode = target.stat().st_mode & 0o777
        target.chmod(0o640)
    assert (link.is_symlink(), mode, set(read_baseline(target))) == (True, 0o640, {"first", "second"})


@pytest.mark.parametrize(
    "damage",
    [
        lambda cause: cause.pop("found_in"),
        lambda cause: cause.update(failure=[]),
        lambda cause: cause["case"].pop("steps"),
        lambda cause: cause["failure"][0].update(error="small"),
        lambda cause: cause["failure"][0].update(elements="AAAA"),
        lambda cause: cause["failure"][0].pop("dtype"),
        lambda cause: cause.update(cases={PATH: "all"}),
    ],
)
def test_damaged_cause_is_refused_when_the_file_is_read(tmp_path, damage):
    (cause,) = json.loads(json.dumps(recorded(one_ulp).causes))
    damage(cause)
    (tmp_path / "b.json").write_text(json.dumps({"format": 2, "baseline": {"b": {"causes": [cause]}}}))
    with pytest.raises(InvalidBaseline, match=r"b\.json: cause 1 of b is damaged"):
        read_baseline(tmp_path / "b.json")


@pytest.mark.parametrize(
    ("faults", "is_accepted"), [([garbage], True), ([garbage, destroyed_input], False), ([refusal], False)]
)
def test_file_of_format_1_accepts_what_it_recorded(faults, is_accepted):
    (section,) = read_baseline(ROOT / "tests" / "formats" / "baseline-1.json").values()
    case = stridewise.load_case(ROOT / "tests" / "formats" / "baseline-1-case.json")
    referee, plan = referee_and_plan(Failing(*faults))
    decision = replace(referee, accepts=Acceptor(referee, plan, section).accepts).run(case)
    assert decision.verdict.failed
    assert decision.accepted == is_accepted


def key_of_exception(text):
    return cause_key(flaws_of(verdict_of_exception(RuntimeError(text), "build"))[0])


@pytest.mark.parametrize(
    ("template", "same", "other"),
    [
        ("{}", ("v3 has the shape (2, 3)", "x has the shape (7,)"), "v3 has the strides (2, 3)"),
        ("{}", ("/tmp/a1/k.cc:3 at 0x7fa0", "/var/b/c/k.cc:19 at 0x1b"), "/tmp/a1/pass.cc:3 at 0x7fa0"),
        ("no kernel for {}", ("float16 of rank 2", "float16 of rank 3"), "float32 of rank 2"),
        ("Export failed. " * 40 + "{}", ("no unfold for 2", "no unfold for 3"), "no fold for 2"),
        ("Export failed.\n" + "Try again.\n" * 9 + "{}\nSorry.", ("no unfold", "no unfold"), "no fold"),
        ('No list:\n  File "p.py", line 3\n{}', ("def unfold_1d(x):", "def fold(x):"), "KeyError: 'fold'"),
        ("No op\nin\ngraph:\n{}", ("  %1 = unfold(%0)", "  %1 = add(%0)\n  %2 = t(%1)"), "at aten::add"),
    ],
    ids=["names", "places", "dtypes", "long line", "many lines", "quoted source", "quoted graph"],
)
def test_exceptions_are_grouped_by_what_their_message_says_of_the_cause(template, same, other):
    first, second, third = (key_of_exception(template.format(text)) for text in (*same, other))
    assert first == second != third
