import numpy as np
import pytest

import stridewise
from stridewise import oracle
from stridewise.oracle.machine import evaluate


def scale_first_read_second(a, b):
    a.mul_(10)
    return b[0]


@pytest.mark.parametrize("make", [oracle.tensor, np.array], ids=["tensors", "arrays"])
def test_inputs_that_share_storage_share_a_buffer_and_stay_unchanged(make):
    base = make(np.arange(1, 7, dtype="f4").reshape(3, 2))
    case = stridewise.trace(scale_first_read_second, base, base[1:])
    assert [(v.name, v.buffer, v.offset, v.owns_storage) for v in case.inputs] == [
        ("a", 0, 0, True),
        ("b", 0, 2, False),
    ]
    assert evaluate(case).outputs[0].array.tolist() == [30, 40]
    assert base.tolist() == [[1, 2], [3, 4], [5, 6]]


def test_tensor_that_the_function_brings_along_becomes_an_input():
    offsets = oracle.tensor([10.0, 20.0])
    case = stridewise.trace(lambda x, n: x * n + offsets + np.ones(2, "f4"), oracle.tensor([1.0, 2.0]), 3)
    assert len(case.inputs) == 3
    assert evaluate(case).outputs[0].array.tolist() == [14, 27]


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: x.sigmoid_(), "sigmoid_"),
        (lambda x: x @ x, "matmul"),
        (lambda x: x + x.item(), "item"),
        (lambda x: x if x > 0 else -x, "bool"),
        (lambda x: x.to(device="cuda"), "device"),
        (lambda x: np.sin(x), "sin"),
    ],
)
def test_operation_outside_the_model_is_named(function, name):
    with pytest.raises(oracle.UnsupportedOperation, match=name):
        stridewise.trace(function, oracle.tensor([1.0]))


def test_torch_spelling_runs_unchanged_and_replays():
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional

    def layer(x, w):
        y = functional.conv_transpose2d(x.contiguous(memory_format=torch.channels_last), w, stride=2)
        out = torch.zeros_like(functional.relu(y, inplace=True))
        out[:, 0::2] = y[:, 1::2] * 0.5
        return functional.unfold(functional.max_pool2d(out, 2), 2).to(torch.float64)

    x, w = torch.randn(1, 2, 3, 3), torch.randn(2, 4, 2, 2)
    case = stridewise.trace(layer, x, w)
    np.testing.assert_allclose(evaluate(case).outputs[0].array, layer(x, w), atol=1e-5)
    assert stridewise.replay(case, backend="torch").outcome == "pass"
    with pytest.raises(oracle.UnsupportedOperation, match=r"torch\.exp"):
        stridewise.trace(torch.exp, x)
