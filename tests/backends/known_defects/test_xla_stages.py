"""Known defects of xla are put down to the stage where they are known to lie."""

from contextlib import closing

import pytest

from stridewise.backends.xla.backend import XlaBackend
from stridewise.backends.xla.defects import DEFECTS
from stridewise.engine.locating import locate
from stridewise.engine.worker.process import Worker


@pytest.fixture(scope="module")
def worker(request):
    if "xla" not in (request.config.getoption("backend") or ()):
        pytest.skip("needs --backend=xla")
    with closing(Worker(XlaBackend())) as worker:
        yield worker


@pytest.mark.parametrize(
    ("defect_id", "stage"),
    [
        ("A1", "functionalization"),
        ("A34", "torch_xla's donation of buffers"),
        ("A30", "torch_xla's lowering of aten.as_strided_scatter"),
        ("C4", "XLA's pass algsimp"),
    ],
)
def test_known_defect_is_located(worker, defect_id, stage):
    (defect,) = (defect for defect in DEFECTS if defect.id == defect_id)
    if not defect.seen_on(worker.start().versions):
        pytest.skip("the defect was recorded on another version")
    assert locate(worker, defect.pinned_case()) == stage
