"""Cures for known defects in how Inductor turns a graph into loops (lowering), and merges them (fusion)."""

from contextlib import suppress
from functools import reduce
from typing import Any
from unittest import mock

from stridewise.backends.lazy import V, aten, ir, symbols, torch
from stridewise.backends.patches import Original, wrapping
from stridewise.backends.torch.defects.graphs import base_of, view_chain


def _has_several_outputs(node: Any) -> bool:
    """Is the node a computed tensor whose storage is shared by more than one of the graph's outputs?"""
    outputs = node.graph.output_node().all_input_nodes
    return node.op == "call_function" and sum(base_of(output) is node for output in outputs) > 1


def _leads_to_an_indexed_output(node: Any) -> bool:
    """Is a graph output a view of this node, by way of a diagonal, an unfold or a view as another dtype?"""
    for chain in map(view_chain, node.graph.output_node().all_input_nodes):
        names = {str(step.target) for step in chain}
        if node in chain and names & {"aten.diagonal.default", "aten.unfold.default", "aten.view.dtype"}:
            return True
    return False


@wrapping("torch._inductor.graph:GraphLowering.run_node")
def store_base_of_indexed_outputs(lower: Original, lowering: Any, node: Any) -> Any:
    """Makes outputs that are views of one computed tensor share memory, even through diagonal or unfold.

    Inductor has to put that tensor in memory, instead of computing each of the views separately.
    """
    result = lower(lowering, node)
    is_tensor = isinstance(result, ir.TensorBox)
    if not (is_tensor and _has_several_outputs(base_of(node)) and _leads_to_an_indexed_output(node)):
        return result
    if node is base_of(node):
        result.realize()
    elif isinstance(result.data, ir.BaseView) and ir.is_storage_and_layout(result.unwrap_view()):
        with suppress(NotImplementedError):  # no strides say what this view does
            result.data = ir.ExternKernel.convert_to_reinterpret_view(result.data)
    return result


@wrapping("torch._inductor.graph:GraphLowering.run_node")
def keep_strides_of_viewed_result(lower: Original, lowering: Any, node: Any) -> Any:
    """If the program returns a view of a computed tensor, makes Inductor give that tensor eager's strides."""
    result = lower(lowering, node)
    outputs = node.graph.output_node().all_input_nodes
    views = [view.meta["val"] for view in outputs if view is not node and base_of(view) is node]
    # A view as a dtype of another width is always taken from a contiguous tensor.
    if node.op != "call_function" or all(view.itemsize != node.meta["val"].itemsize for view in views):
        return result
    if _has_several_outputs(node) and not ir.is_storage_and_layout(result):
        return result  # storing it here would cure A44 too, and so blur the two defects
    if node.graph.find_nodes(op="call_function", target=aten.as_strided.default):
        return result  # there, the same strides would also hide a form of L94
    return ir.ExternKernel.require_exact_strides(result, node.meta["val"].stride())


@wrapping("torch._inductor.lowering:mutate_to")
def write_into_scattered_buffer(mutate_to: Original, target: Any, value: Any, **options: Any) -> Any:
    """Makes Inductor reuse an intermediate's memory for a write to it, if that memory is already in use."""

    def buffers_in_use() -> set[str]:
        calls = [call for call in V.graph.operations if isinstance(call, ir.ExternKernel)]
        return {*V.graph.mutated_buffers, *(read.name for call in calls for read in call.get_reads())}

    is_intermediate = isinstance(target.data, ir.StorageBox) and not target.data.is_input_buffer()
    if not is_intermediate or target.maybe_get_name() not in buffers_in_use():
        return mutate_to(target, value, **options)
    ir.MutationLayoutSHOULDREMOVE.realize_into(value, target.data)
    return target


@wrapping("torch._inductor.lowering:mutate_to")
def compute_viewed_value_first(mutate_to: Original, target: Any, value: Any, **options: Any) -> Any:
    """For a write such as `x.copy_((x + 1).t())`, makes Inductor compute all of `x + 1` before it writes."""
    written = {target.maybe_get_name(), *target.get_read_names()}
    if isinstance(value.data, ir.BaseView) and written & set(value.get_read_names()):
        value.realize()
    return mutate_to(target, value, **options)


@wrapping("torch._inductor.graph:GraphLowering.mark_buffer_mutated")
def compute_readers_of_dtype_views(mark: Original, lowering: Any, name: str) -> None:
    """Before x is overwritten, makes Inductor compute any postponed results that read `x.view(dtype)`."""
    mark(lowering, name)
    for view in lowering.operations:
        # In torch 2.13 a MultiOutput holds the call's result. In 2.14 the call holds the result itself.
        call: Any = view.inputs[0] if isinstance(view, ir.MultiOutput) else view
        is_dtype_view = isinstance(call, ir.FallbackKernel) and call.op_overload is aten.view.dtype
        if is_dtype_view and call.input_name(0) == name:
            for reader in lowering.name_to_users.get(view.get_name(), ()):
                reader.realize()


@wrapping("torch._inductor.scheduler:Scheduler.fusable_weak_dep")
def see_reads_of_written_buffer(
    fusable: Original, scheduler: Any, dependency: Any, reader: Any, writer: Any
) -> bool:
    """Keeps Inductor from merging a loop that overwrites a tensor with one that reads an earlier version."""
    buffers = scheduler.mutation_real_name
    written = buffers[dependency.mutating_buf]
    reads_it = any(buffers.get(read.name) == written for read in reader.read_writes.reads)
    return not reads_it and bool(fusable(scheduler, dependency, reader, writer))


