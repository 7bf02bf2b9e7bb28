"""New bugs that lie in the code which the cure or the signature of a known defect touches."""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.detection.regressions import REGRESSIONS
from benchmarks.detection.regressions.planting import Edit, KernelSlip, on_ramps, ramp
from stridewise import oracle, trace
from stridewise.backends.patches import Patch
from stridewise.case import Case


@dataclass(frozen=True)
class Lookalike:
    backend: str
    near: str  # the id of the known defect for which it could be taken
    what: str  # is wrong
    fault: Patch
    witness: Case  # it passes as the framework is, and fails with the fault


def _regression(near: str, what: str) -> Lookalike:
    (regression,) = (regression for regression in REGRESSIONS if regression.id == what)
    return Lookalike(regression.backend, near, what, regression, regression.witness)


def _tensor(values: list, dtype: str = "int64") -> oracle.Tensor:
    return oracle.tensor(np.array(values, dtype))


def _add_through_windows(x):
    x.unfold(0, 2, 2).add_(1)
    return x


def _scale_after_a_write(x, y, g):
    x.add_(1)
    return x * y


def _flatten_after_a_write(x, g):
    x.add_(1)
    return x.t().view(-1) * 2


def _join_with_its_scatter(x):
    doubled = x * 2
    return oracle.cat([doubled.index_fill(0, oracle.arange(1), 9), doubled])


def _add_to_every_other(x, y):
    x[::2].add_(y.expand(2))
    return x


def _permute_own_double(x, order):
    doubled = x * 2
    x[order] = doubled
    return doubled


def _assign_a_product(x, y):
    source = y * 2
    target = x * 3
    target[1:] = source
    return target


def _return_windows_and_base(x):
    base = x + 1
    return base, base[0], base.unfold(0, 2, 2).permute(1, 2, 0) * 2


_EAGER = (
    Lookalike(
        "torch",
        "A160",
        "tril takes the next diagonal if `out` is not contiguous",
        KernelSlip("tril.out", "CPU", "diagonal", "diagonal + (not out.is_contiguous())"),
        trace(lambda x, out: oracle.tril(x, out=out), ramp(2, 2, 3, 3), ramp(2, 2, 3, 3).transpose(2, 3)),
    ),
    Lookalike(
        "torch",
        "A161",
        "scatter_add stops after the first column of an expanded index",
        KernelSlip("scatter_add", "CPU", "index", "index[..., :1] if index.stride(-1) == 0 else index"),
        trace(
            lambda x, index, y: x.scatter_add(0, index.expand(2, 2), y),
            *(ramp(2, 3), _tensor([[1], [0]]), ramp(2, 2)),
        ),
    ),
    Lookalike(
        "torch",
        "L33",
        "a convolution of one channel takes the width's stride for every axis",
        KernelSlip(
            "convolution", "CPU", "stride", "[stride[-1] if weight.size(1) == 1 else s for s in stride]"
        ),
        on_ramps(lambda x, w: oracle.conv(x, w, stride=(1, 2)), (1, 1, 5, 3), (1, 1, 2, 2)),
    ),
)

