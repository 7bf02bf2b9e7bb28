"""Every op of `check`, and the domains that they are drawn in."""

import numpy as np
import pytest
from sampling import sample

import stridewise
from stridewise import oracle, strategies
from stridewise.backends.function.convention import positional_names
from stridewise.case.operations import OPERATIONS, Trait
from stridewise.oracle.interpreter import evaluate
from stridewise.oracle.ops.dispatch import dispatch
from stridewise.oracle.strided.storage import Strided
from stridewise.strategies import Domain
from stridewise.strategies.kernels.ops import CHECKED_OPS, why_no_op


def check(fn, op, **options):
    return stridewise.check(fn, op, **{"max_examples": 16, "failures_dir": None, **options})


def failure_of(fn, op, **options):
    with pytest.raises(stridewise.Mismatch) as caught:
        check(fn, op, **{"max_examples": 200, **options})
    return caught.value


def reference_kernel(op):
    """A NumPy kernel with the op's calling convention, made from the oracle's reference."""
    operation = CHECKED_OPS[op].operation

    def modelled(value):
        if isinstance(value, list | tuple):
            return tuple(map(modelled, value))
        return Strided.holding(value) if isinstance(value, np.ndarray) else value

    def kernel(*tensors, **keywords):
        arguments = dict(zip(positional_names(operation), modelled(tensors), strict=True))
        if operation.has(Trait.JOINS):
            arguments = {"input": arguments["input"][0], "others": arguments["input"][1:]}
        arguments |= {name: modelled(value) for name, value in keywords.items()}
        results = [result.array.copy() for result in dispatch(operation.name, operation.defaults | arguments)]
        if operation.in_place:
            tensors[0][...] = arguments["input"].array
            return None
        return results if operation.has(Trait.SEVERAL_RESULTS) else results[0]

    return kernel


def test_each_operation_of_the_table_is_an_op_or_says_why_not():
    covered = {op.operation.name for op in CHECKED_OPS.values()}
    for name, operation in OPERATIONS.items():
        if name not in covered:
            with pytest.raises(ValueError, match=why_no_op(operation)):
                strategies.cases(name)
    assert {"copy_", "pixel_shuffle", "conv2d", "max_pool3d", "cat", "scatter_"} <= set(strategies.OPS)


@pytest.mark.parametrize("op", strategies.OPS)
def test_right_kernel_passes_every_op(op):
    dtypes = ["float32", "bfloat16", "int32"]
    assert check(reference_kernel(op), op, dtypes=dtypes, max_examples=9) == {"pass": 9}


@pytest.mark.long
@pytest.mark.parametrize("op", strategies.OPS)
def test_cases_of_every_op_lie_in_a_narrow_domain(op):
    domain = Domain(dtypes=["float64"], size=(4, 9), contiguous=True, special_values=False, tiles=[4])
    cases = sample(strategies.cases(op, domain), 16)
    assert len(cases) > 8
    assert all(CHECKED_OPS[op].is_op_of(case) and domain.admits(case) for case in cases)


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("cat", {"dim": [1, -1]}),
        ("roll", {"dims": [(0, 1), None]}),
        ("pad", {"mode": ["reflect", "circular"]}),
        ("permute", {"dims": [(2, 0, 1), (1, 0)]}),
        ("chunk", {"chunks": [2, 7]}),
        ("slice_scatter", {"step": [2, 5]}),
        ("diagonal_scatter", {"offset": [-2, 3]}),
        ("index_put_", {"accumulate": [True]}),
        ("scatter_", {"dim": [0, -1]}),
    ],
)
def test_each_allowed_value_of_an_argument_is_drawn_and_no_other(op, arguments):
    ((name, allowed),) = arguments.items()
    cases = sample(strategies.cases(op, Domain(size=(2, 6), arguments=arguments)), 24)
    assert {case.steps[0][name] for case in cases} == set(allowed)
    assert all(len(case.steps) == 1 for case in cases)


def twin_in_torch(op):
    torch = pytest.importorskip("torch")
    name = CHECKED_OPS[op].operation.torch_name
    if op == "pad" or CHECKED_OPS[op].rank:
        return getattr(torch.nn.functional, op)
    return getattr(torch.Tensor if op.endswith("_") or op == "where" else torch, name)


@pytest.mark.parametrize(
    "op",
    [
        "conv2d",
        "max_pool2d",
        "avg_pool3d",
        "copy_",
        "pixel_shuffle",
        "channel_shuffle",
        "cat",
        "roll",
        "pad",
        "gather",
        "scatter_",
        "index_add_",
        "masked_fill",
        "where",
        "tril",
        "flip",
        "permute",
    ],
)
def test_ops_are_called_as_their_twins_in_pytorch(op):
    assert check(twin_in_torch(op), op, arrays="torch") == {"pass": 16}


def test_copy_that_ignores_the_strides_of_its_destination_is_caught_and_shrunk():
    def copy_(destination, source):
        packed = np.lib.stride_tricks.as_strided(
            destination, strides=np.empty_like(destination, order="C").strides
        )
        packed[...] = source

    assert check(np.copyto, "copy_") == {"pass": 16}
    failure = failure_of(copy_, "copy_")
    assert np.prod(failure.case.input("x").shape) <= 4


def test_gather_is_shrunk_although_its_tensors_must_shrink_together():
    def gather(x, dim, index):
        across = tuple(
            slice(None) if axis == dim % x.ndim else slice(n) for axis, n in enumerate(index.shape)
        )
        return np.take_along_axis(x[across], np.minimum(index, 4), dim)

    case = failure_of(gather, "gather", ndim=(2, 3), size=(1, 40)).case
    assert np.prod(case.input("x").shape) <= 12


