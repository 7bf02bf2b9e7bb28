"""What the modes that watch an eager run share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stridewise.models.whole.reach import Tensor

# In training they update their statistics, though their schemas do not say so.
_STATISTICS = ("running_mean", "running_var")


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def written_by(operator: Any, args: Any, kwargs: Any) -> list[Tensor]:
    """The tensors among the arguments that the operator writes."""
    schema = getattr(operator, "_schema", None)
    if schema is None or not (schema.is_mutable or "batch_norm" in schema.name):
        return []
    given = dict(zip((parameter.name for parameter in schema.arguments), args, strict=False)) | kwargs
    names = [each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write]
    names += _STATISTICS if given.get("training") else ()
    return tensors_in([given.get(name) for name in dict.fromkeys(names)])


class OperatorMode(TorchDispatchMode):  # type: ignore[misc]
    """Hands each operator to `run`, also within the branches and bodies of torch.cond and its like."""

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


@contextmanager
def eagerly() -> Iterator[None]:
    """Within it, the parts of a model that its owner has compiled already run as plain eager code."""
    with torch.compiler.set_stance(force_backend="eager"):
        yield
