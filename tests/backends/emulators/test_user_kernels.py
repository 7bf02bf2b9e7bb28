"""stridewise.cuda.Kernel, on CUDA as people write it. These tests need g++, and no TVM."""

import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest

import stridewise
from benchmarks.gpu import cuda_faults, planted_faults
from stridewise.backends.emulators.cuda.nvidia_compilers import cuda_compiler
from stridewise.cuda import InvalidCuda, Kernel, KernelFault, UnsupportedConstruct

X = np.arange(1, 65, dtype=np.float32)


def run(body, before="", block=32, shared=0):
    """Launch one block of a kernel that reads `x` and fills `out`, and return `out`. Its body is line 2."""
    source = f"{before} __global__ void k(float *x, float *out) {{ int t = threadIdx.x;\n{body}\n}}"
    out = np.zeros(block, np.float32)
    Kernel(source, "k")((1,), (block,), (X.copy(), out), shared)
    return out


WHOLE_PROGRAM = r"""// Größe: 转置
#include <cstdio>
#include <vector>
#include <cuda_runtime.h>
#include <cooperative_groups.h>
#include <helper_cuda.h>
#define FOR_ROWS(i) \
    for (int i = threadIdx.y; i < TILE; i += blockDim.y)
namespace cg = cooperative_groups;
constexpr int padded(int n) { return n + PAD; }
static cudaEvent_t tile;
static std::vector<float> staging(host_only());
std::vector<int> sizes(3);
struct Shape { int rows, columns; void print() { std::cout << rows; }
               __host__ __device__ bool has(int r, int c) const { return r < rows && c < columns; } };
__global__ void other(float *x) { nvcuda::wmma::fill_fragment(x); }
__global__ void third() { asm volatile("exit;"); } namespace ops {
template <typename T, int TILE>
static __global__ void
__launch_bounds__(TILE * 2, 1)
transpose(const T *__restrict__ in, /* ; { */ T out[], Shape shape)
{
    __shared__ T tile[TILE][padded(TILE)];
    const int r = blockIdx.y * TILE, c = blockIdx.x * TILE, j = threadIdx.x;
    FOR_ROWS(i) if (shape.has(r + i, c + j)) tile[i][j] = in[(r + i) * shape.columns + c + j];
    cg::sync(cg::this_thread_block());
#pragma unroll
    FOR_ROWS(i) if (shape.has(r + j, c + i)) out[(c + i) * shape.rows + r + j] = tile[j][i];
}
template <class T> void launch(T *a, T *b) { transpose<T, 8> <<<dim3(1), 16, 0, stream>>> (a, b, {1, 2}); }
template void launch<float>(float *, float *);
}
int main() { float *p; CHECK(cudaMalloc(&p, 4)); ops::launch(p, p); puts("}"); }
"""


def transpose(kernel):
    x, out = X[:55].reshape(5, 11), np.zeros((11, 5), np.float32)
    kernel((2, 1), (8, 2), (x, out, np.int32(x.shape)))
    np.testing.assert_array_equal(out, x.T)


def test_a_whole_program_runs_from_text_and_from_a_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "转置 1.cu"
    path.write_text(WHOLE_PROGRAM, encoding="utf-8-sig", newline="\r\n")
    for source in (WHOLE_PROGRAM, path, path.read_bytes().decode()):
        kernel = Kernel(source, "ops::transpose<float, 8>", ("-DPAD=1", "--use_fast_math", "-std=c++14"))
        transpose(pickle.loads(pickle.dumps(kernel)))
    with pytest.raises(KernelFault, match=r"__launch_bounds__ allows 16"):
        kernel((1,), (8, 3), (X, X.copy(), np.int32([1, 1])))
    with pytest.raises(KernelFault, match=r"of global array in \(4 bytes\), at line 25: FOR_ROWS"):
        kernel((1,), (8, 2), (X[:1], X.copy(), np.int32([2, 2])))


def test_a_header_is_read_anew_and_a_fault_in_it_shows_its_line(tmp_path):
    (tmp_path / "k.cu").write_text('#include "load.cuh"\n__global__ void k(float *x) { x[0] = load(x); }')
    x = X.copy()
    (tmp_path / "load.cuh").write_text("__device__ float load(float *x) {\n  return x[63];\n}")
    Kernel(tmp_path / "k.cu", "k")((1,), (1,), (x,))
    assert x[0] == 64
    (tmp_path / "load.cuh").write_text("__device__ float load(float *x) {\n  return x[64];\n}")
    with pytest.raises(KernelFault, match=r"load\.cuh, line 2: return x\[64\];"):
        Kernel(tmp_path / "k.cu", "k")((1,), (1,), (x,))


