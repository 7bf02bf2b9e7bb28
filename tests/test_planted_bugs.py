"""The planted bugs are real, their bases are right, and default settings tell the two apart."""

import pytest

pytest.importorskip("torch")

from planted import BUGS
from planted.catalogue import PROGRAMS

import stridewise
from stridewise.engine.judge import judge
from stridewise.engine.referee import Referee
from stridewise.engine.search import Search
from stridewise.engine.verdict import Outcome
from stridewise.engine.worker.executor import Executor
from stridewise.suite.jobs import plan_jobs
from stridewise.suite.options import RunOptions
from stridewise.suite.runner import search_plan

QUICKLY = {"shrink_time": 0, "failures_dir": None}
BASES = list(dict.fromkeys(bug.correct for bug in BUGS))


def name(item):
    subject = getattr(item, "faulty", item)
    return f"{subject.op}-{subject.name}"


def aliasing_searches_fail(backend, examples):
    """Those of a default run on eager PyTorch that need no feature of the backend."""
    options = RunOptions(max_examples=examples, shrink_time=0, max_failures=1, no_known=True)
    for job in plan_jobs(["torch"], options, workers=1):
        if job.family == "aliasing":
            search = Search(Referee.of(Executor(backend)), search_plan(job, backend, options))
            if search.run(job.strategy(backend)).failures:
                return True
    return False


def is_caught(subject, examples=None):
    if subject.op == PROGRAMS:
        return aliasing_searches_fail(subject.backend(), examples)
    limit = {"max_examples": examples} if examples else {}
    try:
        stridewise.check(subject.implementation, subject.op, subject.arrays, **limit, **QUICKLY)
    except stridewise.Mismatch:
        return True
    return False


@pytest.mark.parametrize("bug", BUGS, ids=name)
def test_the_witness_tells_the_bug_from_its_base(bug):
    assert judge(Executor(bug.faulty.backend()), bug.witness).outcome is Outcome.MISMATCH
    assert judge(Executor(bug.correct.backend()), bug.witness).outcome is Outcome.PASS


@pytest.mark.parametrize("bug", BUGS, ids=name)
def test_default_settings_catch_the_bug(bug):
    assert is_caught(bug.faulty)


@pytest.mark.parametrize("base", BASES, ids=name)
def test_a_correct_base_raises_no_alarm(base):
    assert not is_caught(base, examples=100)
