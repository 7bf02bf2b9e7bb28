"""Writes in Relax the operations that overwrite a whole view, in place or in a copy of the tensor."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stridewise.backends.tvm.lowering.graph import full
from stridewise.backends.tvm.lowering.ops import copies, indexing, views
from stridewise.backends.tvm.lowering.ops.elementwise import Operand
from stridewise.backends.tvm.lowering.tensors import Mutable


def fill_(input: Mutable, value: Operand) -> None:
    if input.size:
        input.write(value.read() if isinstance(value, Mutable) else full(input.shape, value, input.dtype))


def zero_(input: Mutable) -> None:
    fill_(input, 0)


def copy_(input: Mutable, src: Mutable) -> None:
    fill_(input, src)


def setitem(input: Mutable, index: Sequence[Any], value: Operand) -> None:
    view, by_axis = indexing.split_index(input, index)
    if by_axis:
        indexing.put(view, by_axis, indexing.without_leading_ones(value), accumulate=False)
    else:
        fill_(view, indexing.without_leading_ones(value))


def _copy_for_scatter(input: Mutable) -> Mutable:
    """Copy a tensor as slice_scatter does: with all of its storage, unless the tensor is expanded."""
    if any(n > 1 and stride == 0 for n, stride in zip(input.shape, input.strides, strict=True)):
        return copies.clone(input, "preserve_format")
    return replace(input, storage=replace(input.storage))


def slice_scatter(
    input: Mutable, src: Mutable, dim: int, start: int | None, end: int | None, step: int
) -> Mutable:
    result = _copy_for_scatter(input)
    kept = views.kept_positions(slice(start, end, step), input.shape[dim])
    views.cut(result, {input.axis(dim): kept}).write(src.read())
    return result


def select_scatter(input: Mutable, src: Mutable, dim: int, position: int) -> Mutable:
    result = _copy_for_scatter(input)
    views.select(result, dim, position).write(src.read())
    return result


def diagonal_scatter(input: Mutable, src: Mutable, offset: int, dim1: int, dim2: int) -> Mutable:
    result = _copy_for_scatter(input)
    views.diagonal(result, offset, dim1, dim2).write(src.read())
    return result
