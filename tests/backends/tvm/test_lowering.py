"""Every operation, lowered to Relax and run on LLVM, against the oracle."""

import subprocess
import sys

import numpy as np
import pytest

from stridewise import oracle, trace
from stridewise.backends.tvm.backend import RelaxBackend
from stridewise.backends.tvm.lowering import lower
from stridewise.case import numpy_dtype
from stridewise.case.operations import OPERATIONS
from stridewise.oracle.interpreter import evaluate

pytest.importorskip("tvm")


def data(*shape, dtype="float32"):
    return (np.arange(np.prod(shape)) * 7 % 23 - 9).reshape(shape).astype(numpy_dtype(dtype))


def views(x):
    return (
        x[1, ::2, None, -3:],
        x.select(-1, -2),
        x.narrow(1, -2, 2),
        x.transpose(0, -1),
        x[0].t(),
        x.permute(2, 0, 1).reshape(-1, 2),
        x.view(6, 4).flatten(),
        x[:1].squeeze().unsqueeze(-1).expand(3, 4, 2),
        x.diagonal(1, 1, 2),
        x.unfold(2, 2, 1),
        *x.split(2, 1),
        *x.chunk(2, -1),
        x[1].as_strided((3, 2), (1, 2)),
    )


def copies(x):
    y = x.permute(1, 2, 0)
    return (
        y.clone().as_strided((5,), (2,)),
        (y + 1).as_strided((5,), (2,)),
        y.contiguous().as_strided((5,), (2,)),
        y.flip((0, -1)),
        oracle.zeros_like(y),
        x.to("int32"),
        x[0, :, [3, -1]],
        x[[0, 1], :, [2, 0]],
        x.slice_scatter(x[:, :, 1:3], 2, 0, None, 2),
        x.select_scatter(x[0], 0, 1),
        x.diagonal_scatter(x[:, 0, :3], 0, 1, 2),
    )


def arithmetic(x, n):
    sums = (x + n, x.sub(n, alpha=2), 3 - x, n * 0.5, n / 2, -x, (x != 2) + (n > 0))
    bounds = (x.relu(), x.clamp(-1, 2), n.clamp(min=0.5), x.clamp(3, 1), x.masked_fill(x > 0, 9))
    return (*sums, *bounds, x >= n, x < 1, x <= n, x == n)


def writes(x, y):
    x[0, ::2] = y[:2]
    x[1].t().copy_(y.t())
    x[:, 1, 1:].fill_(2.5)
    x[0, 0, :1].zero_()
    x.diagonal(0, 1, 2).add_(y[0, :3], alpha=2)
    x.unfold(2, 1, 2).sub_(1)
    x[..., 1].mul_(3)
    y.div_(2)
    y[0].clamp_(max=0)
    y[1].relu_()
    x.masked_fill_(y > 1, -7)


def indexed_writes(x, positions):
    x[:, [2, 0], 1] = 5
    x.index_put_((positions, positions), x[0, :3].clone(), accumulate=True)
    x[x > 9] = 1
    return x[:, positions]


def writes_through_overlapping_views(x):
    x[:1].expand(3, 4).fill_(1)
    x.unfold(1, 2, 1)[2, 1].add_(10)
    x.as_strided((2, 3), (3, 2), 1).mul_(2)


def reshape_is_a_view_only_when_strides_allow(x):
    x[:, ::2].reshape(-1).add_(100)
    x[:, :2].reshape(-1).add_(1000)


def metadata(x):
    same = x.contiguous()
    same.transpose_(0, 1)
    x.unsqueeze_(0)
    x[0, 1] = 0
    x.squeeze_()
    return same


def reinterpreted(x):
    x.view("int16")[0, 1::2].add_(128)
    return x.view("int32"), x.view("float64"), x.view("uint8")


def truncating_writes(n, x):
    n[0].copy_(x / 2)
    n[1].fill_(-2.7)


