"""Like calls.py, on torch tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from stridewise.backends.function.calls import Kernel, View, as_result, results_of
from stridewise.backends.torch.runtime import new_base, observe, observe_values, with_gradients


def call_on_torch(
    forward: Kernel, backward: Any, buffers: Sequence[Any], views: Sequence[View], dtype: str, device: str
) -> Any:
    """A `backward` of "autograd" takes the gradients from the forward function itself."""
    bases = [new_base(values, getattr(torch, dtype), device, values.shape) for values in buffers]
    tensors = [bases[number].as_strided(shape, strides, offset) for number, offset, shape, strides in views]
    if backward == "autograd":
        results = with_gradients(lambda *inputs: [forward(*inputs)], tensors[:-1], tensors[-1])
    else:
        results = results_of(forward, backward, tensors)
    outputs = [as_result(result, torch.Tensor) for result in results]
    lazy = bases[0].device.type in ("xla", "lazy")
    return observe_values(outputs, bases) if lazy else observe(outputs, bases, "storages")