_AOT = "torch._functorch._aot_autograd"
_TRACING = (
    _regression("A3", "only a write to the first of the aliased inputs merges them"),
    _regression("A39", "the overlap test skips the last input"),
    Lookalike(
        "torch-aot-eager",
        "A88",
        "the shape function of gather with `out=` gives its index a further axis",
        KernelSlip("gather.out", "Meta", "index", "index.unsqueeze(0)"),
        trace(
            lambda x, index, out: oracle.gather(x, 0, index, out=out), ramp(1), _tensor([0]), ramp(1)
        ).with_options(dynamic_shapes=True),
    ),
    Lookalike(
        "torch-aot-eager",
        "A212",
        "an input's new value is overwritten with its old one",
        Edit(
            f"{_AOT}.runtime_wrappers:_create_runtime_wrapper",
            '"    {oi}.copy_({ui})"',
            '"    {ui}.copy_({oi})"',
        ),
        replace(on_ramps(_scale_after_a_write, (2,), (2,), (2,)), upstream="g"),
    ),
    Lookalike(
        "torch-aot-eager",
        "A225",
        "the clone of a written input is always row-major",
        Edit(
            f"{_AOT}.utils:maybe_to_fresh_input",
            "t.clone()",
            "t.clone(memory_format=torch.contiguous_format)",
        ),
        replace(trace(_flatten_after_a_write, ramp(2, 3).t(), ramp(6)), upstream="g"),
    ),
    Lookalike(
        "torch-aot-eager",
        "A214",
        "copy_'s shape function takes a tensor with gaps for overlapping",
        Edit("torch._meta_registrations:meta_copy_", "overlap(self) == 1", "overlap(self) != 0"),
        on_ramps(_add_to_every_other, (4,), (1,)).with_options(graph_breaks="each write"),
    ),
    Lookalike(
        "torch-export",
        "A1",
        "unfold's gradient swaps the windows with their elements",
        Edit("torch._decomp.decompositions:unfold_backward", "movedim(-1, dim + 1)", "movedim(-1, dim)"),
        on_ramps(_add_through_windows, (4,)),
    ),
    Lookalike(
        "torch-export",
        "A12",
        "a view is refused wherever it merges axes",
        Edit(
            "torch._refs:_reshape_view_helper_core_alg", "if new_shape is None:", "if new_shape is not None:"
        ),
        on_ramps(lambda x: x[::2].view(2, 6).tril_(), (4, 2, 3)),
    ),
    Lookalike(
        "torch-export",
        "A92",
        "dropout scales outside training",
        Edit("torch._decomp.decompositions:dropout", "input.clone()", "input * (1 - p)"),
        on_ramps(lambda x: oracle.dropout(x, 0.5, training=False) + 1, (4,)),
    ),
    _regression("L94", "roll takes a negative shift for a positive one"),
    _regression("L94", "im2col pads the top by the width's padding"),
)

_PASSES = "torch._inductor.fx_passes"
_INDUCTOR = (
    _regression("A24", "a copy is dropped between two outputs"),
    _regression("A26", "a write is fused with a read of other positions"),
    Lookalike(
        "torch-inductor",
        "L88",
        "a split is cancelled against a cat that reorders its parts",
        Edit(
            f"{_PASSES}.post_grad:is_valid_splitwithsizes_cat",
            "if cat_items_args_order !=",
            "if sorted(cat_items_args_order) !=",
        ),
        on_ramps(lambda x: oracle.cat(x.split((1, 2), 1)[::-1], 1) * 2, (2, 3)),
    ),
    Lookalike(
        "torch-inductor",
        "A200",
        "every scatter to computed positions is fused with a loop that reads its target",
        Edit(
            "torch._inductor.scheduler:Scheduler.fusable_weak_dep",
            "SymT.TMP):\n            return False",
            "SymT.TMP):\n            return True",
        ),
        trace(_permute_own_double, ramp(40), _tensor([*range(39, -1, -1)])),
    ),
    Lookalike(
        "torch-inductor",
        "A201",
        "the next step is overlooked when a scatter is put in place",
        Edit(f"{_PASSES}.reinplace:reinplace_inplaceable_ops_core", "<= node_loc:", "<= node_loc + 1:"),
        on_ramps(_join_with_its_scatter, (4,)),
    ),
    Lookalike(
        "torch-inductor",
        "L94",
        "as_strided without an offset starts at the second element",
        Edit("torch._inductor.lowering:as_strided", "is not None else 0", "is not None else 1"),
        on_ramps(lambda x, y: x[:, :3].select_scatter(y, 0, 0).as_strided((2,), (1,)) + 1, (2, 4), (3,)),
    ),
    Lookalike(
        "torch-inductor",
        "A44",
        "a permute of a view without strides is not inverted",
        Edit("torch._inductor.ir:PermuteView.make_reindexer", "{j: i for", "{i: j for"),
        on_ramps(_return_windows_and_base, (4, 2)),
    ),
    Lookalike(
        "torch-inductor",
        "A41",
        "a scatter is placed before its operand",
        Edit(f"{_PASSES}.reinplace:canonicalize_view_scatter_ops", "before(node)", "before(inp)"),
        on_ramps(_assign_a_product, (3,), (2,)),
    ),
    Lookalike(
        "torch-inductor",
        "L90",
        "a symbol that has a range is taken to lack one",
        Edit(
            "torch.fx.experimental.symbolic_shapes:_maybe_evaluate_static_worker",
            "vr is None",
            "vr is not None",
        ),
        on_ramps(lambda x: oracle.pad(x, (1, 1)), (4,)).with_options(dynamic_shapes=True),
    ),
)

