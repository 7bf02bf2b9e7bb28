import ast
import math
from contextlib import closing
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import hypothesis
import planted_backends as planted
import pytest
from hypothesis.database import InMemoryExampleDatabase

import stridewise
from stridewise import strategies
from stridewise.engine import shrinker as shrinking
from stridewise.engine.drawing import draw_with_redraws
from stridewise.engine.referee import Referee
from stridewise.engine.search import Search, SearchPlan
from stridewise.engine.worker.executor import Executor
from stridewise.engine.worker.process import Worker
from stridewise.strategies.draw import choices
from stridewise.strategies.properties import PROPERTIES
from stridewise.suite.jobs import plan_jobs, time_shares
from stridewise.suite.options import RunOptions
from stridewise.suite.runner import search_plan

UNFOLDS = strategies.cases("unfold")


class Recording(planted.Right):
    def __init__(self):
        self.cases, self.builds = [], 0

    def build_key(self, case):
        return case.structure

    def build(self, case):
        self.builds += 1

    def run(self, program, case):
        self.cases.append(case)
        return super().run(program, case)


def search(backend, strategy=UNFOLDS, examples=40, **plan):
    return Search(
        Referee.of(Executor(backend), backend.known_defects), SearchPlan("test", examples, **plan)
    ).run(strategy)


def cases_run(**plan):
    search(backend := Recording(), **plan)
    return backend.cases


def assert_minimal(failure):
    (view,), (step,) = failure.case.inputs, failure.case.steps
    assert math.prod(view.shape) == 1
    assert view.owns_storage
    assert sorted(step["stride"]) == [1, 2]
    assert "with stride=1" in failure.passes


def test_wrong_result_is_shrunk():
    assert_minimal(*search(planted.Wrong()).failures)


def test_crash_is_shrunk_like_any_failure():
    with closing(Worker(planted.Segfaults())) as worker:
        (failure,) = (
            Search(Referee.of(worker), SearchPlan("test", 40, shrink_seconds=300)).run(UNFOLDS).failures
        )
    assert failure.verdict.outcome == "crash"
    assert_minimal(failure)


def test_failure_that_damages_its_worker_is_not_shrunk_to_a_case_that_is_right():
    class DamagesTheHeap(planted.Wrong):
        is_damaged = False

        def run(self, program, case):
            self.is_damaged |= planted.strided_unfold(case)
            observed = super().run(program, case)
            return self.spoil(observed) if self.is_damaged else observed

    with closing(Worker(DamagesTheHeap())) as worker:
        findings = Search(Referee.of(worker), SearchPlan("test", 40, shrink_seconds=300)).run(UNFOLDS)
    assert_minimal(findings.failures[0])


def test_hang_is_shrunk_within_less_than_its_timeout():
    class HangsLong(planted.Hangs):
        timeout = 4

    with closing(Worker(HangsLong())) as worker:
        shrunk, drawn = (
            Search(Referee.of(worker), SearchPlan("test", 40, shrink_seconds=seconds))
            .run(UNFOLDS)
            .failures[0]
            for seconds in (3, 0)
        )
    assert shrunk.verdict.message == "no answer within 4 s"
    assert shrunk.case.buffers[0].size < drawn.case.buffers[0].size


def test_worker_runs_no_case_beyond_the_examples(tmp_path):
    class Tallies(planted.Right):
        def build(self, case):
            (tmp_path / case.digest).touch()

    with closing(Worker(Tallies())) as worker:
        Search(Referee.of(worker), SearchPlan("test", 11)).run(UNFOLDS)
    assert len(list(tmp_path.iterdir())) == 11


def test_shrinking_stops_at_its_time_limit(monkeypatch):
    """On a clock by which each run of the backend takes a second."""
    runs = []

    class Slow(planted.Wrong):
        def build(self, case):
            runs.append(case)

    monkeypatch.setattr(shrinking, "time", type("Clock", (), {"monotonic": lambda: len(runs)}))
    findings = search(Slow(), shrink_seconds=3)
    assert not findings.failures[0].minimal
    assert len(runs) <= findings.counts.total() + 2 + 4  # two runs confirm the failure and its shrunk Case


def test_failure_that_does_not_recur_is_still_reported():
    class Once(planted.Right):
        spoiled = False

        def spoil(self, observed):
            first, self.spoiled = not self.spoiled, True
            return replace(observed, outputs=[]) if first else observed

    (failure,) = search(Once()).failures
    assert not failure.recurs


def test_known_defect_is_excused_and_its_cases_still_run():
    findings = search(planted.WrongButKnown())
    assert not findings.failures
    assert 0 < findings.counts["known"] == findings.known["P1"] <= findings.covered["P1"]


def test_damage_from_a_known_defect_is_not_blamed_on_the_next_case():
    class SpoilsAllLaterCases(planted.WrongButKnown):
        damaged = False

        def run(self, program, case):
            if self.damaged:
                raise RuntimeError("half a graph was left behind")
            return super().run(program, case)

        def spoil(self, observed):
            self.damaged = True
            return super().spoil(observed)

    with closing(Worker(SpoilsAllLaterCases())) as worker:
        findings = Search(Referee.of(worker, worker.backend.known_defects), SearchPlan("test", 40)).run(
            UNFOLDS
        )
    assert not findings.failures
    assert findings.counts == search(planted.WrongButKnown()).counts
    assert findings.aftershocks > 0


