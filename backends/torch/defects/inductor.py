"""Cures for inductor.toml. Most are in the passes that drop copies and put writes back into the graph."""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

from stridewise.backends.patches import wrapping
from stridewise.backends.torch.defects.functionalization import (
    differentiates_a_written_input as differentiates_a_written_input,
)
from stridewise.backends.torch.defects.tracing import has_dynamic_shapes as has_dynamic_shapes

Original = Callable[..., Any]
Node = Any  # of an FX graph
_PASSES = "torch._inductor.fx_passes"


def _is_view(node: Node) -> bool:
    maker = node.args[0] if node.target is operator.getitem else node  # split gives a list of views
    return bool(getattr(maker.target, "is_view", False))


def _base(node: Node) -> Node:
    """The input or fresh result of which the node is a view."""
    return _base(node.args[0]) if _is_view(node) else node


def _write_backs(graph: Any) -> list[Node]:
    """The calls `input.copy_(new_value)` that end a functional graph."""
    import torch

    return list(graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default))


@contextmanager
def _kept_apart(graph: Any, tensors: Iterable[Node], inputs: Iterable[Node]) -> Iterator[None]:
    """Around a pass: clones each fresh tensor that it would merge with another of them, or with an input."""
    import torch

    marks = []
    for fresh in sorted({_base(tensor) for tensor in tensors}):
        if fresh.op == "call_function":
            with graph.inserting_after(fresh):
                mark = graph.call_function(torch.clone)  # no ATen op, so no pass knows it
            fresh.replace_all_uses_with(mark, propagate_meta=True)
            mark.args = (fresh,)
            marks.append(mark)
    yield
    taken = set(inputs)
    for mark in marks:
        if _base(mark.args[0]) in taken:
            mark.target = torch.ops.aten.clone.default
        else:
            taken.add(_base(mark.args[0]))
            mark.replace_all_uses_with(mark.args[0])
            graph.erase_node(mark)


def _outputs_kept_apart(graph: Any) -> Any:
    return _kept_apart(graph, graph.output_node().all_input_nodes, graph.find_nodes(op="placeholder"))


@wrapping(f"{_PASSES}.post_grad:remove_noop_ops")
def keep_copy_of_written_input(remove: Original, graph: Any) -> None:
    """Keeps a copy that is assigned to one input if its original is an input that is written too."""
    calls = _write_backs(graph)
    with _kept_apart(graph, [call.args[1] for call in calls], [call.args[0] for call in calls]):
        remove(graph)


@wrapping(f"{_PASSES}.post_grad:remove_noop_ops")
def keep_returned_copies(remove: Original, graph: Any) -> None:
    """Keeps a returned copy whose original has become another output, or an input."""
    with _outputs_kept_apart(graph):
        remove(graph)


@wrapping(f"{_PASSES}.joint_graph:remove_no_ops")
def copy_returned_operand(remove: Original, module: Any, *constants: Any) -> None:
    """Replaces a returned `x + 0` by a copy of x, where x is an input or another output."""
    with _outputs_kept_apart(module.graph):
        remove(module, *constants)


@wrapping(f"{_PASSES}.reinplace:canonicalize_view_scatter_ops")
def keep_returned_inner_scatter(merge: Original, graph: Any) -> None:
    """Does not merge a scatter into the one around it if its own result is returned."""
    with _outputs_kept_apart(graph):
        merge(graph)


@wrapping("torch._inductor.pattern_matcher:LoweringPatternEntry.apply")
def keep_copy_in_split_and_cat(apply: Original, pattern: Any, *match: Any) -> None:
    """Does not cancel a split against a cat, since the two together make a copy."""
    if pattern.handler.__name__ not in ("splitwithsizes_cat_replace", "cat_splitwithsizes_replace"):
        apply(pattern, *match)


def _not_in_place_if(is_unsafe: Callable[[Node], bool]) -> Any:
    """Adds a condition to those under which a scatter or index_put is done in its first operand's storage."""
    from torch._inductor.fx_passes.reinplace import inplaceable_ops

    def guarded(op: Any) -> Any:
        return replace(op, extra_check=lambda node: op.extra_check(node) and not is_unsafe(node))

    return mock.patch.dict(inplaceable_ops, {target: guarded(op) for target, op in inplaceable_ops.items()})


