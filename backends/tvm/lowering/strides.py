"""The strides that PyTorch gives a result. They decide what is a view, and what as_strided sees."""

import math
from collections.abc import Sequence
from typing import Protocol

from stridewise.backends.tvm.lowering.graph import Ints

_CHANNELS_LAST = {4: "channels_last", 5: "channels_last_3d"}


class Strided(Protocol):
    @property
    def shape(self) -> Ints: ...

    @property
    def strides(self) -> Ints: ...


def _packed(shape: Ints, innermost_first: Sequence[int]) -> Ints:
    strides, span = [0] * len(shape), 1
    for axis in innermost_first:
        strides[axis], span = span, span * max(shape[axis], 1)
    return tuple(strides)


def _format_order(ndim: int, memory_format: str) -> list[int]:
    backwards = list(range(ndim))[::-1]
    return backwards if memory_format == "contiguous_format" else [1, *backwards[:-2], 0]


def in_format(shape: Ints, memory_format: str = "contiguous_format") -> Ints:
    return _packed(shape, _format_order(len(shape), memory_format))


def _is_packed(x: Strided, innermost_first: Sequence[int]) -> bool:
    packed = _packed(x.shape, innermost_first)
    return all(n == 1 or have == want for n, have, want in zip(x.shape, x.strides, packed, strict=True))


def is_contiguous(x: Strided, memory_format: str = "contiguous_format") -> bool:
    if memory_format == "contiguous_format":
        return 0 in x.shape or _is_packed(x, _format_order(len(x.shape), memory_format))
    fits = _CHANNELS_LAST.get(len(x.shape)) == memory_format
    return fits and _is_packed(x, _format_order(len(x.shape), memory_format))


def is_dense(x: Strided) -> bool:
    return 0 in x.shape or _is_packed(x, sorted(range(len(x.shape)), key=x.strides.__getitem__))


def suggested_format(x: Strided) -> str:
    """Tensor.suggest_memory_format: channels last if the strides are ordered so, gaps or not."""
    memory_format = _CHANNELS_LAST.get(len(x.shape))
    if memory_format is None or x.strides[1] == 0 or 0 in x.shape:
        return "contiguous_format"
    span = 0
    for axis in _format_order(len(x.shape), memory_format):
        if x.strides[axis] < span or (axis == 0 and span == x.strides[1]):
            return "contiguous_format"
        span = x.strides[axis] * x.shape[axis]
    return memory_format


def in_operand_order(shape: Ints, operand_strides: Sequence[Ints]) -> Ints:
    """TensorIterator's insertion sort of the axes. Earlier operands win; a stride of 0 has no say."""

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
                order[place], order[moving], moving = order[moving], order[place], place
    return _packed(shape, order)


def of_copy(x: Strided, memory_format: str = "preserve_format") -> Ints:
    if memory_format != "preserve_format":
        return in_format(x.shape, memory_format)
    return x.strides if is_dense(x) else in_operand_order(x.shape, [x.strides])


def broadcast(x: Strided, shape: Ints) -> Ints:
    added = len(shape) - len(x.shape)
    kept = zip(x.shape, x.strides, shape[added:], strict=True)
    return (0,) * added + tuple(stride if have == want else 0 for have, stride, want in kept)


def of_elementwise(shape: Ints, operands: Sequence[Strided], *, with_scalar: bool = False) -> Ints:
    if not with_scalar and all(x.shape == shape for x in operands):
        for memory_format in ("contiguous_format", "channels_last"):
            if all(is_contiguous(x, memory_format) for x in operands):
                return in_format(shape, memory_format)
        if all(is_dense(x) and x.strides == operands[0].strides for x in operands):
            return operands[0].strides
    return in_operand_order(shape, [broadcast(x, shape) for x in operands])


def of_view(x: Strided, shape: Ints) -> Ints | None:
    """The strides of `x.view(shape)`, or None if only a copy can have that shape."""
    if not x.shape or 0 in x.shape:
        return x.strides if x.shape == shape else in_format(shape)
    strides = [0] * len(shape)
    axis, end = len(shape) - 1, len(x.shape)
    # Each run of axes that is contiguous in itself is split afresh.
    for start in reversed(range(len(x.shape))):
        run, unit = math.prod(x.shape[start:end]), x.strides[end - 1]
        if start and (x.shape[start - 1] == 1 or x.strides[start - 1] == run * unit):
            continue
        covered = 1
        while axis >= 0 and (covered < run or shape[axis] == 1):
            strides[axis], covered, axis = covered * unit, covered * shape[axis], axis - 1
        if covered != run:
            return None
        end = start
    return tuple(strides) if axis == -1 else None
