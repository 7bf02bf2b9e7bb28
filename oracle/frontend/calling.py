"""Converts the arguments of a PyTorch-style call into those that the oracle's operations take."""

import operator
from collections.abc import Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from stridewise.case import Ref
from stridewise.case.arguments import AXES, SIZES, refs_in, replaced
from stridewise.case.operations import OPERATIONS, Trait
from stridewise.case.printing import python_numbers
from stridewise.oracle.arrays.foreign import as_array, modelled_dtype
from stridewise.oracle.errors import Rule, UnsupportedOperation
from stridewise.oracle.frontend.step_log import Handle, StepLog, active_log
from stridewise.oracle.ops.joins import JoinRule
from stridewise.oracle.strided.promotion import convert
from stridewise.oracle.strided.storage import Strided

# The values at which these keywords of PyTorch's make no difference to the oracle.
_HARMLESS = {
    "device": ("None", "cpu"),
    "layout": ("None", "torch.strided"),
    "non_blocking": ("False", "True"),
    "pin_memory": ("None", "False"),
    "requires_grad": ("False", "True"),
    "sparse_grad": ("False", "True"),
}


class CallRule(Rule):
    ARGUMENT_TYPE = "VIEW-14", "each argument of a tensor method has a type that the method takes"


def scope_error(what: str) -> UnsupportedOperation:
    """Return the error for something that is valid in PyTorch, but that the oracle lacks."""
    return UnsupportedOperation(f"{what} is outside the oracle's scope; docs/tensor.md lists what is inside")


def modelled_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return a call's keyword arguments without those that the oracle ignores, such as `device="cpu"`."""
    ignored = [name for name in _HARMLESS if name in options and str(options[name]) in _HARMLESS[name]]
    return {name: value for name, value in options.items() if name not in ignored}


def loose_sizes(sizes: Sequence[Any]) -> Any:
    """Return the sizes of a call, whether it is written `x.view(2, 3)` or `x.view((2, 3))`."""
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], list | tuple) else sizes


def first_parameter(op: str) -> str:
    """Return the name of the first parameter of PyTorch's `op`: "tensors" if it is a list, else "input"."""
    return "tensors" if OPERATIONS[op].has(Trait.JOINS, Trait.FOR_EACH) else "input"


def parameters_of(op: str, first: str) -> list[Parameter]:
    """Return an `inspect.Parameter` for each parameter of the operation `op`. The first is named `first`."""
    operation = OPERATIONS[op]
    names = [first, *(name for name in operation.signature if name not in ("input", "others"))]
    defaults = operation.defaults
    return [
        Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=defaults.get(name, Parameter.empty))
        for name in names
    ]


def require_list(tensors: Any) -> None:
    CallRule.ARGUMENT_TYPE.require(isinstance(tensors, list | tuple), tensors=type(tensors).__name__)
    JoinRule.A_TENSOR.require(tensors, tensors=tensors)


def bind(op: str, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of a PyTorch-style call of `op` in a dict by name, or raise TypeError."""
    operation = OPERATIONS[op]
    first = first_parameter(op)
    if not args and first not in kwargs:
        raise TypeError(f"the argument {first} is missing")
    input, *args = args or [kwargs.pop(first)]
    if first == "tensors":
        require_list(input)
        input, args = input[0], [input[1:], *args]
    _, *parameters = operation.signature
    kwargs = modelled_options(kwargs)
    if len(parameters) == 1 and not kwargs:
        takes_a_list = operation.signature[parameters[0]] in (SIZES, AXES)
        if takes_a_list or (len(args) > 1 and op in ("squeeze", "squeeze_")):
            args = [loose_sizes(args)]
    renamed = {operation.own_name(name): value for name, value in kwargs.items()}
    given = {**dict(zip(parameters, args, strict=False)), **renamed}
    has_surplus = len(given) < len(args) + len(kwargs)
    if has_surplus or any(name not in given for name in operation.required[1:]):
        raise TypeError(f"{op}() takes ({', '.join(parameters)})")
    return {"input": input, **given}


def copy_of(data: Any, dtype: Any = None) -> Strided:
    """Make a contiguous tensor from any array-like data. As in PyTorch, Python floats become float32."""
    values = as_array(data)
    if dtype is None:
        from_python_floats = values.dtype == np.float64 and not hasattr(data, "dtype")
        dtype = "float32" if from_python_floats else values.dtype
    return Strided.holding(convert(values, modelled_dtype(dtype)))


def _slice_bound(bound: Any) -> Any:
    if isinstance(bound, Handle):
        if active_log.get():
            raise scope_error("a slice with a traced tensor as a bound")
        return python_numbers(bound._value.array)
    return operator.index(bound) if hasattr(bound, "__index__") else bound


def plain(value: Any) -> Any:
    """Convert tensors and arrays to `Strided` views, lists to tuples, and NumPy scalars to Python numbers."""
    if isinstance(value, Handle):
        return value._value
    if isinstance(value, list | tuple | range):
        return tuple(map(plain, value))
    if isinstance(value, slice):
        return slice(*map(_slice_bound, (value.start, value.stop, value.step)))
    if isinstance(value, np.generic):
        return python_numbers(np.asarray(value))
    return copy_of(value) if hasattr(value, "__array__") else value


def argument(name: str, value: Any) -> Any:
    """Convert a user's argument to the form that operations take: `torch.int32` becomes "int32", say."""
    if name == "memory_format":
        return str(value).removeprefix("torch.")
    return modelled_dtype(value) if name == "dtype" and value is not None else plain(value)


def require_modelled(op: str, name: str, value: Any) -> None:
    """Raise unless the oracle's version of the operation `op` supports the keyword argument `name=value`."""
    operation = OPERATIONS[op]
    if name not in operation.signature:
        raise scope_error(f"the argument {name} of {op}")
    with_refs = replaced(value, Strided, lambda tensor: Ref("tensor"))
    if operation.signature[name].accepts(with_refs):
        return
    if any(refs_in(with_refs)):  # PyTorch takes a tensor in place of most numbers, so the call is valid
        raise scope_error(f"{op} with a tensor as its {name}")
    raise CallRule.ARGUMENT_TYPE.error(op=op, **{name: repr(value)})


def referred(log: StepLog, given: Any, value: Any) -> Any:
    """Return the argument `value` with names in place of its tensors. `given` is what the user passed."""
    if isinstance(value, Strided):
        return log.refer(given if isinstance(given, Handle) else Handle(value))
    if isinstance(value, tuple):
        return tuple(referred(log, *pair) for pair in zip(given, value, strict=True))
    return value
