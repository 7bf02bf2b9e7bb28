"""Known defects of PyTorch are put down to the stage where they are known to lie."""

import pytest

from stridewise import trace
from stridewise.backends.catalogue import defects_of
from stridewise.backends.registry import load_backend
from stridewise.engine.judge import judge
from stridewise.engine.referee import Referee
from stridewise.engine.shrinker import locate
from stridewise.engine.worker.process import Worker
from stridewise.oracle import tensor

FUNCTIONALIZATION = "AOTAutograd's functionalization"


@pytest.fixture(scope="module")
def workers():
    started = {}
    yield started
    for worker in started.values():
        worker.close()


@pytest.fixture
def worker(request, workers, name):
    if name not in (request.config.getoption("backend") or ()):
        pytest.skip(f"needs --backend={name}")
    if name not in workers:
        workers[name] = Worker(load_backend(name))
    return workers[name]


def recorded_here(worker, defect_id):
    (defect,) = (defect for defect in defects_of(worker.backend) if defect.id == defect_id)
    if not defect.seen_on(worker.start().versions):
        pytest.skip("the defect was recorded on another version")
    return defect


@pytest.mark.parametrize(
    ("name", "defect_id", "stage"),
    [
        ("torch", "L30", "oneDNN"),
        ("torch", "A29", None),
        ("torch-aot-eager", "L30", "oneDNN"),
        ("torch-aot-eager", "A29", "an eager kernel"),
        ("torch-aot-eager", "A15", "Dynamo"),
        ("torch-aot-eager", "A1", FUNCTIONALIZATION),
        ("torch-export", "A15", "export's tracing"),
        ("torch-export", "A1", FUNCTIONALIZATION),
        ("torch-inductor", "A1", FUNCTIONALIZATION),
        ("torch-inductor", "A24", "Inductor's pass remove_noop_ops"),
        ("torch-inductor", "A38", "Inductor's pass constant_fold_uniform_value"),
        ("torch-inductor", "A2", "Inductor's pass reinplace_inplaceable_ops"),
        ("torch-inductor", "A26", "Inductor's fusion of loops"),
        ("torch-inductor", "A37", "Inductor's code generation"),
    ],
)
def test_known_defect_is_located(worker, defect_id, stage):
    defect = recorded_here(worker, defect_id)
    case = defect.pinned_case()
    if defect.hardware_dependent and not judge(worker, case).failed:
        pytest.skip("the defect does not show on this processor")
    assert locate(worker, case) == stage
    assert judge(worker, case).failed, "a switch was left on"


@pytest.mark.parametrize("name", ["torch-inductor"])
def test_new_fault_beside_a_known_one_is_not_excused_but_located(worker):
    def program(x):
        x.expand(2, 3).fill_(7)  # A85, which stands for the new fault
        x[1:] = x[:-1].clone()  # A2
        return x

    cure = recorded_here(worker, "A2").cure
    case = trace(program, tensor([1, 2, 3], "float32"))
    defects = defects_of(worker.backend)
    assert Referee.of(worker, defects).run(case).attribution.ids == ("A85",)
    assert Referee.of(worker, [defect for defect in defects if defect.id != "A85"]).run(case).failed
    assert locate(worker, case, [cure]) == FUNCTIONALIZATION