def test_new_bug_after_a_known_defect_still_fails():
    class AlsoRaises(planted.WrongButKnown):
        def build(self, case):
            assert case.inputs[0].shape[-1] != 13

    with closing(Worker(AlsoRaises())) as worker:
        findings = Search(
            Referee.of(worker, worker.backend.known_defects), SearchPlan("test", 400, shrink_seconds=0)
        ).run(UNFOLDS)
    assert findings.known
    assert [failure.verdict.symptom for failure in findings.failures] == ["AssertionError"]


def test_known_defect_fails_when_asked():
    referee = Referee.of(Executor(planted.Wrong()), [planted.STRIDE_DEFECT])
    findings = Search(replace(referee, excuses=lambda defect: False), SearchPlan("test", 40)).run(UNFOLDS)
    assert [failure.attribution.ids for failure in findings.failures] == [("P1",)]


def test_another_symptom_is_not_excused():
    assert [failure.verdict.outcome for failure in search(planted.OtherSymptomThanKnown()).failures] == [
        "error"
    ]


def test_a_seed_decides_the_cases():
    assert cases_run() == cases_run()
    assert len(set(cases_run()) & set(cases_run(seed=1))) == 1  # the simplest of all


def test_exactly_the_examples_asked_for_are_run_and_none_twice():
    assert len(set(cases_run(examples=37))) == 37


@pytest.mark.parametrize(
    "options",
    [RunOptions(), RunOptions(deep=True), RunOptions(max_examples=999), RunOptions(7, time_budget=60)],
    ids=["default", "deep", "many examples", "examples within a budget"],
)
def test_the_searches_of_a_seed_do_not_depend_on_the_workers(options):
    one, *others = (plan_jobs(["planted_backends:Right"], options, workers) for workers in (1, 2, 32, 500))
    assert others == [one] * 3


@pytest.mark.parametrize("options", [RunOptions(time_budget=60), RunOptions(max_examples=999)])
def test_sixty_four_workers_all_have_work_in_a_long_run(options):
    jobs = plan_jobs(["planted_backends:Right"], options, workers=64)
    assert len(jobs) >= 64
    assert all(job.examples(planted.Right(), RunOptions(max_examples=100)) for job in jobs)


def test_shards_repeat_no_case():
    cases = [case for shard in range(64) for case in cases_run(examples=8, shard=shard, shards=64)]
    assert len(set(cases)) == len(cases) == 64 * 8


def test_late_searches_still_get_time_after_early_ones_overran():
    options = RunOptions(time_budget=600)
    jobs = plan_jobs(["planted_backends:Right"], options, workers=1)
    rest, rest_if_on_time, given = 600, 600, []
    for position, share in enumerate(time_shares(jobs, workers=1).values()):
        given.append(rest / rest_if_on_time)
        rest -= share * rest + (100 if position == 2 else 0)
        rest_if_on_time -= share * rest_if_on_time
    assert rest_if_on_time == pytest.approx(0.08 * 600)
    assert given[:3] == pytest.approx([1, 1, 1])
    assert min(given) > 0.5
    assert rest > 0


def test_database_replays_a_failure_until_it_is_fixed():
    database = InMemoryExampleDatabase()
    (found,) = search(planted.Wrong(), database=database).failures
    assert search(planted.Wrong(), examples=0, database=database).failures[0].case == found.case
    assert search(planted.Right(), examples=0, database=database).counts == {"pass": 1}
    assert not search(planted.Wrong(), examples=0, database=database).failures


def test_refills_share_a_build_and_are_counted_apart():
    findings = search(backend := Recording(), examples=20, fills=4)
    assert backend.builds <= 20 < len(set(backend.cases)) == 20 + findings.reused


def test_refills_do_not_make_a_predicate_look_wider():
    class Needless(planted.Right):
        known_defects = (planted.STRIDE_DEFECT,)

    once, refilled = (search(Needless(), fills=fills) for fills in (1, 4))
    assert refilled.reused > 40
    assert refilled.covered["P1"] == once.covered["P1"] > 0


@pytest.mark.parametrize("prop", [p for p in PROPERTIES if p.name == "symbolic"], ids=lambda p: p.family)
def test_resized_cases_keep_their_steps(prop):
    findings = search(backend := Recording(), prop.strategy(["float32"], {}), examples=10, shapes=5)
    assert findings.counts == {"pass": 10 + findings.reused}
    assert len({case.inputs[0].shape for case in backend.cases}) > 20
    assert len({repr(case.steps) for case in backend.cases}) <= 10


MANY_CHOICES = choices.strategy(lambda own: tuple(own.integer(0, 99) for _ in range(30)))
both_sources = pytest.mark.parametrize("by_hypothesis", [False, True], ids=["fixed sample", "Hypothesis"])


