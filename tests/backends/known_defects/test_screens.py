"""Inductor's screens agree with Inductor. These run only with --backend=torch-inductor."""

from contextlib import closing

import numpy as np
import pytest

from stridewise import oracle, trace
from stridewise.backends.catalogue import recorded_on
from stridewise.backends.registry import load_backend
from stridewise.backends.torch.screens import with_scalar_code, without_code_generation
from stridewise.case import numpy_dtype
from stridewise.engine.judge import judge
from stridewise.engine.worker.process import Worker


@pytest.fixture(scope="module")
def inductor(request):
    if "torch-inductor" not in (request.config.getoption("backend") or ()):
        pytest.skip("needs --backend=torch-inductor")
    with closing(Worker(load_backend("torch-inductor"))) as worker:
        yield worker


@pytest.mark.parametrize(
    ("screen", "id"), [(without_code_generation, "A22"), (with_scalar_code, "A22"), (with_scalar_code, "A26")]
)
def test_a_screen_sees_the_defects_of_its_stages(inductor, screen, id):
    (defect,) = (defect for defect in recorded_on("torch-inductor") if defect.id == id)
    if not defect.seen_on(inductor.start().versions):
        pytest.skip("the defect is not recorded on this version")
    assert judge(inductor, defect.pinned_case(), [screen]).outcome == "mismatch"
    assert judge(inductor, defect.pinned_case(), [screen, defect.cure]).outcome == "pass"


def test_graph_passes_alone_run_a_write_to_a_list(inductor):
    def program(x):
        oracle._foreach_add_([x], 2)
        return x.flip(0)

    case = trace(program, np.arange(4, dtype="float32"))
    assert judge(inductor, case, [without_code_generation]).outcome == "pass"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_scalar_code_converts_short_floats_as_numpy_does(inductor, dtype):
    every = np.arange(1 << 16, dtype="uint16").view(numpy_dtype(dtype))
    with np.errstate(all="ignore"):
        halfway = (every[:-1].astype("float32") / 2) + (every[1:].astype("float32") / 2)
    far = np.array([65520, 1e38, 3.4e38, 1e-45, -1e-10], "float32")
    case = trace(lambda x, y: (x.to("float32"), y.to(dtype)), every, np.concatenate([halfway, far]))
    assert judge(inductor, case, [with_scalar_code]).outcome == "pass"
