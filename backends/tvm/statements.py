"""Writes Python statements that compile and call a TVM module, for adapters to run and scripts to show.

The statements keep the Relax module in the variable `module`, and may call the functions of runtime.py.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stridewise.backends.data_source import data_call, numpy_source
from stridewise.backends.tvm.lowering import MainSignature
from stridewise.case import Case, numpy_dtype
from stridewise.case.printing import block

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


def compiling(kind: str, *, async_copy: bool = False) -> list[str]:
    """Write statements that compile `module` as tvm.compile does by default, into `executable`.

    For CUDA, they also check that the compiled module computes on the GPU, and not on the CPU.
    """
    steps, checks = ["executable = tvm.compile(module, target)"], []
    if kind == "cuda":
        steps = [
            "with target:\n    lowered = relax.get_default_pipeline(target)(module)",
            "executable = tvm.compile(lowered, target, relax_pipeline=None)",
        ]
        checks = [CHECKS["no kernel"], CHECKS["host access to device memory"]]
    if async_copy:
        steps = [block("with tvm.transform.PassContext(config={'tirx.use_async_copy': True}):", steps)]
    return steps + checks


class ModuleCall(NamedTuple):
    """The Python source that calls a compiled TVM module once and reads its results."""

    arrays: Sequence[str]  # an expression for each tensor that is passed, with the Case's buffers first
    statements: Sequence[str]  # they leave a list of arrays in `outputs`, with the Case's outputs first
    written: Sequence[int] = ()  # the numbers of the buffers whose final contents follow in `outputs`

    def inputs(self) -> list[str]:
        """Write statements that copy the arrays to `device`, as `buffer0`, `buffer1` and so on."""
        return [f"buffer{n} = tvm.runtime.tensor({array}, device)" for n, array in enumerate(self.arrays)]

    def results(self, case: Case) -> list[str]:
        """Write an expression for each of the Case's outputs, then for the final contents of each buffer."""
        buffers = [f"buffer{number}.numpy().flatten()" for number in range(len(case.buffers))]
        for position, number in enumerate(self.written, start=len(case.outputs)):
            buffers[number] = f"outputs[{position}].flatten()"
        return [f"outputs[{position}]" for position in range(len(case.outputs))] + buffers


def calling_main(case: Case, signature: MainSignature) -> ModuleCall:
    """Write Python statements that call a compiled Relax module on the Case's data and read its results."""
    count = len(case.buffers)
    arrays = [
        data_call(number, shape) if number < count else numpy_source(np.zeros(shape, numpy_dtype(dtype)))
        for number, (shape, dtype) in enumerate(signature.tensors)
    ]
    arguments = [f"buffer{number}" for number in range(len(arrays))]
    arguments += [f"tvm.runtime.ShapeTuple({size})" for size in signature.sizes]
    statements = [
        # A pooled allocator would round sizes up and hand out used memory, which hides stray accesses.
        'machine = relax.VirtualMachine(executable, device, memory_cfg="naive")',
        f'outputs = [result.numpy() for result in machine["main"]({", ".join(arguments)})]',
    ]
    return ModuleCall(arrays, statements, signature.written)
