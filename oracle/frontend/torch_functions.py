"""Answers `torch.relu(t)`, `F.unfold(t, 2)` and the like by their names, without importing torch."""

import inspect
import re
from typing import Any

import numpy as np

from stridewise.case.operations import LOWEST, OPERATIONS, Trait
from stridewise.oracle.arrays.array_rules import FUNCTIONS
from stridewise.oracle.errors import UnsupportedOperation
from stridewise.oracle.frontend.calling import apply, apply_function, new_tensor
from stridewise.oracle.frontend.recording import Handle
from stridewise.oracle.strided.rules import ViewRule

# The names of the methods and functions that change their first argument.
WRITES = re.compile(r"\w*[a-z0-9]_|__set(item)?__|__i(add|sub|mul|\w*div|mod|pow|and|x?or|[lr]shift)__")


def _named_padding(padding: str, arguments: dict[str, Any], rank: int) -> Any:
    """The amounts that "valid" or "same" stands for."""
    strided = np.any(np.asarray(arguments.get("stride", 1)) != 1)
    ViewRule.ARGUMENT_TYPE.require(padding == "valid" or (padding == "same" and not strided), padding=padding)
    dilation = np.broadcast_to(arguments.get("dilation", 1), rank).tolist()
    totals = [d * (k - 1) for d, k in zip(dilation, arguments["weight"].shape[2:], strict=True)]
    return 0 if padding == "valid" else tuple((n // 2, n - n // 2) if n % 2 else n // 2 for n in totals)


def _call_array_function(cls: type[Handle], op: str, rank: int, args: Any, kwargs: dict[str, Any]) -> Any:
    # Two arguments of PyTorch's pools are outside the model, and harmless at their defaults.
    unused = (("return_indices", False), ("divisor_override", None))
    kwargs = {key: value for key, value in kwargs.items() if (key, value) not in unused}
    args = args[:6] if op == "avg_pool" and args[6:] == (None,) else args
    try:
        arguments = dict(inspect.signature(FUNCTIONS[op]).bind(*args, **kwargs).arguments)
    except TypeError as error:
        raise UnsupportedOperation(f"this call of {op} is outside the model: {error}") from None
    lengths = [len(value) for name in LOWEST if isinstance(value := arguments.get(name), list | tuple)]
    allowed = {0, 1, rank} if OPERATIONS[op].has(Trait.CONVOLUTION, Trait.POOL) else {rank}
    ViewRule.RANK.require(set(lengths) <= allowed, lengths=lengths)
    if "weight" in arguments:
        ViewRule.RANK.require(arguments["weight"].ndim == rank + 2, weight=tuple(arguments["weight"].shape))
    if op == "conv" and isinstance(padding := arguments.get("padding"), str):
        arguments["padding"] = _named_padding(padding, arguments, rank)
    return apply_function(cls, op, arguments, rank)


def call_torch_function(cls: type[Handle], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """`cls` is oracle.Tensor, whose methods answer most names."""
    op, rank = name, 2  # F.unfold and F.fold are 2-D
    if ranked := re.fullmatch(r"(\w+)([123])d", name):
        op, rank = ranked[1], int(ranked[2])
    if op in FUNCTIONS:
        return _call_array_function(cls, op, rank, args, kwargs)

    def zeros_like(input: Any) -> Any:
        return apply(cls, "zeros_like", input=input)

    composed: dict[str, Any] = {
        "relu": lambda input, inplace=False: input.relu_() if inplace else input.relu(),
        "zeros_like": zeros_like,
        "empty_like": zeros_like,
        "ones_like": lambda input: zeros_like(input).fill_(1),
        "full_like": lambda input, fill_value: zeros_like(input).fill_(fill_value),
    }
    if name in composed:
        return composed[name](*args, **kwargs)
    if not args or not hasattr(cls, name):
        raise UnsupportedOperation(f"torch.{name} is outside the model; docs/tensor.md lists what is inside")
    first, *rest = args
    if not isinstance(first, cls) and WRITES.fullmatch(name):
        raise UnsupportedOperation(f"{name} would write into a torch tensor; make it with oracle.tensor")
    return getattr(first if isinstance(first, cls) else new_tensor(cls, first), name)(*rest, **kwargs)
