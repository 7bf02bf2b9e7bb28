"""Regressions in AOTAutograd, Inductor and export."""

from dataclasses import replace

from benchmarks.detection.regressions.planting import Regression, on_ramps, ramp
from stridewise import oracle, trace

_FUNCTIONALIZATION = ("functionalization", "torch-aot-eager")
_PASSES = ("Inductor's passes", "torch-inductor")
_LOWERINGS = ("Inductor's lowerings", "torch-inductor")
_EXPORT = ("export", "torch-export")
_AOT = "torch._functorch._aot_autograd"
_FX = "torch._inductor.fx_passes"


def _write_first_and_read_second(first, second):
    first.add_(1)
    return second.clone()


def _write_second_and_read_first(first, second):
    return first.clone(), _write_first_and_read_second(second, first)


def _on_overlapping_parts(program):
    base = ramp(4)
    return trace(program, base[:3], base[1:])


def _after_a_call_on_other_parts(**moved):
    base = ramp(12)
    case = trace(_write_first_and_read_second, base[2:6], base[7:11])
    first, second = case.inputs
    return replace(case, inputs=(first, replace(second, **moved)), first_call=case.inputs)


def _scatter_and_read_both(x):
    result = x * 2
    return result.index_fill(0, oracle.arange(1), 9) + result


def _assign_flipped(x):
    x.copy_(x.flip(0))
    return x


