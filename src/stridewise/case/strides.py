"""Computes where the elements of a tensor lie in its storage, from its shape and its strides in elements."""

from collections.abc import Sequence

import numpy as np

from stridewise.case.dtypes import Array

Sizes = tuple[int, ...]
Geometry = tuple[Sizes, Sizes]  # shape and strides

MEMORY_FORMATS = ("contiguous_format", "channels_last", "channels_last_3d", "preserve_format")
# Axes from the smallest stride to the largest.
CHANNELS_LAST_ORDER = {"channels_last": (1, 3, 2, 0), "channels_last_3d": (1, 4, 3, 2, 0)}


def replace_axis(sizes: Sizes, axis: int, *values: int) -> Sizes:
    """Return a shape or strides with `values` in place of one axis, which may count from the end."""
    return (*sizes[:axis], *values, *sizes[axis:][1:])


def strides_in_order(shape: Sizes, order: Sequence[int], *, skip_empty: bool = False) -> Sizes:
    """Return strides without gaps, where `order` lists the axes from the smallest stride to the largest.

    With `skip_empty`, an axis of size 0 counts as size 1.
    """
    strides = [0] * len(shape)
    span = 1
    for axis in order:
        strides[axis] = span
        span *= max(shape[axis], 1) if skip_empty else shape[axis]
    return tuple(strides)


def format_strides(shape: Sizes, memory_format: str = "contiguous_format") -> Sizes:
    """Return the strides of a new tensor in this memory format. The shape must have the format's rank."""
    if memory_format == "contiguous_format":
        return strides_in_order(shape, range(len(shape))[::-1], skip_empty=True)
    return strides_in_order(shape, CHANNELS_LAST_ORDER[memory_format])


def _is_packed(shape: Sizes, strides: Sizes, order: Sequence[int]) -> bool:
    packed = strides_in_order(shape, order)
    return all(extent == 1 or a == b for extent, a, b in zip(shape, strides, packed, strict=True))


def is_contiguous(shape: Sizes, strides: Sizes, memory_format: str = "contiguous_format") -> bool:
    """Tell whether a tensor is contiguous in this format. As in PyTorch, axes of size 1 do not count."""
    order = CHANNELS_LAST_ORDER.get(memory_format)
    if order is None:
        return 0 in shape or _is_packed(shape, strides, range(len(shape))[::-1])
    return len(order) == len(shape) and _is_packed(shape, strides, order)


def is_dense(shape: Sizes, strides: Sizes) -> bool:
    """Tell whether some permutation of the tensor is contiguous: PyTorch's "non-overlapping and dense"."""
    return 0 in shape or _is_packed(shape, strides, sorted(range(len(shape)), key=strides.__getitem__))


def is_expanded(shape: Sizes, strides: Sizes) -> bool:
    """Tell whether an axis repeats its elements by a stride of 0."""
    return 0 not in shape and any(n > 1 and stride == 0 for n, stride in zip(shape, strides, strict=True))


def suggested_format(shape: Sizes, strides: Sizes) -> str:
    """Return the memory format that PyTorch infers from strides: "contiguous_format" if it is ambiguous."""
    for name, order in CHANNELS_LAST_ORDER.items():
        if len(order) != len(shape) or 0 in shape or strides[1] == 0:
            continue
        span = 0
        for axis in order:
            if strides[axis] < span or (axis == 0 and span == strides[1]):
                break
            span = strides[axis] * shape[axis]
        else:
            return name
    return "contiguous_format"


def reach(shape: Sizes, strides: Sizes) -> int:
    """Return how many elements of its storage a tensor spans, gaps included. An empty tensor gives 0."""
    return 0 if 0 in shape else 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))


def addresses(shape: Sizes, strides: Sizes, offset: int) -> Array:
    """Return an array of the tensor's shape that holds each element's position in the storage."""
    positions = np.array(offset)
    for extent, stride in zip(shape, strides, strict=True):
        positions = positions[..., None] + np.arange(extent) * stride
    return np.asarray(positions)
