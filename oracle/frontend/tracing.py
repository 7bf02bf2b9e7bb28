"""From a function and its inputs to a Case."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from stridewise.case import Case
from stridewise.case.validation import validate
from stridewise.oracle.arrays.foreign import is_negated, is_torch_tensor, stored_array
from stridewise.oracle.frontend.captured import watching_torch
from stridewise.oracle.frontend.memory import Memory
from stridewise.oracle.frontend.recording import Handle, Recorder, active_recorder
from stridewise.oracle.frontend.tensors import Tensor, tensor
from stridewise.oracle.strided.storage import Strided


def _outputs(returned: Any) -> Iterator[Handle]:
    if isinstance(returned, Tensor):
        yield returned
    elif is_torch_tensor(returned):  # the function made it without a traced tensor
        yield tensor(returned)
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
    """Run `fn` on oracle tensors and return what it did as a Case. Every tensor is left unchanged.

    Inputs are oracle tensors, NumPy arrays or CPU torch tensors, and may share storage. Python numbers,
    strings, None and tuples of them are passed through. A tensor that `fn` brings along, such as a
    buffer of a module, becomes a further input. No tensor or storage may exceed 2**24 elements.
    """
    arrays = {
        n: stored_array(value)
        for n, value in enumerate(inputs)
        if hasattr(value, "dtype") and not isinstance(value, Tensor)
    }
    memory = Memory(arrays.values())
    placed = {n: memory.place(array, negated=is_negated(inputs[n])) for n, array in arrays.items()}
    names = dict(enumerate(_parameter_names(fn)))
    recorder = Recorder()
    arguments = list(inputs)
    own_tensors: dict[int, Strided] = {}  # by the id of the input, which may be passed twice
    for number, value in enumerate(inputs):
        if _is_passed_through(value):
            continue
        given = placed.get(number) or (value if isinstance(value, Tensor) else tensor(value))._value
        arguments[number] = Tensor(own_tensors.setdefault(id(value), replace(given)))
        recorder.add_input(arguments[number], names.get(number, f"x{number}"))
    token = active_recorder.set(recorder)
    try:
        with watching_torch(fn, recorder, memory) as rebound_buffers:
            returned = recorder.capture(fn(*arguments))
            case = recorder.case(list(_outputs([returned, rebound_buffers()])))
    finally:
        active_recorder.reset(token)
        recorder.undo_writes()
    memory.require_one_sign(recorder.written)
    validate(case)
    return case