def test_a_missing_header_that_may_matter_is_named():
    with pytest.warns(UserWarning, match="config.h"):
        run("out[t] = N;", '#include "../config.h"\n#ifndef N\n#define N 1\n#endif\n')
    with pytest.raises(UnsupportedConstruct, match=r"'N' was not declared.*config\.h"):
        run("out[t] = N;", '#include "config.h"\n')


T = np.arange(32)
RIGHT = {
    "constants and shared scalars": (
        "__constant__ int order[2] = {1, 0}; __device__ const float scale[1] = {2};",
        "__shared__ float a, b[2]; if (!t) a = b[0] = b[1] = 3; __syncthreads();"
        "out[t] = x[order[t % 2]] * scale[t / 32] + a + b[1];",
        [10, 8] * 16,
    ),
    "dynamic shared memory under two names": (
        "extern __shared__ float outer[];"
        "template <class U> __device__ U *memory() {"
        " extern __shared__ __align__(8) char m[]; return (U *)m; }",
        "outer[t] = x[t]; __syncthreads(); out[t] = memory<float>()[31 - t];",
        X[31::-1],
    ),
    "local arrays in a recursion": (
        "__device__ int f(int n) { int a[2][2] = {{n}, {1, 2}}, b[]{5}, d[1] = {1}, c = d[0], e(1); "
        "struct P { int v[2]; } p{{1, 1}}; return n ? f(n - 1) + a[0][0] * p.v[c] : b[0]; }",
        "out[t] = f(3);",
        [11] * 32,
    ),
    "structs, copied whole": (
        "struct S { float a, b, c; __device__ S() {} };",
        "__shared__ S s[32]; S own; memcpy(&own, x + t, sizeof own); s[t] = own; __syncthreads();"
        "own = s[31 - t]; out[t] = own.c;",
        X[33:1:-1],
    ),
    "own integer types, and an own atomic for one of them": (
        "typedef long long int64_t; using int8_t = char;"
        "__device__ int64_t atomicAdd(int64_t *p, int64_t v) { return *p += 2 * v; }",
        "int64_t n = sizeof(int8_t); atomicAdd(&n, 3); out[t] = n;",
        [7] * 32,
    ),
    "votes": (
        "",
        "out[t] = __popc(__ballot_sync(~0u, t < 5)) + __syncthreads_count(t < 7) + __all_sync(~0u, t);",
        [12] * 32,
    ),
    "a loop of compare-and-swap": (
        "",
        "int old = *(int *)x, seen; do old = atomicCAS((int *)x, seen = old, "
        "__float_as_int(fmaxf(__int_as_float(old), t))); while (old != seen);"
        "__syncthreads(); out[t] = x[0];",
        [31] * 32,
    ),
    "half2 and the standard library": (
        "#include <cuda_fp16.h>\n#include <limits>\n#include <cstdint>\n"
        "#include <math.h>\n#include <assert.h>\n",
        "__half2 h = __floats2half2_rn(t, 2); h += __hmul2(h, h); assert(t < 32); uint3 i = threadIdx;"
        "out[i.x] = std::min(__high2float(h), std::numeric_limits<float>::max()) + sqrt(4.f) + min(t, 1l);"
        "out[t] *= __expf(0);",
        8 + np.minimum(T, 1),
    ),
}


@pytest.mark.parametrize(("before", "body", "expected"), RIGHT.values(), ids=RIGHT)
def test_ordinary_cuda_gives_the_right_values(before, body, expected):
    np.testing.assert_array_equal(run(body, before, shared=128), expected)


COPY = "__shared__ float s[32]; __pipeline_memcpy_async(s + t, x + t, 4); __pipeline_commit();"
WAIT = "__pipeline_wait_prior(0);"
WRONG = {
    "two axes": ("", "__shared__ float s[4][8], u[8]; u[0] = 0; s[t / 8][t % 8 + 1] = 1;", "shared array s"),
    "local": ("", "float c = 1, a[2]{}, b[3][1] = {}; out[t] = a[1] + b[t][0];", r"local array b \(12 bytes"),
    "constant": ("__constant__ int c[2] = {1, 2};", "out[t] = c[t];", "constant array c"),
    "in a helper of ours": ("", "float4 v = __ldg((float4 *)x + t); out[t] = v.x;", "offset 256"),
    "struct": ("struct S { float a[5]; };", "S s = ((S *)x)[t]; out[t] = s.a[0];", "reads 20 bytes"),
    "aligned struct": ("struct alignas(16) S { float a[4]; };", "S s = *(S *)(x + 2);", "misaligned"),
    "memset": ("", "if (!t) memset(out, 0, 129);", "writes 129 bytes"),
    "assertion": ("", "assert(t < 31);", r"\(31,0,0\).* fails the assertion t < 31"),
    "wild struct on the stack": (
        "struct S { int a[2]; };",
        "S s; s.a[t - (1 << 28)] = 1;",
        "illegal|far from",
    ),
    "the first of three readers": (
        "",
        "if (t < 3) out[t] = x[0]; if (t == 1 || t == 2) __syncwarp(6); if (t == 2) x[0] = 0;",
        r"which thread \(0,0,0\) .* reads",
    ),
    "counters that are zeroed with no barrier": (
        "",
        "__shared__ int bins[4]; if (t < 4) bins[t] = 0; atomicAdd(bins + t % 4, 1);",
        r"data race: thread \(4,0,0\)",
    ),
    "a sum that is read with no barrier": ("", "atomicAdd(x, 1.f); if (t == 31) out[0] = x[0];", "data race"),
    "source written before the wait": ("", f"{COPY} x[t] = 0; {WAIT}", "copies .* writes with no wait"),
    "source written by another": ("", f"{COPY} __syncthreads(); {WAIT} if (t) x[t - 1] = 0;", "data race"),
}


