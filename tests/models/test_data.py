"""The data that a model's Cases get must let a wrong result fail."""

import numpy as np
import pytest

from stridewise.backends import Observation
from stridewise.engine.compare import compare
from stridewise.models.data import why_not_compared, with_exact_data
from stridewise.models.tracing import trace_quietly
from stridewise.oracle.analysis.rounding import tolerances
from stridewise.oracle.interpreter import evaluate

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def chain(turn, length):
    def model(x):
        for shift in range(1, length):
            x = turn(x, x.roll(shift))
        return x

    return model


def into_three_rows(x):
    return x.new_zeros(3, 4).index_add_(0, torch.arange(len(x)) % 3, x)


LONG_SUMS = {
    "conv": (nn.Conv2d(32, 8, 3), (1, 32, 6, 6)),
    "wide conv": (nn.Conv2d(256, 8, 3), (1, 256, 5, 5)),
    "conv with one result": (nn.Conv2d(256, 1, 3, bias=False), (1, 256, 3, 3)),
    "conv with a computed weight": (lambda x: F.conv2d(x, x.flip(0)), (4, 256, 3, 3)),
    "conv of a scaled input": (lambda x: F.conv2d(x * 0.1, x.sin()), (4, 256, 3, 3)),
    "conv_transpose": (nn.ConvTranspose2d(256, 4, 4, 2), (1, 256, 4, 4)),
    "avg_pool": (nn.AvgPool2d(7), (1, 8, 14, 14)),
    "global avg_pool": (nn.AvgPool2d(56), (1, 8, 56, 56)),
    "fold": (nn.Fold((36, 36), 18), (1, 324, 361)),
    "stack": (nn.Sequential(nn.Conv1d(99, 99, 3), nn.ReLU(), nn.AvgPool1d(2), nn.Conv1d(99, 8, 3)), (99, 20)),
    "index_add": (into_three_rows, (9000, 4)),
    "chain of sums": (chain(torch.add, 50), (97,)),
    "chain that rounds": (chain(lambda x, other: 0.9 * x - 0.3 * other, 30), (97,)),
}


def cases_of(name, dtype):
    model, shape = LONG_SUMS[name]
    model = model.to(dtype) if isinstance(model, nn.Module) else model
    return trace_quietly(model, (torch.randn(shape).to(dtype),), {})


def zeros_pass(case):
    expected = evaluate(case)
    zeros = [np.zeros_like(output.array) for output in expected.outputs]
    return not compare(case, expected, Observation(zeros, list(expected.buffers))).failed


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_result_of_zeros_fails(name, dtype):
    cases = cases_of(name, dtype)
    assert cases
    for seed, traced in enumerate(cases):
        case = with_exact_data(traced, seed)
        assert not zeros_pass(case), case
        assert why_not_compared(case) is None


@pytest.mark.parametrize("name", ["conv", "wide conv", "conv_transpose", "fold", "chain of sums"])
def test_long_sums_in_bfloat16_are_exact(name):
    for case in cases_of(name, torch.bfloat16):
        assert not any(tolerance.bound.any() for tolerance in tolerances(with_exact_data(case, 0)))


def test_a_bound_that_admits_zeros_is_no_comparison():
    (with_models_data,) = cases_of("conv", torch.bfloat16)
    assert zeros_pass(with_models_data)
    assert "zeros would pass for 100% of v0" in why_not_compared(with_models_data)
    assert why_not_compared(with_exact_data(with_models_data, 0), transformed_convolutions=True)


def test_a_result_that_is_zero_by_nature_is_compared():
    (case,) = trace_quietly(lambda x: x.flip(0) * 0, (torch.ones(5),), {})
    assert why_not_compared(with_exact_data(case, 0)) is None


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_the_bound_of_a_sparse_average_admits_a_kernel_that_rounds_at_each_term(dtype):
    (case,) = cases_of("global avg_pool", dtype)
    case = with_exact_data(case, 0)
    windows = case.buffers[0].array().reshape(8, -1)
    scaled = windows * windows.dtype.type(1 / 56**2)
    means = np.add.accumulate(scaled, axis=1, dtype=windows.dtype)[:, -1].reshape(1, 8, 1, 1)
    assert not compare(case, evaluate(case), Observation([means], [windows.ravel()])).failed
