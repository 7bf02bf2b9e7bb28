"""Cures for the known defects of tracing by Dynamo and export."""

import operator
from itertools import combinations
from typing import Any
from unittest import mock

from stridewise.backends.lazy import aten, proxy_tensor, sympy, torch
from stridewise.backends.patches import Original, wrapping


@wrapping("torch._dynamo.output_graph:OutputGraph.remove_tensorify_specialized_graphargs")
def remove_only_unused_inputs(remove: Original, output: Any) -> None:
    """Keeps Dynamo from deleting operations when it deletes a graph's unused Python float inputs."""
    operations = [node for node in output.graph.nodes if node.op != "placeholder"]
    values = {node: node.meta.pop("example_value") for node in operations if "example_value" in node.meta}
    remove(output)
    for node, value in values.items():
        node.meta["example_value"] = value


@wrapping("torch._dynamo.output_graph:OutputGraph.call_user_compiler")
def return_distinct_objects(compile_graph: Original, output: Any, module: Any, *rest: Any) -> Any:
    """Detaches the second of two outputs that are one object after compiling, but two objects in eager."""
    traced = [node.meta.get("example_value") for node in module.graph.output_node().args[0]]
    compiled = compile_graph(output, module, *rest)

    def call(*arguments: Any) -> Any:
        results = list(compiled(*arguments))
        for first, second in combinations(range(len(traced)), 2):
            is_merged = results[first] is results[second] and traced[first] is not traced[second]
            if is_merged and hasattr(results[second], "detach") and not results[second].requires_grad:
                results[second] = results[second].detach()
        return results

    return call


@wrapping("torch.export:ExportedProgram.run_decompositions")
def restride_an_alias(decompose: Original, program: Any, *arguments: Any, **keywords: Any) -> Any:
    """In an exported program, applies `x.transpose_()` and the like to a view of input x, not to x itself."""

    def may_be_an_input(node: Any) -> bool:
        name = getattr(node.target, "_opname", "")
        returns_its_operand = name.endswith("_") or name in ("contiguous", "flatten", "to")
        return node.op == "placeholder" or (returns_its_operand and may_be_an_input(node.args[0]))

    for node in list(program.graph.nodes):
        if torch.Tag.inplace_view in getattr(node.target, "tags", ()) and may_be_an_input(node.args[0]):
            with program.graph.inserting_before(node):
                node.update_arg(0, program.graph.call_function(aten.alias.default, node.args[:1]))
    program.graph_module.recompile()
    return decompose(program, *arguments, **keywords)


@wrapping("torch.export._unlift:_force_ep_signature_match")
def drop_guards_on_base(rename: Original, guards: list[str], *rest: Any) -> Any:
    """Removes an exported program's checks on `x._base`, the tensor that an input x is a view of."""
    return rename([guard for guard in guards if "._base" not in guard], *rest)


@wrapping("torch._subclasses.fake_tensor:FakeTensorMode._cached_dispatch_impl")
def trace_scatters_without_cache(cached: Original, mode: Any, op: Any, *arguments: Any) -> Any:
    """Traces ops named `*_scatter` without PyTorch's cache of result shapes, which loses storage offsets."""
    is_scatter = getattr(op, "_opname", "").endswith("_scatter")
    return mode._dispatch_impl(op, *arguments) if is_scatter else cached(mode, op, *arguments)


@wrapping("torch._subclasses.fake_tensor:FakeTensorMode._cached_dispatch_impl")
def trace_gather_without_out(cached: Original, mode: Any, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """Traces gather with `out=` as a plain gather and a copy, if the `out=` form refuses symbolic sizes."""
    try:
        return cached(mode, op, types, args, kwargs)
    except RuntimeError as error:
        if op is not aten.gather.out or "tensor with symbolic sizes" not in str(error):
            raise
    with mode:
        return kwargs["out"].copy_(aten.gather(*args))


def rebuild_powers_of_sizes() -> Any:
    """Lets PyTorch's tracer write a symbolic size that is a power, such as n ** 2, into the graph."""
    return mock.patch.dict(proxy_tensor._sympy_handlers(), {sympy.Pow: operator.pow})
