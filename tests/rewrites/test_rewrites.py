"""The drop-in unfold and fold against torch.nn.functional's, in eager mode."""

import inspect
import random

import pytest

torch = pytest.importorskip("torch")

from stridewise import rewrites  # noqa: E402

F = torch.nn.functional
SPECIAL = [float("inf"), float("-inf"), float("nan"), -0.0]


def draw(seed):
    """An image shape and window arguments that fit it; a third of the windows lie side by side."""
    rng = random.Random(seed)
    kernel, dilation, stride = ((rng.randint(1, 4), rng.randint(1, 4)) for _ in range(3))
    if seed % 3 == 0:
        dilation, stride = (1, 1), kernel
    padding = rng.choice([(0, 0), (rng.randint(0, 3), rng.randint(0, 3))])
    axes = zip(kernel, dilation, padding, strict=True)
    size = [max(d * (k - 1) + 1 - 2 * p, 1) + rng.randint(0, 6) for k, d, p in axes]
    shape = (*rng.choice([(), (0,), (1,), (2,), (3,)]), rng.randint(1, 3), *size)
    return shape, {"kernel_size": kernel, "dilation": dilation, "padding": padding, "stride": stride}


def data(shape, seed=0):
    """Small integers, whose sums are exact, with a few special values; not contiguous."""
    generator = torch.Generator().manual_seed(seed)
    pool = torch.tensor([*range(-20, 21), *SPECIAL])
    return pool[torch.randint(len(pool), tuple(shape[::-1]), generator=generator)].permute(
        *reversed(range(len(shape)))
    )


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def assert_drop_in(name, input, **arguments):
    ours, theirs = input.clone().requires_grad_(), input.clone().requires_grad_()
    actual, expected = getattr(rewrites, name)(ours, **arguments), getattr(F, name)(theirs, **arguments)
    assert_same(actual, expected)
    assert_same(actual.signbit() & (actual == 0), expected.signbit() & (expected == 0))
    assert actual.is_contiguous()
    upstream = data(expected.shape, seed=1)
    actual.backward(upstream)
    expected.backward(upstream)
    assert_same(ours.grad, theirs.grad)


@pytest.mark.parametrize("seed", range(90))
def test_values_and_gradients_match(seed):
    shape, arguments = draw(seed)
    image = data(shape, seed)
    assert_drop_in("unfold", image, **arguments)
    assert_drop_in(
        "fold", data(F.unfold(image, **arguments).shape, seed), output_size=shape[-2:], **arguments
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "complex64", "bool"])
@pytest.mark.parametrize("stride", [1, 2])
def test_other_dtypes_match(dtype, stride):
    image = (torch.arange(40.0).reshape(2, 4, 5) % 7).to(getattr(torch, dtype))
    columns = F.unfold(image, 2, padding=1, stride=stride)
    assert_same(rewrites.unfold(image, 2, padding=1, stride=stride), columns)
    assert_same(rewrites.fold(columns, (4, 5), 2, 1, 1, stride), F.fold(columns, (4, 5), 2, 1, 1, stride))


def test_half_precision_is_summed_in_float32():
    columns = torch.tensor([[0, 0, 2048], [0, 1, 0], [1, 0, 0]], dtype=torch.float16)
    assert rewrites.fold(columns, (1, 5), (1, 3))[0, 0, 2] == 2050


@pytest.mark.parametrize("kernel_size", [1, (1, 3), (2, 3)])
def test_the_result_never_aliases_the_input(kernel_size):
    image = torch.ones(1, 2, 2, 3)
    columns = rewrites.unfold(image, kernel_size)
    rewrites.fold(columns, (2, 3), kernel_size).zero_()
    assert columns.all()
    columns.zero_()
    assert image.all()


def operations(call):
    """The names of the torch functions that `call` uses."""
    names = []

    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            names.append(function.__name__)
            return function(*args, **(kwargs or {}))

    with Recorder():
        call()
    return names


