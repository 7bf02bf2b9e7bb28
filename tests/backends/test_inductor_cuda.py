"""Inductor's code for a GPU, in the emulation. These run only with --backend=torch-inductor-cuda."""

import re
from contextlib import closing
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest
from scripts import run_with_frameworks_loaded, save

from stridewise import Mismatch, check_model, oracle, trace
from stridewise.backends import devices, wrapping
from stridewise.backends.catalogue import recorded_on
from stridewise.backends.registry import load_backend
from stridewise.backends.torch.inductor_cuda.backend import CONFIGURATION, _why_no_gpu
from stridewise.engine.judge import judge
from stridewise.engine.shrinker import locate
from stridewise.engine.worker.examples import on_own_data
from stridewise.engine.worker.process import Worker
from stridewise.report.failures.script import Script, standalone_script

NAME = "torch-inductor-cuda"
PINNED = {defect.id: defect.pinned_case() for defect in recorded_on(NAME)}


@pytest.fixture(scope="module")
def worker(request):
    if NAME not in (request.config.getoption("backend") or ()):
        pytest.skip(f"needs --backend={NAME}")
    backend = load_backend(NAME)
    backend.emulate = True
    with closing(Worker(backend)) as started:
        yield started


def numbers(*shape, dtype="float32"):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype) % 7


def editing_code(old, new):
    @wrapping("torch._inductor.graph:GraphLowering._compile_to_module_lines")
    def edit(load, lowering, code):
        assert old in code.value, code.value
        code.value = code.value.replace(old, new)
        return load(lowering, code)

    return edit()


def edited(old, new):
    return [partial(editing_code, old, new)]


def test_environment_says_that_it_is_emulated_and_why(worker):
    environment = worker.start()
    assert str(environment).startswith("cuda (emulated); torch ")
    assert environment.why_emulated == "--emulate asks for it"


def test_each_configuration_launches_its_own_grid(worker):
    verdicts = [judge(worker, PINNED["A2"].with_options(**{CONFIGURATION: n})) for n in range(3)]
    grids = [re.search(r"a grid of \((\d+),", verdict.message)[1] for verdict in verdicts]
    assert grids == ["7", "13", "7"]  # 1560 elements, in blocks of 256 or 128


def test_unmasked_tail_is_a_fault_that_shows_the_kernel(worker):
    case = trace(lambda x: x + 1, numbers(300))
    assert judge(worker, case).outcome == "pass"
    verdict = judge(worker, case, edited("xmask = xindex < xnumel", "xmask = xindex <= xnumel"))
    assert verdict.symptom == "out-of-bounds read"
    assert "def triton_poi_fused_add_0(" in verdict.detail


def test_need_for_a_real_gpu_is_our_limit(worker):
    case = trace(lambda x: x + 1, numbers(3))
    verdict = judge(worker, case, edited("torch.cuda.set_device(0)", "torch.cuda.init()"))
    assert verdict.symptom == "limit of stridewise"


@pytest.mark.parametrize(
    ("case", "only_on_a_gpu"),
    [
        # Only a GPU decomposes masked_scatter, and before sm_90 it has no atomic addition of bfloat16.
        (trace(lambda x, y: x.masked_scatter(x > 2, y), numbers(9), numbers(9)), "tl.associative_scan("),
        (
            trace(
                lambda x, at: x.index_put_((at,), x + 1, accumulate=True),
                oracle.tensor([1, 2], "bfloat16"),
                np.zeros(2, "int64"),
            ),
            "aten.index_put_(",
        ),
    ],
    ids=["decomposition", "architecture"],
)
def test_inductor_decides_as_for_an_a100(worker, case, only_on_a_gpu):
    assert judge(worker, case, edited(only_on_a_gpu, only_on_a_gpu)).outcome == "pass"


def test_graph_comes_from_a_warm_cache(worker):
    (stale_key,) = (defect for defect in recorded_on("torch-inductor") if defect.id == "A401")
    assert judge(worker, stale_key.pinned_case()).symptom == "values"