def _takers(scatter: Node) -> set[Node]:
    """What gets the scatter's storage in the end: the graph's output, and the inputs that it is copied to."""
    from torch._inductor.fx_passes.reinplace import inplaceable_ops

    takers = set()
    for user in scatter.users:
        if user.op == "output":
            takers.add(user)
        elif user in _write_backs(scatter.graph):
            takers.add(user.args[0])
        elif _is_view(user) or (user.target in inplaceable_ops and user.args[0] is scatter):
            takers |= _takers(user)
    return takers


@contextmanager
def not_in_place_over_source() -> Iterator[None]:
    """Does no scatter in place whose source or indices lie in the storage that it would write to."""
    from torch.utils._pytree import tree_leaves

    def reads_its_target(scatter: Node) -> bool:
        target, *sources = (node for node in tree_leaves(scatter.args) if node in scatter.all_input_nodes)
        return _base(target) in map(_base, sources)

    with _not_in_place_if(reads_its_target):
        yield


@contextmanager
def not_in_place_if_also_returned() -> Iterator[None]:
    """Computes nothing in an input's storage that is that input's new value and another tensor too."""
    from torch._inductor.fx_passes.reinplace import inplaceable_foreach_ops

    @wrapping(f"{_PASSES}.reinplace:reinplace_inplaceable_ops_core")
    def without_such_lists(reinplace: Original, graph: Any) -> None:
        lists = [node for node in graph.nodes if node.target in inplaceable_foreach_ops]
        is_taken_twice = any(len(_takers(result)) > 1 for node in lists for result in node.users)
        with mock.patch.dict(inplaceable_foreach_ops, clear=is_taken_twice):
            reinplace(graph)

    with _not_in_place_if(lambda scatter: _takers(scatter) > {_base(scatter.args[0])}), without_such_lists():
        yield


@contextmanager
def not_in_place_if_overwritten() -> Iterator[None]:
    """Does no scatter in an input's storage whose result must last, while that input gets another value."""

    def is_overwritten(scatter: Node) -> bool:
        base, takers = _base(scatter.args[0]), _takers(scatter)
        is_written = any(call.args[0] is base for call in _write_backs(scatter.graph))
        return is_written and bool(takers) and base not in takers

    with _not_in_place_if(is_overwritten):
        yield


@contextmanager
def not_in_place_on_dtype_view() -> Iterator[None]:
    """Does no scatter in place on a tensor that has another dtype than its base."""
    import torch

    def changes_dtype(node: Node) -> bool:
        return node.target is torch.ops.aten.view.dtype or (_is_view(node) and changes_dtype(node.args[0]))

    with _not_in_place_if(lambda scatter: changes_dtype(scatter.args[0])):
        yield


@wrapping(f"{_PASSES}.reinplace:_decompose_scatter_mutating")
def copy_whole_storage(decompose: Original, graph: Any, scatter: Node) -> Any:
    """Does a write through as_strided on a copy of the whole storage, in which addresses mean the same."""
    from torch._inductor.fx_passes import reinplace

    aten, call = reinplace.aten, reinplace.graph_call_function
    target, _, views = scatter.args
    if scatter.target is reinplace._generalized_scatter and views[0].target is aten.as_strided.default:
        x = target.meta["val"]
        size = x.untyped_storage().nbytes() // x.element_size()
        place = (x.shape, x.stride(), x.storage_offset())
        copy = call(graph, aten.clone.default, call(graph, aten.as_strided.default, target, [size], [1], 0))
        scatter.update_arg(0, call(graph, aten.as_strided.default, copy, *place))
        scatter.target = reinplace._inplace_generalized_scatter
    return decompose(graph, scatter)


@wrapping("torch._inductor.lowering:to_dtype_bitcast")
def store_before_dtype_view(bitcast: Original, x: Any, dtype: Any, **options: Any) -> Any:
    """Stores a result before it is viewed as a dtype of another width, so that no copy is viewed."""
    if x.get_dtype().itemsize != dtype.itemsize:
        x.realize()
    return bitcast(x, dtype, **options)


