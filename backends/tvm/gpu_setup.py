"""Sets TVM up to compile and compute exactly on a real GPU. Scripts get copies of these functions."""

import ctypes
import os
import shlex
import sys
from pathlib import Path

import tvm


def prepare_gpu() -> ctypes.CDLL:
    """Set TVM up to compute exactly on a real GPU. Return TVM's CUDA runtime library, or raise OSError."""
    use_cuda_from_pip()
    switch_off_fast_math()
    runtime = Path(tvm.base._LOADED_LIBS["tvm_runtime"]._name)
    # `import tvm` tries this too, and says nothing if it fails.
    return ctypes.CDLL(str(runtime.with_name("libtvm_runtime_cuda.so")))


def use_cuda_from_pip() -> None:
    """Load the CUDA 13 libraries that pip installed, and point TVM at their headers: it finds neither."""
    for entry in sys.path:
        cuda = Path(entry, "nvidia", "cu13").absolute()
        if not cuda.is_dir():
            continue
        for pattern in ("libcudart.so.13", "libnvrtc-builtins.so.13.*", "libnvrtc.so.13"):
            for library in cuda.glob(f"lib/{pattern}"):
                ctypes.CDLL(str(library))
        if (cuda / "include/cuda_runtime.h").is_file() and (cuda / "include/cccl").is_dir():
            os.environ["CUDA_PATH"] = str(cuda)
            add_options("TVM_CUDA_NVRTC_EXTRA_OPTS", f"-I{cuda / 'include/cccl'}")
        return


def switch_off_fast_math() -> None:
    """Stop CUDA's compilers from flushing subnormals, dividing roughly, and fusing multiply and add."""
    add_options("TVM_CUDA_NVRTC_EXTRA_OPTS", "--ftz=false", "--prec-div=true", "--fmad=false")
    add_options("NVCC_APPEND_FLAGS", "--fmad=false")
    os.environ.setdefault("TVM_CUDA_NVCC_NO_FAST_MATH", "1")


def add_options(variable: str, *options: str) -> None:
    """Append compiler options to an environment variable, but skip each option that it already sets."""
    present = shlex.split(os.environ.get(variable, ""))
    names = {option.partition("=")[0].lstrip("-") for option in present}
    added = [option for option in options if option.partition("=")[0].lstrip("-") not in names]
    os.environ[variable] = shlex.join([*present, *added])
