"""Cures for inductor.toml, in the passes that drop copies and put writes back into the graph."""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

from stridewise.backends.patches import wrapping
from stridewise.backends.torch.defects.aot_autograd import (
    differentiates_a_written_input as differentiates_a_written_input,
)

Original = Callable[..., Any]
Node = Any  # of an FX graph
_PASSES = "torch._inductor.fx_passes"


def _is_view(node: Node) -> bool:
    maker = node.args[0] if node.target is operator.getitem else node  # split gives a list of views
    return bool(getattr(maker.target, "is_view", False))


def base_of(node: Node) -> Node:
    """The input or fresh result of which the node is a view."""
    return base_of(node.args[0]) if _is_view(node) else node


def _write_backs(graph: Any) -> list[Node]:
    """The calls `input.copy_(new_value)` that end a functional graph."""
    import torch

    return list(graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default))


@contextmanager
def _kept_apart(graph: Any, tensors: Iterable[Node], inputs: Iterable[Node]) -> Iterator[None]:
    """Around a pass: clones each fresh tensor that it would merge with another of them, or with an input."""
    import torch

    marks = []
    for fresh in sorted({base_of(tensor) for tensor in tensors}):
        if fresh.op == "call_function":
            with graph.inserting_after(fresh):
                mark = graph.call_function(torch.clone)  # no ATen op, so no pass knows it
            fresh.replace_all_uses_with(mark, propagate_meta=True)
            mark.args = (fresh,)
            marks.append(mark)
    yield
    taken = set(inputs)
    for mark in marks:
        if base_of(mark.args[0]) in taken:
            mark.target = torch.ops.aten.clone.default
        else:
            taken.add(base_of(mark.args[0]))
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


@wrapping(f"{_PASSES}.post_grad:same_meta")
def keep_copy_with_other_offset(is_alike: Original, copy: Node, source: Node) -> bool:
    """Keeps a copy whose source has another storage offset, if some step of the graph depends on offsets."""
    import torch

    aten = torch.ops.aten
    seeing_offsets = (aten.as_strided.default, aten.as_strided_scatter.default, aten.view.dtype)
    if not is_alike(copy, source):
        return False
    # As text, since comparing symbols would add a guard.
    offsets = {str(node.meta["val"].storage_offset()) for node in (copy, source)}
    return len(offsets) == 1 or not any(node.target in seeing_offsets for node in copy.graph.nodes)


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
        return base_of(target) in map(base_of, sources)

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

    with (
        _not_in_place_if(lambda scatter: _takers(scatter) > {base_of(scatter.args[0])}),
        without_such_lists(),
    ):
        yield


@contextmanager
def not_in_place_if_overwritten() -> Iterator[None]:
    """Does no scatter in an input's storage whose result must last, while that input gets another value."""

    def is_overwritten(scatter: Node) -> bool:
        base, takers = base_of(scatter.args[0]), _takers(scatter)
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


@contextmanager
def not_in_place_in_cat() -> Iterator[None]:
    """Does no scatter in place on the result of a cat or on an operand, which may lie in one buffer."""
    import torch

    def is_joined(scatter: Node) -> bool:
        base = base_of(scatter.args[0])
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
        base, result = base_of(call.args[0]), call.meta["val"]
        if base is not call.args[0] and base.meta["val"].dtype == result.dtype:
            call.args, call.kwargs = (base, *call.args[1:3], result.storage_offset()), {}


def _is_before_a_graph_break() -> bool:
    from torch._dynamo.symbolic_convert import tls

    tracer = getattr(tls, "current_tx", None)  # a backward graph is compiled when there is none
    return tracer is not None and bool(tracer.output.compile_subgraph_reason.graph_break)


def _copiers_of_storage(node: Node) -> list[Node]:
    """The scatters and copies, last first, through which the node has got a copy of some tensor's storage."""
    base = base_of(node)
    name = getattr(base.target, "_opname", "")
    if name not in ("slice_scatter", "select_scatter", "diagonal_scatter", "copy"):
        return []
    return [base, *_copiers_of_storage(base.args[0])]


def _lay_into_whole_storage(graph: Any, scatter: Node, views: list[Node]) -> None:
    """Has the scatter's users see its result within a copy of its operand's storage."""
    from torch._inductor.fx_passes import reinplace

    aten, call = reinplace.aten, reinplace.graph_call_function
    x, users = scatter.args[0].meta["val"], list(scatter.users)
    size = x.untyped_storage().nbytes() // x.element_size()
    place = (x.shape, x.stride(), x.storage_offset())
    with graph.inserting_before(scatter.next):
        storage = call(graph, aten.as_strided.default, base_of(scatter.args[0]), [size], [1], 0)
        storage = call(graph, aten.as_strided_scatter.default, storage, scatter, *place)
        in_storage = call(graph, aten.as_strided.default, storage, *place)
    for user in users:
        user.replace_input_with(scatter, in_storage)
    for view in views:
        if base_of(view) is storage and view.meta["val"].dtype == x.dtype:
            offset = view.args[3] if len(view.args) > 3 else view.meta["val"].storage_offset()
            view.args, view.kwargs = (storage, *view.args[1:3], offset), {}


@wrapping(f"{_PASSES}.post_grad:remove_noop_ops")
def scatter_into_whole_storage(remove: Original, graph: Any) -> None:
    """Lays a scatter's result into a copy of its operand's storage, if as_strided may look at it."""
    import torch
    from torch._prims_common import is_non_overlapping_and_dense_or_false as is_dense

    views = graph.find_nodes(op="call_function", target=torch.ops.aten.as_strided.default)
    handed_on = graph.output_node().all_input_nodes if _is_before_a_graph_break() else []
    seeing_offsets = [*(view for view in views if len(view.args) > 3), *handed_on]
    with_an_offset = {
        scatter
        for node in seeing_offsets
        for scatter in _copiers_of_storage(node)[:1]
        if scatter.target is not torch.ops.aten.copy.default and scatter.args[0].meta["val"].storage_offset()
    }
    with_gaps = {
        scatter
        for view in views
        for scatter in _copiers_of_storage(view)
        if not is_dense(x := scatter.args[0].meta["val"]) and 0 not in x.stride()
    }
    for scatter in sorted(with_an_offset | with_gaps):
        _lay_into_whole_storage(graph, scatter, views)
    remove(graph)


@wrapping("torch._inductor.compile_fx:min_cut_rematerialization_partition")
def save_copies_of_input_views(partition: Original, *arguments: Any, **options: Any) -> Any:
    """Saves a copy for the backward pass, where that would get a view of an input."""
    import torch

    forward, backward = partition(*arguments, **options)
    graph = forward.graph
    results = list(graph.output_node().args[0])
    for position in range(options["num_fwd_outputs"], len(results)):
        if _is_view(view := results[position]) and base_of(view).op == "placeholder":
            with graph.inserting_after(view):
                results[position] = graph.call_function(torch.ops.aten.clone.default, (view,))
            results[position].meta["val"] = view.meta["val"].clone()
    graph.output_node().args = (tuple(results),)
    forward.recompile()
    return forward, backward
