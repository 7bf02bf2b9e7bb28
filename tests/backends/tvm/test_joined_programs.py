"""On tvm-cuda, short programs share a compile."""

import shutil
from contextlib import closing

import pytest

from stridewise.backends.registry import BUILT_IN
from stridewise.engine.referee import Referee
from stridewise.engine.search import Search
from stridewise.suite.jobs import plan_jobs
from stridewise.suite.options import RunOptions
from stridewise.suite.runner import new_worker, search_plan


@pytest.mark.skipif(not (BUILT_IN["tvm-cuda"].installed and shutil.which("g++")), reason="needs TVM and g++")
def test_short_programs_are_matched_in_fewer_compiles(monkeypatch):
    options = RunOptions(max_examples=8, shrink_time=0, no_known=True)
    (job,) = (job for job in plan_jobs(["tvm-cuda"], options, 1) if job.path == "layout/memory_formats")
    with closing(new_worker("tvm-cuda", emulate=True)) as worker:
        compiled, execute = [], worker.execute_ahead
        monkeypatch.setattr(
            worker,
            "execute_ahead",
            lambda cases, patches: compiled.append(cases[0]) or execute(cases[:1], patches),
        )
        search = Search(Referee.of(worker), search_plan(job, worker.backend, options))
        findings = search.run(job.strategy(worker.backend))
    assert findings.matched == 8
    assert len(compiled) < 8