@wrapping("torch._inductor.lowering:mutate_to")
def write_into_scattered_buffer(mutate_to: Original, target: Any, value: Any, **options: Any) -> Any:
    """Writes into an intermediate buffer that an earlier write has changed, rather than replace it."""
    from torch._inductor import ir
    from torch._inductor.virtualized import V

    is_intermediate = isinstance(target.data, ir.StorageBox) and not target.data.is_input_buffer()
    if not is_intermediate or target.maybe_get_name() not in V.graph.mutated_buffers:
        return mutate_to(target, value, **options)
    ir.MutationLayoutSHOULDREMOVE.realize_into(value, target.data)
    return target


@wrapping("torch._inductor.lowering:mutate_to")
def compute_viewed_value_first(mutate_to: Original, target: Any, value: Any, **options: Any) -> Any:
    """Stores a result before a view of it is assigned to a tensor that it reads."""
    from torch._inductor import ir

    if isinstance(value.data, ir.BaseView) and set(target.get_read_names()) & set(value.get_read_names()):
        value.realize()
    return mutate_to(target, value, **options)


@wrapping("torch._inductor.scheduler:Scheduler.fusable_weak_dep")
def see_reads_of_written_buffer(
    fusable: Original, scheduler: Any, dependency: Any, reader: Any, writer: Any
) -> bool:
    """Fuses no write with a loop that reads the same buffer under the name that an earlier write gave it."""
    buffers = scheduler.mutation_real_name
    written = buffers[dependency.mutating_buf]
    reads_it = any(buffers.get(read.name) == written for read in reader.read_writes.reads)
    return not reads_it and bool(fusable(scheduler, dependency, reader, writer))


@wrapping("torch._inductor.lowering:index_put_impl_")
def broadcast_masked_values(
    lower: Original, target: Any, indices: Any, values: Any, accumulate: bool, **options: Any
) -> Any:
    """Leaves an index_put to ATen, which broadcasts at run time, if its values' size depends on data."""
    from torch._inductor.lowering import index_put_fallback
    from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

    if has_free_unbacked_symbols(values.get_size()):
        return index_put_fallback(target, indices, values, accumulate)
    return lower(target, indices, values, accumulate, **options)


@wrapping("torch._inductor.scheduler:Scheduler.fusable_weak_dep")
def finish_reads_before_scatter(
    fusable: Original, scheduler: Any, dependency: Any, reader: Any, writer: Any
) -> bool:
    """Fuses no scatter with a loop that reads its target, since two of its positions may be the same."""
    from torch._inductor import ir

    scatters = any(isinstance(getattr(part.node, "data", None), ir.Scatter) for part in writer.get_nodes())
    return not scatters and bool(fusable(scheduler, dependency, reader, writer))


@contextmanager
def not_in_place_in_cat() -> Iterator[None]:
    """Does no scatter in place on the result of a cat or on an operand, which may lie in one buffer."""
    import torch

    def is_joined(scatter: Node) -> bool:
        base = _base(scatter.args[0])
        return base.op == "call_function" and any(
            node.target is torch.ops.aten.cat.default for node in (base, *base.users)
        )

    with _not_in_place_if(is_joined):
        yield


@contextmanager
def not_in_place_if_expanded() -> Iterator[None]:
    """Does no scatter in place on a tensor with a stride of 0, whose rows are all the same memory."""

    def is_expanded(scatter: Node) -> bool:
        target = scatter.args[0].meta["val"]
        return any(
            stride == 0 and size != 1 for size, stride in zip(target.shape, target.stride(), strict=True)
        )

    with _not_in_place_if(is_expanded):
        yield


@wrapping(f"{_PASSES}.post_grad:remove_noop_ops")
def take_as_strided_from_base(remove: Original, graph: Any) -> None:
    """Applies as_strided to the base of its operand, which then keeps its strides and all its elements."""
    import torch

    remove(graph)
    for call in graph.find_nodes(op="call_function", target=torch.ops.aten.as_strided.default):
        base, result = _base(call.args[0]), call.meta["val"]
        if base is not call.args[0] and base.meta["val"].dtype == result.dtype:
            call.args, call.kwargs = (base, *call.args[1:3], result.storage_offset()), {}