_DLIGHT = "tvm.s_tir.dlight"
_IMPORTER = "tvm.relax.frontend.torch.exported_program_translator:ExportedProgramImporter"
_AS_A_MATMUL = on_ramps(lambda x, w: oracle.conv_transpose(x, w), (2, 4, 5, 5), (4, 4, 3, 3))
_AS_A_GEMV = on_ramps(lambda x, w: oracle.conv(x, w), (1, 8, 1), (16, 8, 1))
_TVM = (
    Lookalike(
        "tvm-llvm",
        "A270",
        "scatter_elements steps through the data by the length of the index",
        Edit("tvm.topi.scatter_elements:scatter_elements", "i * before_axis", "i * ind_before_axis"),
        trace(lambda x, index, y: x.scatter(1, index, y), ramp(3, 4), _tensor([[3, 0], [1, 2]]), ramp(2, 2)),
    ),
    Lookalike(
        "tvm-llvm",
        "A271",
        "a range that counts down has its start and end swapped",
        Edit(
            "tvm.relax.transform.legalize_ops.create:_arange",
            "start.value, end.value, step.value,",
            "*sorted((start.value, end.value)), abs(step.value),",
        ),
        on_ramps(lambda x: (x * 2, oracle.arange(3, 0, -1)), (2,)),
    ),
    Lookalike(
        "tvm-cuda",
        "C59",
        "an assertion of the Matmul rule is inverted",
        Edit(f"{_DLIGHT}.gpu.matmul:Matmul.apply", "index_maps is not None", "index_maps is None"),
        _AS_A_MATMUL,
    ),
    Lookalike(
        "tvm-cuda",
        "C2",
        "the GEMV rule asserts that it has split a loop",
        Edit(f"{_DLIGHT}.analysis.gemv:normalize", "assert r_loops", "assert c_loops"),
        _AS_A_GEMV,
    ),
    Lookalike(
        "tvm-cuda",
        "C51",
        "the Reduction rule puts its threads outside the channels of a group",
        Edit(f"{_DLIGHT}.gpu.reduction:Reduction._sch_inner_spatial", "reorder(s, c, r)", "reorder(s, r, c)"),
        on_ramps(lambda x, w: oracle.conv_transpose(x, w, groups=2), (1, 4, 2), (4, 2, 1)),
    ),
    Lookalike(
        "tvm-cuda",
        "C52",
        "the Matmul rule starts a sum anew for each tile",
        Edit(f"{_DLIGHT}.gpu.matmul:Matmul.apply", "reduction(main_block, ko)", "reduction(main_block, ki)"),
        on_ramps(lambda x, w: oracle.conv(x, w)[:, :, :2], (1, 8, 4, 4), (2, 8, 2, 2)),
    ),
    Lookalike(
        "tvm-cuda",
        "C150",
        "the Matmul rule pads the rows of its shared tiles by one element",
        Edit(f"{_DLIGHT}.gpu.matmul:Matmul.apply", "offset=vec_len", "offset=1"),
        _AS_A_MATMUL.with_options(async_copy=True),
    ),
    Lookalike(
        "tvm-cuda",
        "C56",
        "the Reduction rule binds the wrong part of an epilogue's loop",
        Edit(
            f"{_DLIGHT}.gpu.reduction:Reduction._sch_inner_spatial",
            "tx, _ = sch.split(sch.fuse",
            "_, tx = sch.split(sch.fuse",
        ),
        on_ramps(lambda x, w, b: oracle.conv_transpose(x, w, b, groups=2), (1, 4, 4), (4, 1, 1), (2,)),
    ),
    _regression("A305", "slice_scatter ignores its end if it has a step"),
    Lookalike(
        "tvm-torch",
        "A72",
        "as_strided reverses its shape",
        Edit(f"{_IMPORTER}._as_strided", "reshape(x, size)", "reshape(x, size[::-1])"),
        on_ramps(lambda x: x.as_strided((2, 3), (3, 1)) * 2, (6,)),
    ),
    Lookalike(
        "tvm-torch",
        "A73",
        "as_strided adds the extents where it works out contiguous strides",
        Edit(f"{_IMPORTER}._as_strided", "running *= dim_int", "running += dim_int"),
        on_ramps(lambda x: x.as_strided((2, 3), (3, 1)) * 2, (6,)),
    ),
    Lookalike(
        "tvm-torch",
        "A281",
        "two dtypes are promoted to that of the second operand",
        Edit(f"{_IMPORTER}._promote_common_dtype", "torch.promote_types(lhs_torch, rhs_torch)", "rhs_torch"),
        trace(lambda x, y: x * y, ramp(2), oracle.tensor(np.array(3, "float16"))),
    ),
    Lookalike(
        "tvm-torch",
        "A279",
        "index_select drops an axis that it leaves with one element",
        Edit(
            f"{_IMPORTER}._index_select",
            "relax.op.take(x, index, dim)",
            "relax.op.squeeze(relax.op.take(x, index, dim))",
        ),
        trace(lambda x, index: x.index_select(0, index), ramp(3, 2), _tensor([1])),
    ),
    Lookalike(
        "tvm-torch-cuda",
        "C59",
        "the GEMV rule misspells an attribute",
        Edit(f"{_DLIGHT}.gpu.gemv:GEMV.sch_inner_reduction", "usage.value", "usage.val"),
        _AS_A_GEMV,
    ),
    Lookalike(
        "tvm-torch-cuda",
        "A81",
        "slice_scatter counts a negative bound from the last element",
        Edit(f"{_IMPORTER}._slice_scatter", "[axis] + int_val", "[axis] - 1 + int_val"),
        on_ramps(lambda x, y: x.slice_scatter(y, 0, -3, -1), (5,), (2,)),
    ),
)