def test_fixed_arguments_may_be_left_out_of_the_kernel():
    def pad(x, pad):
        pairs = [*zip(pad[::2], pad[1::2], strict=True)][::-1]
        return np.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs, "reflect")

    def upscales_by_two(x):
        return oracle.pixel_shuffle(x, 2)

    assert check(pad, "pad", mode="reflect", value=None, ndim=4) == {"pass": 16}
    assert check(upscales_by_two, "pixel_shuffle", upscale_factor=2, channels=(4, 12)) == {"pass": 16}
    with pytest.raises(TypeError, match=r"pass upscale_factor=\.\.\. to check"):
        check(upscales_by_two, "pixel_shuffle")


def test_layouts_of_a_transform_can_be_named():
    def pack(x, pad_value):
        return oracle.layout_transform(x, "NCHW", "NCHW4c", pad_value)

    assert check(pack, "layout_transform", src="NCHW", dst="NCHW4c") == {"pass": 16}
    steps = [
        case.steps[0] for case in sample(strategies.cases("layout_transform", Domain(dst=["NC8c", "OI"])), 40)
    ]
    assert {step["dst"] for step in steps} == {"NC8c", "OI"}
    assert len({step["src"] for step in steps}) > 5


def nhwc_conv(x, weight, bias, **attributes):
    assert x.flags.c_contiguous
    assert weight.flags.c_contiguous
    result = oracle.conv(x.transpose(0, 3, 1, 2), weight.transpose(3, 2, 0, 1), bias, **attributes)
    return result.transpose(0, 2, 3, 1)


def test_channels_last_convolution_is_checked_and_shrunk_in_its_layout():
    def right(x, weight, bias, stride, padding, dilation, groups):
        return nhwc_conv(x, weight, bias, stride=stride, padding=padding, dilation=dilation, groups=groups)

    def forgets_a_third_channel(x, weight, bias, stride, padding, dilation, groups):
        x = np.where(np.arange(x.shape[-1]) == 2, np.float32(0), x)
        return right(x, weight, bias, stride, padding, dilation, groups)

    layouts = {"layout": "NHWC", "kernel_layout": "HWIO", "contiguous": True}
    assert check(right, "conv2d", **layouts) == {"pass": 16}
    case = failure_of(forgets_a_third_channel, "conv2d", **layouts).case
    assert [view.shape for view in case.inputs] == [(1, 1, 1, 3), (1, 1, 3, 1)]


def test_memory_format_holds_for_the_operands_and_for_out():
    def kernel(x, weight, bias, out, **attributes):
        assert all(np.moveaxis(tensor, 1, -1).flags.c_contiguous for tensor in (x, weight, out))
        out[...] = oracle.conv_transpose(x, weight, bias, **attributes)

    assert check(kernel, "conv_transpose2d", memory_format="channels_last", out=True) == {"pass": 16}


@pytest.mark.parametrize("op", ["conv2d", "conv_transpose2d", "max_pool1d", "avg_pool2d"])
def test_same_padding_gives_the_sizes_that_it_promises(op):
    cases = sample(strategies.cases(op, Domain(padding="same")), 32)
    for case in cases:
        step = case.steps[0]
        axes = zip(case.input("x").shape[-step.rank :], step["stride"], strict=True)
        sizes = tuple(n * stride if "transpose" in op else -(-n // stride) for n, stride in axes)
        assert evaluate(case).outputs[0].shape[-step.rank :] == sizes
        assert all(after - before in (0, 1) for before, after in step.padding_pairs())
    assert any(before < after for case in cases for before, after in case.steps[0].padding_pairs())


def test_same_padding_is_pytorchs_and_failures_shrink_within_it():
    functional = pytest.importorskip("torch").nn.functional

    def same(x, weight, bias, dilation, groups):
        return functional.conv2d(x, weight, bias, padding="same", dilation=dilation, groups=groups)

    def pads_before(x, weight, bias, stride, padding, dilation, groups):
        flipped = [pad[::-1] if isinstance(pad, tuple) else pad for pad in padding]
        return oracle.conv(x, weight, bias, stride, flipped, dilation=dilation, groups=groups)

    with pytest.warns(UserWarning, match="even kernel"):
        assert check(same, "conv2d", arrays="torch", padding="same", stride=1, isolate=False) == {"pass": 16}
    case = failure_of(pads_before, "conv1d", padding="same").case
    assert (case.steps[0]["padding"], case.input("x").shape[-1]) == (((0, 1),), 1)


@pytest.mark.parametrize(
    ("op", "options", "cause"),
    [
        ("conv2d", {"layout": "NWC"}, "an order of NCHW"),
        ("unfold", {"layout": "NHWC"}, "has no layout"),
        ("conv2d", {"padding": "valid"}, '"same", an integer'),
        ("cat", {"padding": "same"}, "needs a window"),
        ("max_pool2d", {"padding": "same", "dilation": 2}, "needs dilation=1"),
        ("conv2d", {"memory_format": "channels_last", "contiguous": True}, "excludes contiguous"),
        ("layout_transform", {"src": "NCHW", "dst": "OIHW"}, "same capital letters"),
        ("layout_transform", {"src": "NCHW4x"}, "without its capital"),
        ("pad", {"mode": "mirror"}, "cannot be the mode"),
        ("roll", {"batch": 2}, "batch"),
        ("copy_", {"out": True}, "has no `out`"),
    ],
)
def test_domain_that_does_not_fit_the_op_is_refused(op, options, cause):
    with pytest.raises(ValueError, match=cause):
        check(lambda *tensors, **keywords: None, op, **options)