@pytest.mark.parametrize(("before", "body", "says"), WRONG.values(), ids=WRONG)
def test_a_fault_shows_its_line(before, body, says):
    with pytest.raises(KernelFault, match=says) as caught:
        run(body, before)
    assert caught.value.lines[0] == 2
    assert str(caught.value).endswith(f"at line 2: {body}")


def test_synchronising_with_every_reader_or_after_the_wait_is_no_race():
    chain = "if (t < 2) __syncwarp(3); if (t == 1 || t == 2) __syncwarp(6); if (t == 2) x[0] = 0;"
    out = run(
        f"if (t < 3) out[t] = x[0]; {chain} __syncthreads(); {COPY} {WAIT} __syncthreads(); x[31 - t] = 7;"
    )
    assert out[:4].tolist() == [1, 1, 1, 0]


def test_one_barrier_that_is_reached_through_two_calls_diverges():
    with pytest.raises(KernelFault, match="divergent barrier"):
        run("if (t < 16) wait(); else wait();", "__device__ void wait() { __syncthreads(); }")


def test_a_wild_or_endless_kernel_leaves_python_alive(monkeypatch, request):
    with pytest.raises(KernelFault, match="stack overflow"):
        run("out[t] = f(t);", "__device__ int f(int n) { return f(n + 1) + 1; }")
    monkeypatch.setattr(Kernel, "block_time_limit", 0.1)
    for loop in ("while (t < 1) {}", "while (*(volatile float *)x) {}"):
        with pytest.raises(TimeoutError, match="line 2: while"):
            run(loop)
    monkeypatch.setattr(Kernel, "block_time_limit", 60)
    # A shell starts its background jobs with this signal ignored.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        run("while (t < 1) {}")
    assert run("out[t] = 1;").all()


@pytest.mark.parametrize(
    ("before", "body", "says"),
    [
        ("__constant__ float c[2];", "out[t] = c[0];", "__constant__ c holds only zeros"),
        ("__device__ int n = 0;", "atomicAdd(&n, 1);", "__device__ variable"),
        ("", "out[0] = t; __threadfence();", "__threadfence"),
        ("", 'asm("mov.u32 %0, %%laneid;" : "=r"(t));', "no inline PTX.*line 2"),
        ("", "out[t] = __brev(t);", "__brev"),
        ("#include <stdlib.h>\n", "if (t) exit(0);", "cannot call exit"),
        ("#include <stdlib.h>\n", "if (t) abort();", "cannot call abort"),
        ("#include <array>\n", "out[t] = std::array<float, 2>{}.at(t);", "cannot call .*out_of_range"),
    ],
)
def test_a_limit_of_the_emulator_is_named_as_one(before, body, says):
    with pytest.raises(UnsupportedConstruct, match=says):
        run(body, before)


@pytest.mark.parametrize(
    ("before", "body", "says"),
    [
        ("", "out[t] = tt;", r"module\.cu:2:.*'tt' was not declared"),
        ("const int N = 1 +;", "out[t] = N;", r"module\.cu:1:.*expected"),
        ("", "atomicMax(out, x[t]);", r"module\.cu:2:.*atomicMax"),
        ("", "atomicAdd((int64_t *)out, 1);", r"module\.cu:2:.*atomicAdd"),
        ('static_assert(1 > 2, "tiles");', "", "tiles"),
    ],
)
def test_a_mistake_in_the_source_is_shown(before, body, says):
    with pytest.raises(InvalidCuda if cuda_compiler() else UnsupportedConstruct, match=says):
        run(body, before)


