"""Builds the functions that `stridewise.oracle` exports, such as `unfold` and `roll`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from stridewise.case.operations import OPERATIONS, Trait
from stridewise.oracle import arrays
from stridewise.oracle.frontend.calling import first_parameter, parameters_of
from stridewise.oracle.frontend.spellings import CREATIONS, SPELLINGS
from stridewise.oracle.frontend.step_log import captured
from stridewise.oracle.frontend.tensors import Tensor
from stridewise.oracle.frontend.torch_functions import apply_function, call_torch_function

_LAYOUTS = ("layout", "kernel_layout")


def _on_tensors_too(op: str) -> Callable[..., Any]:
    function = arrays.FUNCTIONS[op]
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = captured((args, kwargs))
        layouts: dict[str, Any] = {name: kwargs.pop(name) for name in _LAYOUTS if name in kwargs}
        on_tensors = any(isinstance(value, Tensor) for value in (*args, *kwargs.values()))
        if not on_tensors and not layouts:
            return function(*args, **kwargs)
        result = apply_function(op, {**signature.bind(*args, **kwargs).arguments, **layouts})
        return result if on_tensors else result.numpy()

    return call


FUNCTIONS = {op: _on_tensors_too(op) for op in arrays.FUNCTIONS}


def _signature(name: str) -> inspect.Signature:
    """Return the Python signature of the oracle's version of the PyTorch function called `name`."""
    operation = next((each for each in OPERATIONS.values() if each.torch_name == name), None)
    if operation is None or name in CREATIONS or name in ("where", "relu", "dropout"):
        parameters = list(inspect.signature(SPELLINGS[name]).parameters.values())
    elif not operation.has(Trait.NO_METHOD):
        own, *rest = inspect.signature(getattr(Tensor, name)).parameters.values()
        parameters = [own.replace(name="input"), *rest]
    else:
        parameters = parameters_of(operation.name, first_parameter(operation.name))
    parameters.append(inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None))
    return inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))


def _as_in_torch(name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return call_torch_function(name, *captured((args, kwargs)))

    meaning = f"{OPERATIONS[name].meaning} " if name in OPERATIONS else ""
    call.__name__, call.__doc__ = name, f"{meaning}It is PyTorch's `{name}`, and gives an oracle tensor."
    call.__signature__ = _signature(name)  # type: ignore[attr-defined]
    return call


_ONLY_METHODS = {"contiguous", "expand", "new_full", "repeat", "to", "view", "__getitem__", "__rsub__"}
_NAMES = {op.torch_name for op in OPERATIONS.values() if op.has(Trait.NO_METHOD) or not op.in_place}
TORCH_FUNCTIONS = {
    name: _as_in_torch(name) for name in sorted({*_NAMES, *CREATIONS} - {*FUNCTIONS, *_ONLY_METHODS})
}
