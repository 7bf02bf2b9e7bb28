"""Cures for the known defects of AOTAutograd."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import permutations
from typing import Any

import numpy as np

from stridewise.backends.lazy import aten, torch
from stridewise.backends.patches import Original, wrapping
from stridewise.backends.torch.defects.graphs import base_of
from stridewise.case.strides import is_dense, is_expanded

_RESTRIDING = ("t_", "transpose_", "squeeze_", "unsqueeze_", "as_strided_")


def has_gaps(x: Any) -> bool:
    """Do a traced tensor's strides skip elements? Symbolic sizes are read without adding a Dynamo guard."""
    shape = tuple(n if isinstance(n, int) else n.node.hint for n in x.shape)
    strides = tuple(n if isinstance(n, int) else n.node.hint for n in x.stride())
    return None not in (*shape, *strides) and not is_dense(shape, strides) and not is_expanded(shape, strides)


@wrapping("torch._dynamo.variables.tensor:TensorVariable.call_method")
def restride_views_out_of_place(call: Original, variable: Any, tracer: Any, name: str, *rest: Any) -> Any:
    """Traces `v.transpose_()` and the like as `v = v.transpose()`, if v is a view that needs a gradient."""
    node = variable.proxy.node
    view = node.meta.get("example_value")
    if name not in _RESTRIDING or node.op == "placeholder" or not (view.requires_grad and view._is_view()):
        return call(variable, tracer, name, *rest)
    # contiguous() may have returned this very tensor, and its other name would keep the old shape.
    same = [other for other in node.graph.nodes if other.meta.get("example_value") is view]
    if sum(not str(other.target).endswith("_") for other in same) > 1:
        return call(variable, tracer, name, *rest)
    vars(variable).update(vars(call(variable, tracer, name.removesuffix("_"), *rest)))
    return variable


@wrapping("torch._functorch._aot_autograd.runtime_wrappers:create_synthetic_base_metadata")
def replay_views_from_the_input(create: Original, meta: Any, merged: Any, inputs: Any, *rest: Any) -> Any:
    """If inputs share a storage, makes a returned view such as `x[1:]` start from x, not from the storage."""
    views = torch._C._functionalization
    for output in meta.output_info:
        if output.view_meta_sequence is not None and isinstance(merged[output.base_idx], tuple):
            x = inputs[output.base_idx]
            place = (x.shape, x.stride(), x.storage_offset())
            is_symbolic = any(not isinstance(n, int) for n in (*x.shape, *x.stride(), x.storage_offset()))
            as_a_view = (True, views.InverseReturnMode.AlwaysView)  # and not as a copy
            cut = views.as_strided_ViewMeta((is_symbolic, *as_a_view, *place))
            output.view_meta_sequence.sequence.insert(0, cut)
    return create(meta, merged, inputs, *rest)


@wrapping("torch._dynamo.output_graph:OutputGraph.call_user_compiler")
def _count_offset_from_the_operand(compile_graph: Original, output: Any, module: Any, *rest: Any) -> Any:
    """In `x.as_strided(storage_offset=n)`, shifts n as x's offset differs at run time, if x requires grad."""
    graph = module.graph
    for call in graph.find_nodes(op="call_method", target="as_strided"):
        operand, offset = call.args[0].meta["example_value"], call.kwargs.get("storage_offset")
        if operand.requires_grad and isinstance(offset, int) and isinstance(operand.storage_offset(), int):
            with graph.inserting_before(call):
                start = graph.call_method("storage_offset", call.args[:1])
                moved = graph.call_function(operator.add, (start, offset - operand.storage_offset()))
            call.update_kwarg("storage_offset", moved)
    module.recompile()
    return compile_graph(output, module, *rest)


@wrapping("torch._functorch._aot_autograd.graph_capture_wrappers:maybe_to_fresh_input")
def _clone_with_the_gaps(make_fresh: Original, position: int, x: Any, meta: Any) -> Any:
    """When AOTAutograd clones a written input whose strides skip elements, gives the clone those strides."""
    fresh = make_fresh(position, x, meta)
    # As text, since comparing symbols would add a guard.
    if fresh is x or not has_gaps(x) or str(fresh.stride()) == str(x.stride()):
        return fresh
    return x.new_empty_strided(x.shape, x.stride()).copy_(x)


