"""Calling a compiled module. Reproducers quote this file, and it needs no more of TVM than its runtime."""

import os
from typing import Any

import ml_dtypes
import numpy as np
import tvm
from tvm.runtime.vm import VirtualMachine


def switch_off_fast_math() -> None:
    """For a GPU, TVM by default flushes subnormals even in a maximum, and divides approximately."""
    os.environ.setdefault("TVM_CUDA_NVRTC_EXTRA_OPTS", "--ftz=false --prec-div=true")
    os.environ.setdefault("TVM_CUDA_NVCC_NO_FAST_MATH", "1")


def execute(
    executable: Any, kind: str, buffers: Any, tensors: Any, sizes: Any, outputs: int, written: Any
) -> dict[str, Any]:
    """Call `main` on `tensors` (shape and dtype: the buffers, then any empty ones) and `sizes`.

    It returns `outputs` tensors, then the buffers numbered in `written`. The other buffers are read
    back from the device.
    """
    device = tvm.cuda(0) if kind == "cuda" else tvm.cpu()
    arguments = []
    for number, (shape, dtype) in enumerate(tensors):
        flat = buffers[number] if number < len(buffers) else np.zeros(0)
        array = flat.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype).reshape(shape)
        arguments.append(tvm.runtime.tensor(array, device))
    # A pooled allocator would round sizes up and hand out used memory, which hides stray accesses.
    machine = VirtualMachine(executable, device, memory_cfg="naive")
    results = list(machine["main"](*arguments, *map(tvm.runtime.ShapeTuple, sizes)))
    returned = results[outputs : outputs + len(written)]
    final = dict(enumerate(arguments[: len(buffers)])) | dict(zip(written, returned, strict=True))
    return {
        "outputs": [tensor.numpy() for tensor in results[:outputs]],
        "buffers": [tensor.numpy().reshape(-1) for tensor in final.values()],
    }
