"""The functions that the package exports. Given a Tensor, even array functions are steps of a program."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Protocol, overload

from numpy.typing import ArrayLike

from stridewise.case.dtypes import Array
from stridewise.case.operations import OPERATIONS, Trait
from stridewise.oracle.arrays import array_rules
from stridewise.oracle.frontend.calling import apply_function
from stridewise.oracle.frontend.creating import CREATIONS
from stridewise.oracle.frontend.step_log import captured
from stridewise.oracle.frontend.tensors import Tensor
from stridewise.oracle.frontend.torch_functions import call_torch_function

_LAYOUTS = ("layout", "kernel_layout")


class ArrayFunction(Protocol):
    @overload
    def __call__(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor: ...
    @overload
    def __call__(self, input: ArrayLike, *args: Any, **kwargs: Any) -> Array: ...


def _on_tensors_too(op: str) -> ArrayFunction:
    function = array_rules.FUNCTIONS[op]
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = captured((args, kwargs))
        layouts: dict[str, Any] = {name: kwargs.pop(name) for name in _LAYOUTS if name in kwargs}
        on_tensors = any(isinstance(value, Tensor) for value in (*args, *kwargs.values()))
        if not on_tensors and not layouts:
            return function(*args, **kwargs)
        result = apply_function(Tensor, op, {**signature.bind(*args, **kwargs).arguments, **layouts})
        return result if on_tensors else result.numpy()

    return call


FUNCTIONS = {op: _on_tensors_too(op) for op in array_rules.FUNCTIONS}


def _as_in_torch(name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return call_torch_function(Tensor, name, *captured((args, kwargs)))

    call.__name__ = name
    meaning = f"{OPERATIONS[name].meaning} " if name in OPERATIONS else ""
    call.__doc__ = f"{meaning}It is PyTorch's `{name}`, and gives an oracle tensor."
    return call


_ONLY_METHODS = {"contiguous", "expand", "new_full", "repeat", "to", "view", "__getitem__", "__rsub__"}
_NAMES = {op.torch_name for op in OPERATIONS.values() if op.has(Trait.NO_METHOD) or not op.in_place}
TORCH_FUNCTIONS = {
    name: _as_in_torch(name) for name in sorted({*_NAMES, *CREATIONS} - {*FUNCTIONS, *_ONLY_METHODS})
}
