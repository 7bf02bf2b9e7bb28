"""Patches that repair known defects of tracing by Dynamo and export, and conditions for meeting them."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from typing import Any
from unittest import mock

from stridewise.backends.patches import wrapping
from stridewise.backends.predicates import broken_rules, gathers_by_mask, history
from stridewise.case import Case, Ref, Step
from stridewise.case.features import PLAIN_COMPILE, Feature
from stridewise.case.operations import Kind, Trait
from stridewise.oracle.interpreter import Machine

Original = Callable[..., Any]


@wrapping("torch._dynamo.output_graph:OutputGraph.remove_tensorify_specialized_graphargs")
def remove_only_unused_inputs(remove: Original, output: Any) -> None:
    """Keeps the Dynamo pass that removes unused float inputs from removing operations too."""
    operations = [node for node in output.graph.nodes if node.op != "placeholder"]
    values = {node: node.meta.pop("example_value") for node in operations if "example_value" in node.meta}
    remove(output)
    for node, value in values.items():
        node.meta["example_value"] = value


@wrapping("torch._dynamo.output_graph:OutputGraph.call_user_compiler")
def return_distinct_objects(compile_graph: Original, output: Any, module: Any, *rest: Any) -> Any:
    """Detaches one of two outputs if the compiled graph returns them as one object and eager does not."""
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


def _op_name(node: Any) -> str:
    return getattr(node.target, "_opname", "")


@wrapping("torch.export:ExportedProgram.run_decompositions")
def restride_an_alias(decompose: Original, program: Any, *arguments: Any, **keywords: Any) -> Any:
    """Makes an exported transpose_ or squeeze_ of an input act on an alias, so the input keeps its shape."""
    import torch

    def may_be_an_input(node: Any) -> bool:
        name = _op_name(node)
        returns_its_operand = name.endswith("_") or name in ("contiguous", "flatten", "to")
        return node.op == "placeholder" or (returns_its_operand and may_be_an_input(node.args[0]))

    for node in list(program.graph.nodes):
        if torch.Tag.inplace_view in getattr(node.target, "tags", ()) and may_be_an_input(node.args[0]):
            with program.graph.inserting_before(node):
                node.update_arg(0, program.graph.call_function(torch.ops.aten.alias.default, node.args[:1]))
    program.graph_module.recompile()
    return decompose(program, *arguments, **keywords)


@wrapping("torch.export._unlift:_force_ep_signature_match")
def drop_guards_on_base(rename: Original, guards: list[str], *rest: Any) -> Any:
    """Drops an exported program's checks on an input's `_base`, since the base is not one of its inputs."""
    return rename([guard for guard in guards if "._base" not in guard], *rest)


@wrapping("torch._subclasses.fake_tensor:FakeTensorMode._cached_dispatch_impl")
def trace_scatters_without_cache(cached: Original, mode: Any, op: Any, *arguments: Any) -> Any:
    """Bypasses the fake tensors' cache for slice_scatter and its like, since it loses storage offsets."""
    is_scatter = getattr(op, "_opname", "").endswith("_scatter")
    return mode._dispatch_impl(op, *arguments) if is_scatter else cached(mode, op, *arguments)


@wrapping("torch._subclasses.fake_tensor:FakeTensorMode._cached_dispatch_impl")
def trace_gather_without_out(cached: Original, mode: Any, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """Traces gather with `out=` as a plain gather and a copy, if the `out=` form refuses symbolic sizes."""
    import torch

    try:
        return cached(mode, op, types, args, kwargs)
    except RuntimeError as error:
        if op is not torch.ops.aten.gather.out or "tensor with symbolic sizes" not in str(error):
            raise
    with mode:
        return kwargs["out"].copy_(torch.ops.aten.gather(*args))


@contextmanager
def rebuild_powers_of_sizes() -> Iterator[None]:
    """Teaches the tracer to rebuild a symbolic size that is a power, such as n ** 2."""
    import sympy
    from torch.fx.experimental.proxy_tensor import _sympy_handlers

    with mock.patch.dict(_sympy_handlers(), {sympy.Pow: operator.pow}):
        yield


def _restrided_inputs(case: Case) -> list[str]:
    """Return the inputs whose shape or strides a step such as transpose_ changes, even under another name."""
    if broken_rules(case):
        return []
    machine, changed = Machine(case.buffers, case.inputs), []
    for step in case.steps:
        if step.operation.kind is Kind.METADATA:
            changed.append(machine.values[step["input"].name])
        machine.execute(step)
    return [view.name for view in case.inputs if any(machine.values[view.name] is x for x in changed)]


def restrides_an_input(case: Case) -> bool:
    """May the Case change a graph input's shape or strides in place? True for any Case with a graph break."""
    return bool(_restrided_inputs(case)) or breaks_the_graph(case)


def restride_a_view_of_the_input(case: Case) -> Case | None:
    """Rewrite the Case so that it changes the shape or strides of views of its inputs, not of the inputs."""
    views = {name: f"{name}_whole" for name in _restrided_inputs(case)}
    taken = [Step("getitem", {"input": Ref(name), "index": (...,)}, (view,)) for name, view in views.items()]
    steps = (*taken, *(step.with_operands(views) for step in case.steps))
    outputs = tuple(views.get(name, name) for name in case.outputs)
    return replace(case, steps=steps, outputs=outputs) if views else None


def has_a_float64_scalar(case: Case) -> bool:
    """Is some input a float64 without axes? After a graph break, any result may be an input."""
    tensors: list[Any] = list(case.inputs)
    if breaks_the_graph(case):
        tensors += [result for event in history(case) for result in event.results]
    return any(x.dtype == "float64" and not x.shape for x in tensors)


def breaks_the_graph(case: Case) -> bool:
    """Is the Case compiled as several graphs? Then any view may become an input of the next graph.

    The Case's options may ask for graph breaks. Without fullgraph, Dynamo also breaks the graph at `out=`,
    at resize_ and at indexing by a mask.
    """
    if not case.options.get(PLAIN_COMPILE) or case.options.get(Feature.GRAPH_BREAKS):
        return bool(case.options.get(Feature.GRAPH_BREAKS))
    return case.has(Trait.OUT) or any(step.op == "resize_" for step in case.steps) or _gathers_by_mask(case)


def has_dynamic_shapes(case: Case) -> bool:
    """Does the Case ask for dynamic shapes, or let torch.compile infer them from sizes that change?"""
    if not case.options.get(PLAIN_COMPILE) or case.options.get(Feature.DYNAMIC_SHAPES):
        return bool(case.options.get(Feature.DYNAMIC_SHAPES))
    return len({tuple(view.geometry for view in call) for call in case.calls}) > 1 or _gathers_by_mask(case)


def writes_to_out(case: Case) -> bool:
    return case.has(Trait.OUT)


def _gathers_by_mask(case: Case) -> bool:
    return any(map(gathers_by_mask, history(case)))


def has_a_masked_size(case: Case) -> bool:
    """Does the Case index by a mask under fullgraph=True, so that a size in its graph depends on data?"""
    return not case.options.get(PLAIN_COMPILE) and _gathers_by_mask(case)


def may_broadcast_a_masked_size(case: Case) -> bool:
    """After indexing by a mask, does the Case broadcast or expand a tensor with an axis of size 1?"""
    masked = False
    for event in history(case):
        broadcasts = len(event.operands) > 1 or event.step.op == "expand"
        if masked and broadcasts and any(1 in x.shape for x in event.operands.values()):
            return has_a_masked_size(case)
        masked = masked or gathers_by_mask(event)
    return False
