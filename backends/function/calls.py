"""Calls a user's function on arrays of NumPy or JAX. This code is also copied into failure scripts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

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
    """Run `call` on views of the buffers in `fenced`, and return its outputs and those buffers.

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
    """Run `call` on JAX copies of the inputs, and return its outputs. `x64` enables 64-bit dtypes."""
    import jax

    buffers = [buffer.values for buffer in fenced]
    with jax.enable_x64(x64 or jax.config.jax_enable_x64), jax.default_device(jax.devices(device)[0]):
        results = call(*(jax.numpy.array(numpy_view(buffers, view)) for view in views))
        outputs = [np.asarray(as_result(result, jax.Array)) for result in results]
    # JAX's arrays cannot be written to, so it does not matter which of them share memory.
    return observed_arrays(outputs, buffers, None)