_XLA = (
    Lookalike(
        "xla",
        "A1",
        "unfold's gradient swaps the windows with their elements",
        KernelSlip("unfold_backward", "XLA", "grad_in", "torch.transpose_copy(grad_in, dim, -1)"),
        on_ramps(_add_through_windows, (4,)),
    ),
    Lookalike(
        "xla",
        "A226",
        "as_strided drops its offset",
        KernelSlip("as_strided_copy", "XLA", "storage_offset", "0"),
        on_ramps(lambda x: x.view(2, 3).as_strided((2,), (2,), 1), (6,)),
    ),
    Lookalike(
        "xla",
        "A35",
        "as_strided reverses three strides",
        KernelSlip("as_strided_copy", "XLA", "stride", "stride[::-1] if len(stride) == 3 else stride"),
        on_ramps(lambda x: x.as_strided((2, 2, 2), (1, 2, 4)), (8,)),
    ),
    Lookalike(
        "xla",
        "A90",
        "scatter truncates its number",
        KernelSlip("scatter.value", "XLA", "value", "int(value)"),
        trace(lambda x, index: x.scatter(0, index, 0.5), ramp(3), _tensor([1])),
    ),
    Lookalike(
        "xla",
        "A91",
        "masked_scatter reads its source by columns",
        KernelSlip("masked_scatter", "XLA", "source", "torch.transpose_copy(source, 0, -1)"),
        trace(
            lambda x, mask, y: x.masked_scatter(mask, y), ramp(4), _tensor([1, 1, 0, 1], "bool"), ramp(2, 2)
        ),
    ),
    Lookalike(
        "xla",
        "L42",
        "roll always takes the first axis",
        KernelSlip("roll", "XLA", "dims", "[0] * len(dims)"),
        on_ramps(lambda x: x.roll(1, 1), (0, 3)),
    ),
)

