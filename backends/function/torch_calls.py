"""Calls a user's function on strided torch tensors. This code is also copied into failure scripts."""

from collections.abc import Sequence
from typing import Any

import torch

from stridewise.backends.function.calls import Kernel, View, as_result, require_unmoved


def torch_places(tensors: Sequence[Any], lazy: bool) -> list[Any]:
    return [(t.shape, t.dtype) if lazy else (t.shape, t.dtype, t.stride(), t.data_ptr()) for t in tensors]


def storage_start(tensor: Any, bases: Sequence[Any]) -> int:
    """Return the address of the tensor's storage or, if one of `bases` contains it, that base's address.

    A tensor that was made from a pointer into another has a storage of its own, and yet aliases the other.
    """
    start = tensor.untyped_storage().data_ptr()
    around = (base.data_ptr() for base in bases if 0 <= start - base.data_ptr() < base.nbytes)
    return int(next(around, start))


def fenced_base(buffer: Any, device: str) -> tuple[Any, Any]:
    """Return a flat tensor of the buffer's values, and a byte tensor that also covers the poison around it.

    The byte tensor is None if the buffer is empty, or the device is neither the CPU nor CUDA.
    """
    dtype = getattr(torch, buffer.dtype)
    if not buffer.bits.size:
        return torch.empty(0, dtype=dtype, device=device), None
    whole = torch.from_numpy(buffer.whole)
    if torch.device(device).type not in ("cpu", "cuda"):  # they may have no addresses
        return whole[buffer.inside].clone().view(dtype).to(device), None
    whole = whole.to(device)
    # Through DLPack the tensor gets a storage of its own, with no offset and no room for the margins.
    return torch.from_dlpack(whole[buffer.inside]).view(dtype), whole


def to_numpy(tensor: Any) -> Any:
    """Copy a tensor into an array. bfloat16 becomes float32, so that a script needs no ml_dtypes."""
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy().copy()


def call_on_torch(call: Kernel, fenced: Sequence[Any], views: Sequence[View], device: str) -> Any:
    """Run `call` on tensor views of the buffers in `fenced`, and return its outputs and those buffers."""
    bases, wholes = zip(*(fenced_base(buffer, device) for buffer in fenced), strict=True)
    tensors = [bases[number].as_strided(shape, strides, offset) for number, offset, shape, strides in views]
    lazy = bases[0].device.type in ("xla", "lazy")  # their tensors have no strides or addresses
    places = torch_places(tensors, lazy)
    outputs = [as_result(result, torch.Tensor) for result in call(*tensors)]
    require_unmoved(places, torch_places(tensors, lazy))
    for buffer, whole in zip(fenced, wholes, strict=True):
        if whole is not None and whole.device.type != "cpu":
            buffer.whole[...] = whole.cpu().numpy()
    storages = None if lazy else [storage_start(tensor, bases) for tensor in (*bases, *outputs)]
    return {
        "outputs": [to_numpy(output) for output in outputs],
        "dtypes": [str(output.dtype).removeprefix("torch.") for output in outputs],
        "buffers": [to_numpy(base) for base in bases],
        "storages": storages,
    }
