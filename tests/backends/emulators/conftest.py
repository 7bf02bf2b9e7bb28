"""The emulator's hooks are process-wide, so tests send their work to one process that has them."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import cloudpickle
import numpy as np
import pytest


class Call:
    """Unpickles into the result of calling the function."""

    def __init__(self, function, arguments):
        self.function, self.arguments = function, arguments

    def __reduce__(self):
        return self.function, self.arguments


@pytest.fixture(scope="session")
def emulated():
    """Call a lambda or a nested function in the process that has the emulator installed."""
    pytest.importorskip("tvm")
    from stridewise.backends.tvm import cuda_emulator

    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as pool:
        pool.submit(cuda_emulator.install).result()

        def call(function, *arguments):
            payload = cloudpickle.dumps(Call(function, arguments))
            return pool.submit(pickle.loads, payload).result(timeout=120)

        yield call


@pytest.fixture(scope="session")
def launch(emulated):
    """Run a kernel body and return its arrays. A parameter given as an int is that many fresh floats."""

    def run(source, parameters, grid, block, shared):
        import ctypes

        import tvm

        from stridewise.backends.tvm.cuda_emulator import checked
        from stridewise.backends.tvm.cuda_emulator.kernels import load_kernels

        tags = [f"{index}.{axis}" for index in ("blockIdx", "threadIdx") for axis in "xyz"]
        module = load_kernels(source, {"kernel": [*tags, "tirx.use_dyn_shared_memory"]})
        device = tvm.cuda(0)
        tensors = {
            name: tvm.runtime.empty((value,), "float32", device)
            if isinstance(value, int)
            else tvm.runtime.tensor(value, device)
            for name, value in parameters.items()
        }
        with checked():
            module["kernel"](
                *(ctypes.c_void_p(t.data_ptr()) for t in tensors.values()), *grid, *block, shared
            )
        return {name: tensor.numpy() for name, tensor in tensors.items()}

    def launch(body, *, grid=1, block=1, shared=0, bounds=1024, **parameters):
        def c_type(value):
            name = "float32" if isinstance(value, int) else value.dtype.name
            floats = {"float64": "double", "float32": "float", "float16": "half", "bfloat16": "nv_bfloat16"}
            return floats.get(name, "bool" if name == "bool" else f"{name}_t")

        def three(size):
            return (*np.atleast_1d(size).tolist(), 1, 1)[:3]

        signature = ", ".join(f"{c_type(value)}* {name}" for name, value in parameters.items())
        lines = "".join(f"  {line.strip()}\n" for line in body.strip().splitlines())
        source = f'extern "C" __global__ void __launch_bounds__({bounds}) kernel({signature}) {{\n'
        source += f"  int t = threadIdx.x, b = blockIdx.x;\n{lines}}}\n"
        if "half" in source or "bfloat16" in source:
            source = f"#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n{source}"
        # The opening of TVM's own prelude.
        prelude = (
            "#ifdef __CUDACC_RTC__\n  #include <cuda/std/cstdint>\n#else\n  #include <cstdint>\n#endif\n"
        )
        return emulated(run, prelude + source, parameters, three(grid), three(block), shared)

    return launch


@pytest.fixture(scope="session")
def run_relax(emulated):
    """Compile ``program(relax.op, *inputs)`` once, and run it on each list of arrays.

    ``shapes`` may name symbolic extents. Returns the results and the number of launches.
    """

    def run(program, shapes, calls):
        import tvm
        from tvm import relax

        from stridewise.backends.tvm.cuda_emulator import checked
        from stridewise.backends.tvm.cuda_emulator.runtime import load_runtime

        symbols = {n: tvm.tirx.Var(n, "int64") for shape in shapes for n in shape if isinstance(n, str)}
        inputs = [
            relax.Var(f"x{i}", relax.TensorType([symbols.get(n, n) for n in shape], array.dtype.name))
            for i, (shape, array) in enumerate(zip(shapes, calls[0], strict=True))
        ]
        builder = relax.BlockBuilder()
        with builder.function("main", inputs):
            builder.emit_func_output(builder.emit(program(relax.op, *inputs)))
        target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"}, host="llvm")
        device = tvm.cuda(0)
        main = relax.VirtualMachine(tvm.compile(builder.get(), target), device, memory_cfg="naive")["main"]
        before = load_runtime().launch_count()
        with checked():
            results = [main(*(tvm.runtime.tensor(a, device) for a in arrays)).numpy() for arrays in calls]
        return results, load_runtime().launch_count() - before

    def run_relax(program, *calls, shapes=None):
        return emulated(run, program, shapes or [array.shape for array in calls[0]], calls)

    return run_relax
