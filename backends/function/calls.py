"""Calls a user's function on arrays of NumPy, JAX or torch. This code is also copied into failure scripts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stridewise.backends.lazy import torch

# (buffer, offset, shape, strides), in elements.
View = tuple[int, int, tuple[int, ...], tuple[int, ...]]
Kernel = Callable[..., Any]


def numpy_view(buffers: Sequence[Any], view: View) -> Any:
    number, offset, shape, strides = view
    flat = buffers[number]
    start = 0 if 0 in shape else offset * flat.itemsize
    return np.ndarray(shape, flat.dtype, flat, start, [stride * flat.itemsize for stride in strides])


def as_result(value: Any, kind: Any) -> Any:
    """Return a result of the user's function, or raise TypeError if it is not of the array type `kind`."""
    if not isinstance(value, kind):
        wanted = f"{kind.__module__.partition('.')[0]}.{kind.__name__.rpartition('.')[2]}"
        raise TypeError(f"the function must return a {wanted}, not {type(value).__name__}")
    return value


def require_unmoved(before: Sequence[Any], after: Sequence[Any]) -> None:
    """Raise if an input's shape, strides or address differ before and after the user's function ran."""
    for position, (old, new) in enumerate(zip(before, after, strict=True)):
        if old != new:
            raise AssertionError(f"the function changed the shape, strides or storage of input {position}")


def observed_arrays(outputs: Sequence[Any], buffers: Sequence[Any], storages: Sequence[int] | None) -> Any:
    return {
        "outputs": [output.copy() for output in outputs],  # the kernel may reuse them in its next call
        "dtypes": [output.dtype.name for output in outputs],
        "buffers": list(buffers),
        "storages": storages,
    }


def as_numpy(value: Any) -> Any:
    return as_result(value, np.ndarray)


def call_on_arrays(
    call: Kernel, fenced: Sequence[Any], views: Sequence[View], wrap: Kernel, unwrap: Kernel
) -> Any:
    """Call `call` on NumPy views of the buffers in `fenced`. Return its outputs and the buffers in a dict.

    `wrap` turns a NumPy array into what the user's function takes, and `unwrap` turns that back.
    """
    buffers = [buffer.values for buffer in fenced]
    tensors = [wrap(numpy_view(buffers, view)) for view in views]
    places = [(each.shape, each.strides, each.dtype) for each in map(np.asarray, map(unwrap, tensors))]
    outputs = [np.asarray(unwrap(result)) for result in call(*tensors)]
    inputs = [np.asarray(unwrap(tensor)) for tensor in tensors]
    require_unmoved(places, [(each.shape, each.strides, each.dtype) for each in inputs])
    held = list(enumerate(buffers))  # arrays, each after the number of the buffer that it stands for
    for view, after in zip(views, inputs, strict=True):
        original = numpy_view(buffers, view)
        if not np.may_share_memory(original, after):  # `wrap` copied, so a change shows only in the copy
            held.append((view[0], after))
            if after.shape == original.shape and after.tobytes() != original.tobytes():
                original[...] = after
    storages = list(range(len(buffers)))
    for output in outputs:
        shared = (number for number, array in held if np.may_share_memory(output, array))
        storages.append(next(shared, len(storages)))
    return observed_arrays(outputs, buffers, storages)


def call_on_jax(call: Kernel, fenced: Sequence[Any], views: Sequence[View], device: str, x64: bool) -> Any:
    """Call `call` on JAX copies of views of the buffers. Return its outputs and the buffers in a dict."""
    import jax

    buffers = [buffer.values for buffer in fenced]
    with jax.enable_x64(x64 or jax.config.jax_enable_x64), jax.default_device(jax.devices(device)[0]):
        results = call(*(jax.numpy.array(numpy_view(buffers, view)) for view in views))
        outputs = [np.asarray(as_result(result, jax.Array)) for result in results]
    # JAX's arrays cannot be written to, so it does not matter which of them share memory.
    return observed_arrays(outputs, buffers, None)


def torch_places(tensors: Sequence[Any], lazy: bool) -> list[Any]:
    return [(t.shape, t.dtype) if lazy else (t.shape, t.dtype, t.stride(), t.data_ptr()) for t in tensors]


def storage_start(tensor: Any, bases: Sequence[Any]) -> int:
    """Return the address of the tensor's storage or, if that starts inside one of `bases`, of that base.

    So a tensor that was made from a pointer into a base is seen to share memory with that base.
    """
    start = tensor.untyped_storage().data_ptr()
    around = (base.data_ptr() for base in bases if 0 <= start - base.data_ptr() < base.nbytes)
    return int(next(around, start))


def fenced_base(buffer: Any, device: str) -> tuple[Any, Any]:
    """Return two flat tensors on one memory: the buffer's values, and its bytes with the poison around.

    The second is None if the buffer is empty, or the device is neither the CPU nor CUDA.
    """
    dtype = getattr(torch, buffer.dtype)
    if not buffer.bits.size:
        return torch.empty(0, dtype=dtype, device=device), None
    whole = torch.from_numpy(buffer.whole)
    if torch.device(device).type not in ("cpu", "cuda"):  # other devices may have no addresses
        return whole[buffer.inside].clone().view(dtype).to(device), None
    whole = whole.to(device)
    # Through DLPack the tensor gets a storage of its own, with no offset and no room for the margins.
    return torch.from_dlpack(whole[buffer.inside]).view(dtype), whole


def to_numpy(tensor: Any) -> Any:
    """Copy a tensor into an array. bfloat16 becomes float32, so that a script needs no ml_dtypes."""
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy().copy()


def call_on_torch(call: Kernel, fenced: Sequence[Any], views: Sequence[View], device: str) -> Any:
    """Call `call` on torch views of the buffers in `fenced`. Return its outputs and the buffers in a dict."""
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
