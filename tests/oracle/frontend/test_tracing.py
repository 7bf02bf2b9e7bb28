import numpy as np
import pytest

import stridewise
from stridewise import oracle
from stridewise.oracle.interpreter import evaluate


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
        (lambda x: x**2, "pow"),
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


def test_torch_inputs_keep_their_storage_and_offset():
    base = pytest.importorskip("torch").arange(6.0).bfloat16().requires_grad_()
    case = stridewise.trace(lambda a, b: b.as_strided((2,), (1,), 0), base[:3], base[3:])
    assert [(v.buffer, v.offset, v.dtype) for v in case.inputs] == [(0, 0, "bfloat16"), (0, 3, "bfloat16")]
    assert evaluate(case).outputs[0].array.astype("f4").tolist() == [0, 1]


def test_tensor_passed_twice_is_one_object():
    x = np.ones(2, "f4")
    case = stridewise.trace(lambda a, b: (a.unsqueeze_(0), b), x, x)
    assert [view.same_object for view in case.inputs] == [False, True]
    assert [output.shape for output in evaluate(case).outputs] == [(1, 2), (1, 2)]


def test_plain_values_are_passed_through():
    case = stridewise.trace(lambda x, low, shape: x.clamp(low, 1).view(shape), np.arange(2.0), None, (2, 1))
    assert evaluate(case).outputs[0].array.tolist() == [[0], [1]]


@pytest.mark.parametrize(
    "source",
    [
        "x + (x.dtype == torch.float32) + 2 * (torch.float16 != x.dtype) + 4 * x.dtype.is_floating_point",
        "x + (x == None)",
        "F.conv2d(x, weight, padding='same', dilation=(1, 2))",
        "F.conv2d(x, weight, padding='valid')",
        "convolution(x)",
        "torch.nn.AvgPool2d(2)(x)",
        "torch.nn.MaxPool2d(2)(x)",
        "x.clone().copy_(3)",
        "torch.narrow(x, 1, 0, 1) + torch.flip(x, (2,)) + torch.relu(x)",
        "(x > 0) & True | torch.eye(4).bool()",
        "x.to('cpu').to(x.device, torch.float64).to(device='cpu').cpu()",
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_torch_code_gives_what_torch_gives(source):
    torch = pytest.importorskip("torch")
    names = {"torch": torch, "F": torch.nn.functional, "weight": torch.randn(3, 2, 2, 3)[..., :2]}
    function = eval(f"lambda x: {source}", names | {"convolution": torch.nn.Conv2d(2, 2, 2)})
    x = torch.randn(1, 2, 4, 4)
    got, expected = evaluate(stridewise.trace(function, x)).outputs[0].array, function(x).detach().numpy()
    np.testing.assert_allclose(got, expected, atol=1e-5, strict=True)


def test_torch_functions_refuse_other_ranks_as_torch_does():
    functional = pytest.importorskip("torch").nn.functional
    x = oracle.tensor(np.ones((1, 1, 3, 3), "f4"))
    for call in (lambda: functional.conv_transpose1d(x, x), lambda: functional.unfold(x[0], (2,))):
        with pytest.raises(oracle.InvalidArgument):
            call()


def test_tensor_in_place_of_a_number_is_not_called_invalid():
    with pytest.raises(oracle.UnsupportedOperation, match="narrow with a tensor as its start"):
        oracle.tensor([1, 2]).narrow(0, oracle.tensor(1), 1)


def test_dtype_serves_numpy_too():
    dtype = oracle.tensor([1.0]).dtype
    assert dtype == np.float32 == np.zeros(1, dtype).dtype == dtype == "float32"
    assert dtype != np.float64


def test_steps_take_and_refuse_what_the_array_functions_do():
    assert oracle.conv([[[1.0, 2.0]]], [[[1.0, 1.0]]], layout="NCW").tolist() == [[[3]]]
    x = oracle.tensor(np.ones((1, 1, 4, 4), "f4"))
    assert oracle.unfold(x, 2, stride=np.array([2, 2])).shape == (1, 4, 4)
    with pytest.raises(oracle.InvalidArgument):
        oracle.unfold(x, 2, stride=(1,))
    with pytest.raises(oracle.InvalidArgument):
        pytest.importorskip("torch").max_pool1d(x, (2, 2))


@pytest.mark.parametrize("name", ["unfold_nd", "transform_layout", "new_base", "torch"])
def test_parameter_may_have_a_name_that_generated_code_uses(name, tmp_path):
    pytest.importorskip("torch")
    body = f"oracle.layout_transform(oracle.unfold({name}, (2,)), 'CW', 'CW2c')"
    case = stridewise.trace(eval(f"lambda {name}: {body}"), np.arange(4.0).reshape(1, 4))
    stridewise.save_case(case, tmp_path / "case.json")
    assert stridewise.replay(stridewise.load_case(tmp_path / "case.json"), backend="torch").outcome == "pass"
