"""What `check` draws for convolutions and pools: their gradients, and a divisor only on request."""

import pytest

import stridewise
from stridewise import oracle


def check(fn, op, **options):
    return stridewise.check(fn, op, max_examples=30, failures_dir=None, shrink_time=0, **options)


def failure_of(fn, op, **options):
    with pytest.raises(stridewise.Mismatch) as caught:
        check(fn, op, **options)
    return caught.value


@pytest.mark.parametrize("op", ["conv2d", "max_pool2d", "avg_pool1d"])
def test_gradients_of_convolutions_and_pools_pass_and_wrong_ones_fail(op):
    function = getattr(pytest.importorskip("torch").nn.functional, op)

    def doubles_its_gradient(*tensors, **attributes):
        result = function(*tensors, **attributes)
        if result.requires_grad:
            result.register_hook(lambda gradient: 2 * gradient)
        return result

    limits = {"arrays": "torch", "gradients": True, "contiguous": True}
    assert check(function, op, **limits) == {"pass": 30}
    assert ".grad is wrong" in str(failure_of(doubles_its_gradient, op, **limits))


def test_a_pool_gets_a_divisor_only_if_one_is_asked_for():
    def ignores_it(x, divisor_override="never passed", **attributes):
        return oracle.avg_pool(x, **attributes)

    assert check(ignores_it, "avg_pool2d") == {"pass": 30}
    failure = failure_of(ignores_it, "avg_pool2d", divisor_override=[None, 2])
    assert failure.case.steps[0]["divisor_override"] == 2
