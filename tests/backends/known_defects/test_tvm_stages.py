"""The pinned Cases of defects whose stage is known are located there."""

import pytest

from stridewise.backends.catalogue import defects_of
from stridewise.backends.registry import load_backend
from stridewise.engine.judge import judge
from stridewise.engine.verdict import MATCHED
from stridewise.engine.worker.process import Worker

STAGES = [
    ("tvm-llvm", "A51", "TVM's operators or their legalization"),
    ("tvm-llvm", "L1", "TVM's pass RewriteDataflowReshape"),
    ("tvm-llvm", "L55", "TVM's pass ConvertLayout, or the legalization of what it makes"),
    ("tvm-cuda", "A51", "TVM's operators or their legalization"),
    ("tvm-cuda", "C55", "dlight's rule Matmul"),
    ("tvm-cuda", "C2", "dlight's rule GEMV"),
    ("tvm-cuda", "C51", "dlight's rule Reduction"),
    ("tvm-cuda", "C50", "TVM's fusion"),
    ("tvm-cuda", "L53", "TVM's legalization or code generation for CUDA"),
    ("tvm-torch", "A13", "torch.export"),
    ("tvm-torch", "A78", "TVM's PyTorch importer"),
    ("tvm-torch", "A51", "TVM's operators or their legalization"),
    ("tvm-torch-cuda", "C70", "TVM's PyTorch importer"),
    ("tvm-torch-cuda", "C52", "dlight's rule Matmul"),
]


def pytest_generate_tests(metafunc):
    """A row runs only when --backend names its backend."""
    chosen = metafunc.config.getoption("backend") or ()
    rows = [row for row in STAGES if row[0] in chosen]
    metafunc.parametrize(("name", "defect_id", "stage"), rows)


@pytest.fixture(scope="module")
def worker_for():
    workers = {}
    yield lambda name: workers.get(name) or workers.setdefault(name, Worker(load_backend(name)))
    for worker in workers.values():
        worker.close()


def test_a_known_defect_is_located(worker_for, name, defect_id, stage):
    worker = worker_for(name)
    (defect,) = (defect for defect in defects_of(worker.backend) if defect.id == defect_id)
    if not defect.seen_on(worker.start().versions):
        pytest.skip("the defect was not recorded on this version")
    case = defect.pinned_case()

    def passes(*patches):
        return judge(worker, case, patches).outcome in MATCHED

    assert worker.backend.locate(case, passes) == stage
    assert not passes(), "a switch has stayed on"
