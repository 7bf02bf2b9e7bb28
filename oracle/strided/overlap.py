"""Checks in-place writes for overlapping memory, which makes a write invalid or its result undefined."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from stridewise.case.dtypes import Array
from stridewise.case.strides import is_dense, is_expanded, reach
from stridewise.oracle.errors import Rule, UndefinedCall
from stridewise.oracle.strided.storage import Strided

Key = tuple[Any, ...]  # a NumPy index of leading axes

_REPEATED_ADDRESS = UndefinedCall(
    "the destination holds an address twice, which only a fill or an assignment by index may do"
)
_DEPENDS_ON_ORDER = UndefinedCall("a write reads an address that it writes at another index")
_NOT_APART = UndefinedCall("a write that is not element-wise reads an address that it writes")
_RELATED = UndefinedCall("a foreach function reads or writes for one tensor what it writes for another")


class OverlapRule(Rule):
    NOT_EXPANDED = "OVERLAP-1", "the destination has no axis of size above 1 with stride 0"
    NO_PARTIAL_OVERLAP = "OVERLAP-2", "a dense source and a dense destination are disjoint or the same view"
    NO_OVERLAP = (
        "OVERLAP-3",
        "dense values and indices of an indexed write are disjoint from a dense destination",
    )


def same_view(first: Strided, second: Strided) -> bool:
    return first.storage is second.storage and (
        (first.dtype, first.offset, first.geometry) == (second.dtype, second.offset, second.geometry)
    )


def _byte_range(tensor: Strided) -> tuple[int, int]:
    """Return the position in the storage of the tensor's first byte, and of the byte after its last."""
    return tensor.offset * tensor.itemsize, (tensor.offset + reach(*tensor.geometry)) * tensor.itemsize


def _ranges_meet(first: Strided, second: Strided) -> bool:
    if first.storage is not second.storage or not (first.count and second.count):
        return False
    (start, stop), (other_start, other_stop) = _byte_range(first), _byte_range(second)
    return start < other_stop and other_start < stop


def visibly_overlap(first: Strided, second: Strided) -> bool:
    """Tell whether PyTorch notices that two tensors overlap, which it does only if both are dense."""
    return _ranges_meet(first, second) and is_dense(*first.geometry) and is_dense(*second.geometry)


def _describe(tensor: Strided) -> str:
    return f"(shape {tensor.shape}, strides {tensor.strides}, offset {tensor.offset})"


def refuse_expanded(destination: Strided) -> None:
    if is_expanded(*destination.geometry):
        raise OverlapRule.NOT_EXPANDED.error(destination=_describe(destination))


def refuse_partial_overlap(destination: Strided, source: Strided) -> None:
    identical = _byte_range(destination) == _byte_range(source) and destination.strides == source.strides
    if not identical and visibly_overlap(destination, source):
        raise OverlapRule.NO_PARTIAL_OVERLAP.error(
            destination=_describe(destination), source=_describe(source)
        )


def refuse_any_overlap(destination: Strided, source: Strided) -> None:
    if source is destination or visibly_overlap(destination, source):
        raise OverlapRule.NO_OVERLAP.error(destination=_describe(destination), source=_describe(source))


