"""max_pool and avg_pool against literal loops and hand-computed values."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stridewise.oracle.arrays.pooling import avg_pool, max_pool

SEEDS = range(60)


def draw(seed, max_dilation):
    rng = np.random.default_rng(seed)
    rank = seed % 3 + 1
    kernel, stride = rng.integers(1, 5, (2, rank))
    dilation = rng.integers(1, max_dilation + 1, rank)
    size = dilation * (kernel - 1) + rng.integers(1, 5, rank)
    arguments = {
        "kernel_size": kernel.tolist(),
        "stride": stride.tolist(),
        "padding": rng.integers(kernel // 2 + 1, size=(2, rank)).T.tolist(),
        "ceil_mode": seed % 2 == 1,
    }
    return rng.integers(-99, 99, (2, 2, *size)).astype(float), arguments, dilation.tolist()


def windows_on_axis(extent, kernel, stride, padding, dilation, ceil_mode):
    """The indices of each window, without those beyond the padding."""
    start, end = -padding[0], extent + padding[1]
    overhang = stride - 1 if ceil_mode else 0
    while start < extent and start + dilation * (kernel - 1) < end + overhang:
        yield [start + k * dilation for k in range(kernel) if start + k * dilation < end]
        start += stride


def pool_by_loops(x, reduce, dilation, kernel_size, stride, padding, ceil_mode):
    """`reduce` gets the elements that a window holds, and its size with the padding."""
    by_axis = zip(x.shape[2:], kernel_size, stride, padding, dilation, strict=True)
    windows = [list(windows_on_axis(*axis, ceil_mode)) for axis in by_axis]
    result = np.empty((*x.shape[:2], *map(len, windows)))
    for n, c, *position in np.ndindex(result.shape):
        places = list(itertools.product(*(axis[p] for axis, p in zip(windows, position, strict=True))))
        inside = [p for p in places if all(0 <= i < extent for i, extent in zip(p, x.shape[2:], strict=True))]
        result[n, c, *position] = reduce([x[n, c, *place] for place in inside], len(places))
    return result


@pytest.mark.parametrize("seed", SEEDS)
def test_max_pool_matches_nested_loops(seed):
    x, arguments, dilation = draw(seed, max_dilation=2)
    expected = pool_by_loops(x, lambda values, _: max(values), dilation, **arguments)
    assert_array_equal(max_pool(x, dilation=dilation, **arguments), expected, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_avg_pool_matches_nested_loops(seed):
    x, arguments, dilation = draw(seed, max_dilation=1)
    with_padding = pool_by_loops(x, lambda values, size: sum(values) / size, dilation, **arguments)
    without = pool_by_loops(x, lambda values, _: sum(values) / len(values), dilation, **arguments)
    assert_array_equal(avg_pool(x, **arguments), with_padding, strict=True)
    assert_array_equal(avg_pool(x, count_include_pad=False, **arguments), without, strict=True)


@pytest.mark.parametrize("stride", [None, ()])
def test_the_stride_defaults_to_the_kernel(stride):
    x = np.arange(8.0).reshape(1, 2, 4)
    assert max_pool(x, 2, stride).tolist() == [[[5, 7]]]
    assert avg_pool(x, 2, stride).tolist() == [[[2.5, 4.5]]]


def test_ceil_mode_keeps_a_partial_window_unless_it_starts_in_the_padding():
    assert max_pool([[1, 2, 3]], (2,), ceil_mode=True).tolist() == [[2, 3]]
    assert max_pool([[1, 2, 3]], (2,), padding=1, ceil_mode=True).tolist() == [[1, 3]]


def test_an_average_counts_the_padding_but_not_the_overhang():
    x = [[6.0, 6.0, 6.0, 6.0]]
    assert avg_pool(x, (3,), 2, 1, ceil_mode=True).tolist() == [[4, 6, 3]]
    assert avg_pool(x, (3,), 2, 1, ceil_mode=True, count_include_pad=False).tolist() == [[6, 6, 6]]


def test_integer_averages_go_towards_zero():
    assert_array_equal(avg_pool(np.int8([[-3, -4, 127, 126]]), (2,)), np.int8([[-3, 126]]), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.filterwarnings("error")
def test_max_pool_keeps_nan_and_the_first_zero(dtype):
    result = max_pool(np.array([[np.nan, 1, 1, np.nan, -0.0, 0.0, 0.0, -0.0]], dtype), (2,))
    assert result.dtype == dtype
    assert str(result.astype(float).tolist()) == "[[nan, nan, -0.0, 0.0]]"


@pytest.mark.parametrize(("dtype", "lowest"), [(np.float32, -np.inf), (np.int8, -128)])
def test_a_window_that_holds_only_padding_gives_the_lowest_value(dtype, lowest):
    assert max_pool(np.ones((1, 1), dtype), (2,), padding=1, dilation=2).tolist() == [[lowest]]


@pytest.mark.parametrize("pool", [max_pool, avg_pool])
@pytest.mark.parametrize("part", [slice(None), 0, slice(0)], ids=["batched", "unbatched", "empty"])
def test_a_kernel_of_one_makes_a_contiguous_copy(pool, part):
    x = np.arange(24.0).reshape(2, 3, 2, 2).T[part]
    x.flags.writeable = False
    result = pool(x, 1)
    assert_array_equal(result, x, strict=True)
    assert result.flags.c_contiguous
    assert not np.shares_memory(result, x)


@pytest.mark.parametrize("values", [(2**63 + 2, 2**63 + 5), (2**64 - 1, 2**64 - 1), (2**63 - 1, 3)])
def test_mean_of_large_uint64_is_exact(values):
    assert avg_pool(np.array([values], np.uint64), (2,)).tolist() == [[sum(values) // 2]]


@pytest.mark.parametrize(("stride", "ceil_mode"), [(1, False), (4 * 10**11, True)])
def test_kernel_far_larger_than_the_input_visits_only_the_input(stride, ceil_mode):
    """A loop over these taps would never end."""
    x = np.arange(-6, 6).reshape(1, 3, 4)
    window = {"kernel_size": 10**12, "padding": 10**12 // 2, "stride": stride, "ceil_mode": ceil_mode}
    assert set(max_pool(x, **window).ravel()) == {5}
    assert set(avg_pool(x * 12, count_include_pad=False, **window).ravel()) == {-6}
    assert set(avg_pool(x * 10**17, **window).ravel()) == {0}


def test_max_pool_keeps_the_first_of_equal_elements_in_row_major_order():
    assert np.signbit(max_pool(np.array([[[-1.0, -0.0], [0.0, -1.0]]]), 2)).tolist() == [[[True]]]
