"""What the torch and XLA backends ask of devices other than the CPU."""

import os
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from commands import run

import stridewise
from stridewise import oracle
from stridewise.backends import BackendUnavailable, devices
from stridewise.backends.torch.compiled import CompileBackend
from stridewise.backends.torch.device import choose_gpu
from stridewise.backends.torch.eager import EagerBackend
from stridewise.backends.xla.backend import XlaBackend, environment_of


def judges_strides(backend, program, dtype):
    case = stridewise.trace(program, np.ones((1, 2, 2, 2), dtype), np.ones((2, 2, 2, 2), dtype))
    return "strides" in backend.observed_aspects(case)


# The CUDA rows are what an H100 does.
@pytest.mark.parametrize(
    ("device", "dtype", "output_padding", "judged"),
    [
        ("cpu", "float64", 1, True),
        ("cuda", "float32", 0, True),
        ("cuda", "float64", 0, False),
        ("cuda", "float32", 1, False),
        ("mps", "float32", 0, False),
    ],
)
def test_format_of_a_convolution_is_judged_only_where_promised(device, dtype, output_padding, judged):
    backend = EagerBackend(device)
    backend.has_cudnn = device == "cuda"

    def convolve(x, w):
        return oracle.conv_transpose(x, w, dilation=2, output_padding=output_padding)

    assert judges_strides(backend, convolve, dtype) == judged
    assert judges_strides(backend, lambda x, w: x.transpose(0, 1) + w, dtype)


@pytest.mark.parametrize(
    ("backend", "name", "inherited"),
    [
        (EagerBackend("cuda"), "torch-cuda", ()),
        (EagerBackend("cuda:1"), "torch:cuda:1", ("torch-cuda",)),
        (CompileBackend("inductor"), "torch-inductor", ()),
        (
            CompileBackend("inductor", "cuda"),
            "torch-compile:inductor:cuda",
            ("torch-inductor-cuda", "torch-inductor"),
        ),
        (CompileBackend("aot_eager", "mps"), "torch-compile:aot_eager:mps", ("torch-aot-eager",)),
        (CompileBackend("openxla"), "torch-compile:openxla:cpu", ()),
    ],
)
def test_backend_on_another_device_inherits_from_its_built_in_twin(backend, name, inherited):
    assert (backend.name, backend.inherits_from) == (name, inherited)


@pytest.fixture
def t4_and_a100(monkeypatch):
    t4 = devices.Gpu(0, "T4", 75, 3 * devices.WORKER_BYTES, 13000)
    a100 = replace(t4, ordinal=1, name="A100", architecture=80, free_bytes=40 * devices.WORKER_BYTES)
    monkeypatch.setattr(devices, "visible_gpus", lambda: [t4, a100])
    monkeypatch.setattr(os, "environ", {})


@pytest.mark.parametrize(
    ("device", "worker_index", "missing", "room", "visible"),
    [
        ("cuda", 0, ("bfloat16",), 6, "0"),
        ("cuda", 1, (), 6, "1"),
        ("cuda:0", 1, ("bfloat16",), 3, None),
        ("cuda:1", 0, (), 40, None),
    ],
)
def test_workers_spread_unless_the_gpu_is_named(t4_and_a100, device, worker_index, missing, room, visible):
    gpu, max_workers = choose_gpu(device, worker_index)
    assert (gpu.missing_dtypes, max_workers) == (missing, room)
    assert os.environ.get("CUDA_VISIBLE_DEVICES") == visible


def test_gpu_that_is_not_there_is_named_with_those_that_are(t4_and_a100):
    with pytest.raises(BackendUnavailable, match="cuda:2: the GPUs are cuda:0, cuda:1"):
        choose_gpu("cuda:2", 0)


def test_tpu_takes_one_worker_and_no_float64():
    tpu, cpu = environment_of("tpu", {}), environment_of("cpu", {})
    assert (tpu.max_workers, tpu.missing_dtypes) == (1, ("float64",))
    assert (cpu.max_workers, cpu.missing_dtypes) == (None, ())


@pytest.mark.parametrize(
    ("device", "program", "value", "judged"),
    [
        ("TPU", oracle.conv_transpose, 256, True),
        ("TPU", oracle.conv_transpose, 257, False),
        ("TPU", lambda x, w: oracle.conv_transpose(x[:, :, 1:], w), 256, True),
        ("TPU", lambda x, w: oracle.conv_transpose(x + 1, w), 256, False),
        ("TPU", oracle.conv, 257, True),
        ("CPU", oracle.conv_transpose, 257, True),
    ],
)
def test_tpu_is_judged_where_its_precision_loses_nothing(monkeypatch, device, program, value, judged):
    monkeypatch.setenv("PJRT_DEVICE", device)
    case = stridewise.trace(program, np.full((1, 1, 2), value, "f4"), np.ones((1, 1, 1), "f4"))
    assert (XlaBackend().unsupported(case) is None) == judged


XLA_PRECISION = """
from stridewise.backends.xla.backend import XlaBackend
backend = XlaBackend()
backend.preload()
backend.start()
import torch, torch_xla
x = torch.ones(1, 1, 2, 2).to(torch_xla.device())
for convolve in (torch.conv2d, torch.conv_transpose2d):
    print("highest" in torch_xla._XLAC._get_xla_tensors_hlo([convolve(x, x)]))
"""


def test_highest_precision_of_xla_still_misses_the_transposed_convolution(tmp_path):
    if not find_spec("torch_xla"):
        pytest.skip("needs torch_xla")
    assert run([sys.executable, "-c", XLA_PRECISION], tmp_path).stdout.split() == ["True", "False"]


EXACT_ARITHMETIC = """
import os
os.environ["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"] = "1"
import torch
from stridewise.backends.torch.compiled import CompileBackend
print(torch.backends.cuda.matmul.allow_tf32)
exec(CompileBackend("inductor", "cuda").setup)
print(torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32)
from torch._inductor.codegen.triton import TritonKernel
if hasattr(TritonKernel, "triton_meta_common"):
    print(TritonKernel.triton_meta_common()["enable_fp_fusion"])
else:
    print(os.environ["TRITON_DEFAULT_FP_FUSION"] != "0")
"""


def test_tf32_and_fused_multiply_add_are_off_whatever_the_environment_says(tmp_path):
    pytest.importorskip("torch")
    printed = run([sys.executable, "-c", EXACT_ARITHMETIC], tmp_path).stdout.split()
    assert printed == ["True", "False", "False", "False"]


def test_dynamo_compiles_a_program_that_uses_globals():
    """Torch 2.9 imports the module that a program's globals name."""
    pytest.importorskip("torch")
    case = stridewise.trace(lambda x: oracle.unfold(x, (2,)), np.ones((1, 2, 3), "f4"))
    assert stridewise.replay(case, "torch-aot-eager").outcome == "pass"
