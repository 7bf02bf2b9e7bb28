"""Turns the arguments of a PyTorch-style call into one operation, runs it, and logs it during a trace."""

import operator
from collections.abc import Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from stridewise.case import Ref
from stridewise.case.arguments import AXES, SIZES, Role, refs_in, replaced
from stridewise.case.operations import LOWEST, OPERATIONS, Trait
from stridewise.case.printing import python_numbers
from stridewise.oracle.arrays.foreign import as_array, modelled_dtype
from stridewise.oracle.errors import Rule, UnsupportedOperation
from stridewise.oracle.frontend.step_log import Handle, StepLog, active_log, captured
from stridewise.oracle.ops.dispatch import dispatch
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


def modelled_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return a call's keyword arguments without those that the oracle ignores, such as `device="cpu"`."""
    return {k: value for k, value in options.items() if k not in _HARMLESS or str(value) not in _HARMLESS[k]}


def as_operands(tensors: Any) -> tuple[Any, Any]:
    """Split a list of tensors into the first and the rest, which a step calls `input` and `others`."""
    CallRule.ARGUMENT_TYPE.require(isinstance(tensors, list | tuple), tensors=type(tensors).__name__)
    JoinRule.A_TENSOR.require(tensors, tensors=tensors)
    return tensors[0], tensors[1:]


def split_first(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Sequence[Any]]:
    """Return a call's first argument and its remaining `args`. Without `args`, pop `name` from `kwargs`."""
    if not args and name not in kwargs:
        raise TypeError(f"the argument {name} is missing")
    return (args[0], args[1:]) if args else (kwargs.pop(name), ())


def loose_sizes(sizes: Sequence[Any]) -> Any:
    """Return the sizes of a call, whether it is written `x.view(2, 3)` or `x.view((2, 3))`."""
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], list | tuple) else sizes


def parameters_of(op: str, first: str) -> list[Parameter]:
    """Return an operation's `inspect.Parameter`s, with one named `first` in place of `input` and `others`."""
    operation = OPERATIONS[op]
    names = [first, *(name for name in operation.signature if name not in ("input", "others"))]
    defaults = operation.defaults
    return [
        Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=defaults.get(name, Parameter.empty))
        for name in names
    ]


