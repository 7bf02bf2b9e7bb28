"""Runs calls such as `torch.relu(t)` and `F.unfold(t, 2)` on oracle tensors, without importing torch."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.case.operations import LOWEST, OPERATIONS, Trait
from stridewise.oracle.arrays.array_rules import FUNCTIONS
from stridewise.oracle.errors import UndefinedBehavior, UnsupportedOperation
from stridewise.oracle.frontend.calling import (
    CallRule,
    apply,
    apply_as_called,
    apply_function,
    as_operands,
    bind,
    plain,
    split_first,
)
from stridewise.oracle.frontend.creating import CREATIONS, full
from stridewise.oracle.frontend.shorthand_functions import SHORTHAND_FUNCTIONS, as_oracle_tensor
from stridewise.oracle.frontend.step_log import Handle, active_log
from stridewise.oracle.ops.writes import WriteRule
from stridewise.oracle.strided.geometry import ShapeRule
from stridewise.oracle.strided.promotion import result_dtype
from stridewise.oracle.strided.storage import Strided

# The names of the methods and functions that change their first argument.
WRITES = re.compile(r"\w*[a-z0-9]_|__set(item)?__|__i(add|sub|mul|\w*div|mod|pow|and|x?or|[lr]shift)__")


def _named_padding(padding: str, arguments: dict[str, Any], rank: int) -> Any:
    """Return the amounts of padding that "valid" or "same" stands for in a convolution."""
    strided = np.any(np.asarray(arguments.get("stride", 1)) != 1)
    CallRule.ARGUMENT_TYPE.require(padding == "valid" or (padding == "same" and not strided), padding=padding)
    dilation = np.broadcast_to(arguments.get("dilation", 1), rank).tolist()
    totals = [d * (k - 1) for d, k in zip(dilation, arguments["weight"].shape[2:], strict=True)]
    return 0 if padding == "valid" else tuple((n // 2, n - n // 2) if n % 2 else n // 2 for n in totals)


def _call_array_function(cls: type[Handle], op: str, rank: int, args: Any, kwargs: dict[str, Any]) -> Any:
    # This argument of PyTorch's max pools is outside the oracle's scope, but harmless at its default.
    kwargs = {key: value for key, value in kwargs.items() if (key, value) != ("return_indices", False)}
    try:
        arguments = dict(inspect.signature(FUNCTIONS[op]).bind(*args, **kwargs).arguments)
    except TypeError as error:
        raise UnsupportedOperation(f"this call of {op} is outside the oracle's scope: {error}") from None
    lengths = [len(value) for name in LOWEST if isinstance(value := arguments.get(name), list | tuple)]
    allowed = {0, 1, rank} if OPERATIONS[op].has(Trait.CONVOLUTION, Trait.POOL) else {rank}
    ShapeRule.RANK.require(set(lengths) <= allowed, lengths=lengths)
    if isinstance(sizes := arguments.get("output_size"), list | tuple) and None in sizes:  # keeps an extent
        extents = arguments["input"].shape[-rank:]
        arguments["output_size"] = [
            n if size is None else size for size, n in zip(sizes, extents, strict=True)
        ]
    if "weight" in arguments:
        ShapeRule.RANK.require(arguments["weight"].ndim == rank + 2, weight=tuple(arguments["weight"].shape))
    if op == "conv" and isinstance(padding := arguments.get("padding"), str):
        arguments["padding"] = _named_padding(padding, arguments, rank)
    return apply_function(cls, op, arguments, rank)


def _for_each(name: str, cls: type[Handle], tensors: Any, *args: Any, **kwargs: Any) -> list[Any]:
    """Run `torch._foreach_<name>` as one step if the oracle has such an operation, else tensor by tensor."""
    as_operands(tensors)
    lists = [operand for operand in args if isinstance(operand, list | tuple)]
    lengths = [len(tensors), *map(len, lists)]
    WriteRule.LIST_LENGTHS.require(len(set(lengths)) == 1, lengths=lengths)
    has_number_list = any(isinstance(item, int | float) for operand in lists for item in operand)
    has_lone_tensor = any(isinstance(plain(operand), Strided) for operand in args)
    if f"foreach_{name}" in OPERATIONS and not (has_number_list or has_lone_tensor):
        apply_as_called(f"foreach_{name}", cls, tensors, *args, **kwargs)
        return list(tensors)
    columns = [arg if isinstance(arg, list | tuple) else [arg] * len(tensors) for arg in (tensors, *args)]
    return [call_torch_function(cls, name, row, kwargs) for row in zip(*columns, strict=True)]


def _where(cls: type[Handle], condition: Any, input: Any = None, other: Any = None, self: Any = None) -> Any:
    input = self if input is None else input  # PyTorch calls this argument `self` if it is a number
    if input is None or other is None:
        raise UnsupportedOperation("where without values is outside the oracle's scope")
    if isinstance(input, int | float):
        input = full(cls, (), input, result_dtype(input, plain(other)))
    return apply(cls, "where", input=input, condition=condition, other=other)


def _relu(cls: type[Handle], input: Any, inplace: bool = False) -> Any:
    return apply(cls, "relu_" if inplace else "relu", input=input)


def _dropout(cls: type[Handle], input: Any, p: float = 0.5, training: bool = True, **options: bool) -> Any:
    """Run either F.dropout, whose flag is called `training`, or torch.dropout, which calls it `train`."""
    return apply(cls, "dropout", input=input, p=p, training=options.get("train", training))


# The functions that are no methods of a tensor, or that take other arguments. Each takes the class first.
SPELLINGS: dict[str, Callable[..., Any]] = {
    **CREATIONS,
    **SHORTHAND_FUNCTIONS,
    "where": _where,
    "relu": _relu,
    "dropout": _dropout,
}


def _resize_out(out: Any, result: Any) -> Any:
    """Resize an `out=` tensor to hold `result`, which is defined only for an empty one of equal dtype."""
    if out._value.storage.data.size or out.dtype != result.dtype:
        raise UndefinedBehavior(f"out has the shape {out.shape}, and would be resized to {result.shape}")
    if log := active_log.get():
        log.rebind(out, result)
    out._value = result._value
    return out


def _call_with_out(cls: type[Handle], name: str, out: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if not hasattr(out, "_value"):
        raise UnsupportedOperation(f"{name} would write into a torch tensor; make it with oracle.tensor")
    if name in CREATIONS:
        kwargs = {"dtype": out.dtype, **kwargs}
    has_own_step = f"{name}_out" in OPERATIONS
    if not has_own_step or not out.numel():
        result = call_torch_function(cls, name, args, kwargs)
        if result.shape != out.shape:
            listed = (item for arg in args for item in (arg if isinstance(arg, list | tuple) else [arg]))
            if any(operand is out for operand in listed):
                raise UndefinedBehavior(f"out is an operand too, and would be resized to {result.shape}")
            return _resize_out(out, result)
    if not has_own_step:
        if result.dtype != out.dtype:
            raise UnsupportedOperation(f"{name} with an out= of another dtype is outside the oracle's scope")
        return out.copy_(result)
    joins = OPERATIONS[name].has(Trait.JOINS)
    first, rest = split_first("tensors" if joins else "input", args, kwargs)
    if joins:
        first, *rest = *as_operands(first), *rest
    return apply(cls, f"{name}_out", input=out, first=first, **bind(name, rest, kwargs))


def call_torch_function(cls: type[Handle], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run the function of torch or torch.nn.functional that has this name. `cls` is oracle.Tensor."""
    kwargs = dict(kwargs)
    if (out := kwargs.pop("out", None)) is not None:
        return _call_with_out(cls, name, out, args, kwargs)
    op, rank = name, 2  # F.unfold and F.fold are 2-D
    if ranked := re.fullmatch(r"(\w+)([123])d", name):
        op, rank = ranked[1], int(ranked[2])
    if op in FUNCTIONS:
        return _call_array_function(cls, op, rank, args, kwargs)
    if name in SPELLINGS:
        return SPELLINGS[name](cls, *args, **kwargs)
    if name in OPERATIONS and OPERATIONS[name].has(Trait.NO_METHOD):
        return apply_as_called(name, cls, *args, **kwargs)
    if name.startswith("_foreach_"):
        return _for_each(name.removeprefix("_foreach_"), cls, *args, **kwargs)
    if not args and "input" in kwargs:
        args = (kwargs.pop("input"),)
    if not args or not hasattr(cls, name):
        raise UnsupportedOperation(
            f"torch.{name} is outside the oracle's scope; docs/tensor.md lists what is inside"
        )
    first, *rest = args
    if not isinstance(first, cls) and WRITES.fullmatch(name):
        raise UnsupportedOperation(f"{name} would write into a torch tensor; make it with oracle.tensor")
    return getattr(as_oracle_tensor(cls, first), name)(*rest, **kwargs)
