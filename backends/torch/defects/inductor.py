"""Cures for the known defects of Inductor's graph passes that remove copies or make operations in-place."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, wraps
from typing import Any
from unittest import mock

from stridewise.backends.lazy import LazyModule, aten, pytree, torch
from stridewise.backends.patches import Original, Patch, wrapping
from stridewise.backends.torch.defects.graphs import Node, base_of, insert_after, is_view, view_chain

_PASSES = "torch._inductor.fx_passes"
reinplace = LazyModule(f"{_PASSES}.reinplace")


def _write_backs(graph: Any) -> list[Node]:
    """Return the nodes `input.copy_(new_value)`, by which a traced graph applies its writes to its inputs."""
    return list(graph.find_nodes(op="call_function", target=aten.copy_.default))


@contextmanager
def _kept_apart(graph: Any, tensors: Iterable[Node], inputs: Iterable[Node]) -> Iterator[None]:
    """Keeps a graph optimization within this block from making `tensors` alias each other or `inputs`.

    Where the optimization would make two of them share memory, a clone is left in the graph.
    """
    computed = [base for base in sorted(set(map(base_of, tensors))) if base.op == "call_function"]
    marks = [insert_after(base, torch.clone) for base in computed]  # no ATen op, so no pass knows it
    yield
    taken = set(inputs)
    for mark in marks:
        if base_of(mark.args[0]) in taken:
            mark.target = aten.clone.default
        else:
            taken.add(base_of(mark.args[0]))
            mark.replace_all_uses_with(mark.args[0])
            graph.erase_node(mark)


def _outputs_kept_apart(graph: Any) -> Any:
    return _kept_apart(graph, graph.output_node().all_input_nodes, graph.find_nodes(op="placeholder"))


@wrapping(f"{_PASSES}.post_grad:remove_noop_ops")
def keep_copy_of_written_input(remove: Original, graph: Any) -> None:
    """Keeps Inductor from removing the clone in `y.copy_(x.clone())`, if the program also overwrites x."""
    calls = _write_backs(graph)
    with _kept_apart(graph, [call.args[1] for call in calls], [call.args[0] for call in calls]):
        remove(graph)


@wrapping(f"{_PASSES}.post_grad:remove_noop_ops")
def keep_returned_copies(remove: Original, graph: Any) -> None:
    """Keeps Inductor from removing a returned copy, if the output would then alias an input or an output."""
    with _outputs_kept_apart(graph):
        remove(graph)


@wrapping(f"{_PASSES}.post_grad:same_meta")
def keep_copy_with_other_offset(is_alike: Original, copy: Node, source: Node) -> bool:
    """Keeps Inductor from dropping a copy that changes the offset, if as_strided or view(dtype) is used."""
    seeing_offsets = (aten.as_strided.default, aten.as_strided_scatter.default, aten.view.dtype)
    if not is_alike(copy, source):
        return False
    # As text, since comparing symbols would add a guard.
    offsets = {str(node.meta["val"].storage_offset()) for node in (copy, source)}
    return len(offsets) == 1 or not any(node.target in seeing_offsets for node in copy.graph.nodes)


@wrapping(f"{_PASSES}.joint_graph:remove_no_ops")
def copy_returned_operand(remove: Original, module: Any, *constants: Any) -> None:
    """Where Inductor simplifies a returned `x + 0` to x, adds a clone if x is an input or also returned."""
    with _outputs_kept_apart(module.graph):
        remove(module, *constants)


@wrapping(f"{_PASSES}.reinplace:canonicalize_view_scatter_ops")
def keep_returned_inner_scatter(merge: Original, graph: Any) -> None:
    """Repairs how Inductor merges two nested scatters, as arise from a write such as `x[0][1:] = y`.

    If the program returns the result of the inner scatter, that result keeps its own memory. Also, the views
    that the merged scatter needs are computed before it.
    """

    def move_before(inner: Node, view: Node) -> None:
        if view > inner and is_view(view) and len(view.all_input_nodes) == 1:
            move_before(inner, view.args[0])
            if view.args[0] < inner:
                inner.prepend(view)

    scatters = [node for node in graph.nodes if node.target in reinplace._SCATTER_OP_TO_VIEW]
    for outer in scatters:
        if outer.args[1] in scatters:
            move_before(outer.args[1], outer.args[0])
    with _outputs_kept_apart(graph):
        merge(graph)


@wrapping("torch._inductor.pattern_matcher:LoweringPatternEntry.apply")
def copy_after_split_and_cat(apply: Original, pattern: Any, match: Any, graph: Any, node: Node) -> None:
    """Where Inductor cancels a split against a cat, adds a clone, since the cat would have made a copy."""
    results = {"splitwithsizes_cat_replace": [node], "cat_splitwithsizes_replace": list(node.users)}
    for result in results.get(pattern.handler.__name__, ()):
        insert_after(result, aten.clone.default)
    apply(pattern, match, graph, node)


def _not_in_place_if(is_unsafe: Callable[[Node], bool]) -> Patch:
    """Return a patch that stops Inductor from making a scatter or index_put in-place if `is_unsafe(node)`."""

    def guarded(op: Any) -> Any:
        return replace(op, extra_check=lambda node: op.extra_check(node) and not is_unsafe(node))

    @wraps(is_unsafe)
    def patch() -> Any:
        ops = reinplace.inplaceable_ops
        return mock.patch.dict(ops, {target: guarded(op) for target, op in ops.items()})

    return patch


def _lists_not_in_place_if(is_unsafe: Callable[[Node], bool]) -> Patch:
    """Return a patch that stops Inductor from making a `_foreach_*` call in-place if `is_unsafe(node)`."""

    @wrapping(f"{_PASSES}.reinplace:reinplace_inplaceable_ops_core")
    @wraps(is_unsafe)
    def hiding_unsafe_calls(run_pass: Original, graph: Any) -> None:
        calls = [node for node in graph.nodes if node.target in reinplace.inplaceable_foreach_ops]
        hidden = {call: call.target for call in filter(is_unsafe, calls)}
        for call in hidden:
            call.target = partial(call.target)
        run_pass(graph)
        for call, target in hidden.items():
            call.target = target

    return hiding_unsafe_calls


def _takers(scatter: Node) -> set[Node]:
    """Find where a scatter's result ends up: in the graph's output node, or copied into input nodes."""
    takers = set()
    for user in scatter.users:
        if user.op == "output":
            takers.add(user)
        elif user in _write_backs(scatter.graph):
            takers.add(user.args[0])
        elif is_view(user) or (user.target in reinplace.inplaceable_ops and user.args[0] is scatter):
            takers |= _takers(user)
    return takers


@_not_in_place_if
def not_in_place_over_source(scatter: Node) -> bool:
    """Keeps Inductor from scattering in place if the source or indices share storage with the target."""
    target, *sources = (node for node in pytree.tree_leaves(scatter.args) if node in scatter.all_input_nodes)
    return base_of(target) in map(base_of, sources)


@contextmanager
def not_in_place_if_also_returned() -> Iterator[None]:
    """Keeps Inductor from updating an input in place if an output or another input gets that value too."""
    for_scatters = _not_in_place_if(lambda scatter: _takers(scatter) > {base_of(scatter.args[0])})
    for_lists = _lists_not_in_place_if(lambda call: any(len(_takers(result)) > 1 for result in call.users))
    with for_scatters(), for_lists():
        yield


@_lists_not_in_place_if
def not_in_place_over_operands(call: Node) -> bool:
    """Keeps Inductor from running `_foreach_*(xs, ys)` in place on xs, if some y is computed from an x."""
    waiting = [node for node in pytree.tree_leaves(call.args[1:]) if node in call.all_input_nodes]
    seen = set()
    while waiting:
        node = waiting.pop()
        seen.add(node)
        waiting += [operand for operand in node.all_input_nodes if operand not in seen]
    return not seen.isdisjoint(map(base_of, call.args[0]))


@_not_in_place_if
def not_in_place_if_overwritten(scatter: Node) -> bool:
    """Keeps Inductor from scattering in place into an input that the program finally sets to other values."""
    base, takers = base_of(scatter.args[0]), _takers(scatter)
    is_written = any(call.args[0] is base for call in _write_backs(scatter.graph))
    return is_written and bool(takers) and base not in takers


@_not_in_place_if
def not_in_place_on_dtype_view(scatter: Node) -> bool:
    """Keeps Inductor from scattering in place into `x.view(dtype)`, or into a view of that."""
    return any(node.target is aten.view.dtype for node in view_chain(scatter.args[0]))


@wrapping(f"{_PASSES}.reinplace:_decompose_scatter_mutating")
def copy_whole_storage(decompose: Original, graph: Any, scatter: Node) -> Any:
    """For a write through as_strided, makes Inductor copy the tensor's whole storage, not just the tensor."""
    call = reinplace.graph_call_function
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


@_not_in_place_if
def not_in_place_in_cat(scatter: Node) -> bool:
    """Keeps Inductor from scattering in place into a cat's result or operand, as these may share memory."""
    base = base_of(scatter.args[0])
    joins = [node for node in (base, *base.users) if node.target is aten.cat.default and node < scatter]
    return base.op == "call_function" and bool(joins)


@_not_in_place_if
def not_in_place_if_expanded(scatter: Node) -> bool:
    """Keeps Inductor from scattering in place into an expanded tensor, whose elements share addresses."""
    target = scatter.args[0].meta["val"]
    return any(stride == 0 and size != 1 for size, stride in zip(target.shape, target.stride(), strict=True))