def bind(op: str, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Map the arguments of `tensor.op(*args, **kwargs)` to `op`'s parameter names, or raise TypeError."""
    operation = OPERATIONS[op]
    _, *parameters = operation.signature
    kwargs = modelled_options(kwargs)
    if len(parameters) == 1 and not kwargs:
        takes_a_list = operation.signature[parameters[0]] in (SIZES, AXES)
        if takes_a_list or (len(args) > 1 and op in ("squeeze", "squeeze_")):
            args = (loose_sizes(args),)
    renamed = {operation.own_name(name): value for name, value in kwargs.items()}
    given = {**dict(zip(parameters, args, strict=False)), **renamed}
    if len(given) != len(args) + len(kwargs) or not set(operation.required[1:]) <= set(given):
        raise TypeError(f"{op}() takes ({', '.join(parameters)})")
    return given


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
            raise UnsupportedOperation(
                "a slice with a traced tensor as a bound is outside the oracle's scope"
            )
        return python_numbers(bound._value.array)
    return operator.index(bound) if hasattr(bound, "__index__") else bound


def plain(value: Any) -> Any:
    """Convert an argument to what the operations take: Strided tensors, tuples and Python numbers."""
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
    if name == "memory_format":
        return str(value).removeprefix("torch.")
    return modelled_dtype(value) if name == "dtype" and value is not None else plain(value)


def _require_modelled(op: str, name: str, value: Any) -> None:
    operation = OPERATIONS[op]
    if name not in operation.signature:
        raise UnsupportedOperation(f"the argument {name} of {op} is outside the oracle's scope")
    with_refs = replaced(value, Strided, lambda tensor: Ref("tensor"))
    if operation.signature[name].accepts(with_refs):
        return
    if any(refs_in(with_refs)):  # PyTorch takes one for most numbers, so this is no invalid call
        raise UnsupportedOperation(f"{op} with a tensor as its {name} is outside the oracle's scope")
    raise CallRule.ARGUMENT_TYPE.error(op=op, **{name: repr(value)})


def _referred(log: StepLog, given: Any, value: Any) -> Any:
    """Replace each tensor in an argument by a Ref to the name that it has in the trace."""
    if isinstance(value, Strided):
        return log.refer(given if isinstance(given, Handle) else Handle(value))
    if isinstance(value, tuple):
        return tuple(_referred(log, *pair) for pair in zip(given, value, strict=True))
    return value


def apply(cls: type[Handle], op: str, /, **given: Any) -> Any:
    """Run one operation, and record it if a function is being traced. Its results are of the class `cls`."""
    operation, given = OPERATIONS[op], captured(given)
    arguments = {name: argument(name, value) for name, value in given.items()}
    for name, value in arguments.items():
        _require_modelled(op, name, value)
    log = active_log.get()
    named = {name: _referred(log, given[name], v) for name, v in arguments.items()} if log else {}
    results = dispatch(op, {**operation.defaults, **arguments})
    if log:
        # What contiguous() hands back unchanged gets a name of its own, as it does in a frontend's graph.
        handles = tuple(map(cls, results))
        log.add_step(op, named, handles)
    else:
        handles = tuple(given["input"] if result is arguments["input"] else cls(result) for result in results)
    if operation.in_place:
        return given["input"]
    return handles if operation.has(Trait.SEVERAL_RESULTS) else handles[0]


def apply_as_called(op: str, cls: type[Handle], *args: Any, **kwargs: Any) -> Any:
    """Run `op` on arguments given as to PyTorch's function, where the first may be a list of tensors."""
    takes_a_list = OPERATIONS[op].has(Trait.JOINS, Trait.FOR_EACH)
    input, rest = split_first("tensors" if takes_a_list else "input", args, kwargs)
    if takes_a_list:
        input, others = as_operands(input)
        rest = (others, *rest)
    return apply(cls, op, input=input, **bind(op, rest, kwargs))


def new_tensor(cls: type[Handle], data: Any, dtype: Any = None) -> Any:
    made = cls(copy_of(data, dtype))
    # In a trace its data become an input, which a write to this fresh tensor must not reach.
    return apply(cls, "clone", input=made) if active_log.get() else made


def _spatial_rank(op: str, arguments: dict[str, Any]) -> int:
    if OPERATIONS[op].has(Trait.CONVOLUTION):
        weight, kernel_layout = arguments["weight"], arguments.get("kernel_layout")
        axes = sum(map(str.isupper, kernel_layout)) if kernel_layout else getattr(weight, "ndim", 0)
        return min(max(axes - 2, 1), 3)
    sized = (arguments.get(name) for name in ("output_size", "kernel_size"))
    return next((len(value) for value in sized if isinstance(value, list | tuple)), 2)


def apply_function(cls: type[Handle], op: str, arguments: dict[str, Any], rank: int | None = None) -> Any:
    """Run an unfold, fold, convolution or pool, after expanding sizes such as `stride=2` to tuples.

    The tuples have one entry per spatial axis, because backends read the number of axes from their length.
    """
    operation = OPERATIONS[op]
    for name in operation.arguments_with(Role.DATA):
        if isinstance(arguments.get(name), list | tuple):
            arguments[name] = np.asarray(arguments[name])
    arguments |= {k: v.tolist() for k, v in arguments.items() if k in LOWEST and isinstance(v, np.ndarray)}
    rank = rank or _spatial_rank(op, arguments)
    if operation.has(Trait.CONVOLUTION):
        arguments.setdefault("stride", 1)
    for name in operation.arguments_with(Role.PER_AXIS):
        value = arguments.get(name)
        if value is not None and not isinstance(value, list | tuple):
            arguments[name] = (value,) * rank
        elif value and len(value) == 1 and operation.has(Trait.CONVOLUTION, Trait.POOL):
            arguments[name] = tuple(value) * rank  # PyTorch's unfold and fold do not repeat a single entry
            if rank > 1 and (log := active_log.get()):
                log.lists_of_one.add(name)
    return apply(cls, op, **arguments)