def _flags(*tensors: Strided, dtype: type = bool) -> list[Array]:
    """Make an array of zeros to stand in for the tensors' common storage, and view it as each tensor does.

    A value written through one view shows in the others wherever the tensors overlap. Each view has an extra
    last axis that splits an element into pieces of the smallest dtype: two for a float32 beside a float16.
    """
    piece = min(tensor.itemsize for tensor in tensors)
    starts, stops = zip(*map(_byte_range, tensors), strict=True)
    flags = np.zeros((max(stops) - min(starts)) // piece, dtype)
    views: list[Array] = []
    for tensor, start in zip(tensors, starts, strict=True):
        width = tensor.itemsize // piece
        strides = [step * flags.itemsize for step in (*(stride * width for stride in tensor.strides), 1)]
        offset = (start - min(starts)) // piece * flags.itemsize
        views.append(np.ndarray((*tensor.shape, width), dtype, flags, offset, strides))
    return views


def _is_nested(tensor: Strided) -> bool:
    """Tell whether each stride steps past all that axes of smaller stride cover, so no elements overlap."""
    covered = 1
    for stride, extent in sorted(zip(tensor.strides, tensor.shape, strict=True)):
        if extent > 1 and stride < covered:
            return False
        covered += (extent - 1) * stride
    return True


def repeats(addresses: Array) -> bool:
    in_order = np.sort(addresses, axis=None)  # np.unique is far slower on large arrays
    return bool((in_order[1:] == in_order[:-1]).any())


def repeats_an_address(tensor: Strided) -> bool:
    if not tensor.count or _is_nested(tensor):
        return False
    span = reach(*tensor.geometry)
    if tensor.count > span:
        return True
    flags = np.zeros(span, bool)
    np.ndarray(tensor.shape, bool, flags, 0, tensor.strides)[...] = True
    return bool(np.count_nonzero(flags) < tensor.count)


def require_distinct_addresses(destination: Strided) -> None:
    if repeats_an_address(destination):
        raise _REPEATED_ADDRESS.error(destination=_describe(destination))


def _interleave(first: Strided, second: Strided) -> bool:
    """Tell whether strides and offsets prove that two tensors share no element, like x[0::2] and x[1::2]."""
    axes = zip(first.shape + second.shape, first.strides + second.strides, strict=True)
    period = math.gcd(*(stride for extent, stride in axes if extent > 1))
    return first.itemsize == second.itemsize and period > 1 and (first.offset - second.offset) % period != 0


def _written_elements(destination: Strided, source: Strided, key: Key) -> Array | None:
    """Return a mask of the elements of `source` that overlap `destination[key]`, or None if none do."""
    if not _ranges_meet(destination, source) or _interleave(destination, source):
        return None
    written, read = _flags(destination, source)
    written[key] = True
    return np.asarray(read.any(-1)) if read.any() else None


def require_apart(destination: Strided, source: Strided, key: Key = ()) -> None:
    """Raise UndefinedBehavior if `source` shares memory with any element of `destination[key]`."""
    if _written_elements(destination, source, key) is not None:
        raise _NOT_APART.error(source=_describe(source), destination=_describe(destination))


def require_unrelated(writes: Sequence[tuple[Strided, Sequence[Strided]]]) -> None:
    """Raise UndefinedBehavior if one of `writes` reads or writes an element that another of them writes.

    Each write is a pair: its destination, and all the tensors that it uses. Every element is marked with the
    number of the write that changes it, so the time is linear even for many views of one storage.
    """
    by_storage = defaultdict(list)
    for number, (destination, used) in enumerate(writes, 1):
        for tensor in used:
            if tensor.count:
                by_storage[tensor.storage].append((number, tensor, tensor is destination))
    for uses in by_storage.values():
        if uses[0][0] == uses[-1][0] or not any(is_written for _, _, is_written in uses):
            continue
        marked = list(zip(uses, _flags(*(tensor for _, tensor, _ in uses), dtype=np.int32), strict=True))
        for (number, _, is_written), marks in marked:
            if is_written:
                marks[...] = number
        for (number, tensor, _), marks in marked:
            others = marks[(marks != 0) & (marks != number)]
            if others.size:
                raise _RELATED.error(used=_describe(tensor), written=_describe(writes[others[0] - 1][0]))


def require_independent(destination: Strided, source: Strided) -> None:
    """Raise UndefinedBehavior if `source[i]` shares memory with `destination[j]` for some j other than i."""
    if same_view(destination, source):
        return
    shared = _written_elements(destination, source, ())
    if shared is None:
        return
    same_width = source.itemsize == destination.itemsize
    if not same_width or (shared & (source.addresses() != destination.addresses())).any():
        raise _DEPENDS_ON_ORDER.error(source=_describe(source), destination=_describe(destination))


def check_write(destination: Strided, *sources: Strided) -> None:
    """Raise if overlap makes an element-wise write of `sources` into `destination` invalid or undefined."""
    if not destination.count:
        return
    refuse_expanded(destination)
    for source in sources:
        refuse_partial_overlap(destination, source)
    require_distinct_addresses(destination)
    for source in sources:
        require_independent(destination, source)
