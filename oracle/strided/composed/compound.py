"""Writes that are built on another operation: `out=`, and the foreach functions."""

from collections.abc import Callable
from typing import Any

from stridewise.case.compound_steps import arguments_for_each, arguments_without_out
from stridewise.case.operations import Operation, Trait
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.strided import overlap
from stridewise.oracle.strided.promotion import category, convert
from stridewise.oracle.strided.rules import WriteRule
from stridewise.oracle.strided.storage import Strided, tensors_in


def into_out(operation: Operation, compute: Callable[..., Strided], /, **arguments: Any) -> None:
    """Apply `operation`, whose reference is `compute`, with `input` as its `out=`."""
    out, operands = arguments["input"], arguments_without_out(arguments)
    sources = tensors_in(operands.values())
    result = compute(**operands)
    if result.shape != out.shape:
        raise UndefinedBehavior(f"out has the shape {out.shape}, and would be resized to {result.shape}")
    if result.dtype != out.dtype:
        converts = operation.has(Trait.ARITHMETIC, Trait.JOINS) and operation.name != "clamp"
        fits = converts and category(result.dtype) <= category(out.dtype)
        WriteRule.OUT_DTYPE.require(fits, result=result.dtype, out=out.dtype)
        if operation.has(Trait.JOINS) and any(source.dtype != result.dtype for source in sources):
            raise UndefinedBehavior("tensors of several dtypes are joined into an out of yet another")
    if operation.has(Trait.ARITHMETIC):
        overlap.check_write(out, *sources)
    else:
        # Whether PyTorch notices an overlap here depends on the operation and on its fast paths.
        if any(source is out for source in sources):
            raise UndefinedBehavior("out is also an operand")
        overlap.require_distinct_addresses(out)
        for source in sources:
            overlap.require_apart(out, source)
    out.array[...] = convert(result.array, out.dtype)


def for_each(write: Callable[..., None], /, **arguments: Any) -> None:
    """Apply `write` to each tensor of the list. A GPU does them all at once, so they must not interact."""
    lists = [value for name, value in arguments.items() if name != "others" and isinstance(value, tuple)]
    lengths = [1 + len(arguments["others"]), *map(len, lists)]
    WriteRule.LIST_LENGTHS.require(len(set(lengths)) == 1, lengths=lengths)
    calls = arguments_for_each(arguments)
    overlap.require_unrelated([(call["input"], tensors_in(call.values())) for call in calls])
    before = [call["input"].array.copy() for call in calls]
    try:
        for call in calls:
            write(**call)
    except (InvalidArgument, UndefinedBehavior):
        for call, values in zip(calls, before, strict=True):  # a step that fails changes nothing
            call["input"].array[...] = values
        raise
