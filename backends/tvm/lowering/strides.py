"""Computes the strides that PyTorch gives a result. They decide what is a view, and what as_strided sees.

The oracle derives the same rules by itself, so that one mistake cannot be on both sides of a comparison.
"""

import math
from collections.abc import Sequence

from stridewise.backends.tvm.lowering.graph import Ints
from stridewise.backends.tvm.lowering.tensors import Mutable
from stridewise.case.strides import (
    format_strides,
    is_contiguous,
    is_dense,
    strides_in_order,
    suggested_format,
)


def in_operand_order(shape: Ints, operand_strides: Sequence[Ints]) -> Ints:
    """Return dense strides whose axes are ordered as in the operands, like PyTorch's elementwise results.

    Where the operands disagree, the earlier one decides. A stride of 0 is ignored.
    """

    def compare(inner: int, outer: int) -> int:
        for strides in operand_strides:
            if not (strides[inner] and strides[outer]):
                continue
            if strides[inner] != strides[outer]:
                return strides[inner] - strides[outer]
            if shape[inner] > shape[outer]:
                return 1
        return 0

    order = list(range(len(shape)))[::-1]
    for start in range(1, len(order)):
        moving = start
        for place in reversed(range(start)):
            comparison = compare(order[place], order[moving])
            if comparison < 0:
                break
            if comparison > 0:
                order[place], order[moving] = order[moving], order[place]
                moving = place
    return strides_in_order(shape, order, skip_empty=True)


def of_copy(x: Mutable, memory_format: str = "preserve_format") -> Ints:
    if memory_format != "preserve_format":
        return format_strides(x.shape, memory_format)
    return x.strides if is_dense(x.shape, x.strides) else in_operand_order(x.shape, [x.strides])


def of_joined(shape: Ints, parts: Sequence[Mutable]) -> Ints:
    """Return the strides of a concatenation, which is channels-last only if all its parts are."""
    first, *others = {suggested_format(x.shape, x.strides) for x in parts}
    return format_strides(shape, "contiguous_format" if others else first)


def broadcast(x: Mutable, shape: Ints) -> Ints:
    added = len(shape) - len(x.shape)
    kept = zip(x.shape, x.strides, shape[added:], strict=True)
    return (0,) * added + tuple(stride if have == want else 0 for have, stride, want in kept)


def of_elementwise(shape: Ints, operands: Sequence[Mutable], *, with_scalar: bool = False) -> Ints:
    if not with_scalar and all(x.shape == shape for x in operands):
        for memory_format in ("contiguous_format", "channels_last"):
            if all(is_contiguous(x.shape, x.strides, memory_format) for x in operands):
                return format_strides(shape, memory_format)
        if all(is_dense(x.shape, x.strides) and x.strides == operands[0].strides for x in operands):
            return operands[0].strides
    return in_operand_order(shape, [broadcast(x, shape) for x in operands])


def of_view(x: Mutable, shape: Ints) -> Ints | None:
    """Return the strides of `x.view(shape)`, or None if only a copy can have that shape."""
    if not x.shape or 0 in x.shape:
        return x.strides if x.shape == shape else format_strides(shape)
    strides = [0] * len(shape)
    axis, end = len(shape) - 1, len(x.shape)
    # Each run of axes that is contiguous in itself is split afresh.
    for start in reversed(range(len(x.shape))):
        run, unit = math.prod(x.shape[start:end]), x.strides[end - 1]
        if start and (x.shape[start - 1] == 1 or x.strides[start - 1] == run * unit):
            continue
        covered = 1
        while axis >= 0 and (covered < run or shape[axis] == 1):
            strides[axis] = covered * unit
            covered *= shape[axis]
            axis -= 1
        if covered != run:
            return None
        end = start
    return tuple(strides) if axis == -1 else None
