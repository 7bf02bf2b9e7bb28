"""The built-in entries are well formed, and each cure is for one cause."""

from contextlib import closing

import numpy as np
import pytest

from stridewise import trace
from stridewise.backends.catalogue import CATALOGUE, defects_of, recorded_on
from stridewise.backends.registry import BUILT_IN, load_backend
from stridewise.engine.attribution import cures_of
from stridewise.engine.drawing import draw_lot, lot_seed
from stridewise.engine.equivalence import is_equivalent
from stridewise.engine.judge import judge, judge_afresh
from stridewise.engine.referee import Referee
from stridewise.engine.verdict import MATCHED
from stridewise.engine.worker.process import Worker
from stridewise.suite.jobs import SearchJob, plan_jobs
from stridewise.suite.options import RunOptions
from stridewise.suite.runner import referee_under


def label(defect):
    return f"{defect.backends[0]}-{defect.id}"


def pytest_generate_tests(metafunc):
    if "chosen" in metafunc.fixturenames:
        metafunc.parametrize("chosen", metafunc.config.getoption("backend") or ())


@pytest.mark.parametrize("entry", CATALOGUE, ids=label)
def test_entry_is_complete(entry):
    assert entry.cause.endswith(".")
    assert entry.versions
    assert entry.symptoms
    assert entry.nature == "bug" or entry.basis
    assert set(entry.backends) <= set(BUILT_IN)
    assert entry.pinned_cases()
    assert entry.evidence != "declared"
    for case in entry.pinned_cases():
        assert entry.worth_trying(case)
        assert entry.evidence != "signature" or entry.applies(case)
        if entry.detour and not entry.cure:
            assert is_equivalent(case, entry.detour(case))


@pytest.mark.parametrize("entry", CATALOGUE, ids=label)
def test_wrong_result_has_a_twin(entry):
    twins = entry.twin_cases()
    assert twins or entry.kind not in ("wrong result", "undefined behaviour")
    assert set(twins).isdisjoint(entry.pinned_cases())


@pytest.mark.parametrize("entry", [d for d in CATALOGUE if d.evidence == "signature"], ids=label)
def test_signature_says_where_it_is_raised_and_has_a_condition(entry):
    assert not entry.applies(trace(lambda x: x + 1, np.ones(2, "float32")))
    for symptom in entry.symptoms:
        if symptom.name[0].isupper():  # an exception or a signal
            # Where compiled code raises, the innermost frame is only some caller, so the message must tell.
            assert symptom.file or (not symptom.origin and len(symptom.message) >= 20), symptom


def test_an_id_is_one_cause():
    for name in BUILT_IN:
        ids = [defect.id for defect in recorded_on(name)]
        assert len(ids) == len(set(ids)), name
    assert len({(d.id, d.kind, d.nature) for d in CATALOGUE}) == len({d.id for d in CATALOGUE})


@pytest.mark.skipif(not BUILT_IN["torch"].installed, reason="needs torch")
@pytest.mark.parametrize(
    ("name", "parent"), [("torch-compile:inductor:cuda", "torch-inductor"), ("torch:cuda:1", "torch-cuda")]
)
def test_backend_on_another_device_inherits_the_defects(name, parent):
    assert {d.id for d in defects_of(load_backend(name))} >= {d.id for d in recorded_on(parent)} != set()


def test_each_cure_cures_its_own_pinned_cases(chosen):
    """A default run checks only the cures that it needs. This runs only when --backend names a backend."""
    with closing(Worker(load_backend(chosen))) as worker:
        standings, versions = referee_under(RunOptions(), chosen, worker).standings, worker.start().versions
        listed = [d for d in standings.defects if chosen in d.backends and d.seen_on(versions)]
        faults = {d.id: standings.cure_fault(d) for d in listed if not d.hardware_dependent}
    assert {id: fault for id, fault in faults.items() if fault} == {}


def test_cure_does_no_harm_where_its_defect_is_mended(chosen):
    with closing(Worker(load_backend(chosen))) as worker:
        versions = worker.start().versions
        absent = [d for d in defects_of(worker.backend) if d.cure and not d.seen_on(versions)]
        harmful = []
        for defect in (d for d in absent if not worker.misfit(d.cure)):
            for case in defect.pinned_cases():
                if not judge(worker, case).failed and judge(worker, case, [defect.cure]).failed:
                    harmful.append(defect.id)
    assert harmful == []


def test_no_cure_cures_another_entrys_pinned_case(chosen):
    with closing(Worker(load_backend(chosen))) as worker:
        referee = Referee.of(worker, defects_of(worker.backend))
        defects = referee.standings.defects
        usable = [defect for defect in defects if defect.cure and not worker.misfit(defect.cure)]
        cured_by_others = []
        for defect in (d for d in defects if not d.hardware_dependent and d.backends[0] == chosen):
            others = cures_of([other for other in usable if other.id != defect.id])
            for case in defect.pinned_cases() if others else ():
                if (
                    judge(worker, case, others).outcome in MATCHED
                    and referee.standings.of(defect).status == "fails as known"
                ):
                    cured_by_others.append(defect.id)
    assert cured_by_others == []


def test_cures_break_no_passing_case(chosen):
    """On the start of each property's default run. `--cured` does the same on all of it."""
    jobs = [job for job in plan_jobs([chosen], RunOptions(), 1) if isinstance(job, SearchJob)]
    with closing(Worker(load_backend(chosen))) as worker:
        cures = [cure for cure in cures_of(defects_of(worker.backend)) if not worker.misfit(cure)]
        cases = []
        for job in jobs:
            batch = draw_lot(job.strategy(worker.backend), lot_seed(0, job.path, 0))
            cases += batch[:2] if job.family == "aliasing" else batch[:1]
        verdicts = {case: judge(worker, case, cures) for case in cases}
        broken = [
            str(v) for case, v in verdicts.items() if v.failed and not judge_afresh(worker, case).failed
        ]
    assert broken == []
    assert sum(verdict.outcome in MATCHED for verdict in verdicts.values()) > len(cases) / 3
