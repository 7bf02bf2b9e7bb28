"""Cures for Inductor's known defects around reductions, pools and custom operators."""

from functools import partial
from typing import Any

from stridewise.backends.lazy import V, aten, ir, sympy, torch
from stridewise.backends.patches import Original, wrapping
from stridewise.backends.torch.defects.graphs import base_of


@wrapping("torch._inductor.fx_passes.reinplace:reinplace_inplaceable_ops_core")
def copy_target_that_operator_reads(reinplace: Original, graph: Any) -> None:
    """Makes a custom operator write to a copy of an argument, if it also reads that argument's storage."""
    reinplace(graph)
    for call in graph.find_nodes(op="call_function", target=torch.ops.higher_order.auto_functionalized_v2):
        read = {base_of(operand) for operand in call.kwargs.values() if operand in call.all_input_nodes}
        shared = [number for number, base in enumerate(call.kwargs["_all_bases"]) if base_of(base) in read]
        call.meta["only_clone_these_tensors"] = sorted({*call.meta["only_clone_these_tensors"], *shared})


def _divided_by_window_sizes(op: Any, rank: int, gradient: Any, x: Any, *arguments: Any) -> Any:
    """Compute avg_pool's gradient with each window's true size, or return NotImplemented if all are full."""
    kernel, stride, padding, ceil_mode, counts_padding, divisor = arguments
    if not ceil_mode or not counts_padding or divisor is not None:
        return NotImplemented
    sizes, is_cut = 1, False
    for axis in range(-rank, 0):
        step = (stride or kernel)[axis]
        padded = x.shape[axis] + 2 * padding[axis]
        is_cut = is_cut or bool((gradient.shape[axis] - 1) * step + kernel[axis] > padded)
        lengths = padded - step * torch.arange(gradient.shape[axis], device=x.device)
        sizes = sizes * lengths.clamp(max=kernel[axis]).view(-1, *[1] * (-1 - axis))
    return op(gradient / sizes, x, *arguments[:-1], 1) if is_cut else NotImplemented


@wrapping("torch._inductor.compile_fx:select_decomp_table")
def divide_by_size_of_cut_window(select: Original) -> Any:
    """Makes Inductor divide avg_pool's gradient by a window's true size, where ceil_mode cuts it short."""
    ranks = {aten.avg_pool2d_backward.default: 2, aten.avg_pool3d_backward.default: 3}
    return {**select(), **{op: partial(_divided_by_window_sizes, op, rank) for op, rank in ranks.items()}}


@wrapping("torch._inductor.lowering:_make_reduction_inner")
def count_positions_in_logical_order(describe: Original, x: Any, **options: Any) -> Any:
    """Makes Inductor's argmax count positions in row-major order, even if the strides are not yet chosen."""
    has_strides = ir.is_storage_and_layout(x) and isinstance(x.get_layout(), ir.FixedLayout)
    if options.get("reduction_type") == "argmax" and not has_strides:
        x = ir.TensorBox(ir.PermuteView(data=x.data, dims=list(range(len(x.get_size())))))
    return describe(x, **options)


@wrapping("torch._inductor.codegen.cpp:CppScheduling.try_loop_split")
def split_only_whole_multiples(split: Original, scheduling: Any, loops: Any) -> Any:
    """Keeps Inductor from splitting a loop by n to avoid `i // n`, unless n divides the loop's length."""
    for loop in loops:
        body = loop.node.get_default_sizes_body()[1]
        for division in sympy.Tuple(*body.indexing_exprs.values()).find(ir.FloorDiv):
            position, divisor = division.args
            length = body.var_ranges.get(position)
            if length is not None and not V.graph.sizevars.statically_known_multiple_of(length, divisor):
                return loops
    return split(scheduling, loops)


@wrapping("torch._inductor.loop_body:LoopBody.get_read_expr")
def allow_users_that_only_write(find: Original, body: Any, name: str) -> Any:
    """Makes Inductor get None, not an error, when it asks where a loop reads a tensor that it only writes."""
    return find(body, name) if body.get_all_read_expr(name) else None