@contextmanager
def trace_on_a_clone_in_the_same_place() -> Iterator[None]:
    """Makes the clone of an overwritten input, on which AOTAutograd traces, keep its strides and offset."""
    with _clone_with_the_gaps(), _count_offset_from_the_operand():
        yield


@wrapping("torch._functorch._aot_autograd.graph_compile:aot_stage2_autograd")
def save_copies_of_written_inputs(compile_both: Original, state: Any, *rest: Any, **options: Any) -> Any:
    """Makes AOTAutograd save copies of overwritten inputs, and of their views, for the backward pass."""

    @wrapping("torch._functorch.partitioners:_extract_fwd_bwd_modules")
    def saving_copies(split: Original, joint: Any, *arguments: Any, **keywords: Any) -> Any:
        forward, backward = split(joint, *arguments, **keywords)
        graph, meta = forward.graph, state.fw_metadata
        inputs = graph.find_nodes(op="placeholder")[len(meta.tokens) :]
        written = [node for node, use in zip(inputs, meta.input_info, strict=False) if use.mutates_data]
        results = list(graph.output_node().args[0])
        for position in range(keywords["num_fwd_outputs"], len(results)):
            saved = results[position]
            if base_of(saved) in written:
                with graph.inserting_after(saved if saved.op != "placeholder" else inputs[-1]):
                    results[position] = graph.call_function(aten.clone.default, (saved,))
                results[position].meta["val"] = saved.meta["val"].clone()
        graph.output_node().args = (tuple(results),)
        forward.recompile()
        return forward, backward

    with saving_copies():
        return compile_both(state, *rest, **options)


@wrapping("torch:_functionalize_is_multi_output_view")
def rebuild_parts_of_written_input(is_a_part: Original, view: Any) -> bool:
    """If x is overwritten, makes AOTAutograd handle results of `x.split()` or `x.unbind()` as plain views."""
    return bool(is_a_part(view)) and not torch._functionalize_has_data_mutation(view)


@contextmanager
def add_missed_overlaps() -> Iterator[None]:
    """Makes PyTorch's test for overlapping tensors also report those that `np.shares_memory` finds."""
    missed: set[int] = set()

    def as_array(x: Any, memory: bytes) -> Any:
        size = x.element_size()
        strides = [int(stride) * size for stride in x.stride()]
        offset = int(x.storage_offset()) * size
        return np.ndarray(list(map(int, x.shape)), f"V{size}", memory, offset, strides)

    @wrapping(
        "torch._inductor.fx_passes.reinplace:compute_overlapping_tensors",
        "torch._functorch._aot_autograd.input_output_analysis:compute_overlapping_tensors",
    )
    def with_exact_test(find: Original, tensors: list[Any], **options: Any) -> Any:
        memory = bytes(int(tensors[0].untyped_storage().nbytes()))
        arrays = {n: as_array(x, memory) for n, x in enumerate(tensors) if x.numel()}
        exact = {n for n, other in permutations(arrays, 2) if np.shares_memory(arrays[n], arrays[other])}
        found = set(find(tensors, **options))
        missed.update(exact - found)
        return exact | found

    @wrapping("torch._dynamo.guards:install_storage_overlapping_guard")
    def without_guard_that_misses_them(install: Original, *arguments: Any) -> None:
        if not missed:  # the guard repeats PyTorch's test, and would fail on these very inputs
            install(*arguments)

    with without_guard_that_misses_them(), with_exact_test():
        yield


@wrapping("torch._subclasses.meta_utils:MetaConverter.set_storage_memo")
def give_fakes_their_whole_storage(remember: Original, converter: Any, real: Any, fake: Any) -> None:
    """When PyTorch makes a data-free copy of a tensor for tracing, gives it a storage of the full length."""
    if isinstance(fake.nbytes(), int) and isinstance(real.size, int) and fake.nbytes() < real.size:
        fake.resize_(real.size)
    remember(converter, real, fake)
