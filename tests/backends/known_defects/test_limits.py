"""The two general detours serve each form that is known of what PyTorch's compilers do not promise."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from stridewise import trace
from stridewise.backends.catalogue import recorded_on
from stridewise.backends.registry import load_backend
from stridewise.backends.torch.defects import limits
from stridewise.case.files import read_case
from stridewise.engine.equivalence import is_equivalent
from stridewise.engine.judge import judge
from stridewise.engine.worker.process import Worker

# The name of each file starts with the id of its entry.
FORMS = sorted((Path(__file__).parent / "limits").glob("*.json"))
ENTRIES = {defect.id: defect for defect in recorded_on("torch-inductor")}


def detour_of(path):
    return ENTRIES[path.name.partition("-")[0]].detour(read_case(path))


def pytest_generate_tests(metafunc):
    if "chosen" in metafunc.fixturenames:
        named = metafunc.config.getoption("backend") or ()
        metafunc.parametrize("chosen", [name for name in ENTRIES["L94"].backends if name in named])


@pytest.mark.parametrize("path", FORMS, ids=lambda path: path.stem)
def test_each_form_has_an_equivalent_detour(path):
    assert is_equivalent(read_case(path), detour_of(path))


def test_each_forms_detour_passes(chosen):
    """This runs only when --backend names a compiler of PyTorch."""
    with closing(Worker(load_backend(chosen))) as worker:
        verdicts = {path.stem: judge(worker, detour_of(path)) for path in FORMS}
    assert {name: str(verdict) for name, verdict in verdicts.items() if verdict.failed} == {}
    assert sum(verdict.outcome == "pass" for verdict in verdicts.values()) >= len(FORMS) - 1


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda x: x.t().contiguous().add_(1), id="strides of an input"),
        pytest.param(lambda x: (x + 1).view(-1), id="row-major element-wise result"),
        pytest.param(lambda x: x.flip(0).t().contiguous(), id="a copy that nothing shows"),
        pytest.param(lambda x: x.as_strided((2,), (2,)), id="as_strided within an input"),
    ],
)
def test_program_that_relies_only_on_promises_has_no_detour(program):
    case = trace(program, np.arange(6, dtype="float32").reshape(2, 3))
    assert limits.lay_out_computed_tensors(case) is None
    assert limits.restride_the_whole_storage(case) is None


def test_write_outside_every_input_counts_for_equivalence():
    case = read_case(Path(__file__).parent / "limits" / "A226-write.json")
    without_the_write = replace(case, steps=case.steps[:1])
    assert not is_equivalent(case, without_the_write)
