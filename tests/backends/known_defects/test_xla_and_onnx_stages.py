"""Known defects of xla and onnxruntime are put down to the stage where they are known to lie."""

from contextlib import closing

import pytest

from stridewise.backends.catalogue import recorded_on
from stridewise.backends.registry import load_backend
from stridewise.engine.shrinker import locate
from stridewise.engine.worker.process import Worker

STAGES = {
    "xla": {
        "A1": "functionalization",
        "A34": "torch_xla's donation of buffers",
        "A30": "torch_xla's lowering of aten.as_strided_scatter",
        "L508": "torch_xla's lowering of aten.max_pool3d",
        "C4": "XLA's pass algsimp",
    },
    "onnxruntime": {
        "A333": "the ONNX exporter's decompositions",
        "L502": "the translation to ONNX",
        "A341": "ONNX Script's optimizer",
        "C160": "a kernel of ONNX Runtime",
    },
}


def pytest_generate_tests(metafunc):
    metafunc.parametrize("chosen", sorted(STAGES.keys() & set(metafunc.config.getoption("backend") or ())))


def test_known_defects_are_located(chosen):
    defects = [defect for defect in recorded_on(chosen) if defect.id in STAGES[chosen]]
    with closing(Worker(load_backend(chosen))) as worker:
        if not all(defect.seen_on(worker.start().versions) for defect in defects):
            pytest.skip("the defects were recorded on another version")
        assert {defect.id: locate(worker, defect.pinned_case()) for defect in defects} == STAGES[chosen]
