"""The array functions as the package exports them: given a Tensor, they are steps of a program."""

import functools
import inspect
from typing import Any, Protocol, overload

from numpy.typing import ArrayLike

from stridewise.case.dtypes import Array
from stridewise.oracle.arrays import array_rules
from stridewise.oracle.frontend.calling import apply, apply_function
from stridewise.oracle.frontend.recording import captured
from stridewise.oracle.frontend.tensors import Tensor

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


def zeros_like(input: Tensor) -> Tensor:
    """Zeros with the shape, dtype and stride order of `input`."""
    result: Tensor = apply(Tensor, "zeros_like", input=input)
    return result
