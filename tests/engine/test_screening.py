"""A screen points at programs to run, and decides nothing itself."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import toy_compiler
from toy_compiler import Toy, exceeds

from stridewise import strategies
from stridewise.backends import KnownDefect, Symptom, wrapping
from stridewise.backends.patches import unchanged
from stridewise.case.joining import is_joinable, joined
from stridewise.case.validation import validate
from stridewise.engine.drawing import draw_batch
from stridewise.engine.referee import Referee
from stridewise.engine.search import Plan, Search
from stridewise.engine.worker.executor import LocalExecutor
from stridewise.oracle.interpreter import evaluate

UNFOLDS = strategies.cases("unfold")
PLAIN = strategies.cases("unfold", strategies.Domain(stride=1, padding=0, size=(4, 9), batch=(1, 2)))


def spoil_three_apart(case, result):
    """Rare, and in the first result whichever step has the dilation."""
    if any(step.per_axis("dilation")[0] == 3 for step in case.steps):
        result.flat[0] = -88


@wrapping("toy_compiler:dilation_pass")
def wrong_only_in_the_screen(original, case, result):
    spoil_three_apart(case, result)


@wrapping("no_such_module:function")
def for_another_version(original):
    raise AssertionError("it was applied")


def search(screens, strategy=PLAIN, defects=Toy.known_defects, **referee):
    backend = Toy()
    backend.screens = screens
    referee = replace(Referee.of(LocalExecutor(backend), defects), **referee)
    return Search(referee, Plan("test", examples=2, screened=40, shrink_seconds=0)).run(strategy)


def test_screened_programs_are_not_counted_as_matched():
    findings = search([unchanged])
    assert (findings.counts.total(), findings.screen_hits) == (2, 0)
    assert 75 < findings.screened <= 80  # a Case that was drawn before is left out


def test_a_hit_is_run_alone_and_fails_the_search(monkeypatch):
    monkeypatch.setattr(sys.modules["toy_compiler"], "dilation_pass", spoil_three_apart)
    assert not search([]).failures
    (failure,) = search([unchanged]).failures
    assert len(failure.case.steps) == 1
    assert exceeds(failure.case, "dilation", 1)


def test_a_hit_that_the_compiler_gets_right_passes():
    findings = search([wrong_only_in_the_screen])
    assert findings.screen_hits > 0
    assert findings.matched == findings.counts.total() == 2 + findings.screen_hits


def test_known_defects_are_hits_only_if_they_are_not_excused():
    assert search([unchanged], UNFOLDS).screen_hits == 0
    assert search([unchanged], UNFOLDS, excuses=lambda defect: False).screen_hits > 0


def test_a_known_refusal_is_neither_a_hit_nor_examined(monkeypatch):
    def refuse(case, result):
        if exceeds(case, "dilation", 1):
            raise ValueError("dilated")

    monkeypatch.setattr(toy_compiler, "dilation_pass", refuse)
    refusal = KnownDefect(
        id="T3", cause="A toy.", kind="refusal", applies=lambda case: True, symptoms=[Symptom("ValueError")]
    )
    findings = search([unchanged], defects=[refusal])
    assert findings.screen_hits == 0
    assert 0 < findings.screened < 75


def test_a_screen_that_does_not_fit_is_left_out():
    findings = search([for_another_version])
    assert (findings.matched, findings.screened) == (2, 0)


@pytest.mark.parametrize("seed", range(10))
def test_joined_programs_do_what_each_does_alone(seed):
    cases = list(filter(is_joinable, draw_batch(strategies.aliasing_programs(shared=seed % 2 == 1), seed)))
    whole = joined(cases)
    validate(whole)
    together, apart = evaluate(whole), list(map(evaluate, cases))
    np.testing.assert_equal([x.array for x in together.outputs], [x.array for e in apart for x in e.outputs])
    np.testing.assert_equal(list(together.buffers), [buffer for e in apart for buffer in e.buffers])
