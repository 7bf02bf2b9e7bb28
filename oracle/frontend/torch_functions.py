"""Runs calls such as `torch.relu(t)` and `F.unfold(t, 2)` on oracle tensors, without importing torch."""

import inspect
import re
from typing import Any

import numpy as np

from stridewise.case.arguments import Role, flattened
from stridewise.case.operations import LOWEST, OPERATIONS, Trait
from stridewise.oracle.arrays import FUNCTIONS
from stridewise.oracle.errors import UndefinedBehavior, UnsupportedOperation
from stridewise.oracle.frontend.calling import CallRule, bind, plain, require_list, scope_error
from stridewise.oracle.frontend.spellings import CREATIONS, SPELLINGS, as_oracle_tensor
from stridewise.oracle.frontend.step_log import active_log
from stridewise.oracle.frontend.tensors import Tensor, apply, apply_as_called
from stridewise.oracle.ops.writes import WriteRule
from stridewise.oracle.strided.geometry import ShapeRule
from stridewise.oracle.strided.storage import Strided

# The names of the methods and functions that change their first argument.
WRITES = re.compile(r"\w*[a-z0-9]_|__set(item)?__|__i(add|sub|mul|\w*div|mod|pow|and|x?or|[lr]shift)__")


def _spatial_rank(op: str, arguments: dict[str, Any]) -> int:
    if OPERATIONS[op].has(Trait.CONVOLUTION):
        weight, kernel_layout = arguments["weight"], arguments.get("kernel_layout")
        axes = sum(map(str.isupper, kernel_layout)) if kernel_layout else getattr(weight, "ndim", 0)
        return min(max(axes - 2, 1), 3)
    for name in ("output_size", "kernel_size"):
        if isinstance(arguments.get(name), list | tuple):
            return len(arguments[name])
    return 2


def apply_function(op: str, arguments: dict[str, Any], rank: int | None = None) -> Any:
    """Run an unfold, fold, convolution or pool, after expanding sizes such as `stride=2` to tuples.

    The tuples have one entry per spatial axis, because backends read the number of axes from their length.
    """
    operation = OPERATIONS[op]
    for name in operation.arguments_with(Role.DATA):
        if isinstance(arguments.get(name), list | tuple):
            arguments[name] = np.asarray(arguments[name])
    for name in LOWEST:
        if isinstance(arguments.get(name), np.ndarray):
            arguments[name] = arguments[name].tolist()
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
    return apply(op, **arguments)


