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
    """Make torch.compile forget all that it has compiled, and switch its caches of graphs off."""
    import torch._functorch.config
    import torch._inductor.config

    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    torch._inductor.config.fx_graph_cache = False
    torch._inductor.config.compile_threads = 1
    torch._functorch.config.enable_autograd_cache = False


def temporary_compile_caches() -> Any:
    """Enable AOTAutograd's and Inductor's graph caches, in empty folders, until the returned context ends."""
    import contextlib
    import tempfile
    from unittest import mock

    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
    from torch._inductor.codecache import FxGraphCache

    # TORCHINDUCTOR_CACHE_DIR would also move the built kernels, which are slow to make and cannot be stale.
    with contextlib.ExitStack() as stack:
        for cache in (AOTAutogradCache, FxGraphCache):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="stridewise-cache-"))
            stack.enter_context(mock.patch.object(cache, "_get_tmp_dir", return_value=folder))
        stack.enter_context(torch._inductor.config.patch(fx_graph_cache=True))
        stack.enter_context(torch._functorch.config.patch(enable_autograd_cache=True))
        return stack.pop_all()


def left_to_eager() -> list[str]:
    """Return a list with one note if graph breaks made Dynamo run the whole program eagerly, or else []."""
    counters = torch._dynamo.utils.counters
    has_given_up = counters["graph_break"] and not counters["stats"]["calls_captured"]  # a graph may be empty
    return ["the whole program, at a graph break"] if has_given_up else []


def require_compiled() -> None:
    """Raise if torch.compile has compiled no graph since it was reset, and no graph break explains that."""
    if not torch._dynamo.utils.counters["stats"]["unique_graphs"] and not left_to_eager():
        raise AssertionError("torch.compile compiled nothing: the program ran eagerly")