def test_convolution_gets_the_strides_of_cudnn(worker):
    def program(x, weight):
        return oracle.conv_transpose(x.permute(0, 3, 1, 2), weight) + 1

    case = trace(program, numbers(2, 3, 3, 4), numbers(4, 5, 2, 2))
    channels_last = "(2, 5, 4, 4), (80, 1, 20, 5), 'torch.ops.aten.convolution"
    assert judge(worker, case, edited(channels_last, channels_last)).outcome == "pass"


@pytest.mark.parametrize(
    ("defect", "stage"), [("A460", "Inductor's fusion of loops"), ("A461", "Inductor's code generation")]
)
def test_known_defect_is_located(worker, defect, stage):
    assert locate(worker, PINNED[defect]) == stage


# The script runs as on a GPU that takes the programs one after another, and reports no race.
ON_A_SERIAL_GPU = """\
from unittest import mock
from stridewise.backends.torch.inductor_cuda import card
card.prepare()
gpu = card.emulated_gpu()
gpu.__enter__()
mock.patch("stridewise.backends.emulators.triton.races.History.access", return_value=None).start()
mock.patch("torch.cuda.synchronize").start()
"""


@pytest.mark.parametrize(("factor", "status"), [("x.t()", 1), ("x.view(40, 40)", 0)])
def test_script_of_a_race_compares_with_eager(worker, tmp_path, factor, status):
    case = PINNED["A460"]
    verdict = judge(worker, case)
    script = standalone_script(
        case, verdict, worker.backend, worker.start(), worker.script(on_own_data(case))
    )
    assert "stridewise" not in script.source
    assert '.to("cuda")' in script.source
    source = script.source.replace('.to("cuda")', "").replace("x.t()", factor).replace("range(100)", "(1, 2)")
    result = run_with_frameworks_loaded(save(replace(script, source=ON_A_SERIAL_GPU + source), tmp_path))
    assert (result.returncode, "MISMATCH" in result.stderr) == (status, bool(status)), result.stderr


def test_emulation_that_launches_no_kernel_is_unavailable(worker, tmp_path):
    source = (
        "import torch\n"
        "from stridewise.backends.torch.inductor_cuda import card\n"
        "with torch.compiler.set_stance('force_eager'):\n"
        "    card.prepare()\n"
    )
    result = run_with_frameworks_loaded(save(Script(source), tmp_path))
    assert re.search("BackendUnavailable: .* launched no Triton kernel", result.stderr), result.stderr


def test_race_in_a_whole_model_is_explained_and_gets_a_script(worker, tmp_path):
    import torch

    def symmetrize(x):
        x.copy_(x.t().sin())  # no Case has a sine, so the script is the whole model's

    def build():
        return symmetrize, (torch.randn(40, 40),)

    with pytest.raises(Mismatch, match=r"(?s)nothing orders.*Known defect A460") as caught:
        check_model(build, backend=worker.backend, calls=1, failures_dir=tmp_path)
    assert "map_location='cuda'" in caught.value.script
    source = ON_A_SERIAL_GPU + caught.value.script.replace("map_location='cuda'", "map_location=None")
    result = run_with_frameworks_loaded(save(Script(source), tmp_path))
    assert "Tensor-likes are not close" in result.stderr


@pytest.mark.parametrize(
    ("build", "architecture", "reason"), [("13.0", 80, ""), (None, 80, "without CUDA"), ("12.6", 61, "7.0")]
)
def test_gpu_is_used_only_if_torch_and_triton_can(build, architecture, reason):
    torch = pytest.importorskip("torch")
    gpus = [devices.Gpu(0, "a card", architecture, 1 << 33, 13000)]
    with (
        mock.patch.object(devices, "visible_gpus", return_value=gpus),
        mock.patch.object(torch.version, "cuda", build),
    ):
        why = _why_no_gpu()
    assert reason in why
    assert bool(why) == bool(reason)
