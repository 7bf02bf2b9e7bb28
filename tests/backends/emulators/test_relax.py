"""Modules that TVM itself generates."""

import gc
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from stridewise.backends.tvm.cuda_emulator import KernelFault


def integers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(0, 3, shape).astype(dtype)


def test_conv_transpose(run_relax):
    x, w = integers(2, 3, 5), integers(3, 4, 2)
    (got,), launches = run_relax(lambda op, x, w: op.nn.conv1d_transpose(x, w, strides=2), [x, w])
    np.testing.assert_array_equal(got, np.einsum("ncl,cok->nolk", x, w).reshape(2, 4, 10))
    assert launches > 0


def test_unguarded_store_of_the_gemv_schedule(run_relax):
    with pytest.raises(KernelFault) as caught:
        run_relax(lambda op, x, w: op.nn.conv1d_transpose(x, w), [integers(1, 1, 2), integers(1, 1, 2)])
    fault = caught.value
    assert (fault.kind, fault.kernel_name) == ("out-of-bounds write", "conv1d_transpose_kernel")
    assert (fault.grid, fault.block) == ((1, 1, 1), (32, 16, 1))
    assert fault.kernel_source.count("__global__") == 1
    assert "__shfl_down_sync" in fault.kernel_source


def test_wrongly_simplified_index_of_a_strided_scatter(run_relax):
    with pytest.raises(KernelFault, match="out-of-bounds read"):
        run_relax(lambda op, a, b: op.slice_scatter(a, b, 0, 4, 2, 1), [integers(2, 4), integers(2, 2)])


@pytest.mark.parametrize("dtype", [np.float64, np.float16, ml_dtypes.bfloat16, np.int8, np.uint8, np.int64])
def test_reduction_across_threads(run_relax, dtype):
    x = (integers(3, 300) == 0).astype(dtype)
    (got,), _ = run_relax(lambda op, x: op.sum(x, 1), [x])
    np.testing.assert_array_equal(got.astype(np.float64), x.astype(np.float64).sum(1))


def test_symbolic_shapes_and_several_kernels(run_relax):
    calls = [[integers(n, 8), integers(8, 5)] for n in (1, 33)]
    results, launches = run_relax(
        lambda op, x, w: op.greater(op.permute_dims(op.matmul(x, w)), op.sum(x, 1)),
        *calls,
        shapes=[("n", 8), (8, 5)],
    )
    for got, (x, w) in zip(results, calls, strict=True):
        np.testing.assert_array_equal(got, x.sum(1) < (x @ w).T)
    assert launches >= 4


def test_bounds_follow_a_tensor_in_reused_storage(emulated):
    def write_element(index):
        import ctypes

        import tvm

        from stridewise.backends.tvm.cuda_emulator import checked
        from stridewise.backends.tvm.cuda_emulator.kernels import load_kernels

        source = 'extern "C" __global__ void k(float* x, int i) {\n  x[i] = 1;\n}\n'
        builder = tvm.relax.BlockBuilder()
        with builder.function("main", []):
            storage = builder.emit(
                tvm.relax.op.memory.alloc_storage(tvm.relax.ShapeExpr([64]), 0, "global", "uint8")
            )
            builder.emit_func_output(
                tvm.relax.op.memory.alloc_tensor(storage, 0, tvm.relax.ShapeExpr([2]), "float32")
            )
        executable = tvm.compile(
            builder.get(), tvm.target.Target({"kind": "cuda", "arch": "sm_80"}, host="llvm")
        )
        tensor = tvm.relax.VirtualMachine(executable, tvm.cuda(0), memory_cfg="naive")["main"]()
        with checked():
            load_kernels(source, {"k": []})["k"](ctypes.c_void_p(tensor.data_ptr()), index)

    with pytest.raises(KernelFault, match=r"offset 8 of global array x \(8 bytes\)"):
        emulated(write_element, 2)
    emulated(write_element, 1)


def test_loop_that_is_not_bound_to_threads(emulated):
    def add_one(bind):
        import tvm
        from tvm import te

        from stridewise.backends.tvm.cuda_emulator import checked

        x = te.placeholder((4,), "float32")
        schedule = tvm.s_tir.Schedule(te.create_prim_func([x, te.compute((4,), lambda i: x[i] + 1, "y")]))
        if bind:
            schedule.bind(schedule.get_loops(schedule.get_sblock("y"))[0], "threadIdx.x")
        module = tvm.compile(schedule.mod, tvm.target.Target({"kind": "cuda", "arch": "sm_80"}, host="llvm"))
        tensors = [tvm.runtime.tensor(np.ones(4, np.float32), tvm.cuda(0)) for _ in range(2)]
        with checked():
            module(*tensors)
        return tensors[1].numpy().tolist()

    for _ in range(2):
        with pytest.raises(KernelFault, match=r"^host access to device memory: .*\(16 bytes\)"):
            emulated(add_one, False)
    assert emulated(add_one, True) == [2] * 4


def test_faults_are_neither_lost_nor_carried_over(emulated):
    def scenario():
        from stridewise.backends.tvm.cuda_emulator import checked
        from stridewise.backends.tvm.cuda_emulator.kernels import load_kernels

        source = 'extern "C" __global__ void k(float* x, int n) {\n  if (n) x[0] = 1;\n}\n'
        kernel = load_kernels(source, {"k": []})["k"]

        def fault_then_raise(error):
            with checked():
                kernel(None, 1)
                raise error

        with pytest.raises(RuntimeError, match=r"out-of-bounds write in k: .*through a null pointer"):
            kernel(None, 1)
        with pytest.raises(KernelFault):
            fault_then_raise(ValueError())
        with pytest.raises(KeyboardInterrupt):
            fault_then_raise(KeyboardInterrupt())
        kernel(None, 0)

    emulated(scenario)


def test_modules_and_tensors_are_unmapped(emulated, run_relax):
    def mappings():
        gc.collect()
        lines = Path("/proc/self/maps").read_text().splitlines()
        with open("/proc/self/statm") as statm:
            megabytes = int(statm.read().split()[0]) * os.sysconf("SC_PAGE_SIZE") >> 20
        return sum("cuda-emulator/" in line for line in lines), megabytes

    def allocate():
        import tvm

        for _ in range(50):
            tvm.runtime.empty((1 << 20,), "float32", tvm.cuda(0))

    run_relax(lambda op, x: op.negative(x), [integers(2)])
    libraries, megabytes = emulated(mappings)
    run_relax(lambda op, x: op.negative(x), [integers(3)])
    emulated(allocate)
    libraries_after, megabytes_after = emulated(mappings)
    assert 0 < libraries_after <= libraries
    assert megabytes_after < megabytes + 100