def test_patches_that_lie_side_by_side_are_only_reshaped():
    image, columns = torch.ones(2, 3, 8, 12), torch.ones(2, 48, 6)
    piecewise = {"stack", "unbind", "pad", "__getitem__"}
    assert piecewise.isdisjoint(operations(lambda: rewrites.unfold(image, 4, stride=4)))
    assert piecewise.isdisjoint(operations(lambda: rewrites.fold(columns, (8, 12), 4, stride=4)))
    assert "stack" in operations(lambda: rewrites.unfold(image, 4, stride=3))


def test_a_large_kernel_with_few_windows_makes_a_small_graph():
    image, columns = torch.ones(1, 31, 31), torch.ones(900, 4)
    assert operations(lambda: rewrites.unfold(image, 30)).count("__getitem__") == 4
    assert operations(lambda: rewrites.fold(columns, 31, 30)).count("pad") == 4


REFUSED_BY_BOTH = [
    {"kernel_size": 0},
    {"kernel_size": 4},
    {"kernel_size": (2,)},
    {"kernel_size": (2, 2, 2)},
    {"kernel_size": 2.0},
    {"kernel_size": True},
    {"stride": (1, 0)},
    {"stride": None},
    {"dilation": 0},
    {"dilation": 3},
    {"padding": -1},
    {"padding": ((1, 1), (1, 1))},
    {"input": [[[1.0]]]},
    {"input": torch.ones(1, 4, 4, dtype=torch.int64)},
    {"input": torch.ones(1, 1, 1, 4, 4)},
    {"input": torch.ones(1, 0, 4)},
]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        *[(name, change) for name in ("unfold", "fold") for change in REFUSED_BY_BOTH],
        ("unfold", {"input": torch.ones(1, 0, 3, 3)}),
        ("fold", {"input": torch.ones(4)}),
        ("fold", {"input": torch.ones(1, 5, 4)}),
        ("fold", {"input": torch.ones(1, 4, 5)}),
        ("fold", {"output_size": 0, "padding": 1, "input": torch.ones(1, 4, 1)}),
    ],
)
def test_refuses_what_torch_refuses(name, change):
    valid = (
        {"input": torch.ones(1, 3, 3)} if name == "unfold" else {"input": torch.ones(4, 4), "output_size": 3}
    )
    arguments = valid | {"kernel_size": 2} | change
    with pytest.raises((TypeError, RuntimeError)) as theirs:
        getattr(F, name)(**arguments)
    with pytest.raises(theirs.type):
        getattr(rewrites, name)(**arguments)


def test_unfold_refuses_an_image_without_channels():
    with pytest.raises(RuntimeError, match=r"got the shape \(3, 3\)"):
        rewrites.unfold(torch.ones(3, 3), 2)


@pytest.mark.parametrize("name", ["unfold", "fold"])
def test_signatures_match(name):
    def parameters(function):
        return [(p.name, p.default, p.kind) for p in inspect.signature(function).parameters.values()]

    assert parameters(getattr(rewrites, name)) == parameters(getattr(F, name))


def test_modules_match_without_calling_torchs_kernels():
    image = data((2, 3, 5, 6))
    ours = torch.nn.Sequential(rewrites.Unfold(2, 3, 1, (2, 1)), rewrites.Fold((5, 6), 2, 3, 1, (2, 1)))
    theirs = torch.nn.Sequential(torch.nn.Unfold(2, 3, 1, (2, 1)), torch.nn.Fold((5, 6), 2, 3, 1, (2, 1)))
    assert_same(ours(image), theirs(image))
    assert repr(ours) == repr(theirs)
    assert {"unfold", "fold"}.isdisjoint(operations(lambda: ours(image)))


def test_dynamo_traces_them_whole_with_dynamic_shapes():
    def round_trip(x):
        return rewrites.fold(rewrites.unfold(x, 2, padding=1), x.shape[-2:], 2, padding=1)

    image = data((2, 3, 4, 5))
    assert_same(torch.compile(round_trip, backend="eager", fullgraph=True, dynamic=True)(image), 4 * image)


def test_modules_can_be_traced_by_fx():
    there_and_back = torch.nn.Sequential(rewrites.Unfold(2, stride=2), rewrites.Fold((4, 4), 2, stride=2))
    image = torch.randn(1, 2, 4, 4)
    assert torch.equal(torch.fx.symbolic_trace(there_and_back)(image), image)
