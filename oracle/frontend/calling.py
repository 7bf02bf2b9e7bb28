"""From the arguments of a tensor method to one step of the model, which is recorded during a trace."""

import operator
from typing import Any

import numpy as np

from stridewise.case import Ref
from stridewise.case.operations import OPERATIONS
from stridewise.case.printing import python_numbers
from stridewise.oracle.errors import UnsupportedOperation
from stridewise.oracle.frontend.foreign import as_array, modelled_dtype
from stridewise.oracle.frontend.recording import Handle, Recorder, active_recorder
from stridewise.oracle.strided.dispatch import dispatch
from stridewise.oracle.strided.promotion import convert
from stridewise.oracle.strided.rules import (
    ViewRule,
)
from stridewise.oracle.strided.storage import Strided


def copy_of(data: Any, dtype: Any = None) -> Strided:
    """As in PyTorch, Python floats become float32."""
    values = as_array(data)
    from_python_floats = values.dtype == np.float64 and not hasattr(data, "dtype")
    name = modelled_dtype(dtype if dtype is not None else "float32" if from_python_floats else values.dtype)
    return Strided.holding(convert(values, name))


def plain(value: Any) -> Any:
    """An argument as the model takes it."""
    if isinstance(value, Handle):
        return value._value
    if isinstance(value, list | tuple | range):
        return tuple(map(plain, value))
    if isinstance(value, slice):
        parts = (value.start, value.stop, value.step)
        return slice(*(operator.index(part) if hasattr(part, "__index__") else part for part in parts))
    if isinstance(value, np.generic):
        return python_numbers(np.asarray(value))
    return copy_of(value) if hasattr(value, "__array__") else value


def argument(name: str, value: Any) -> Any:
    if name == "memory_format":
        return str(value).removeprefix("torch.")
    return modelled_dtype(value) if name == "dtype" and value is not None else plain(value)


def _anonymous(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_anonymous, value))
    return Ref("tensor") if isinstance(value, Strided) else value


def _holds_a_tensor(value: Any) -> bool:
    return any(map(_holds_a_tensor, value)) if isinstance(value, tuple) else isinstance(value, Strided)


def _require_modelled(op: str, name: str, value: Any) -> None:
    operation = OPERATIONS[op]
    if name not in operation.signature:
        raise UnsupportedOperation(f"the argument {name} of {op} is outside the model")
    if operation.signature[name].accepts(_anonymous(value)):
        return
    if _holds_a_tensor(value):  # PyTorch takes one for most numbers, so this is no invalid call
        raise UnsupportedOperation(f"{op} with a tensor as its {name} is outside the model")
    raise ViewRule.ARGUMENT_TYPE.error(op=op, **{name: repr(value)})


def _referred(recorder: Recorder, given: Any, value: Any) -> Any:
    if isinstance(value, Strided):
        return recorder.refer(given if isinstance(given, Handle) else Handle(value))
    if isinstance(value, tuple):
        return tuple(_referred(recorder, *pair) for pair in zip(given, value, strict=True))
    return value


def run_step(op: str, given: dict[str, Any], handle: type[Handle]) -> tuple[Any, ...]:
    """The results, each in a `handle`."""
    arguments = {name: argument(name, value) for name, value in given.items()}
    for name, value in arguments.items():
        _require_modelled(op, name, value)
    recorder = active_recorder.get()
    named = {name: _referred(recorder, given[name], v) for name, v in arguments.items()} if recorder else {}
    results = dispatch(op, {**OPERATIONS[op].defaults, **arguments})
    if not recorder:
        return tuple(given["input"] if r is arguments["input"] else handle(r) for r in results)
    # What contiguous() hands back unchanged still gets a name of its own, as it does in a frontend's graph.
    handles = tuple(map(handle, results))
    recorder.add_step(op, named, handles)
    return handles
