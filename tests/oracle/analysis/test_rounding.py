import numpy as np
import pytest

import stridewise
from stridewise import oracle
from stridewise.engine.compare import wrong_elements
from stridewise.oracle.analysis.rounding import tolerances
from stridewise.oracle.interpreter import evaluate

RANDOM = np.random.default_rng(0)


def accepts(case, got, tensor=0):
    expected = evaluate(case)
    right = [*(output.array for output in expected.outputs), *expected.buffers][tensor]
    return not wrong_elements(
        right, np.asarray(got, right.dtype).reshape(right.shape), tolerances(case)[tensor]
    ).any()


def dot_product(x, w):
    return stridewise.trace(oracle.conv_transpose, x.reshape(-1, 1), w.reshape(-1, 1, 1))


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_any_order_of_summation_in_the_dtype_is_accepted(dtype):
    for _ in range(20):
        x, w = RANDOM.uniform(-2, 2, (2, 24)).astype(dtype)
        total = np.zeros((), dtype)
        for position in RANDOM.permutation(24):
            total = total + x[position] * w[position]
        assert accepts(dot_product(x, w), total)


def test_float32_that_went_through_float16_is_refused():
    x, w = RANDOM.uniform(-2, 2, (2, 24)).astype("float32")
    assert not accepts(dot_product(x, w), x.astype("float16").astype("float32") @ w)


def test_whole_numbers_get_no_slack():
    case = dot_product(np.array([100, 200], "f4"), np.array([30, 40], "f4"))
    assert accepts(case, 11000)
    assert not accepts(case, np.nextafter(np.float32(11000), np.inf))


def test_whole_numbers_beyond_the_significand_get_a_bound():
    case = dot_product(np.array([2048, 1, -2048], "f2"), np.ones(3, "f2"))
    assert accepts(case, 0)


def test_moved_data_keep_every_bit_but_a_sum_may_lose_the_sign_of_zero():
    values = np.array([[-0.0, np.inf, np.nan]], "f4")
    moved = stridewise.trace(lambda x: oracle.unfold(x, (1,)), values)
    assert accepts(moved, values)
    for wrong in ([0.0, np.inf, np.nan], [-0.0, np.nan, np.nan], [-0.0, np.inf, 0]):
        assert not accepts(moved, wrong)
    summed = stridewise.trace(lambda x: oracle.fold(x, (3,), (1,)), values)
    assert accepts(summed, [0.0, np.inf, np.nan])
    assert accepts(summed, values)
    assert not accepts(summed, [0.0, np.nan, np.nan])


def test_input_that_is_only_read_must_stay_exact():
    x, w = RANDOM.uniform(1, 2, (2, 4)).astype("float32")
    case = dot_product(x.copy(), w.copy())
    assert not accepts(case, np.nextafter(x, np.inf), tensor=1)


def test_fused_multiply_add_is_accepted():
    x, y = RANDOM.uniform(-2, 2, (2, 500)).astype("float32")
    case = stridewise.trace(lambda x, y: (x * 0.3).add_(y)[1:], x, y)
    fused = (x.astype("f8") * 0.3 + y).astype("f4")[1:]
    assert (fused != evaluate(case).outputs[0].array).any()
    assert accepts(case, fused)
    assert not accepts(case, fused + 1e-4)


def test_convolution_may_spread_nan_but_not_lose_it():
    case = stridewise.trace(
        lambda x, w: oracle.conv_transpose(x, w), np.array([[np.nan, 1]], "f4"), np.ones((1, 1, 1), "f4")
    )
    assert accepts(case, [np.nan, np.nan])
    assert not accepts(case, [0, 1])
    assert not accepts(case, [np.nan, 2])
