"""Cures that keep PyTorch from reusing a graph for inputs that it does not fit."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from stridewise.backends.lazy import torch
from stridewise.backends.patches import Original, wrapping


def _storage_of(x: Any) -> int:
    return int(x.untyped_storage()._cdata)


def _groups(values: Mapping[Any, Any], key: Callable[[Any], int]) -> list[list[Any]]:
    """Group the names of the tensors in `values` by `key(tensor)`, and return the groups of two or more."""
    groups = defaultdict(list)
    for name, value in values.items():
        if isinstance(value, torch.Tensor) and value.layout is torch.strided:
            groups[key(value)].append(name)
    return sorted(sorted(group) for group in groups.values() if len(group) > 1)


def _sharing(values: Mapping[Any, Any]) -> str:
    """Describe as text which of `values` share a storage, their offsets, and the layouts of their bases."""

    def place(x: Any) -> tuple[Any, ...]:
        return x.storage_offset(), None if x._base is None else (x._base.shape, x._base.stride())

    return repr([{name: place(values[name]) for name in group} for group in _groups(values, _storage_of)])


def _sees_offsets(module: Any) -> bool:
    return any("as_strided" in str(node.target) for node in module.graph.nodes)


@wrapping("torch._dynamo.guards:CheckFunctionManager.compile_check_fn")
def guard_on_shared_storage(compile_guards: Original, manager: Any, builder: Any, *rest: Any) -> None:
    """Makes Dynamo recompile if other inputs now share a storage, or their offsets or base tensors differ.

    Two changes are left to PyTorch's own checks, so that a bug in those still shows: which inputs are the
    same object, and with dynamic shapes, which of the inputs on one storage overlap.
    """
    graph, traced = manager.output_graph, builder.scope["L"]
    guarded = {guard.name for guard in graph.guards}
    names = [name for name in traced if f"L[{name!r}]" in guarded]
    dynamic = {
        source.name
        for source, layout in graph.input_source_to_sizes_strides.items()
        if any(type(extent) is not int for extent in layout["size"])
    }

    def grouped(variables: Mapping[str, Any], key: Callable[[Any], int]) -> list[list[str]]:
        return _groups({name: variables.get(name) for name in names}, key)

    def overlaps(variables: Mapping[str, Any]) -> list[set[int]]:
        groups = ([variables[name] for name in group] for group in shared)
        return list(map(torch._C._dynamo.guards.compute_overlapping_tensors, groups))

    sharing = _sharing(traced)
    repeated = grouped(traced, id)
    shared = grouped(traced, _storage_of)
    overlapping = overlaps(traced)
    has_overlap_guard = len(shared) == 1 and any(f"L[{name!r}]" in dynamic for name in shared[0])

    def holds(now: Mapping[str, Any]) -> bool:
        if _sharing(now) == sharing or grouped(now, id) != repeated:
            return True
        return has_overlap_guard and grouped(now, _storage_of) == shared and overlaps(now) != overlapping

    manager.guard_manager.root.add_lambda_guard(holds, ["shared storage"], None)
    compile_guards(manager, builder, *rest)


@wrapping("torch._dynamo.output_graph:OutputGraph.call_user_compiler")
def guard_on_offsets(compile_graph: Original, output: Any, module: Any, *rest: Any) -> Any:
    """Makes Dynamo compile a graph with as_strided again when an input has another storage offset."""
    guards, sources = torch._dynamo.guards, torch._dynamo.source
    sees_offsets = _sees_offsets(module)
    for argument in output.graphargs:
        if sees_offsets and isinstance(argument.example, torch.Tensor):
            offset = sources.TensorPropertySource(argument.source, sources.TensorProperty.STORAGE_OFFSET)
            guards.install_guard(offset.make_guard(guards.GuardBuilder.EQUALS_MATCH))
    return compile_graph(output, module, *rest)


# The keys of both caches are hashes of all attributes of this class.
@wrapping("torch._inductor.codecache:FxGraphHashDetails.__init__")
def key_on_shared_storage(describe: Original, key: Any, module: Any, inputs: Any, *rest: Any) -> None:
    """Extends the cache key of a compiled graph by which inputs share a storage, and by their offsets."""
    describe(key, module, inputs, *rest)
    key.shared_storage = _sharing(dict(enumerate(inputs)))


@wrapping("torch._inductor.codecache:FxGraphHashDetails.__init__")
def key_on_offsets(describe: Original, key: Any, module: Any, inputs: Any, *rest: Any) -> None:
    """Extends the cache key of a compiled graph by its inputs' storage offsets, if it calls as_strided."""
    describe(key, module, inputs, *rest)
    if module is not None and _sees_offsets(module):
        key.offsets = [str(x.storage_offset()) for x in inputs if hasattr(x, "storage_offset")]