@wrapping(f"{_PASSES}.post_grad:remove_noop_ops")
def scatter_into_whole_storage(remove: Original, graph: Any) -> None:
    """Where as_strided looks at a scatter's result, lays that result into a copy of its operand's storage."""
    from torch._inductor.fx_passes import reinplace

    aten, call = reinplace.aten, reinplace.graph_call_function
    scatters = (aten.slice_scatter.default, aten.select_scatter.default, aten.diagonal_scatter.default)
    for view in graph.find_nodes(op="call_function", target=aten.as_strided.default):
        scatter = _base(view.args[0])
        names_an_offset = len(view.args) > 3
        if (
            names_an_offset
            and scatter.target in scatters
            and (x := scatter.args[0].meta["val"]).storage_offset()
        ):
            size = x.untyped_storage().nbytes() // x.element_size()
            place = (x.shape, x.stride(), x.storage_offset())
            with graph.inserting_before(view):
                storage = call(graph, aten.as_strided.default, _base(scatter.args[0]), [size], [1], 0)
                view.update_arg(0, call(graph, aten.as_strided_scatter.default, storage, scatter, *place))
    remove(graph)


@wrapping("torch._inductor.compile_fx:select_decomp_table")
def make_index_select_contiguous(select: Original) -> Any:
    """Gives the result of index_select's decomposition the contiguous strides that the kernel gives it."""
    import torch

    table, op = select(), torch.ops.aten.index_select.default
    return {**table, op: lambda *operands: table[op](*operands).contiguous()}


@wrapping("torch._inductor.compile_fx:select_decomp_table")
def copy_in_channel_shuffle(select: Original) -> Any:
    """Clones the result of channel_shuffle's decomposition."""
    import torch

    table, op = select(), torch.ops.aten.channel_shuffle.default
    return {**table, op: lambda *operands: table[op](*operands).clone()}


@wrapping("torch._inductor.compile_fx:select_decomp_table")
def choose_the_format_of_cat_first(select: Original) -> Any:
    """Gives the result of cat's decomposition the format that all its operands, empty ones too, ask for."""
    import torch
    from torch._prims_common import suggest_memory_format

    table, op = select(), torch.ops.aten.cat.default

    def cat(tensors: Any, dim: int = 0) -> Any:
        joined = table[op](tensors, dim)
        if joined is NotImplemented or (len(tensors) > 1 and all(x.numel() for x in tensors)):
            return joined
        first, *others = set(map(suggest_memory_format, tensors))
        return joined.contiguous(memory_format=torch.contiguous_format if others else first)

    return {**table, op: cat}


@contextmanager
def compute_lists_before_writing() -> Iterator[None]:
    """Stores all that a foreach operation computes before any of it is assigned."""

    @wrapping("torch._inductor.lowering:foreach_group_loop")
    def storing_results(compute: Original, *arguments: Any, **options: Any) -> Any:
        results = compute(*arguments, **options)
        for result in results:
            result.realize()
        return results

    @wrapping("torch._inductor.lowering:mutate_to")
    def assigning_copies(mutate_to: Original, target: Any, value: Any, unsafe_alias: bool = False) -> Any:
        return mutate_to(target, value)

    with storing_results(), assigning_copies():
        yield


@wrapping("torch._inductor.compile_fx:min_cut_rematerialization_partition")
def save_copies_of_input_views(partition: Original, *arguments: Any, **options: Any) -> Any:
    """Saves a copy for the backward pass, where that would get a view of an input."""
    import torch

    forward, backward = partition(*arguments, **options)
    graph = forward.graph
    results = list(graph.output_node().args[0])
    for position in range(options["num_fwd_outputs"], len(results)):
        if _is_view(view := results[position]) and _base(view).op == "placeholder":
            with graph.inserting_after(view):
                results[position] = graph.call_function(torch.ops.aten.clone.default, (view,))
            results[position].meta["val"] = view.meta["val"].clone()
    graph.output_node().args = (tuple(results),)
    forward.recompile()
    return forward, backward