def more_views(x):
    parts = x.movedim((0, 2), (2, 1)).unflatten(1, (2, -1)).unbind(0)
    oracle.dropout(parts[1].detach(), 0.5, False).zero_()
    return parts[0], x[1].as_strided_((2, 2), (5, 1), 2), x[0].resize_(2, 2)


def joins(x, n):
    joined = oracle.cat([x, n[:1], oracle.zeros(0)], -2), oracle.stack([x, x // 2], 1)
    repeated = x.repeat(2, 1, 2), x.repeat_interleave(2), x.repeat_interleave(n[0] % 3, 1, output_size=3)
    shuffled = oracle.channel_shuffle(x.view(1, 6, 2), 2)
    return *joined, *repeated, shuffled, x.roll((1, -1), (0, 1)), x.roll(5), x.tril(1), x.triu(-1)


def pads(x):
    modes = (oracle.pad(x, (2, -1, 0, 1), mode) for mode in ("reflect", "replicate", "circular"))
    return *modes, oracle.pad(x, (1, -2), value=-np.inf), oracle.pad(x, (-1, 0))


def scatters(x, positions):
    lanes, y = positions.expand(3, 2), x * 2
    reads = x.gather(1, lanes), x.index_select(0, positions), x.where(x > 0, 7)
    x.scatter_(1, lanes, y)
    x[1:].scatter_add_(1, lanes[1:], y)
    x.index_copy_(0, positions, y[:2])
    x.t().index_add_(1, positions * 0, y[1:].t(), alpha=2)
    x[0].index_fill_(0, positions[0], 5)
    return *reads, y.masked_scatter_(x > 0, x)


def creations(x):
    ranges = oracle.arange(1, 8, 3), oracle.arange(0, 1, 0.25)
    return *ranges, oracle.eye(2, 3), x.new_full((2,), 3), oracle.full_like(x, 2, dtype="int32")


def into_out(x, out, positions):
    x[0].tril_()
    x[1].triu_(1)
    oracle.add(x[0], x[1], alpha=2, out=out[0])
    oracle.sub(x[0], 1, out=out[1].t())
    oracle.mul(x[1], 3, out=out[2])
    oracle.clamp(x[0], -1, 1, out=out[3])
    oracle.cat([x[0, :1], x[1, 1:]], out=out[4])
    oracle.stack([x[0, 1], x[1, 0]], 1, out=out[5])
    oracle.gather(x[0], 0, positions.expand(2, 2), out=out[6])
    oracle.index_select(x[1], 1, positions, out=out[7])
    oracle.tril(x[1], out=out[8])
    oracle.triu(x[0], out=out[9])


def lists(x, y):
    oracle._foreach_add_([x[0], x[1]], [y[0], y[1]], alpha=2)
    oracle._foreach_mul_([x[1:], y], 3)
    oracle._foreach_copy_([y[0], y[1]], [x[1], x[0]])
    oracle._foreach_zero_([x[0, :1], y[1, 1:]])


def pools(x):
    window = {"stride": 2, "padding": 1, "ceil_mode": True}
    return oracle.max_pool(x, (2, 3), **window), oracle.avg_pool(
        x * 6, (3,), count_include_pad=False, **window
    )


def reblocked(x):
    blocked = oracle.layout_transform(x, "NCHW", "NCHW4c", pad_value=7)
    return blocked, oracle.layout_transform(blocked, "NCHW4c", "NHWC3c", pad_value=-1)


def unfold(x):
    return oracle.unfold(x, (2, 3), dilation=(2, 1), padding=((1, 0), (2, 1)), stride=(1, 2))


def conv_transpose(x, w, b):
    edges = {"padding": ((1, 0), (0, 1)), "output_padding": (1, 2)}
    return oracle.conv_transpose(x, w, b, stride=(2, 1), dilation=(1, 3), groups=2, **edges)


def conv_in(layout, kernel_layout):
    return lambda x, w, b: oracle.conv(x, w, b, padding=1, layout=layout, kernel_layout=kernel_layout)


PROGRAMS = {
    "views": (views, data(2, 3, 4)),
    "copies": (copies, data(2, 3, 4)),
    "arithmetic": (arithmetic, data(3, 4), data(4, dtype="int32")),
    "writes": (writes, data(2, 3, 4), data(3, 4)),
    "indexed writes": (indexed_writes, data(2, 3, 4), np.array([1, 0, -1])),
    "overlapping views": (writes_through_overlapping_views, data(3, 4)),
    "reshape": (reshape_is_a_view_only_when_strides_allow, data(3, 4)),
    "metadata": (metadata, data(2, 3)),
    "view_dtype": (reinterpreted, data(2, 4)),
    "truncation": (truncating_writes, data(2, 4, dtype="int32"), data(4)),
    "NaN": (lambda x: (x.relu(), x.clamp(0, 1)), np.array([np.nan, -1, 2], np.float32)),
    "strided inputs": (lambda a, b: (a + 1, b * 2), data(4, 6)[1:, ::2].T, np.broadcast_to(data(3), (2, 3))),
    "bfloat16": (lambda x: x[1:] * 2 + x[0], data(3, 4, dtype="bfloat16")),
    "unfold": (unfold, data(2, 2, 4, 5)),
    "unbatched unfold": (lambda x: oracle.unfold(x, (2,)), data(2, 5)),
    "fold": (lambda x: oracle.fold(x, (4, 5), 2, padding=((1, 0), (0, 0)), stride=(1, 2)), data(2, 8, 8)),
    "conv_transpose": (conv_transpose, data(2, 4, 3, 3), data(4, 3, 2, 2), data(6)),
    "unbatched 3-D": (
        lambda x, w: oracle.conv_transpose(x, w, stride=2),
        data(2, 2, 3, 3),
        data(2, 3, 2, 2, 2),
    ),
    "batch 0": (lambda x, w: oracle.conv_transpose(x, w), data(0, 2, 3), data(2, 3, 2)),
    "NHWC conv": (conv_in("NHWC", "HWIO"), data(1, 4, 4, 9), data(3, 3, 9, 3), data(3)),
    "blocked conv": (conv_in("NCHW4c", "OIHW4o"), data(1, 2, 4, 4, 4), data(2, 8, 3, 3, 4), data(8)),
    "pixel_shuffle": (lambda x: oracle.pixel_shuffle(x, 2), data(2, 8, 2, 3)),
    "pixel_unshuffle": (lambda x: oracle.pixel_unshuffle(x, 2), data(3, 4, 2)),
    "more views": (more_views, data(2, 3, 4)),
    "joins": (joins, data(3, 4), data(2, 4, dtype="int32")),
    "pads": (pads, data(2, 3, 4)),
    "scatters": (scatters, data(3, 4), np.array([2, 0])),
    "creations": (creations, data(2)),
    "out": (into_out, data(2, 2, 2), data(10, 2, 2), np.array([1, 0])),
    "lists": (lists, data(2, 3), data(2, 3) + 1),
    "pools": (pools, data(2, 5, 6)),
    "adaptive pool": (lambda x: oracle.adaptive_avg_pool(x, (2, 3)), data(2, 4, 6)),
    "reductions": (lambda x: (x.t().sum(0), x.amax(1, keepdim=True), x.t().argmax()), data(3, 4)),
    "matmul": (lambda x, y: x.transpose(1, 2) @ y, data(2, 3, 4), data(3, 2)),
    "layout_transform": (reblocked, data(2, 6, 2, 3)),
}


@pytest.fixture(scope="module")
def backend():
    backend = RelaxBackend("llvm")
    backend.start()
    return backend


def assert_matches(observation, case):
    expected = evaluate(case)
    wanted = [*(output.array for output in expected.outputs), *expected.buffers]
    for got, want in zip([*observation.outputs, *observation.buffers], wanted, strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_array_equal(got.astype(np.float64), want.astype(np.float64), strict=True)


def test_the_programs_use_every_operation():
    used = {step.op for program in PROGRAMS.values() for step in trace(*program).steps}
    # An operation in place is lowered by its twin.
    unused = set(OPERATIONS) - used - {OPERATIONS[op].out_of_place for op in used}
    assert unused == {"adaptive_max_pool", "custom_copy", "custom_shift_"}  # Relax has none of these


@pytest.mark.parametrize("name", PROGRAMS)
def test_matches_the_oracle(backend, name):
    case = trace(*PROGRAMS[name])
    assert backend.unsupported(case) is None
    assert_matches(backend.run(backend.build(case), case), case)


def test_a_contiguous_input_meets_the_operator_directly():
    source = lower(
        trace(oracle.conv_transpose, oracle.tensor(data(1, 2, 3)), oracle.tensor(data(2, 1, 2)))
    ).source
    assert source.count("relax.op.") == 1
    assert "relax.op.nn.conv1d_transpose(buffer0, buffer1" in source


def test_a_shape_that_depends_on_data_is_unsupported(backend):
    assert "depends on data" in backend.unsupported(trace(lambda x: x[x > 0], data(4)))
    repeats = trace(lambda x, counts: x.repeat_interleave(counts), data(2), np.array([1, 2]))
    assert "depends on data" in backend.unsupported(repeats)


@pytest.mark.parametrize(
    ("function", "shapes", "other_shapes"),
    [
        (unfold, [(2, 2, 4, 5)], [(1, 2, 7, 3)]),
        (lambda x: oracle.fold(x, (x.shape[-1] + 1,), (2,)), [(2, 4, 3)], [(3, 4, 5)]),
        (lambda x, w: oracle.conv_transpose(x, w, stride=2), [(2, 3), (2, 1, 2)], [(2, 6), (2, 1, 2)]),
    ],
)
def test_one_symbolic_build_serves_other_extents(backend, function, shapes, other_shapes):
    first, second = (
        trace(function, *(oracle.tensor(data(*s)) for s in each)) for each in (shapes, other_shapes)
    )
    assert backend.build_key(first) != backend.build_key(second)
    first, second = first.with_options(symbolic=True), second.with_options(symbolic=True)
    assert backend.build_key(first) == backend.build_key(second)
    program = backend.build(first)
    for case in (first, second):
        assert_matches(backend.run(program, case), case)


def test_symbolic_builds_tell_channels_apart(backend):
    cases = [trace(unfold, oracle.tensor(data(1, channels, 4, 4))) for channels in (2, 3)]
    assert len({backend.build_key(case.with_options(symbolic=True)) for case in cases}) == 2


def test_a_module_that_clobbers_its_argument_shows(backend):
    from tvm import relax, te

    # An in-place call stands in for a kernel that writes where it should only read.
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType([3], "float32"))
    zeros = te.create_prim_func([te.compute((3,), lambda i: 0.0)]).without_attr("global_symbol")
    with builder.function("main", [x]):
        call = relax.call_tir_inplace(builder.add_func(zeros, "clobber"), [x], [0], x.ty)
        builder.emit_func_output(relax.Tuple([builder.emit(call)]))
    case = trace(lambda x: x * 0, data(3))
    assert backend.run(backend.compile(builder.get()), case).buffers[0].tolist() == [0, 0, 0]


def test_making_a_backend_imports_no_framework():
    code = (
        "import sys\n"
        "from stridewise.backends.tvm.backend import RelaxBackend\n"
        "from stridewise.backends.tvm.importer import ImporterBackend\n"
        "RelaxBackend('cuda'), ImporterBackend('cuda')\n"
        "assert not {'tvm', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_uint8_tensor_is_a_mask_and_no_list_of_positions():
    case = trace(lambda x, mask: x[mask], data(3, 2), np.array([1, 0, 1], "u1"))
    assert "mask" in RelaxBackend("llvm").unsupported(case)