REGRESSIONS = (
    Regression(
        "only a write to the first of the aliased inputs merges them",
        *_FUNCTIONALIZATION,
        "aliasing",
        f"{_AOT}.runtime_wrappers:merge_view_inputs",
        "for inpt_idx in aliased_input_indices\n",
        "for inpt_idx in aliased_input_indices[:1]\n",
        _on_overlapping_parts(_write_second_and_read_first),
    ),
    Regression(
        "the overlap test skips the last input",
        *_FUNCTIONALIZATION,
        "aliasing",
        f"{_AOT}.input_output_analysis:compute_overlapping_inputs",
        "(aliased_fwd_inputs, symbolic",
        "(aliased_fwd_inputs[:-1], symbolic",
        _on_overlapping_parts(_write_first_and_read_second),
    ),
    Regression(
        "two views are not guarded against becoming one object",
        *_FUNCTIONALIZATION,
        "aliasing",
        "torch._dynamo.guards:GuardBuilder.TENSOR_MATCH",
        "and not isinstance(guard.originating_source, NumpyTensorSource):",
        "and not value._is_view():",
        _after_a_call_on_other_parts(offset=2, same_object=True),
    ),
    Regression(
        "inputs that lie apart are not guarded against overlapping",
        *_FUNCTIONALIZATION,
        "aliasing",
        "torch._dynamo.guards:CheckFunctionManager.compile_check_fn",
        "for s in guard.non_overlapping_sources\n",
        "for s in guard.non_overlapping_sources[1:]\n",
        _after_a_call_on_other_parts(offset=3).with_options(dynamic_shapes=True),
    ),
    Regression(
        "a returned view is replayed for two steps only",
        *_FUNCTIONALIZATION,
        "aliasing",
        f"{_AOT}.functional_utils:gen_alias_from_base",
        "target_view_meta_sequence.sequence\n",
        "target_view_meta_sequence.sequence[:2]\n",
        on_ramps(lambda x: x[1:][:, 1:].t(), (3, 3)),
    ),
    Regression(
        "an input without axes is not written back",
        *_FUNCTIONALIZATION,
        "aliasing",
        f"{_AOT}.graph_capture_wrappers:apply_in_graph_mutations",
        "if inpt_old is inpt_new:",
        "if inpt_old is inpt_new or inpt_old.dim() == 0:",
        on_ramps(lambda x: x.add_(1), ()),
    ),
    Regression(
        "a copy is dropped between two outputs",
        *_PASSES,
        "aliasing",
        f"{_FX}.post_grad:remove_noop_ops",
        " or src_storage in output_storages",
        "",
        on_ramps(lambda x: (y := x * 2, y.clone()), (4,)),
    ),
    Regression(
        "a pad that adds as much as it crops is dropped",
        *_PASSES,
        "layout",
        f"{_FX}.post_grad:constant_pad_nd",
        "all(p == 0 for p in padding)",
        "sum(padding) == 0",
        on_ramps(lambda x: oracle.pad(x, (1, -1)) * 2, (4,)),
    ),
    Regression(
        "the next step is overlooked when a scatter is put in place",
        *_PASSES,
        "aliasing",
        f"{_FX}.reinplace:reinplace_inplaceable_ops_core",
        "if user_loc <= node_loc:",
        "if user_loc <= node_loc + 1:",
        on_ramps(_scatter_and_read_both, (4,)),
    ),
    Regression(
        "two permutes cancel if the first axis returns",
        *_PASSES,
        "layout",
        f"{_FX}.joint_graph:pointless_permute_pair",
        "range(rank)",
        "range(1)",
        on_ramps(lambda x: x.permute(1, 0, 2).permute(1, 2, 0) * 2, (2, 2, 2)),
    ),
    Regression(
        "slice_scatter's step counts from 0",
        *_LOWERINGS,
        "aliasing",
        "torch._inductor.lowering:slice_scatter",
        "ModularIndexing(idx[dim] - start, 1, step)",
        "ModularIndexing(idx[dim], 1, step)",
        on_ramps(lambda x, y: x.slice_scatter(y, 0, 1, 4, 2), (4,), (2,)),
    ),
    Regression(
        "select_scatter does not wrap a negative position",
        *_LOWERINGS,
        "aliasing",
        "torch._inductor.lowering:select_scatter",
        "index = index + x.get_size()[dim]",
        "index = -index - 1",
        on_ramps(lambda x, y: x.select_scatter(y, 0, -1), (3, 2), (2,)),
    ),
    Regression(
        "flip reverses only its first axis",
        *_LOWERINGS,
        "aliasing",
        "torch._inductor.lowering:rev",
        "for dim in dims:",
        "for dim in dims[:1]:",
        on_ramps(lambda x: x.flip((0, 1)), (2, 3)),
    ),
    Regression(
        "unfold steps by at most the window's size",
        *_LOWERINGS,
        "windows",
        "torch._inductor.lowering:unfold",
        "idx[dim] * step",
        "idx[dim] * min(size, step)",
        on_ramps(lambda x: x.unfold(0, 2, 3) * 2, (8,)),
    ),
    Regression(
        "a pad's far side is not masked if its near side is cropped",
        *_LOWERINGS,
        "layout",
        "torch._inductor.lowering:constant_pad_nd",
        "if high != 0:",
        "if high != 0 and low >= 0:",
        on_ramps(lambda x: oracle.pad(x, (-1, 2)), (2, 4)),
    ),
    Regression(
        "a write is fused with a read of other positions",
        *_LOWERINGS,
        "aliasing",
        "torch._inductor.scheduler:Scheduler.fusable_weak_dep",
        "and read.index == write.index",
        "",
        on_ramps(_assign_flipped, (40,)),
    ),
    Regression(
        "im2col pads the top by the width's padding",
        *_EXPORT,
        "windows",
        "torch._decomp.decompositions:im2col",
        "(padding_w, padding_w, padding_h, padding_h)",
        "(padding_w, padding_w, padding_w, 2 * padding_h - padding_w)",
        on_ramps(lambda x: oracle.unfold(x, (2, 2), padding=(1, 0)), (1, 1, 3, 3)),
    ),
    Regression(
        "roll takes a negative shift for a positive one",
        *_EXPORT,
        "layout",
        "torch._refs:roll",
        "(size - shifts[0])",
        "(size - builtins.abs(shifts[0]))",
        on_ramps(lambda x: x.roll(-1, 0), (4,)),
    ),
    Regression(
        "index_add drops a negative alpha",
        *_EXPORT,
        "aliasing",
        "torch._decomp.decompositions:_index_add",
        "if alpha != 1:",
        "if alpha > 1:",
        on_ramps(lambda x, y: x.index_add(0, oracle.arange(2), y, alpha=-1), (4,), (2,)),
    ),
    Regression(
        "only the first input's new value is copied back",
        *_EXPORT,
        "aliasing",
        "torch.export._unlift:_insert_copy_for_mutations",
        "torch.ops.aten.copy_.default,",
        "torch.ops.aten.copy.default if return_nodes_to_copy else torch.ops.aten.copy_.default,",
        on_ramps(lambda x, y: (x.add_(1), y.add_(2)), (2,), (3,)),
    ),
)
