"""Tools for watching a model run in eager PyTorch.

Two context managers intercept each torch function or low-level operator (such as `aten.add_`) that is called.
The functions tell what an operator's arguments are named, and which of them it writes.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from stridewise.case.arguments import flattened
from stridewise.models.recording.memory import Tensor


class Schema(NamedTuple):
    name: str
    argument_names: tuple[str, ...] = ()
    defaults: Mapping[str, Any] = {}
    written: tuple[str, ...] = ()  # the names of the arguments that it writes
    is_composite: bool = False  # autograd normally breaks it into other operators before a mode sees it
    only_reshapes: bool = False  # it changes the shape of what it writes, and no element

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return all arguments of a call by name, including those that were left at their defaults."""
        return {**self.defaults, **dict(zip(self.argument_names, args, strict=False)), **kwargs}


@cache
def schema_of(operator: Any) -> Schema:
    if not hasattr(operator, "_schema"):  # torch.cond and its like
        return Schema(operator.name())
    name, arguments = operator._schema.name, operator._schema.arguments
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    return Schema(
        name,
        tuple(each.name for each in arguments),
        {each.name: each.default_value for each in arguments if each.has_default_value()},
        tuple(each.name for each in arguments if each.alias_info and each.alias_info.is_write),
        not name.startswith("prim::") and operator.has_kernel_for_dispatch_key(composite),
        torch.Tag.inplace_view in operator.tags,
    )


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in flattened(value) if isinstance(leaf, torch.Tensor)]


def written_by(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
    """Return the tensors among the arguments that the operator writes."""
    schema = schema_of(operator)
    if not schema.written and "batch_norm" not in schema.name:
        return []
    given = schema.bind(args, kwargs)
    # In training, a batch norm updates its statistics, though its schema may not say so.
    statistics = ("running_mean", "running_var") if given.get("training") else ()
    return tensors_in([given.get(name) for name in dict.fromkeys((*schema.written, *statistics))])


class FunctionMode(TorchFunctionMode):  # type: ignore[misc]
    """In a `with` block, each torch call such as `F.pad(x)` is replaced by `run(function, args, kwargs)`."""

    def __init__(self, run: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__()
        self._run = run

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._run(function, args, kwargs or {})


class OperatorMode(TorchDispatchMode):  # type: ignore[misc]
    """A context manager that has its `run` method execute each low-level operator, such as `aten.add`.

    That includes the operators in the branches and bodies of `torch.cond` and its like.
    """

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # in eager mode, torch.cond captures its branches with torch.compile

    def run(self, operator: Any, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError

    def _inside(self, function: Callable[..., Any], *args: Any) -> Any:
        with self:
            return function(*args)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(operator, torch._ops.HigherOrderOperator):
            args = [partial(self._inside, each) if callable(each) else each for each in args]
        return self.run(operator, args, kwargs or {})
