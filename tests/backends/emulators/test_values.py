"""The emulated types and intrinsics compute what CUDA defines."""

import ml_dtypes
import numpy as np
import pytest

SMALL_FLOATS = [np.float16, ml_dtypes.bfloat16]

# Signalling NaNs and overflows are among the inputs on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_value(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


def elementwise(launch, expression, dtype, **inputs):
    size = len(inputs["x"])
    body = f"int i = b * 256 + t;\nif (i < {size}) out[i] = {expression};"
    return launch(body, grid=-(-size // 256), block=256, out=np.zeros(size, dtype), **inputs)["out"]


def assert_same(got, expected):
    """Equal bits, except that any NaN equals any other."""
    nan = np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(got), nan)
    np.testing.assert_array_equal(got[~nan].view(np.uint8), expected[~nan].view(np.uint8))


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_every_small_float_widens_exactly(launch, dtype):
    x = every_value(dtype)
    assert_same(elementwise(launch, "(float)x[i]", np.float32, x=x), x.astype(np.float32))


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_rounding_at_and_beside_every_tie(launch, dtype):
    values = every_value(dtype).astype(np.float64)
    spacing = np.diff(values, prepend=-values[1])
    ties = np.concatenate([values + spacing / 2, values - spacing / 2]).astype(np.float32)
    x = np.concatenate(
        [ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), values.astype(np.float32)]
    )
    x = np.append(x, np.float32([1e-40, 1e10, -3.4e38]))
    assert_same(elementwise(launch, "x[i]", dtype, x=x), x.astype(dtype))


def test_wide_sources_are_rounded_only_once(launch):
    above_tie = np.array([1 + 2.0**-11 + 2.0**-40])
    assert elementwise(launch, "(half)x[i]", np.float16, x=above_tie) == [1 + 2.0**-10]
    x = np.array([2**60 + 2**52 + 1, -(2**60 + 2**52), -(2**63), 257])
    got = elementwise(launch, "(nv_bfloat16)x[i]", ml_dtypes.bfloat16, x=x)
    assert got.astype(np.float64).tolist() == [2**60 + 2**53, -(2**60), -(2**63), 256]


@pytest.mark.parametrize("dtype", [*SMALL_FLOATS, np.float32])
def test_each_operation_rounds(launch, dtype):
    x, y = np.random.default_rng(0).normal(size=(2, 2000)).astype(dtype)
    got = elementwise(launch, "(x[i] * y[i] + x[i]) / y[i] - (-x[i])", dtype, x=x, y=y)
    assert_same(got, (x * y + x) / y - (-x))


@pytest.mark.parametrize("dtype", [*SMALL_FLOATS, np.float32, np.float64, np.int64])
def test_moves_and_shuffles_keep_every_bit(launch, dtype):
    x = np.random.default_rng(0).integers(0, 256, 256 * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    if dtype is not np.int64:
        x[:4] = [np.inf, -np.inf, -0.0, np.nan]
        x[4:5].view(f"u{x.itemsize}")[0] = x[:1].view(f"u{x.itemsize}")[0] + 1  # a signalling NaN
    got = elementwise(launch, "__shfl_xor_sync(~0u, x[i], 1)", dtype, x=x)
    assert got.tobytes() == x[np.arange(256) ^ 1].tobytes()


def test_min_and_max_ignore_nan_and_order_the_zeros(launch):
    x, y = np.float32([np.nan, 1, 0.0, -0.0, 2]), np.float32([1, np.nan, -0.0, 0.0, 3])
    assert_same(elementwise(launch, "max(x[i], y[i])", np.float32, x=x, y=y), np.float32([1, 1, 0, 0, 3]))
    assert_same(
        elementwise(launch, "min(x[i], y[i])", np.float32, x=x, y=y), np.float32([1, 1, -0.0, -0.0, 2])
    )


def test_shuffles_stay_within_their_width(launch):
    body = """
        out[t] = __shfl_sync(~0u, t, 9, 8);
        out[64 + t] = __shfl_up_sync(~0u, t, 3, 8);
        out[128 + t] = __shfl_down_sync(~0u, t, 3, 8);
    """
    t = np.arange(64)
    expected = [t // 8 * 8 + 1, np.where(t % 8 >= 3, t - 3, t), np.where(t % 8 < 5, t + 3, t)]
    np.testing.assert_array_equal(launch(body, out=192, block=64)["out"].reshape(3, 64), expected)


def test_active_mask_follows_branches_and_partial_warps(launch):
    body = "if (t % 2) out[t] = __activemask();\nelse out[t] = __activemask();\nout[36 + t] = __activemask();"
    got = launch(body, out=np.zeros(72, np.uint32), block=36)["out"].tolist()
    assert got == [0x55555555, 0xAAAAAAAA] * 16 + [0x5, 0xA] * 2 + [0xFFFFFFFF] * 32 + [0xF] * 4


def test_a_warp_reconverges_when_a_loop_goes_round(launch):
    """Lane 0 still waits at the volatile store when the others are back at the top."""
    body = """
        __shared__ alignas(64) float s[1];
        for (int i = 0; i < 2; ++i) {
        out[i * 32 + t] = __activemask();
        __syncthreads();
        if (t == 0) ((volatile float*)s)[0] = i;
        }
    """
    assert launch(body, out=np.zeros(64, np.uint32), block=32)["out"].tolist() == [0xFFFFFFFF] * 64


def test_indices_cover_three_dimensions(launch):
    body = """
        int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + b;
        int i = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + t;
        out[i] = i;
    """
    np.testing.assert_array_equal(
        launch(body, out=720, grid=(2, 3, 4), block=(5, 3, 2))["out"], np.arange(720)
    )


def test_atomics(launch):
    body = """
        atomicAdd(n, t); atomicSub(n + 1, 1); atomicMax(n + 2, t); atomicMin(n + 3, -t);
        atomicOr(n + 4, 1 << t % 8); atomicAnd(n + 5, ~t); atomicXor(n + 6, t + 1); atomicExch(n + 7, 5);
        if (atomicCAS(n + 8, 0, 1) == 0) atomicAdd(n + 9, 1);
        atomicAdd(h, __float2half(0.5f));
    """
    n = np.int32([0, 0, 0, 0, 0, -1, 0, 0, 0, 0])
    result = launch(body, n=n, h=np.zeros(1, np.float16), block=64)
    assert result["n"].tolist() == [2016, -64, 63, -63, 255, -64, 64, 5, 1, 1]
    assert result["h"] == [32]
