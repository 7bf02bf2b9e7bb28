"""Compiles a whole model with torch.compile or torch.export. Scripts get copies of these functions."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch


def with_torch_compile(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], **options: Any) -> Any:
    return torch.compile(model, **options)


def to_module(model: Any) -> Any:
    """Wrap a callable in a module whose `forward` calls it. A module is returned as it is."""
    import functools
    import inspect

    if isinstance(model, torch.nn.Module):
        return model

    class Module(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return model(*args, **kwargs)

    module, used = Module().eval(), {"owner": getattr(model, "__self__", None)}
    if inspect.isroutine(model) and hasattr(model, "__code__"):
        variables = inspect.getclosurevars(model)
        used |= {**variables.globals, **variables.nonlocals}
        # Options such as dynamic_shapes go by the names of the model's own parameters.
        module.forward = functools.wraps(model)(functools.partial(Module.forward, module))
    for name, value in used.items():  # an exporter treats as state only what its module owns
        if isinstance(value, torch.nn.Module):
            module.add_module(f"used_{name}", value)
    return module


def with_torch_export(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], **options: Any) -> Any:
    exported = torch.export.export(to_module(model), tuple(args), dict(kwargs), **options)
    module = exported.run_decompositions().module()
    run_graph = module.forward

    def forward(*args: Any, **kwargs: Any) -> Any:
        # The graph ends by overwriting buffers and inputs, so a backward pass needs copies of what it saves.
        with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x):
            return run_graph(*args, **kwargs)

    if torch.is_grad_enabled():
        module.forward = forward
    return module


def tensors_of_call(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """List the tensors among a call's arguments, in the order in which an exported graph takes them."""
    leaves = torch.utils._pytree.tree_leaves((tuple(args), dict(kwargs)))
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def call_with_tensors(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], tensors: Any) -> Any:
    """Call the model on `args` and `kwargs`, with the tensors in them replaced, in order, by `tensors`."""
    given = iter(tensors)
    example = (tuple(args), dict(kwargs))
    args, kwargs = torch.utils._pytree.tree_map_only(torch.Tensor, lambda _: next(given), example)
    return model(*args, **kwargs)


def on_flat_tensors(compile_module: Any, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Compile any model with `compile_module`, which accepts only modules that take positional tensors."""
    if isinstance(model, torch.nn.Module) and not kwargs and all(map(torch.is_tensor, args)):
        return compile_module(model, tuple(args))

    # An argument without tensors, such as an empty cache, stays one leaf, and so the same object.
    leaves, layout = torch.utils._pytree.tree_flatten(
        (tuple(args), dict(kwargs)), is_leaf=lambda value: not tensors_of_call([value], {})
    )

    def flat(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return tuple(filter(torch.is_tensor, layout.flatten_up_to((args, kwargs))))

    class Flat(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = to_module(model)
            self.training = self.model.training

        def forward(self, *tensors: Any) -> Any:
            given = iter(tensors)
            args, kwargs = layout.unflatten([next(given) if torch.is_tensor(x) else x for x in leaves])
            return self.model(*args, **kwargs)

    compiled = compile_module(Flat(), flat(*args, **kwargs))
    return lambda *args, **kwargs: compiled(*flat(*args, **kwargs))
