"""Runs a function on oracle tensors, and makes a Case of the steps that it takes."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from stridewise.case import Case
from stridewise.case.validation import validate
from stridewise.oracle.arrays.foreign import is_negated, is_torch_tensor, stored_array
from stridewise.oracle.frontend.memory import InputMemory
from stridewise.oracle.frontend.spellings import as_oracle_tensor
from stridewise.oracle.frontend.step_log import Handle, StepLog, active_log
from stridewise.oracle.frontend.tensors import Tensor, tensor
from stridewise.oracle.strided.storage import Strided

Caller = Callable[[Callable[..., Any], list[Any], StepLog, InputMemory], Any]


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


def parameter_names(fn: Callable[..., Any]) -> list[str]:
    """Return the names of a function's positional parameters, or [] if its signature cannot be read."""
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _is_passed_through(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_passed_through, value))
    return value is None or (isinstance(value, int | float | str) and not hasattr(value, "dtype"))


def trace(
    fn: Callable[..., Any], *inputs: Any, call: Caller = lambda fn, args, log, memory: fn(*args)
) -> Case:
    """Run `fn` on oracle tensors that stand for the inputs, and return the steps that it took as a Case.

    `call(fn, args, log, memory)` is the hook that calls `fn(*args)`. `stridewise.trace` passes a hook that
    also records what `fn` does with real torch tensors.
    """
    arrays = {
        n: stored_array(value)
        for n, value in enumerate(inputs)
        if hasattr(value, "dtype") and not isinstance(value, Tensor)
    }
    memory = InputMemory(arrays.values())
    names = dict(enumerate(parameter_names(fn)))
    log = StepLog()
    arguments = list(inputs)
    own_tensors: dict[int, Strided] = {}  # by the id of the input, which may be passed twice
    for number, value in enumerate(inputs):
        if _is_passed_through(value):
            continue
        if number in arrays:
            given = memory.place(arrays[number], negated=is_negated(value))
        else:
            given = as_oracle_tensor(value)._value
        arguments[number] = Tensor(own_tensors.setdefault(id(value), replace(given)))
        log.add_input(arguments[number], names.get(number, f"x{number}"))
    token = active_log.set(log)
    try:
        case = log.case(list(_outputs(call(fn, arguments, log, memory))))
    finally:
        active_log.reset(token)
        log.undo_writes()
    memory.require_one_sign(log.written)
    validate(case)
    return case
