"""Writes Python statements that compile and call a TVM module, for adapters to run and scripts to show.

They keep the Relax module in the variable `module`, and may call the functions of runtime.py.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stridewise.backends.data_source import data_call, numpy_source
from stridewise.backends.tvm.lowering import MainSignature
from stridewise.case import Case, numpy_dtype

IMPORTS = {
    "np": "import numpy as np",
    "ml_dtypes": "import ml_dtypes",
    "tvm": "import tvm",
    "tvm_ffi": "import tvm_ffi",
    "relax": "from tvm import relax",
    "te": "from tvm import te",
    "tirx": "from tvm import tirx",
    "topi": "from tvm import topi",
}
# The statements that raise BadModule, by the symptom that each one reports.
CHECKS = {
    "not converted": "require_converted(module, desired)",
    "no kernel": "require_kernel(executable, lowered)",
    "host access to device memory": "require_threads(lowered, target)",
    "unbound stage": 'require_bound(module["main"])',
}
LEGALIZING_BLOCKED = "with target:\n    module = legalize_blocked(module)"
EMULATED_ARCHITECTURE = '"sm_80"'


def choosing_target(kind: str, architecture: str | None) -> str:
    """Write the Python statement that sets the variable `target` to TVM's target for LLVM or CUDA.

    For CUDA, `architecture` is an expression for a name such as "sm_80", which gives TVM's default limits on
    threads and memory. With None, the architecture and the limits are read from the GPU.
    """
    if kind == "llvm":
        return 'target = tvm.target.Target("llvm")'
    # The host's code only checks arguments and launches kernels, so optimising it would be time lost.
    host = '{"kind": "llvm", "opt-level": 0}'
    if architecture is None:
        return f"target = tvm.target.Target.from_device(tvm.cuda(0)).with_host({host})"
    return f'target = tvm.target.Target({{"kind": "cuda", "arch": {architecture}}}, host={host})'


def choosing_device(kind: str) -> str:
    return "device = tvm.cpu()" if kind == "llvm" else "device = tvm.cuda(0)"


def converting_layouts(desired_layouts: Mapping[str, list[str]]) -> list[str]:
    """Write statements that run ConvertLayout and check its work, if any layouts are asked for."""
    converting = "module = relax.transform.ConvertLayout(desired)(module)"
    return [f"desired = {desired_layouts}", converting, CHECKS["not converted"]] if desired_layouts else []


def compiling(kind: str) -> list[str]:
    """Write statements that compile `module` as tvm.compile does by default, into `executable`.

    For CUDA they keep the half-compiled module in `lowered`, which the statements of `checking` inspect.
    """
    if kind == "llvm":
        return ["executable = tvm.compile(module, target)"]
    return [
        "with target:\n    lowered = relax.get_default_pipeline(target)(module)",
        "executable = tvm.compile(lowered, target, relax_pipeline=None)",
    ]


def checking(kind: str) -> list[str]:
    """Write statements that check that a module compiled for CUDA computes on the GPU. LLVM gets none."""
    return [CHECKS["no kernel"], CHECKS["host access to device memory"]] if kind == "cuda" else []


class Call(NamedTuple):
    """The Python source that calls a compiled TVM module once and reads its results."""

    inputs: Sequence[str]  # statements that copy the buffers to `device`
    statements: Sequence[str]  # they leave a list of arrays in `outputs`, with the Case's outputs first
    buffers: Sequence[str]  # an expression for the final, flat contents of each buffer


def copying_to_device(arrays: Sequence[str]) -> list[str]:
    """Write statements that copy these arrays, given as expressions, to `buffer0`, `buffer1` and so on."""
    return [f"buffer{number} = tvm.runtime.tensor({array}, device)" for number, array in enumerate(arrays)]


def calling_main(case: Case, signature: MainSignature) -> Call:
    """Write Python statements that call a compiled Relax module on the Case's data and read its results."""
    count = len(case.buffers)
    arrays = [
        data_call(number, shape) if number < count else numpy_source(np.zeros(shape, numpy_dtype(dtype)))
        for number, (shape, dtype) in enumerate(signature.tensors)
    ]
    arguments = [f"buffer{number}" for number in range(len(arrays))]
    arguments += [f"tvm.runtime.ShapeTuple({size})" for size in signature.sizes]
    buffers = [f"buffer{number}.numpy().flatten()" for number in range(count)]
    for position, number in enumerate(signature.written, start=len(case.outputs)):
        buffers[number] = f"outputs[{position}].flatten()"
    statements = [
        # A pooled allocator would round sizes up and hand out used memory, which hides stray accesses.
        'machine = relax.VirtualMachine(executable, device, memory_cfg="naive")',
        f'outputs = [result.numpy() for result in machine["main"]({", ".join(arguments)})]',
    ]
    return Call(copying_to_device(arrays), statements, buffers)