SCALE = "template <class T> __global__ void scale(T *x, T *y, int n, T by) { for (; n--;) y[n] = x[n] * by; }"


@pytest.mark.parametrize(
    ("source", "name", "options", "says"),
    [
        (SCALE, "scal", (), "no kernel 'scal'; it defines scale"),
        (SCALE[:-1], "scale<float>", (), "never closes"),
        ("scale.cu", "scale<float>", (), "pass Path"),
        (SCALE, "scale", (), "template arguments"),
        (SCALE, "scale<float>", "-DN=1", "tuple of strings"),
        (SCALE, "scale<float>", ("-fplugin=x",), "does not know the option"),
        (SCALE.encode("utf-16-le").decode(), "scale<float>", (), "UTF-16"),
    ],
)
def test_a_kernel_that_cannot_be_made_says_why(source, name, options, says):
    with pytest.raises((TypeError, ValueError), match=says):
        Kernel(source, name, options)


def test_arguments_are_checked_and_a_refused_launch_changes_nothing():
    kernel, y = Kernel(SCALE, "scale<float>"), np.zeros(64, np.float32)
    frozen = np.frombuffer(X.tobytes(), np.float32)
    refused = {
        "takes 4 arguments (x, y, n, by), not 3": (X, y, 1),
        "x points at float32, but the array has dtype float64": (X.astype(float), y, 1, 1),
        "dtype >f4": (X.astype(">f4"), y, 1, 1),
        "not list": ([1.0], y, 1, 1),
        "not C-contiguous": (X[::2], y, 1, 1),
        "not a Python float": (X, y, 1.5, 1),
        "cannot hold 4294967297": (X, y, 2**32 + 1, 1),
        "not 8 bytes of float64": (X, y, 1, np.float64(1)),
        "writes to y, which is a read-only array": (X, frozen, 1, 2),
        "null pointer": (None, y, 1, 1),
        "(0 bytes)": (y[:0], y, 1, 1),
    }
    for says, args in refused.items():
        with pytest.raises((TypeError, ValueError, KernelFault), match=re.escape(says)):
            kernel((1,), (1,), args)
    for grid, block, shared in [((0,), (1,), 0), ((2**64 + 1,), (1,), 0), ((1,), (1025,), 0), (1, 1, 10**6)]:
        with pytest.raises(KernelFault, match="invalid launch"):
            kernel(grid, block, (X, y, 1, 1), shared)
    with pytest.raises(TypeError, match="grid must be"):
        kernel((1.0,), (1,), (X, y, 1, 1))
    assert not y.any()
    assert (frozen == X).all()

    kernel((1,), (1,), (frozen, y, 64, 0.5))
    kernel((1,), (1,), (y[:3], y[1:4], np.int32(3), np.float32(4)))
    assert y[:5].tolist() == [0.5, 2, 4, 6, 2.5]


def test_the_dtype_of_a_parameter_with_several_axes_is_checked():
    kernel = Kernel("__global__ void k(const float x[][4][2], float *y) { *y = x[1][0][1]; }", "k")
    with pytest.raises(TypeError, match="x points at float32, but the array has dtype float64"):
        kernel((1,), (1,), (X.astype(float), X.copy()))


def test_under_check_a_fault_is_a_shrunk_mismatch():
    kernel = Kernel("__global__ void copy(float *to, float *from) {\n to[threadIdx.x] = *from;\n}", "copy")

    def fill(destination, source):
        kernel((1,), (4,), (np.zeros(destination.size, np.float32), np.ones(1, np.float32)))
        destination[...] = source

    with pytest.raises(stridewise.Mismatch, match=r"line 2: to\[threadIdx.x\]") as caught:
        stridewise.check(fill, "copy_", max_examples=50, failures_dir=None)
    assert (caught.value.verdict.outcome, caught.value.verdict.symptom) == ("mismatch", "out-of-bounds write")


@pytest.mark.parametrize("fault", [None, *cuda_faults.FAULTS])
def test_the_example_passes_and_its_planted_faults_are_caught(fault, tmp_path):
    example = planted_faults.load_example(cuda_faults, fault, tmp_path)
    example.TILES.update(tile_y=[4], tile_x=[2], tile_out=[3])  # each choice is one more compilation
    options = {"max_examples": 30, "failures_dir": None, "shrink_time": 0.5}
    if fault is None:
        assert example.run_check(**options)["pass"] == 30
        return
    with pytest.raises(stridewise.Mismatch) as caught:
        example.run_check(**options)
    assert caught.value.verdict.outcome == "mismatch"


def test_it_needs_no_framework():
    code = (
        "import sys, stridewise; stridewise.cuda.Kernel; sys.exit(bool({'tvm', 'torch'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
