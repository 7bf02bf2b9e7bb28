"""Cures for the known defects of Inductor's graph passes that remove copies or make operations in-place."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

from stridewise.backends.patches import wrapping
from stridewise.backends.torch.defects.graphs import Node, base_of, is_view

Original = Callable[..., Any]
_PASSES = "torch._inductor.fx_passes"


def _write_backs(graph: Any) -> list[Node]:
    """Return the calls `input.copy_(new_value)` with which a functionalized graph updates its inputs."""
    import torch

    return list(graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default))


@contextmanager
def _kept_apart(graph: Any, tensors: Iterable[Node], inputs: Iterable[Node]) -> Iterator[None]:
    """Keeps a graph pass that runs in this block from making `tensors` alias each other or `inputs`.

    Where the pass would merge two of them, a clone is left in the graph.
    """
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
    """Keeps Inductor from removing the copy of a written input, if that copy is assigned to an input."""
    calls = _write_backs(graph)
    with _kept_apart(graph, [call.args[1] for call in calls], [call.args[0] for call in calls]):
        remove(graph)


@wrapping(f"{_PASSES}.post_grad:remove_noop_ops")
def keep_returned_copies(remove: Original, graph: Any) -> None:
    """Keeps Inductor from removing a returned copy, if the output would then alias another or an input."""
    with _outputs_kept_apart(graph):
        remove(graph)


@wrapping(f"{_PASSES}.post_grad:same_meta")
def keep_copy_with_other_offset(is_alike: Original, copy: Node, source: Node) -> bool:
    """Keeps Inductor from removing a copy that changes the storage offset, if some step uses offsets."""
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
    """When Inductor merges nested scatters, keeps a returned inner one separate, and defines views first."""

    def move_before(inner: Node, view: Node) -> None:
        if view > inner and is_view(view) and len(view.all_input_nodes) == 1:
            move_before(inner, view.args[0])
            if view.args[0] < inner:
                inner.prepend(view)

    for outer in list(graph.nodes):
        if _is_view_scatter(outer) and _is_view_scatter(inner := outer.args[1]):
            move_before(inner, outer.args[0])
    with _outputs_kept_apart(graph):
        merge(graph)


def _is_view_scatter(node: Node) -> bool:
    from torch._inductor.fx_passes.reinplace import _SCATTER_OP_TO_VIEW

    return node.target in _SCATTER_OP_TO_VIEW


@wrapping("torch._inductor.pattern_matcher:LoweringPatternEntry.apply")
def copy_after_split_and_cat(apply: Original, pattern: Any, match: Any, graph: Any, node: Node) -> None:
    """Where Inductor cancels a split against a cat, adds a clone, since the cat would have made a copy."""
    import torch

    results = {"splitwithsizes_cat_replace": [node], "cat_splitwithsizes_replace": list(node.users)}
    for result in results.get(pattern.handler.__name__, ()):
        with graph.inserting_after(result):
            copy = graph.call_function(torch.ops.aten.clone.default)
        result.replace_all_uses_with(copy, propagate_meta=True)
        copy.args = (result,)
    apply(pattern, match, graph, node)


def _not_in_place_if(is_unsafe: Callable[[Node], bool]) -> Any:
    """Return a patch that keeps Inductor from doing a scatter or index_put in place if `is_unsafe(node)`."""
    from torch._inductor.fx_passes.reinplace import inplaceable_ops

    def guarded(op: Any) -> Any:
        return replace(op, extra_check=lambda node: op.extra_check(node) and not is_unsafe(node))

    return mock.patch.dict(inplaceable_ops, {target: guarded(op) for target, op in inplaceable_ops.items()})


def _lists_not_in_place_if(is_unsafe: Callable[[Node], bool]) -> Any:
    """Return a patch that keeps Inductor from running a foreach operation in place if `is_unsafe(node)`."""
    from torch._inductor.fx_passes.reinplace import inplaceable_foreach_ops

    @wrapping(f"{_PASSES}.reinplace:reinplace_inplaceable_ops_core")
    def hiding_unsafe_calls(reinplace: Original, graph: Any) -> None:
        calls = [node for node in graph.nodes if node.target in inplaceable_foreach_ops]
        hidden = {call: call.target for call in filter(is_unsafe, calls)}
        for call in hidden:
            call.target = partial(call.target)
        reinplace(graph)
        for call, target in hidden.items():
            call.target = target

    return hiding_unsafe_calls()


def _takers(scatter: Node) -> set[Node]:
    """Return where a scatter's result ends up: the graph's output node, and the inputs it is copied to."""
    from torch._inductor.fx_passes.reinplace import inplaceable_ops

    takers = set()
    for user in scatter.users:
        if user.op == "output":
            takers.add(user)
        elif user in _write_backs(scatter.graph):
            takers.add(user.args[0])
        elif is_view(user) or (user.target in inplaceable_ops and user.args[0] is scatter):
            takers |= _takers(user)
    return takers


@contextmanager
def not_in_place_over_source() -> Iterator[None]:
    """Keeps a scatter from running in place if its source or indices share the storage that it writes."""
    from torch.utils._pytree import tree_leaves

    def reads_its_target(scatter: Node) -> bool:
        target, *sources = (node for node in tree_leaves(scatter.args) if node in scatter.all_input_nodes)
        return base_of(target) in map(base_of, sources)

    with _not_in_place_if(reads_its_target):
        yield


@contextmanager
def not_in_place_if_also_returned() -> Iterator[None]:
    """Keeps Inductor from updating an input in place if its new value also goes to an output or an input."""
    with (
        _not_in_place_if(lambda scatter: _takers(scatter) > {base_of(scatter.args[0])}),
        _lists_not_in_place_if(lambda call: any(len(_takers(result)) > 1 for result in call.users)),
    ):
        yield


@contextmanager
def not_in_place_over_operands() -> Iterator[None]:
    """Keeps a foreach operation from running in place if its other operands are computed from its targets."""
    from torch.utils._pytree import tree_leaves

    def reads_a_target(call: Node) -> bool:
        targets = set(map(base_of, call.args[0]))
        waiting = [node for node in tree_leaves(call.args[1:]) if node in call.all_input_nodes]
        seen = set()
        while waiting:
            seen.add(node := waiting.pop())
            waiting += [operand for operand in node.all_input_nodes if operand not in seen]
        return not targets.isdisjoint(seen)

    with _lists_not_in_place_if(reads_a_target):
        yield


@contextmanager
def not_in_place_if_overwritten() -> Iterator[None]:
    """Keeps a scatter from running in place on an input that is overwritten while the result is needed."""

    def is_overwritten(scatter: Node) -> bool:
        base, takers = base_of(scatter.args[0]), _takers(scatter)
        is_written = any(call.args[0] is base for call in _write_backs(scatter.graph))
        return is_written and bool(takers) and base not in takers

    with _not_in_place_if(is_overwritten):
        yield


@contextmanager
def not_in_place_on_dtype_view() -> Iterator[None]:
    """Keeps a scatter from running in place on a view that has another dtype than its base."""
    import torch

    def changes_dtype(node: Node) -> bool:
        return node.target is torch.ops.aten.view.dtype or (is_view(node) and changes_dtype(node.args[0]))

    with _not_in_place_if(lambda scatter: changes_dtype(scatter.args[0])):
        yield


@wrapping(f"{_PASSES}.reinplace:_decompose_scatter_mutating")
def copy_whole_storage(decompose: Original, graph: Any, scatter: Node) -> Any:
    """Makes Inductor clone the whole storage for a write through as_strided, so that offsets stay valid."""
    from torch._inductor.fx_passes import reinplace

    aten, call = reinplace.aten, reinplace.graph_call_function
    target, _, views = scatter.args
    x = target.meta["val"]
    if scatter.target is reinplace._generalized_scatter and views[0].target is aten.as_strided.default:
        size = x.untyped_storage().nbytes() // x.element_size()
        if str(size) == str(x.numel()) and x.is_contiguous():  # as text: comparing symbols would add a guard
            return decompose(graph, scatter)
        place = (x.shape, x.stride(), x.storage_offset())
        copy = call(graph, aten.clone.default, call(graph, aten.as_strided.default, target, [size], [1], 0))
        scatter.update_arg(0, call(graph, aten.as_strided.default, copy, *place))
        scatter.target = reinplace._inplace_generalized_scatter
    return decompose(graph, scatter)


@contextmanager
def not_in_place_in_cat() -> Iterator[None]:
    """Keeps a scatter from running in place on the result or an operand of a cat, which may share memory."""
    import torch

    def is_joined(scatter: Node) -> bool:
        base, cat = base_of(scatter.args[0]), torch.ops.aten.cat.default
        joins = [node for node in (base, *base.users) if node.target is cat and node < scatter]
        return base.op == "call_function" and bool(joins)

    with _not_in_place_if(is_joined):
        yield


@contextmanager
def not_in_place_if_expanded() -> Iterator[None]:
    """Keeps a scatter from running in place on an expanded tensor, whose rows are all the same memory."""

    def is_expanded(scatter: Node) -> bool:
        target = scatter.args[0].meta["val"]
        return any(
            stride == 0 and size != 1 for size, stride in zip(target.shape, target.stride(), strict=True)
        )

    with _not_in_place_if(is_expanded):
        yield
