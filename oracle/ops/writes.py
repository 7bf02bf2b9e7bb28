"""Stores values into tensors: by copy_, fill_ or slice_scatter, at an index, into `out=`, or into a list."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.case.compound_steps import arguments_for_each, arguments_without_out
from stridewise.case.dtypes import Array
from stridewise.case.operations import Operation, Trait
from stridewise.case.strides import is_expanded
from stridewise.oracle.errors import InvalidArgument, Rule, UndefinedBehavior, UndefinedCall
from stridewise.oracle.limits import charge
from stridewise.oracle.ops import copies, views
from stridewise.oracle.strided import overlap
from stridewise.oracle.strided.geometry import require_fit
from stridewise.oracle.strided.overlap import Key
from stridewise.oracle.strided.promotion import Operand, Scalar, ValueRule, category, checked_scalar, convert
from stridewise.oracle.strided.storage import Storage, Strided, tensors_in

_DIFFERENT_VALUES = UndefinedCall(
    "an index or a view names one element twice, with different values; the elements that masked_fill_ keeps "
    "count as stored"
)
_RESIZED_OUT = UndefinedCall("out has another shape than the result, and would be resized")
_THIRD_DTYPE = UndefinedCall("tensors of several dtypes are joined into an out of yet another")
_OUT_IS_OPERAND = UndefinedCall("out is also an operand, and the operation is not element-wise")


class WriteRule(Rule):
    SCATTER_SHAPE = "ELEMENT-8", "the source of a scatter has the shape of the part that it replaces"
    OUT_DTYPE = "WRITE-4", "out has the result's dtype; for add, sub, mul, cat and stack, no lower a kind"
    LIST_LENGTHS = "WRITE-5", "the lists of a foreach function have one length"


def copy_(input: Strided, src: Strided) -> None:
    if overlap.same_view(input, src):
        return
    require_fit(input.shape, src.shape)
    overlap.check_write(input, src)
    if input.count:
        input.array[...] = convert(src.array, input.dtype)


def fill_(input: Strided, value: Operand) -> None:
    if isinstance(value, Strided):
        ValueRule.ZERO_DIM_VALUE.require(value.rank == 0, shape=value.shape)
        copy_(input, Strided.holding(value.array))
    else:
        input.array[...] = checked_scalar(value, input.dtype, alone=input.count == 1)


def zero_(input: Strided) -> None:
    fill_(input, 0)


def store(destination: Strided, key: Key, values: Array) -> None:
    """Do `destination[key] = values`. Raise UndefinedBehavior if one address would get different values."""
    bits = f"uint{8 * destination.itemsize}"
    elements, wanted = destination.array.view(bits), values.view(bits).copy()
    before = elements[key].copy()
    elements[key] = wanted
    if (elements[key] != wanted).any():
        elements[key] = before
        raise _DIFFERENT_VALUES.error()


def assign_at(destination: Strided, key: Key, source: Strided, *selectors: Strided) -> None:
    """Do `destination[key] = source`. Raise if that overwrites `source` or the index tensors `selectors`."""
    for operand in (source, *selectors):
        overlap.require_apart(destination, operand, key)
    store(destination, key, source.array)


def add_at(destination: Strided, key: Key, source: Strided, *selectors: Strided, alpha: Scalar = 1) -> None:
    """Do `destination[key] += alpha * source`, once for each time that the key names an element."""
    overlap.require_distinct_addresses(destination)
    for operand in (source, *selectors):
        overlap.require_apart(destination, operand, key)
    elements = destination.array
    with np.errstate(all="ignore"):
        terms = source.array * checked_scalar(alpha, destination.dtype)
        np.add.at(elements, key, np.broadcast_to(terms, elements[key].shape))


def _with_part_replaced(input: Strided, src: Strided, view: Callable[..., Strided], *where: Any) -> Strided:
    """Return a copy of `input` with `src` written into the part `view(copy, *where)`, such as a slice.

    Like PyTorch, it copies the whole storage and keeps offset and strides, unless `input` is broadcast.
    """
    if is_expanded(*input.geometry):
        result = copies.clone(input)
    else:
        charge(input.capacity)
        result = input.alias()
        result.storage = Storage(input.storage.data.copy(), input.storage.promise)
    part = view(result, *where)
    WriteRule.SCATTER_SHAPE.require(part.shape == src.shape, part=part.shape, src=src.shape)
    copy_(part, src)
    return result


def slice_scatter(
    input: Strided, src: Strided, dim: int, start: int | None, end: int | None, step: int
) -> Strided:
    return _with_part_replaced(input, src, views.slice_along, dim, slice(start, end, step))


def select_scatter(input: Strided, src: Strided, dim: int, position: int) -> Strided:
    return _with_part_replaced(input, src, views.select, dim, position)


def diagonal_scatter(input: Strided, src: Strided, offset: int, dim1: int, dim2: int) -> Strided:
    return _with_part_replaced(input, src, views.diagonal, offset, dim1, dim2)


def into_out(operation: Operation, compute: Callable[..., Strided], /, **arguments: Any) -> None:
    """Run a call with `out=`: store the result of `compute` in the `out=` tensor, `arguments["input"]`."""
    out, operands = arguments["input"], arguments_without_out(arguments)
    sources = tensors_in(operands.values())
    result = compute(**operands)
    _RESIZED_OUT.raise_if(result.shape != out.shape, out=out.shape, result=result.shape)
    if result.dtype != out.dtype:
        converts = operation.has(Trait.ARITHMETIC, Trait.JOINS) and operation.name != "clamp"
        fits = converts and category(result.dtype) <= category(out.dtype)
        WriteRule.OUT_DTYPE.require(fits, result=result.dtype, out=out.dtype)
        if operation.has(Trait.JOINS) and any(source.dtype != result.dtype for source in sources):
            raise _THIRD_DTYPE.error()
    if operation.has(Trait.ARITHMETIC):
        overlap.check_write(out, *sources)
    else:
        # Whether PyTorch notices an overlap here depends on the operation and on its fast paths.
        _OUT_IS_OPERAND.raise_if(any(source is out for source in sources))
        overlap.require_distinct_addresses(out)
        for source in sources:
            overlap.require_apart(out, source)
    out.array[...] = convert(result.array, out.dtype)


def for_each(write: Callable[..., None], /, **arguments: Any) -> None:
    """Run a call like `torch._foreach_add_` as one `write` per tensor. Raise if one alters another's data."""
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
