"""Decides whether TVM can use a real GPU, and says what is missing where it cannot."""

import ctypes
import re

import numpy as np
import tvm

from stridewise.backends import devices
from stridewise.backends.protocol import BackendUnavailable
from stridewise.backends.registry import install_advice
from stridewise.backends.tvm import gpu_setup

_INSUFFICIENT_DRIVER = 35  # cudaErrorInsufficientDriver
_DRIVER_ADVICE = "an NVIDIA driver for CUDA 13 (580 or newer)"
# It needs the compiler, both kinds of header, and support for the GPU's architecture.
_TRIAL_KERNEL = '#include <cuda_fp16.h>\nextern "C" __global__ void trial(half* x) {\n  x[0] = x[1];\n}\n'


def start_gpu(worker_index: int) -> tuple[devices.Gpu, int]:
    """Make ``tvm.cuda(0)`` a working GPU. Return that GPU, and how many workers may run at once.

    If it raises NoGpu, TVM has not yet touched the device, so the emulator can still take its place.
    """
    try:
        gpu, max_workers = devices.claim_gpu(worker_index)
    except devices.NoGpu as reason:
        needs = f"{_DRIVER_ADVICE}; {install_advice(('cuda',))}"
        raise devices.NoGpu(f"{reason}. A run on a GPU needs {needs}") from None
    _require_runtime(gpu)
    _require_compiler(gpu)
    try:
        tvm.runtime.tensor(np.zeros(1, "float32"), tvm.cuda(0)).numpy()
    except RuntimeError as error:
        raise BackendUnavailable(f"{devices.cannot_use(gpu, error)}; --emulate needs no GPU") from error
    return gpu, max_workers


def _require_runtime(gpu: devices.Gpu) -> None:
    supported = f"{gpu.driver_version // 1000}.{gpu.driver_version % 1000 // 10}"
    old_driver = f"the driver is too old (it supports CUDA {supported}); install {_DRIVER_ADVICE}"
    try:
        runtime = gpu_setup.prepare_gpu()
    except OSError as error:
        missing = f"a library is missing ({error}); {install_advice(('cuda',))}"
        if gpu.driver_version < 13000:
            missing = f"{old_driver}. Also, {missing}"
        raise devices.NoGpu(missing) from None
    # Not tvm.cuda(0).exist: once asked, TVM keeps its own device for good.
    status = runtime.cudaGetDeviceCount(ctypes.byref(ctypes.c_int()))
    if status == _INSUFFICIENT_DRIVER:
        raise devices.NoGpu(old_driver)
    if status:
        raise devices.NoGpu(
            f"CUDA's runtime cannot use the driver (error {status}); install {_DRIVER_ADVICE}"
        )


def _require_compiler(gpu: devices.Gpu) -> None:
    try:
        with tvm.target.Target({"kind": "cuda", "arch": f"sm_{gpu.architecture}"}):
            tvm.get_global_func("tvm_callback_cuda_compile")(_TRIAL_KERNEL)
    except Exception as error:  # TVM, cuda-bindings and the loader each raise their own kinds
        lines = str(error).strip().splitlines() or [type(error).__name__]
        cause = next((line for line in lines if re.search(r"\berror\b", line)), lines[0]).strip()
        if gpu.architecture < 75:
            advice = "CUDA 13 needs compute capability 7.5 or more"
        else:
            advice = install_advice(("cuda",))
        raise devices.NoGpu(
            f"CUDA's compiler is missing or unfit for {gpu.name}, sm_{gpu.architecture} ({cause}); {advice}"
        ) from None
