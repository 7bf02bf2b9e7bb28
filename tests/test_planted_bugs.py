"""The planted bugs are real, their bases are right, and default settings tell the two apart."""

from dataclasses import replace

import pytest

pytest.importorskip("torch")

from planted import BUGS
from planted.catalogue import PROGRAMS
from planted.race import cases_needed, default_searches

import stridewise
from stridewise.defects.referee import Referee
from stridewise.judging.judge import judge
from stridewise.search.search import Search
from stridewise.verdict import Outcome
from stridewise.worker.executor import LocalExecutor

QUICKLY = {"shrink_time": 0, "failures_dir": None}
BASES = list(dict.fromkeys(bug.correct for bug in BUGS))


def name(item):
    subject = getattr(item, "faulty", item)
    return f"{subject.op}-{subject.name}"


def is_caught(subject, examples=None):
    if subject.op == PROGRAMS:
        return any(
            Search(
                Referee.of(LocalExecutor(subject.backend())),
                replace(plan, examples=examples or plan.examples),
            )
            .run(strategy)
            .failures
            for plan, strategy in default_searches(subject, seed=0)
        )
    limit = {"max_examples": examples} if examples else {}
    try:
        stridewise.check(subject.implementation, subject.op, subject.arrays, **limit, **QUICKLY)
    except stridewise.Mismatch:
        return True
    return False


@pytest.mark.parametrize("bug", BUGS, ids=name)
def test_the_witness_tells_the_bug_from_its_base(bug):
    assert judge(LocalExecutor(bug.faulty.backend()), bug.witness).outcome is Outcome.MISMATCH
    assert judge(LocalExecutor(bug.correct.backend()), bug.witness).outcome is Outcome.PASS


@pytest.mark.parametrize("bug", BUGS[::7], ids=name)
def test_default_settings_catch_the_bug(bug):
    assert is_caught(bug.faulty)


@pytest.mark.parametrize("base", BASES, ids=name)
def test_a_correct_base_raises_no_alarm(base):
    assert not is_caught(base, examples=100)


def test_the_benchmark_counts_the_cases_that_check_needs():
    subjects = [bug.faulty for bug in BUGS if bug.faulty.op == "unfold"][:3]
    needed = cases_needed(subjects, seed=0)
    for subject in subjects:
        assert is_caught(subject, examples=needed[subject])
        assert needed[subject] == 1 or not is_caught(subject, examples=needed[subject] - 1)
