"""One call of a user's function on strided torch tensors. Scripts get copies of these functions."""

from collections.abc import Sequence
from typing import Any

import torch

from stridewise.backends.function.calls import Kernel, View, as_result, require_unmoved, results_of
from stridewise.backends.torch.runtime import new_base, observe_values, with_gradients


def torch_places(tensors: Sequence[Any], lazy: bool) -> list[Any]:
    return [(t.shape, t.dtype) if lazy else (t.shape, t.dtype, t.stride(), t.data_ptr()) for t in tensors]


def storage_start(tensor: Any, bases: Sequence[Any]) -> int:
    """The address of the tensor's storage, or of the base around it: one made from a pointer has its own."""
    start = tensor.untyped_storage().data_ptr()
    around = (base.data_ptr() for base in bases if 0 <= start - base.data_ptr() < base.nbytes)
    return int(next(around, start))


def call_on_torch(
    forward: Kernel, backward: Any, buffers: Sequence[Any], views: Sequence[View], dtype: str, device: str
) -> Any:
    """Call and observe. A `backward` of "autograd" takes the gradients from `forward` itself."""
    bases = [new_base(values, getattr(torch, dtype), device, values.shape) for values in buffers]
    tensors = [bases[number].as_strided(shape, strides, offset) for number, offset, shape, strides in views]
    lazy = bases[0].device.type in ("xla", "lazy")  # their tensors have no strides or addresses
    places = torch_places(tensors, lazy)
    if backward == "autograd":
        results = with_gradients(lambda *inputs: [forward(*inputs)], tensors[:-1], tensors[-1])
    else:
        results = results_of(forward, backward, tensors)
    outputs = [as_result(result, torch.Tensor) for result in results]
    require_unmoved(places, torch_places(tensors, lazy))
    storages = None if lazy else [storage_start(tensor, bases) for tensor in (*bases, *outputs)]
    return {**observe_values(outputs, bases), "storages": storages}