def _named_padding(padding: str, arguments: dict[str, Any], rank: int) -> Any:
    """Return the amounts of padding that "valid" or "same" stands for in a convolution."""
    strided = np.any(np.asarray(arguments.get("stride", 1)) != 1)
    CallRule.ARGUMENT_TYPE.require(padding == "valid" or (padding == "same" and not strided), padding=padding)
    dilation = np.broadcast_to(arguments.get("dilation", 1), rank).tolist()
    totals = [d * (k - 1) for d, k in zip(dilation, arguments["weight"].shape[2:], strict=True)]
    if padding == "valid":
        return 0
    return tuple((n // 2, n - n // 2) if n % 2 else n // 2 for n in totals)


def _call_array_function(op: str, rank: int, args: Any, kwargs: dict[str, Any]) -> Any:
    # This argument of PyTorch's max pools is outside the oracle's scope, but harmless at its default.
    kwargs = {key: value for key, value in kwargs.items() if (key, value) != ("return_indices", False)}
    try:
        arguments = dict(inspect.signature(FUNCTIONS[op]).bind(*args, **kwargs).arguments)
    except TypeError as error:
        raise UnsupportedOperation(f"this call of {op} is outside the oracle's scope: {error}") from None
    lengths = [len(arguments[name]) for name in LOWEST if isinstance(arguments.get(name), list | tuple)]
    allowed = {0, 1, rank} if OPERATIONS[op].has(Trait.CONVOLUTION, Trait.POOL) else {rank}
    ShapeRule.RANK.require(set(lengths) <= allowed, lengths=lengths)
    sizes = arguments.get("output_size")
    if isinstance(sizes, list | tuple) and None in sizes:  # None keeps the extent of the input
        pairs = zip(sizes, arguments["input"].shape[-rank:], strict=True)
        arguments["output_size"] = [extent if size is None else size for size, extent in pairs]
    if "weight" in arguments:
        ShapeRule.RANK.require(arguments["weight"].ndim == rank + 2, weight=tuple(arguments["weight"].shape))
    if op == "conv" and isinstance(arguments.get("padding"), str):
        arguments["padding"] = _named_padding(arguments["padding"], arguments, rank)
    return apply_function(op, arguments, rank)


def _for_each(name: str, tensors: Any, *args: Any, **kwargs: Any) -> list[Any]:
    """Run a call such as `torch._foreach_add_`: as one step if the oracle can, else as one per tensor."""
    require_list(tensors)
    lists = [operand for operand in args if isinstance(operand, list | tuple)]
    lengths = [len(tensors), *map(len, lists)]
    WriteRule.LIST_LENGTHS.require(len(set(lengths)) == 1, lengths=lengths)
    has_number_list = any(isinstance(item, int | float) for operand in lists for item in operand)
    has_lone_tensor = any(isinstance(plain(operand), Strided) for operand in args)
    if f"foreach_{name}" in OPERATIONS and not (has_number_list or has_lone_tensor):
        apply_as_called(f"foreach_{name}", tensors, *args, **kwargs)
        return list(tensors)
    columns = [arg if isinstance(arg, list | tuple) else [arg] * len(tensors) for arg in (tensors, *args)]
    return [call_torch_function(name, row, kwargs) for row in zip(*columns, strict=True)]


def _resize_out(out: Any, result: Any) -> Any:
    """Make the tensor `out` share `result`'s data. Raise unless `out` is empty and has `result`'s dtype."""
    if out._value.storage.data.size or out.dtype != result.dtype:
        raise UndefinedBehavior(f"out has the shape {out.shape}, and would be resized to {result.shape}")
    if log := active_log.get():
        log.rebind(out, result)
    out._value = result._value
    return out


def _call_with_out(name: str, out: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if not hasattr(out, "_value"):
        raise UnsupportedOperation(f"{name} would write into a torch tensor; make it with oracle.tensor")
    if name in CREATIONS:
        kwargs = {"dtype": out.dtype, **kwargs}
    has_own_step = f"{name}_out" in OPERATIONS
    if not has_own_step or not out.numel():
        result = call_torch_function(name, args, kwargs)
        if result.shape != out.shape:
            if any(operand is out for operand in flattened(args)):
                raise UndefinedBehavior(f"out is an operand too, and would be resized to {result.shape}")
            return _resize_out(out, result)
    if not has_own_step:
        if result.dtype != out.dtype:
            raise scope_error(f"{name} with an out= of another dtype")
        return out.copy_(result)
    arguments = bind(name, args, kwargs)
    return apply(f"{name}_out", input=out, first=arguments.pop("input"), **arguments)


def call_torch_function(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run the function of torch or torch.nn.functional that has this name."""
    kwargs = dict(kwargs)
    if (out := kwargs.pop("out", None)) is not None:
        return _call_with_out(name, out, args, kwargs)
    op, rank = name, 2  # F.unfold and F.fold are 2-D
    if ranked := re.fullmatch(r"(\w+)([123])d", name):
        op, rank = ranked[1], int(ranked[2])
    if op in FUNCTIONS:
        return _call_array_function(op, rank, args, kwargs)
    if name in SPELLINGS:
        return SPELLINGS[name](*args, **kwargs)
    if name in OPERATIONS and OPERATIONS[name].has(Trait.NO_METHOD):
        return apply_as_called(name, *args, **kwargs)
    if name.startswith("_foreach_"):
        return _for_each(name.removeprefix("_foreach_"), *args, **kwargs)
    if not args and "input" in kwargs:
        args = (kwargs.pop("input"),)
    if not args or not hasattr(Tensor, name):
        raise scope_error(f"torch.{name}")
    first, *rest = args
    if not isinstance(first, Tensor) and WRITES.fullmatch(name):
        raise UnsupportedOperation(f"{name} would write into a torch tensor; make it with oracle.tensor")
    return getattr(as_oracle_tensor(first), name)(*rest, **kwargs)


def _on_torch_call(cls: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    return call_torch_function(function.__name__, args, kwargs or {})


# Torch calls this method for any function that is given an oracle tensor.
Tensor.__torch_function__ = classmethod(_on_torch_call)  # type: ignore[attr-defined]
