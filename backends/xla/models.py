"""Runs a whole model on torch_xla's lazy tensors. Scripts get a copy of the function."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch


def with_xla(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Move a model to the XLA device, and return a function that moves its arguments there and calls it."""
    import torch_xla

    device = torch_xla.device()
    if isinstance(model, torch.nn.Module):
        model.to(device)

    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.to(device), (args, kwargs))
        result = model(*args, **kwargs)
        torch_xla.sync()
        return result

    return call
