"""conv and conv_transpose against literal loops, hand-computed values and their laws."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stridewise.oracle.arrays.convolution import conv, conv_transpose
from stridewise.oracle.errors import InvalidArgument

SEEDS = range(60)


def draw(seed):
    """The arguments of a conv_transpose, and the extents of its output."""
    rng = np.random.default_rng(seed)
    rank = seed % 3 + 1
    size, kernel, dilation, stride = rng.integers(1, 4, (4, rank))
    output_padding = rng.integers(np.maximum(stride, dilation))
    full = (size - 1) * stride + dilation * (kernel - 1) + 1 + output_padding
    before = rng.integers(full)
    after = rng.integers(full - before)
    batch, groups, fan_in, fan_out = rng.integers(1, 4, 4).tolist()
    x = rng.integers(-9, 10, (batch, groups * fan_in, *size))
    w = rng.integers(-9, 10, (groups * fan_in, fan_out, *kernel))
    arguments = {
        "stride": stride.tolist(),
        "padding": np.transpose([before, after]).tolist(),
        "output_padding": output_padding.tolist(),
        "groups": groups,
        "dilation": dilation.tolist(),
    }
    return x, w, rng.integers(-9, 10, groups * fan_out), arguments, full - before - after


def connections(weight_shape, positions, extents, stride, padding, groups, dilation):
    """Every (index on the side of the positions, weight index, index on the side of the windows)."""
    for first, second, *tap in np.ndindex(weight_shape):
        channel = first // (weight_shape[0] // groups) * weight_shape[1] + second
        for position in np.ndindex(*positions):
            place = [position[a] * stride[a] + tap[a] * dilation[a] - padding[a][0] for a in range(len(tap))]
            if all(0 <= index < extent for index, extent in zip(place, extents, strict=True)):
                yield (slice(None), first, *position), (first, second, *tap), (slice(None), channel, *place)


def filled_with(bias, batch, extents):
    return np.moveaxis(np.broadcast_to(bias, (batch, *extents, len(bias))), -1, 1).copy()


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_transpose_matches_nested_loops(seed):
    x, w, bias, arguments, extents = draw(seed)
    actual = conv_transpose(x, w, bias, **arguments)
    del arguments["output_padding"]
    expected = filled_with(bias, len(x), extents)
    for source, tap, target in connections(w.shape, x.shape[2:], extents, **arguments):
        expected[target] += x[source] * w[tap]
    assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_matches_nested_loops(seed):
    small, w, _, arguments, extents = draw(seed)
    positions = np.add(small.shape[2:], np.floor_divide(arguments.pop("output_padding"), arguments["stride"]))
    rng = np.random.default_rng(seed)
    x = rng.integers(-9, 10, (2, w.shape[1] * arguments["groups"], *extents))
    bias = rng.integers(-9, 10, len(w))
    expected = filled_with(bias, len(x), positions)
    for target, tap, source in connections(w.shape, positions, extents, **arguments):
        expected[target] += x[source] * w[tap]
    assert_array_equal(conv(x, w, bias, **arguments), expected, strict=True)


@pytest.mark.parametrize("seed", SEEDS[:12])
def test_groups_equal_a_concatenation(seed):
    x, w, bias, arguments, _ = draw(seed)
    groups = arguments.pop("groups")
    parts = zip(np.split(x, groups, axis=1), np.split(w, groups), np.split(bias, groups), strict=True)
    expected = np.concatenate([conv_transpose(*part, **arguments) for part in parts], axis=1)
    assert_array_equal(conv_transpose(x, w, bias, groups=groups, **arguments), expected)


@pytest.mark.parametrize("operation", [conv, conv_transpose])
@pytest.mark.parametrize("part", [0, slice(0)], ids=["absent", "empty"])
def test_the_batch_may_be_absent_or_empty(operation, part):
    x, w, bias = np.arange(48).reshape(2, 4, 6), np.arange(16).reshape(4, 2, 2), np.arange(4)
    expected = operation(x, w, bias, groups=2)[part]
    assert_array_equal(operation(x[part], w, bias, groups=2), expected, strict=True)


def test_two_elements_and_two_taps_give_three_outputs():
    assert conv_transpose([[[1, 2]]], [[[10, 1]]]).tolist() == [[[10, 21, 2]]]


def test_padding_leaves_the_middle_tap_of_each_group():
    result = conv_transpose([[[2], [3]]], [[[1, 2, 3]], [[4, 5, 6]]], groups=2, padding=1)
    assert result.tolist() == [[[4], [15]]]


def test_stride_on_one_axis_and_dilation_on_the_other():
    x, w = np.reshape([1, 10, 100], (1, 1, 3, 1)), np.reshape([1, 2, 3, 4, 5, 6], (1, 1, 2, 3))
    rows = [
        [4, 0, 0, 5, 0, 0, 6],
        [10, 0, 0, 20, 0, 0, 30],
        [40, 0, 0, 50, 0, 0, 60],
        [100, 0, 0, 200, 0, 0, 300],
    ]
    assert conv_transpose(x, w, stride=(2, 1), padding=(1, 0), dilation=(1, 3)).tolist() == [[rows]]


def test_output_padding_needs_a_larger_stride_or_dilation():
    x, w = [[[1, 2]]], [[[10, 1]]]
    with pytest.raises(InvalidArgument, match="CONVT-12"):
        conv_transpose(x, w, stride=1, output_padding=1)
    assert conv_transpose(x, w, [5], output_padding=1, dilation=2).tolist() == [[[15, 25, 6, 7, 5]]]


def test_output_padding_gives_back_what_padding_removed():
    assert conv_transpose([[1, 2]], [[[10, 1]]], stride=2, padding=1, output_padding=1).tolist() == [
        [1, 20, 2]
    ]


def test_conv_does_not_flip_the_kernel():
    assert conv([[1, 2, 3]], [[[10, 1]]], padding=[(1, 0)]).tolist() == [[1, 12, 23]]


def test_a_sequence_of_one_stands_for_every_axis():
    x, w = np.arange(9).reshape(1, 3, 3), np.arange(4).reshape(1, 1, 2, 2)
    assert_array_equal(
        conv_transpose(x, w, None, [2], [1], [1], 1, [3]), conv_transpose(x, w, None, 2, 1, 1, 1, 3)
    )


@pytest.mark.parametrize(
    ("dtype", "terms", "total"),
    [
        (np.float32, [2**24, 1, 1], 2**24 + 2),
        (np.float16, [2048, 1, 1], 2050),
        (np.float16, [60000, 60000, 0], np.inf),
        # Through float32, these two would become ties and go to the even neighbour.
        (ml_dtypes.bfloat16, [1, 2**-8, 2**-40], 1 + 2**-7),
        (ml_dtypes.bfloat16, [-1 - 2**-7, -(2**-8), 2**-40], -1 - 2**-7),
        (ml_dtypes.bfloat16, [1, 2**-8, 0], 1),
        (ml_dtypes.bfloat16, [2.0**127, 2.0**127, 0], np.inf),
        (np.int8, [100, 100, 1], -55),
        (np.int64, [2**62, 1, 0], 2**62 + 1),
    ],
)
@pytest.mark.filterwarnings("error")
def test_sums_are_rounded_or_wrapped_once(dtype, terms, total):
    x, bias = np.array(terms[:2], dtype).reshape(2, 1), np.array(terms[2:], dtype)
    expected = np.array([[total]], dtype)
    assert_array_equal(conv_transpose(x, np.ones((2, 1, 1), dtype), bias), expected, strict=True)
    assert_array_equal(conv(x, np.ones((1, 2, 1), dtype), bias), expected, strict=True)


def test_an_infinite_weight_reaches_only_its_own_outputs():
    assert conv_transpose([[1.0, 2.0]], [[[np.inf, 1.0]]], stride=3).tolist() == [[np.inf, 1, 0, np.inf, 2]]


@pytest.mark.parametrize("operation", [conv, conv_transpose])
def test_results_are_fresh_and_contiguous(operation):
    x, w, bias = np.arange(6.0).reshape(3, 2, 1).T, np.ones((1, 1, 1, 1)), np.zeros(1)
    for array in (x, w, bias):
        array.flags.writeable = False
    result = operation(x, w, bias)
    assert_array_equal(result, x)
    assert result.flags.c_contiguous
    assert not np.shares_memory(result, x)


def test_conv_transpose_does_not_hold_the_columns_of_all_taps():
    x, w = np.ones((2, 4, 64, 64)), np.ones((4, 4, 6, 6))
    tracemalloc.start()
    try:
        result = conv_transpose(x, w, stride=2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * result.nbytes
