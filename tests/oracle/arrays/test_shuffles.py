"""pixel_shuffle and pixel_unshuffle against their formula and against eager PyTorch."""

import itertools
import math

import numpy as np
import pytest
from sampling import sample

import stridewise
from stridewise import oracle
from stridewise.engine.features import features
from stridewise.oracle.interpreter import evaluate
from stridewise.strategies.properties import PROPERTIES


def counting(*shape):
    return np.arange(math.prod(shape), dtype="f4").reshape(shape)


@pytest.mark.parametrize("batch", [(), (2,), (2, 3), (0,)])
@pytest.mark.parametrize("r", [1, 2, 3])
def test_elements_go_where_the_formula_says(batch, r):
    x = counting(*batch, 2 * r * r, 3, 2).mT
    y = oracle.pixel_shuffle(x, r)
    assert y.shape == (*batch, 2, 2 * r, 3 * r)
    for c, i, j in np.ndindex(2, r, r):
        np.testing.assert_array_equal(y[..., c, i::r, j::r], x[..., (c * r + i) * r + j, :, :])
    back = oracle.pixel_unshuffle(y, r)
    np.testing.assert_array_equal(back, x, strict=True)
    assert not np.shares_memory(back, y)


@pytest.mark.parametrize("op", ["pixel_shuffle", "pixel_unshuffle"])
def test_values_and_refusals_are_those_of_eager_pytorch(op):
    torch = pytest.importorskip("torch")
    shapes = [(4, 4), (4, 2, 4), (2, 9, 3, 6), (2, 3, 36, 6, 6), (1, 2, 1, 8, 4, 6)]
    compared = 0
    for shape, factor in itertools.product(shapes, (-1, 0, 1, 2, 3, 6)):
        x = torch.from_numpy(counting(*shape)).mT
        try:
            expected = getattr(torch, op)(x, factor)
        except RuntimeError:
            with pytest.raises(oracle.InvalidArgument):
                getattr(oracle, op)(x, factor)
        else:
            np.testing.assert_array_equal(getattr(oracle, op)(x, factor), expected.numpy(), strict=True)
            compared += 1
    assert compared == 10


def test_each_spelling_of_torch_is_traced_and_replays():
    torch = pytest.importorskip("torch")

    def function(x):
        y = torch.nn.PixelShuffle(2)(torch.nn.functional.pixel_unshuffle(x, downscale_factor=4))
        return torch.pixel_shuffle(y, 2) + torch.pixel_unshuffle(x, 1)

    x = torch.from_numpy(counting(2, 1, 4, 8))
    case = stridewise.trace(function, x)
    np.testing.assert_array_equal(evaluate(case).outputs[0].array, function(x).numpy(), strict=True)
    assert stridewise.replay(case, backend="torch").outcome == "pass"


def test_property_reaches_the_corners():
    (prop,) = (prop for prop in PROPERTIES if prop.name == "shuffles")
    cases = sample(prop.strategy(["float32"], {}), 160)
    assert {len(case.inputs[0].shape) for case in cases} == {3, 4, 5, 6}
    for name in ("upscale_factor", "downscale_factor"):
        assert {case.steps[0].arguments.get(name) for case in cases} >= {1, 2, 3}
    reached = {name for case in cases for name in features(case)}
    assert reached >= {"offset", "channels_last", "permuted", "gapped", "broadcast", "empty", "zero_"}