@wrapping("torch._inductor.scheduler:SchedulerNode.recompute_size_and_body")
def remember_writes_after_reshaping_loops(recompute: Original, loop: Any, *rest: Any, **options: Any) -> None:
    """When Inductor reshapes a loop nest, keeps it running after the in-place writes to what it reads."""
    recompute(loop, *rest, **options)
    loop.set_read_writes(loop.read_writes.rename(loop.mutation_renames))


@wrapping("torch._inductor.lowering:index_put_impl_")
def broadcast_masked_values(
    lower: Original, target: Any, indices: Any, values: Any, accumulate: bool, **options: Any
) -> Any:
    """Makes Inductor call eager's index_put if the size of `values` depends on data, as with x[mask]."""
    if symbols.has_free_unbacked_symbols(values.get_size()):
        return torch._inductor.lowering.index_put_fallback(target, indices, values, accumulate)
    return lower(target, indices, values, accumulate, **options)


@wrapping("torch._inductor.ir:View.dynamic_reshape_indexer")
def reshape_masked_sizes_through_one_axis(
    indexer: Original, old: Any, new: Any, *rest: Any, **options: Any
) -> Any:
    """Makes Inductor flatten a tensor before reshaping it, if its size depends on data, as with x[mask]."""
    if min(len(old), len(new)) < 2 or not symbols.has_free_unbacked_symbols([*old, *new]):
        return indexer(old, new, *rest, **options)
    flat_old, flat_new = [ir.sympy_product(old)], [ir.sympy_product(new)]
    return ir.fuse_reindexing(indexer(old, flat_old), indexer(flat_new, new))


@wrapping("torch._inductor.lowering:index_put_impl_")
def compute_values_before_index_put(
    lower: Original, target: Any, indices: Any, values: Any, *rest: Any, **options: Any
) -> Any:
    """Makes Inductor compute all the values of an index_put before writing any, if they read its target."""
    target.realize()
    if target.get_name() in values.get_read_names():
        values.realize()
    return lower(target, indices, values, *rest, **options)


@wrapping("torch._inductor.scheduler:Scheduler.fusable_weak_dep")
def finish_reads_before_scatter(
    fusable: Original, scheduler: Any, dependency: Any, reader: Any, writer: Any
) -> bool:
    """Keeps Inductor from fusing a scatter that may write an address twice with a loop that reads there."""
    if not fusable(scheduler, dependency, reader, writer):
        return False
    loops = [getattr(part.node, "data", None) for part in writer.get_nodes()]
    counts = {ir.sympy_product(loop.ranges) for loop in loops if isinstance(loop, ir.Scatter)}
    if not counts:
        return True
    access = torch._inductor.dependencies.MemoryDep
    target = scheduler.mutation_real_name[dependency.mutating_buf]
    reads = [read for read in reader.read_writes.reads if isinstance(read, access) and read.name == target]
    writes = [write for write in writer.read_writes.writes if write.name == dependency.mutating_buf]
    at_positions = [write for write in writes if isinstance(write, access) and not write.is_indirect()]
    # A write also counts as contiguous if its innermost loop stays at one place, but it is then too short.
    may_repeat = [w.index for w in at_positions if not w.is_contiguous() or {w.get_numel()} != counts]
    return not any(read.index in may_repeat for read in reads)


@wrapping("torch._inductor.compile_fx:select_decomp_table")
def copy_in_channel_shuffle(select: Original) -> Any:
    """Makes Inductor's decomposition of channel_shuffle return a copy, never a view of its input."""
    table, op = select(), aten.channel_shuffle.default
    return {**table, op: lambda *operands: table[op](*operands).clone()}


@wrapping("torch._inductor.compile_fx:select_decomp_table")
def promote_before_cat(select: Original) -> Any:
    """Makes Inductor convert cat's operands to their common dtype before it drops the empty ones."""
    table, op = select(), aten.cat.default

    def cat(tensors: Any, dim: int = 0) -> Any:
        dtype = reduce(torch.promote_types, (x.dtype for x in tensors))
        if all(x.dtype == dtype for x in tensors) or all(x.numel() for x in tensors):
            return table[op](tensors, dim)
        return op([x.to(dtype) for x in tensors], dim)

    return {**table, op: cat}


@wrapping("torch._inductor.codegen.cpp:CppVecKernel.store")
def shift_atomic_index_once(
    store: Original, kernel: Any, name: str, index: Any, value: Any, mode: Any = None
) -> Any:
    """Fixes the index of an atomic add in Inductor's tiled C++ loops, which adds the row's offset twice."""
    cpp = torch._inductor.codegen.cpp
    is_shifted = isinstance(kernel, cpp.CppTile2DKernel) and index.has(kernel.inner_itervar())
    if mode != "atomic_add" or not is_shifted:
        return store(kernel, name, index, value, mode)
    untiled = staticmethod(cpp.CppVecOverrides.index_expr)
    with mock.patch.object(cpp.CppTile2DOverrides, "index_expr", untiled):
        return store(kernel, name, index, value, mode)