def lot_of(strategy, seed, by_hypothesis):
    return [example for example, _ in draw_with_redraws(strategy, seed, by_hypothesis=by_hypothesis)]


@both_sources
def test_the_choices_of_a_drawn_example_are_shrunk(by_hypothesis):
    redraws = dict(draw_with_redraws(MANY_CHOICES, 3, by_hypothesis=by_hypothesis))
    tried = []
    redraws[max(redraws, key=lambda example: example[4])](lambda each: tried.append(each) or each[4] >= 7)
    assert [example for example in tried if example[4] >= 7][-1] == (0, 0, 0, 0, 7, *[0] * 25)


@both_sources
def test_shrinking_lowers_the_rank(by_hypothesis):
    redraws = dict(draw_with_redraws(PROPERTIES[0].strategy(["float32"], {}), 1, by_hypothesis=by_hypothesis))
    failing = max(redraws, key=lambda case: case.steps[0].rank)
    ranks = []
    redraws[failing](lambda case: ranks.append(case.steps[0].rank) or True)
    assert ranks[-1] < failing.steps[0].rank


@both_sources
def test_lot_leaves_out_what_is_rejected(by_hypothesis):
    def odd(own):
        number = own.integer(0, 99)
        return number if number % 2 else choices.reject()

    assert [number % 2 for number in lot_of(choices.strategy(odd), 0, by_hypothesis)] == [1] * 9
    assert lot_of(choices.strategy(lambda own: choices.reject()), 0, by_hypothesis) == []


@both_sources
def test_examples_of_a_lot_are_independent(by_hypothesis):
    """The lot size rests on this. Later in a run, Hypothesis copies an earlier example with one change."""
    for seed in range(20):
        lot = lot_of(MANY_CHOICES, seed, by_hypothesis)
        assert len(lot) == 9
        assert lot[0] == (0,) * 30
        for first, second in combinations(lot, 2):
            assert sum(a == b for a, b in zip(first, second, strict=True)) < 15


def strategy_that_notes_who_draws(inside_hypothesis):
    def make(own):
        inside_hypothesis.add(hypothesis.currently_in_test_context())
        return choices.maker_of(UNFOLDS)(own)

    return choices.strategy(make)


@pytest.mark.parametrize(
    ("options", "by_hypothesis"),
    [({}, False), ({"max_examples": 9}, False), ({"deep": True}, True), ({"time_budget": 60}, True)],
    ids=str,
)
def test_hypothesis_draws_and_shrinks_just_in_deep_and_timed_runs(options, by_hypothesis):
    options, backend, inside = RunOptions(**options, max_failures=1), planted.Wrong(), set()
    plan = search_plan(plan_jobs(["planted_backends:Wrong"], options, 1)[0], backend, options)
    findings = Search(Referee.of(Executor(backend)), plan).run(strategy_that_notes_who_draws(inside))
    assert_minimal(*findings.failures)
    assert inside == {by_hypothesis}


@pytest.mark.parametrize("time_budget", [None, 60])
def test_hypothesis_draws_for_check_just_with_a_time_budget(monkeypatch, time_budget):
    inside = set()
    monkeypatch.setattr(strategies, "cases", lambda *_, **__: strategy_that_notes_who_draws(inside))
    options = {"max_examples": 9, "time_budget": time_budget, "isolate": False, "failures_dir": None}
    stridewise.check(stridewise.oracle.unfold, "unfold", **options)
    assert inside == {time_budget is not None}


def test_a_slow_first_draw_does_not_use_up_the_time(monkeypatch):
    now = [0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])

    def make(own):
        now[0] = 100
        return choices.maker_of(UNFOLDS)(own)

    assert search(planted.Right(), choices.strategy(make), examples=20, seconds=1).matched == 20


def test_the_source_imports_only_documented_names_of_hypothesis():
    documented = {
        "hypothesis": {*hypothesis.__all__, "strategies"} - {"reject"},  # Choices has its own `reject`
        "hypothesis.database": {"DirectoryBasedExampleDatabase", "ExampleDatabase"},
        "hypothesis.errors": {"Flaky", "NoSuchExample", "Unsatisfiable"},
    }
    root, used = Path(stridewise.__file__).parent, set()
    for path in [*root.glob("*.py"), *(path for part in root.glob("*/") for path in part.rglob("*.py"))]:
        for node in ast.walk(ast.parse(text)) if "hypothesis" in (text := path.read_text()) else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("hypothesis"):
                used |= {(node.module, name.name) for name in node.names}
            elif isinstance(node, ast.Import):
                assert not any(name.name.startswith("hypothesis.") for name in node.names), path
            elif isinstance(node, ast.ClassDef):
                assert not any("ExampleDatabase" in ast.unparse(base) for base in node.bases), path
    assert ("hypothesis", "given") in used
    assert {(module, name) for module, name in used if name not in documented.get(module, ())} == set()


def test_a_host_warms_up_once_for_all_later_workers():
    with closing(Worker(planted.WarmsUp())) as worker:
        counts = []
        for _ in range(3):
            counts.append(worker._start_child().versions["warm-ups"])
            worker.restart()
    assert counts == ["0", "1", "1"]
