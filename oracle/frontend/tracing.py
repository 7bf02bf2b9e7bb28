"""From a function and its inputs to a Case."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from stridewise.case import Case
from stridewise.case.dtypes import Array
from stridewise.case.validation import validate
from stridewise.oracle.arrays.foreign import as_array, modelled_dtype
from stridewise.oracle.errors import UnsupportedOperation
from stridewise.oracle.frontend.recording import Handle, Recorder, active_recorder
from stridewise.oracle.frontend.tensors import Tensor, tensor
from stridewise.oracle.strided.storage import Storage, Strided


def _root(array: Array) -> Array:
    """The largest array known to hold this one's memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _from_arrays(arrays: Sequence[Array]) -> list[Strided]:
    """Tensors with the arrays' strides, which share storage where the arrays share memory."""
    regions: list[tuple[int, int, Array]] = []
    for root in sorted((_root(array) for array in arrays if array.size), key=byte_bounds):
        start, stop = byte_bounds(root)
        if regions and start < regions[-1][1]:
            regions[-1] = (regions[-1][0], max(stop, regions[-1][1]), regions[-1][2])
        else:
            regions.append((start, stop, root))
    storages = {}
    for start, stop, root in regions:
        first = root[(*(slice(-1, None) if step < 0 else slice(1) for step in root.strides), None)].ravel()
        storages[start, stop] = Storage(as_strided(first.view(np.uint8), (stop - start,), (1,)).copy())

    def place(array: Array) -> Strided:
        if not array.size:
            return tensor(array)._value
        address, size = byte_bounds(array)[0], array.itemsize
        (start, _), storage = next(item for item in storages.items() if item[0][0] <= address < item[0][1])
        if any(step < 0 or step % size for step in (*array.strides, address - start, storage.data.size)):
            raise ValueError(f"strides must be whole elements and not negative; got {array.strides} bytes")
        strides = tuple(step // size for step in array.strides)
        return Strided(
            storage, modelled_dtype(array.dtype), (address - start) // size, array.shape, strides, True
        )

    return list(map(place, arrays))


def _outputs(returned: Any) -> Iterator[Handle]:
    if isinstance(returned, Tensor):
        yield returned
    elif isinstance(returned, list | tuple):
        for item in returned:
            yield from _outputs(item)
    elif returned is not None:
        raise TypeError(f"a traced function returns tensors, not {type(returned).__name__}")


def _parameter_names(fn: Callable[..., Any]) -> list[str]:
    try:
        return [
            p.name for p in inspect.signature(fn).parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD
        ]
    except ValueError:
        return []


def _is_passed_through(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_passed_through, value))
    return value is None or (isinstance(value, int | float | str) and not hasattr(value, "dtype"))


def trace(fn: Callable[..., Any], *inputs: Any) -> Case:
    """Run `fn` on oracle tensors and return what it did as a Case. The inputs are left unchanged.

    Inputs are oracle tensors, NumPy arrays or CPU torch tensors, and may share storage. Python numbers,
    strings, None and tuples of them are passed through.
    """
    arrays = {
        n: as_array(value)
        for n, value in enumerate(inputs)
        if hasattr(value, "dtype") and not isinstance(value, Tensor)
    }
    placed = dict(zip(arrays, _from_arrays(list(arrays.values())), strict=True))
    names = dict(enumerate(_parameter_names(fn)))
    recorder = Recorder()
    arguments, repeated = list(inputs), []
    for number, value in enumerate(inputs):
        if _is_passed_through(value):
            continue
        given = placed.get(number) or (value if isinstance(value, Tensor) else tensor(value))._value
        own = given.alias()
        own.owns_storage = given.owns_storage
        arguments[number] = Tensor(own)
        recorder.add_input(arguments[number], names.get(number, f"x{number}"))
        if sum(other is value for other in inputs) > 1:
            repeated.append((own, own.geometry))
    token = active_recorder.set(recorder)
    try:
        case = recorder.case(list(_outputs(fn(*arguments))))
    finally:
        active_recorder.reset(token)
        for storage, buffer in recorder.buffers.items():
            storage.data[:] = np.frombuffer(buffer.data, np.uint8)
    if any(own.geometry != geometry for own, geometry in repeated):
        raise UnsupportedOperation("a tensor that is passed twice becomes two inputs, so its shape must stay")
    validate(case)
    return case
