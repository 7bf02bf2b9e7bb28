"""Lowers the operations that overwrite a whole view, in place or in a copy of the tensor."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from stridewise.backends.tvm.lowering.ops import copies, indexing, views
from stridewise.backends.tvm.lowering.ops.elementwise import Operand
from stridewise.backends.tvm.lowering.tensors import Tensor


def fill_(input: Tensor, value: Operand) -> None:
    if not input.size:
        return
    input.write(
        value.read() if isinstance(value, Tensor) else input.graph.full(input.shape, value, input.dtype)
    )


def zero_(input: Tensor) -> None:
    fill_(input, 0)


def copy_(input: Tensor, src: Tensor) -> None:
    fill_(input, src)


def setitem(input: Tensor, index: Sequence[Any], value: Operand) -> None:
    view, by_axis = indexing.split_index(input, index)
    if by_axis:
        indexing.put(view, by_axis, indexing.without_leading_ones(value), accumulate=False)
    else:
        fill_(view, indexing.without_leading_ones(value))


def _scatter(input: Tensor, src: Tensor, part: Callable[[Tensor], Tensor]) -> Tensor:
    """Copy `input`, and write `src` into the view that the function `part` takes of that copy.

    PyTorch copies the whole storage and keeps offset and strides, unless the input is expanded.
    """
    if any(n > 1 and stride == 0 for n, stride in zip(input.shape, input.strides, strict=True)):
        result = copies.clone(input, "preserve_format")
    else:
        result = replace(input, storage=replace(input.storage))
    part(result).write(src.read())
    return result


def slice_scatter(
    input: Tensor, src: Tensor, dim: int, start: int | None, end: int | None, step: int
) -> Tensor:
    cuts = {input.axis(dim): views.kept_positions(slice(start, end, step), input.shape[dim])}
    return _scatter(input, src, lambda result: views.cut(result, cuts))


def select_scatter(input: Tensor, src: Tensor, dim: int, position: int) -> Tensor:
    return _scatter(input, src, lambda result: views.select(result, dim, position))


def diagonal_scatter(input: Tensor, src: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    return _scatter(input, src, lambda result: views.diagonal(result, offset, dim1, dim2))
