"""Functions that the torch adapters call in the worker, where torch has been imported."""

from typing import Any

import torch

from stridewise.case.dtypes import Array, numpy_dtype

Tensor = Any


def to_tensor(array: Array) -> Tensor:
    """Copy the array, bit for bit, into a contiguous tensor that is not a view."""
    if array.dtype.name == "bfloat16":  # torch.from_numpy does not know this dtype
        return to_tensor(array.view("int16")).view(torch.bfloat16).clone()
    if array.size == 0:
        return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name))
    return torch.from_numpy(array.reshape(-1)).view(array.shape).clone()


def to_array(tensor: Tensor) -> Array:
    """Copy the tensor, bit for bit, into a NumPy array."""
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return to_array(tensor.view(torch.int16)).view(numpy_dtype("bfloat16"))
    array: Array = tensor.numpy().copy()
    return array


def reset_compiler() -> None:
    """Make torch.compile start afresh. Dynamo gives up after a few recompiles, and caches can be stale."""
    import torch._functorch.config
    import torch._inductor.config

    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    torch._inductor.config.fx_graph_cache = False
    torch._inductor.config.compile_threads = 1
    torch._functorch.config.enable_autograd_cache = False


def require_compiled() -> None:
    """Raise unless torch.compile has compiled a graph since it was reset."""
    if not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
        raise AssertionError("torch.compile compiled nothing: the program ran eagerly")
