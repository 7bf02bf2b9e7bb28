"""Each check, on a faulty kernel and on its correct twin."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from stridewise.backends.tvm.cuda_emulator import KernelFault

X = np.arange(1, 65, dtype=np.float32)


@dataclass
class Twins:
    """``body`` with ``@`` replaced by ``wrong``, and by ``right``. It reads ``x`` and fills ``out``."""

    kind: str
    body: str
    wrong: str
    right: str
    expected: object
    says: str = ""
    sizes: dict = field(default_factory=dict)


SHARED = "__shared__ float s[64];\n"
WARP, TWO_WARPS = {"block": 32}, {"block": 64}

TWINS = {
    "global write": Twins(
        "out-of-bounds write",
        "if (t < @) out[t] = x[t];",
        "4",
        "3",
        X[:3],
        "thread (3,0,0) of block (0,0,0) writes 4 bytes at byte offset 12 of global array out (12 bytes)",
        WARP,
    ),
    "global read before the start": Twins(
        "out-of-bounds read", "out[0] = x[t - @];", "1", "0", [1], "offset -4 of global array x"
    ),
    "one byte past the end": Twins(
        "out-of-bounds read", "out[0] = ((unsigned char*)x)[@];", "256", "255", [0x42], "offset 256"
    ),
    "far into another argument": Twins("out-of-bounds write", "out[@] = x[0];", "t - (1 << 28)", "t", [1]),
    "wild address": Twins("out-of-bounds read", "out[0] = x[@];", "t + (1l << 50)", "t", [1], "far from"),
    "vector tail": Twins(
        "out-of-bounds write",
        "*(float2*)out = *(float2*)x; @",
        "*(float2*)(out + 2) = make_float2(3, 4);",
        "out[2] = 3;",
        X[:3],
        "offset 12",
    ),
    "shared bounds": Twins(
        "out-of-bounds write",
        SHARED + "s[t + @] = x[t]; __syncthreads(); out[t] = s[t];",
        "1",
        "0",
        X,
        "shared array s (256",
        TWO_WARPS,
    ),
    "dynamic shared bounds": Twins(
        "out-of-bounds write",
        "extern __shared__ __align__(64) float s[];\ns[@] = 7; out[0] = s[2];",
        "3",
        "2",
        [7],
        "(12 bytes)",
        {"shared": 12},
    ),
    "local bounds": Twins(
        "out-of-bounds read",
        "alignas(64) float a[16];\na[0] = x[t]; __syncthreads(); out[t] = a[@];",
        "16",
        "0",
        X[:32],
        "local array a (64",
        WARP,
    ),
    "vector alignment": Twins(
        "misaligned access",
        "*(float4*)out = *(float4*)(x + t + @);",
        "2",
        "4",
        X[4:8],
        "16 bytes at byte offset 8",
    ),
    "alignment of a vector that TVM's prelude defines": Twins(
        "misaligned access",
        "struct __align__(8) half4 { half x, y, z, w; };\n*(half4*)out = *(half4*)(x + t + @);",
        "1",
        "2",
        X[2:4],
        "8 bytes at byte offset 4",
    ),
    "scalar alignment": Twins("misaligned access", "out[0] = *(float*)((char*)x + @);", "2", "4", [2]),
    "read before the barrier": Twins(
        "data race",
        SHARED + "s[t] = x[t]; @ out[t] = s[63 - t];",
        "",
        "__syncthreads();",
        X[::-1],
        "shared array s",
        TWO_WARPS,
    ),
    "overwrite before the barrier": Twins(
        "data race",
        "out[t] = x[0]; @ if (t == 63) x[0] = 0;",
        "",
        "__syncthreads();",
        [1] * 64,
        "reads with no barrier",
        TWO_WARPS,
    ),
    "warp barrier between warps": Twins(
        "data race",
        SHARED + "s[t] = x[t]; __syncwarp(); out[t] = s[t ^ @];",
        "32",
        "1",
        X[np.arange(64) ^ 1],
        sizes=TWO_WARPS,
    ),
    "volatile is in step only within a warp": Twins(
        "data race",
        SHARED + "volatile float* v = s; v[t] = x[t]; out[t] = v[t ^ @];",
        "32",
        "16",
        X[np.arange(64) ^ 16],
        sizes=TWO_WARPS,
    ),
    "different values from two threads": Twins(
        "data race",
        "out[0] = x[@]; __syncwarp(); out[1] = x[1];",
        "t",
        "0",
        [1, 2],
        "thread (1,0,0)",
        TWO_WARPS,
    ),
    "different values from two blocks": Twins(
        "data race",
        "__syncthreads(); out[0] = x[@]; __syncthreads();",
        "b",
        "0",
        [1],
        "block (1,0,0)",
        {"grid": 2},
    ),
    "one value stored by all, then read back": Twins(
        "data race", "if (@) x[0] = 9; out[t] = x[0];", "t == 0", "true", [9] * 64, sizes=TWO_WARPS
    ),
    "lost update": Twins(
        "data race",
        "@; out[t + 32 * b] = 0;",
        "x[0] += 1",
        "atomicAdd(x, 1.f)",
        [0] * 64,
        sizes={"grid": 2, **WARP},
    ),
    "atomic against a plain read": Twins(
        "data race", "atomicAdd(x, 1.f); @ out[t] = x[0];", "", "__syncthreads();", [65] * 64, sizes=TWO_WARPS
    ),
    "neighbouring bytes": Twins(
        "data race",
        "if (t == 0) out[0] = 0; __syncthreads(); ((char*)out)[@] = t + 1;",
        "t / 2",
        "t",
        np.arange(1, 5, dtype=np.uint8).view(np.float32),
        "1 bytes",
        {"block": 4},
    ),
    "accumulator never zeroed": Twins(
        "uninitialised read", "@ out[0] += x[1];", "", "out[0] = 0;", [2], "global array out"
    ),
    "shared memory of the previous block": Twins(
        "uninitialised read",
        SHARED + "if (b < @) s[0] = 5; out[b] = s[0];",
        "1",
        "2",
        [5, 5],
        "block (1,0,0)",
        {"grid": 2},
    ),
    "padding that is loaded, and used or dropped": Twins(
        "uninitialised read",
        SHARED + "float a[1];\nfloat v = s[0], w = a[0]; out[0] = t < @ ? v : 3;",
        "1",
        "0",
        [3],
        "shared array s",
    ),
    "padding that one block of many uses": Twins(
        "uninitialised read",
        SHARED + "float a[2];\na[0] = s[0]; a[1] = 3; out[b] = a[b != @];",
        "5",
        "9",
        [3] * 9,
        "shared array s",
        {"grid": 9},
    ),
    "poison hidden by max": Twins(
        "uninitialised read",
        "float a[1];\n@ out[0] = max(a[0], x[0]);",
        "",
        "a[0] = 0;",
        [1],
        "local array a",
    ),
    "shuffle from a lane that does not exist": Twins(
        "uninitialised read",
        "out[t] = __shfl_down_sync(__activemask(), x[t], 2, @);",
        "32",
        "4",
        [3, 4, 3, 4],
        "shuffles from lane 4",
        {"block": 4},
    ),
    "two barriers": Twins(
        "divergent barrier",
        "if (@ < 1) __syncthreads(); else __syncthreads();\nout[t] = x[t];",
        "t",
        "b",
        X,
        sizes=TWO_WARPS,
    ),
    "shuffle that some lanes skip": Twins(
        "divergent barrier",
        "if (t < 4) out[t] = __shfl_sync(@, x[t], 1);\n__syncthreads();",
        "~0u",
        "15",
        [2] * 4,
        sizes=WARP,
    ),
    "a shuffle is no memory barrier": Twins(
        "data race",
        SHARED + "s[t] = x[t]; @; out[t] = s[t ^ 1];",
        "__shfl_sync(~0u, t, 0)",
        "__syncwarp()",
        X[np.arange(32) ^ 1],
        "shared array s",
        WARP,
    ),
    "nor is a shuffle among some lanes": Twins(
        "data race",
        SHARED + "s[t] = x[t]; @; out[t] = s[t ^ 1];",
        "__shfl_xor_sync(15, t, 1)",
        "__syncwarp(15)",
        [2, 1, 4, 3],
        sizes={"block": 4},
    ),
    "nor is __activemask": Twins(
        "data race",
        SHARED + "s[t] = x[t]; @(__activemask()); out[t] = s[t ^ 1];",
        "(void)",
        "__syncwarp",
        [2, 1, 4, 3],
        sizes={"block": 4},
    ),
    "lanes that name different masks": Twins(
        "divergent barrier",
        "out[t] = __shfl_xor_sync(t < 2 ? @ : 12, x[t], 1);\n__syncthreads();",
        "15",
        "3",
        [2, 1, 4, 3],
        "lanes 0x0000000f",
        {"block": 4},
    ),
    "a mask without the caller": Twins(
        "divergent barrier",
        "out[t] = __shfl_sync(@, x[t], 0);",
        "1",
        "3",
        [1, 1],
        "lane 1 of its warp",
        {"block": 2},
    ),
    "different intrinsics under one mask": Twins(
        "divergent barrier",
        "if (t) out[t] = __shfl_sync(3, x[t], 0); else out[t] = @(3, x[t], 1);",
        "__shfl_down_sync",
        "__shfl_sync",
        [2, 1],
        "the same call",
        {"block": 2},
    ),
    "a lane that meets a smaller group first": Twins(
        "divergent barrier",
        "if (t) __syncwarp(@);\n__syncwarp(7); out[t] = x[t];",
        "7 + 8",
        "6",
        X[:3],
        sizes={"block": 3},
    ),
    "static and dynamic shared memory together": Twins(
        "invalid launch",
        "__shared__ float s[@];\ns[t] = 1; out[0] = s[0];",
        "4097",
        "4096",
        [1],
        "49152 in all",
        {"shared": 32 * 1024},
    ),
    "static shared memory beside the most dynamic": Twins(
        "invalid launch",
        "__shared__ float s[@];\ns[t] = 1; out[0] = s[0];",
        "257",
        "256",
        [1],
        "166912 in all",
        {"shared": 162 * 1024},
    ),
    "static shared memory": Twins(
        "invalid launch", "__shared__ float s[@];\ns[t] = 1; out[0] = s[0];", "12289", "12288", [1], "49156"
    ),
}


@pytest.mark.parametrize("name", TWINS)
def test_faulty_kernel_is_caught_and_its_twin_runs(launch, name):
    twins = TWINS[name]
    arguments = {"out": len(twins.expected), "x": X, **twins.sizes}
    with pytest.raises(KernelFault) as caught:
        launch(twins.body.replace("@", twins.wrong), **arguments)
    assert caught.value.kind == twins.kind
    assert twins.says in str(caught.value)
    assert "\n" not in str(caught.value)
    # Run second, so that a fault that leaked would show.
    result = launch(twins.body.replace("@", twins.right), **arguments)
    np.testing.assert_array_equal(result["out"], twins.expected)


@pytest.mark.parametrize(
    ("refused", "allowed"),
    [
        ({"block": 1025}, {"block": 1024}),
        ({"block": (32, 33)}, {"block": (32, 32)}),
        ({"block": (1, 1, 65)}, {"block": (1, 1, 64)}),
        ({"grid": (1, 65536)}, {"grid": (1, 65535)}),
        ({"grid": (1, 1, 65536)}, {"grid": 65536}),
        ({"grid": -1}, {"grid": 0}),  # TVM's runtime turns 0 into 1
        ({"block": 65, "bounds": 64}, {"block": 64, "bounds": 64}),
        ({"shared": 163 * 1024 + 1}, {"shared": 163 * 1024}),
    ],
    ids=str,
)
def test_launch_sizes(launch, refused, allowed):
    with pytest.raises(KernelFault, match="invalid launch"):
        launch("out[0] = 1;", out=1, **refused)
    assert launch("out[0] = 1;", out=1, **allowed)["out"] == [1]


def test_unwritten_output_is_nan(launch):
    np.testing.assert_array_equal(launch("out[0] = 1;", out=2)["out"], [1, np.nan])


def test_threads_that_exit_do_not_hold_up_a_barrier(launch):
    result = launch("if (t > 2) return;\n__syncthreads(); out[t] = t;", out=3, block=64)
    assert result["out"].tolist() == [0, 1, 2]


def test_division_by_zero_gives_some_value_as_on_a_gpu(launch):
    body = "int q = t / b; long r = long(t) % long(b); out[0] = b ? q + r : 7;"
    assert launch(body, out=1)["out"] == [7]
