"""The path for a real GPU, on a stand-in for NVIDIA's driver. tox also runs the suite on it."""

import os
from contextlib import closing
from importlib.util import find_spec
from unittest import mock

import pytest
from stand_in_driver.run import environment_with_driver, install_driver

from stridewise.backends.catalogue import recorded_on
from stridewise.backends.registry import load_backend
from stridewise.engine.judge import judge
from stridewise.engine.referee import Referee
from stridewise.engine.standing import shows
from stridewise.engine.verdict import MATCHED
from stridewise.engine.worker.process import Worker

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not (find_spec("tvm") and find_spec("cuda")), reason="needs the extra cuda"),
]
DEFECTS = {defect.id: defect for defect in recorded_on("tvm-cuda")}


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    install_driver(folder)
    with (
        mock.patch.dict(os.environ, environment_with_driver(folder, 90)),
        closing(Worker(load_backend("tvm-cuda"))) as worker,
    ):
        yield worker


def test_the_backend_takes_the_path_for_a_gpu_and_reports_no_card(worker):
    environment = worker.start()
    assert (environment.emulated, environment.architecture) == (False, 90)
    assert environment.device == "cuda (no GPU: a stand-in driver for sm_90)"


@pytest.mark.parametrize("id", [id for id, defect in DEFECTS.items() if defect.emulator_only])
def test_what_only_the_emulator_is_sure_to_see_passes_or_shows_as_its_entry_says(worker, id):
    verdict = judge(worker, DEFECTS[id].pinned_case())
    assert verdict.outcome in MATCHED or shows(DEFECTS[id], verdict, worker.start()), verdict


def test_an_illegal_address_is_put_down_to_its_defect_and_spoils_no_later_case(worker):
    defect = DEFECTS["A50"]
    decision = Referee.of(worker, [defect]).run(defect.pinned_case())
    assert "cudaErrorIllegalAddress" in decision.verdict.message
    assert (decision.outcome, decision.attribution.ids) == ("known", ("A50",))
    assert judge(worker, defect.twin_cases()[0]).outcome in MATCHED