_TRANSLATIONS = "onnxscript.function_libs.torch_lib.ops.core"
_SWAPPED_WHERE = Edit(
    f"{_TRANSLATIONS}:aten_where", "Where(condition, self, other)", "Where(condition, other, self)"
)
_NEGATED_OFFSET = Edit(f"{_TRANSLATIONS}:aten_diagonal", "k=offset", "k=-offset")
_MASK = _tensor([1, 0, 1], "bool")
_ONNX = (
    Lookalike(
        "onnxruntime",
        "L153",
        "Where gets its operands swapped",
        _SWAPPED_WHERE,
        trace(lambda x, mask, y: x.where(mask, y), ramp(3), _MASK, _tensor([7, 8, 9], "float32")),
    ),
    Lookalike(
        "onnxruntime",
        "L153",
        "Where gets its operands swapped, one of which holds a -0.0",
        _SWAPPED_WHERE,
        trace(lambda x, mask, y: x.where(mask, y), _tensor([1, -0.0, 3], "float32"), _MASK, ramp(3)),
    ),
    Lookalike(
        "onnxruntime",
        "A332",
        "diagonal negates its offset",
        _NEGATED_OFFSET,
        on_ramps(lambda x: x.diagonal(1), (3, 3)),
    ),
    Lookalike(
        "onnxruntime",
        "A332",
        "diagonal negates its offset, in a matrix that holds an infinity",
        _NEGATED_OFFSET,
        trace(lambda x: x.diagonal(1), _tensor([[np.inf, 2, 3], [4, 5, 6], [7, 8, 9]], "float32")),
    ),
    Lookalike(
        "onnxruntime",
        "A330",
        "copy squeezes its source",
        Edit(f"{_TRANSLATIONS}:aten_copy", "CastLike(src, self)", "CastLike(op.Squeeze(src), self)"),
        on_ramps(lambda x, y: x.copy_(y), (1, 3), (1, 3)),
    ),
    Lookalike(
        "onnxruntime",
        "A226",
        "as_strided without an offset starts at the second element",
        Edit(f"{_TRANSLATIONS}:aten_as_strided", "storage_offset = 0", "storage_offset = 1"),
        on_ramps(lambda x: x.as_strided((2,), (2,)), (5,)),
    ),
    Lookalike(
        "onnxruntime",
        "A341",
        "a ScatterND is replaced by its updates if it names each row, in any order",
        Edit(
            "onnxscript.rewriter.rules.common._redundant_scatter_nd:ScatterAllStatic.check",
            "if actual_indices !=",
            "if sorted(actual_indices) !=",
        ),
        on_ramps(lambda x, y: x.index_add(0, oracle.arange(1, -1, -1), y), (2, 3), (2, 3)),
    ),
    Lookalike(
        "onnxruntime",
        "C161",
        "diagonal sums bools as uint32",
        Edit(
            f"{_TRANSLATIONS}:aten_diagonal",
            "op.Mul(self_int_t, mask_int)",
            "op.Cast(self_int_t * mask_int, to=12)",
        ),
        trace(lambda x: x.diagonal(), _tensor([[1, 0], [1, 0]], "bool")),
    ),
)

LOOKALIKES = (*_EAGER, *_TRACING, *_INDUCTOR, *_TVM, *_XLA, *_ONNX)
