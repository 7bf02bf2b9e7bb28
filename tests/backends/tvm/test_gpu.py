"""Our side of the path for a real GPU: what is said when something is missing, and the compiler's options."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from stridewise.backends import devices

pytest.importorskip("tvm")

from stridewise.backends.tvm import gpu, gpu_setup


def lacks_library():
    raise OSError("libcudart.so.13: cannot open shared object file")


def runtime_with_status(status):
    return lambda: SimpleNamespace(cudaGetDeviceCount=lambda count: status)


@pytest.mark.parametrize(
    ("architecture", "driver", "prepare", "says"),
    [
        (80, 13000, lacks_library, r"^a library is missing \(libcudart.so.13.*\[cuda\].*pip install"),
        (80, 12080, lacks_library, r"too old \(it supports CUDA 12.8\).*library is missing"),
        (80, 12040, runtime_with_status(35), r"too old \(it supports CUDA 12.4\).*580"),
        (80, 13000, runtime_with_status(803), r"error 803"),
        (80, 13000, runtime_with_status(0), r"compiler is missing.*no-such-compiler.*\[cuda\]"),
        (70, 13000, runtime_with_status(0), r"needs compute capability 7.5"),
    ],
)
def test_what_is_missing_is_named(monkeypatch, architecture, driver, prepare, says):
    card = devices.Gpu(0, "a card", architecture, 1 << 34, driver)
    monkeypatch.setattr(devices, "visible_gpus", lambda: [card])
    monkeypatch.setattr(gpu_setup, "prepare_gpu", prepare)
    monkeypatch.setenv("TVM_CUDA_COMPILE_MODE", "no-such-compiler")
    with pytest.raises(devices.NoGpu, match=says):
        gpu.start_gpu(0)


def test_without_a_gpu_the_emulator_starts_and_says_why():
    code = (
        "from stridewise.backends.tvm.backend import RelaxBackend\n"
        "environment = RelaxBackend('cuda').start()\n"
        "print(environment.emulated, environment.why_emulated)"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    said = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert said.startswith(("True no NVIDIA driver", "True no device"))
    assert "[cuda]" in said


def test_exact_options_are_added_once_and_yield_to_the_users(monkeypatch):
    monkeypatch.setattr(os, "environ", {"TVM_CUDA_NVRTC_EXTRA_OPTS": "-lineinfo -ftz=true"})
    gpu_setup.switch_off_fast_math()
    gpu_setup.switch_off_fast_math()
    assert os.environ["TVM_CUDA_NVRTC_EXTRA_OPTS"] == "-lineinfo -ftz=true --prec-div=true --fmad=false"


def test_nvrtc_neither_fuses_nor_flushes(monkeypatch):
    from tvm.support.nvcc import compile_cuda

    monkeypatch.setattr(os, "environ", {"PATH": ""})
    gpu_setup.use_cuda_from_pip()
    if "CUDA_PATH" not in os.environ:
        pytest.skip("needs the extra cuda")
    source = 'extern "C" __global__ void kernel(float* x) {\n  x[0] = x[1] * x[2] + x[3];\n}\n'
    assert b"fma.rn.ftz" in compile_cuda(source, "ptx", "sm_80")
    gpu_setup.switch_off_fast_math()
    assert b"mul.rn.f32" in compile_cuda(source, "ptx", "sm_80")
