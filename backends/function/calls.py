"""Calls a user's function on strided NumPy arrays. This code is also copied into failure scripts."""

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


def numpy_places(arrays: Sequence[Any]) -> list[Any]:
    return [(array.shape, array.strides, array.dtype) for array in arrays]


def storages_of(outputs: Sequence[Any], held: Sequence[tuple[int, Any]], count: int) -> list[int]:
    """Return a storage id for each of `count` buffers and then each output. Equal ids share memory.

    Each entry of `held` is a buffer's number and an array that lies on that buffer.
    """
    storages = list(range(count))
    for output in outputs:
        shared = (number for number, array in held if np.may_share_memory(output, array))
        storages.append(next(shared, len(storages)))
    return storages


def observed_arrays(outputs: Sequence[Any], buffers: Sequence[Any], held: Sequence[tuple[int, Any]]) -> Any:
    return {
        "outputs": [output.copy() for output in outputs],  # the kernel may reuse them in its next call
        "dtypes": [output.dtype.name for output in outputs],
        "buffers": list(buffers),
        "storages": storages_of(outputs, held, len(buffers)),
    }


def call_on_numpy(call: Kernel, fenced: Sequence[Any], views: Sequence[View]) -> Any:
    """Run `call` on NumPy views of the buffers in `fenced`, and return its outputs and those buffers."""
    buffers = [buffer.values for buffer in fenced]
    arrays = [numpy_view(buffers, view) for view in views]
    places = numpy_places(arrays)
    outputs = [as_result(result, np.ndarray) for result in call(*arrays)]
    require_unmoved(places, numpy_places(arrays))
    return observed_arrays(outputs, buffers, list(enumerate(buffers)))


def call_converted(
    call: Kernel, fenced: Sequence[Any], views: Sequence[View], wrap: Kernel, unwrap: Kernel
) -> Any:
    """Call a function on arrays of another library, which `wrap` makes and `unwrap` turns back."""
    buffers = [buffer.values for buffer in fenced]
    tensors = [wrap(numpy_view(buffers, view)) for view in views]
    shapes = [np.shape(unwrap(tensor)) for tensor in tensors]
    outputs = [np.asarray(unwrap(result)) for result in call(*tensors)]
    held = [(view[0], np.asarray(unwrap(tensor))) for view, tensor in zip(views, tensors, strict=True)]
    require_unmoved(shapes, [after.shape for _, after in held])
    for view, (_, after) in zip(views, held, strict=True):
        # If the conversion copied, a change to the input shows only in the copy.
        original = numpy_view(buffers, view)
        if after.shape == original.shape and after.tobytes() != original.tobytes():
            original[...] = after
    return observed_arrays(outputs, buffers, held)
