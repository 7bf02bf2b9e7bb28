"""The gradients against finite differences and adjoint identities."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

from stridewise.oracle.arrays.convolution import conv_transpose, conv_transpose_backward
from stridewise.oracle.arrays.windows import (
    fold,
    fold_backward,
    tensor_unfold_backward,
    unfold,
    unfold_backward,
)

WINDOWS = [
    ((2, 2, 6), {"kernel_size": (3,), "padding": [(2, 0)], "stride": 2}),
    ((2, 4, 5), {"kernel_size": (2, 2), "dilation": (2, 1), "padding": (0, 1), "stride": (1, 3)}),
    ((1, 1, 3, 2, 4), {"kernel_size": (2, 3, 1), "dilation": (2, 1, 1), "padding": 1, "stride": (1, 1, 2)}),
    ((0, 2, 3, 3), {"kernel_size": (2, 2)}),
]
CONVOLUTIONS = [
    ((2, 4, 3), (4, 3, 2), {"stride": 2, "output_padding": 1, "groups": 2}),
    ((3, 4), (3, 1, 2), {"dilation": 3, "output_padding": 2, "padding": [(0, 4)], "groups": 3}),
    ((2, 2, 3, 2), (2, 2, 2, 3), {"stride": (3, 1), "padding": (3, 1), "dilation": (1, 2)}),
    (
        (1, 2, 2, 1, 2),
        (2, 1, 2, 3, 2),
        {"stride": (1, 2, 3), "padding": (0, 1, 1), "output_padding": (0, 1, 2)},
    ),
    ((0, 2, 3), (2, 2, 2), {}),
]


def integers(shape, seed=0):
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(np.float64)


def finite_differences(function, point, upstream):
    """Exact, since every function here is affine in each argument and the data are small integers."""
    gradient, base = np.empty_like(point), function(point)
    for index in np.ndindex(point.shape):
        moved = point.copy()
        moved[index] += 1
        gradient[index] = np.vdot(function(moved) - base, upstream)
    return gradient


@pytest.mark.parametrize(("shape", "arguments"), WINDOWS)
def test_unfold_and_fold_gradients_match_finite_differences(shape, arguments):
    image = integers(shape)
    columns = integers(unfold(image, **arguments).shape, seed=1)
    size = shape[-len(arguments["kernel_size"]) :]
    d_image = finite_differences(lambda x: unfold(x, **arguments), image, columns)
    d_columns = finite_differences(lambda x: fold(x, size, **arguments), columns, image)
    assert_array_equal(unfold_backward(columns, shape, **arguments), d_image, strict=True)
    assert_array_equal(fold_backward(image, **arguments), d_columns, strict=True)


@pytest.mark.parametrize("dimension", [0, 1, -1])
@pytest.mark.parametrize(("size", "step"), [(3, 1), (2, 2), (1, 3), (4, 9), (0, 2)])
def test_tensor_unfold_gradient_matches_finite_differences(dimension, size, step):
    def windows(x):
        every = sliding_window_view(x, size, dimension)
        return every.take(range(0, x.shape[dimension] - size + 1, step), dimension % x.ndim)

    x = integers((4, 5, 6))
    upstream = integers(windows(x).shape, seed=1)
    gradient = tensor_unfold_backward(upstream, x.shape, dimension, size, step)
    assert_array_equal(gradient, finite_differences(windows, x, upstream), strict=True)
    assert gradient.flags.c_contiguous


def test_tensor_unfold_gradient_of_a_scalar_and_of_an_empty_axis():
    assert_array_equal(tensor_unfold_backward([3.0], (), 0, 1, 1), np.array(3.0), strict=True)
    assert_array_equal(tensor_unfold_backward([], (), -1, 0, 1), np.array(0.0), strict=True)
    assert tensor_unfold_backward(np.ones((2, 1, 0)), (2, 0), 1, 0, 1).shape == (2, 0)


@pytest.mark.parametrize(("input_shape", "weight_shape", "arguments"), CONVOLUTIONS)
def test_conv_transpose_gradients_match_finite_differences(input_shape, weight_shape, arguments):
    x, w = integers(input_shape), integers(weight_shape, seed=1)
    bias = integers(weight_shape[1] * arguments.get("groups", 1))
    upstream = integers(conv_transpose(x, w, **arguments).shape, seed=2)
    expected = (
        finite_differences(lambda moved: conv_transpose(moved, w, bias, **arguments), x, upstream),
        finite_differences(lambda moved: conv_transpose(x, moved, bias, **arguments), w, upstream),
        finite_differences(lambda moved: conv_transpose(x, w, moved, **arguments), bias, upstream),
    )
    for actual, wanted in zip(conv_transpose_backward(upstream, x, w, **arguments), expected, strict=True):
        assert_array_equal(actual, wanted, strict=True)
        assert actual.flags.c_contiguous


@pytest.mark.parametrize(("input_shape", "weight_shape", "arguments"), CONVOLUTIONS)
def test_conv_transpose_gradients_are_adjoints_for_complex_data_too(input_shape, weight_shape, arguments):
    x, w = (integers(shape) + 1j * integers(shape, seed=1) for shape in (input_shape, weight_shape))
    result = conv_transpose(x, w, **arguments)
    upstream = integers(result.shape, seed=2) + 1j * integers(result.shape, seed=3)
    d_input, d_weight, _ = conv_transpose_backward(upstream, x, w, **arguments)
    assert np.vdot(upstream, result) == np.vdot(d_input, x) == np.vdot(d_weight, w)


def test_the_gradients_of_a_sum_by_hand():
    x, w = np.float16([[[1, 2]]]), np.float16([[[10, 1]]])
    gradients = conv_transpose_backward(np.broadcast_to(1.0, (1, 1, 3)), x, w)
    assert [gradient.tolist() for gradient in gradients] == [[[[11, 11]]], [[[3, 3]]], [3]]
    assert {gradient.dtype for gradient in gradients} == {x.dtype}
