"""When a write must be refused, and when its result depends on the order of its elements."""

import numpy as np

from stridewise.case.dtypes import Array
from stridewise.case.strides import is_dense, is_expanded
from stridewise.oracle.errors import UndefinedBehavior
from stridewise.oracle.strided.rules import (
    OverlapRule,
)
from stridewise.oracle.strided.storage import Strided


def same_view(first: Strided, second: Strided) -> bool:
    return first.storage is second.storage and (
        (first.dtype, first.offset, first.geometry) == (second.dtype, second.offset, second.geometry)
    )


def _byte_range(tensor: Strided) -> tuple[int, int]:
    return tensor.offset * tensor.itemsize, (tensor.offset + tensor.count) * tensor.itemsize


def visibly_overlap(first: Strided, second: Strided) -> bool:
    """Do they overlap in a way that PyTorch notices? It looks only at dense tensors."""
    if first.storage is not second.storage or not (first.count and second.count):
        return False
    (start, stop), (other_start, other_stop) = _byte_range(first), _byte_range(second)
    return (
        is_dense(*first.geometry) and is_dense(*second.geometry) and start < other_stop and other_start < stop
    )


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


def repeats(addresses: Array) -> bool:
    return np.unique(addresses).size < addresses.size


def require_distinct_addresses(destination: Strided) -> None:
    if not is_dense(*destination.geometry) and repeats(destination.addresses()):
        raise UndefinedBehavior(f"the destination {_describe(destination)} holds an address twice")


def require_independent(destination: Strided, source: Strided, written: Array | None = None) -> None:
    """Raise UndefinedBehavior if the source is read at an address that is written at another index.

    `written` holds the byte addresses of an indexed write, whose source has no such index.
    """
    if source.storage is not destination.storage:
        return
    read = source.byte_addresses()
    if written is None:
        written = destination.byte_addresses()
        if source.itemsize == destination.itemsize:
            read = np.broadcast_to(read, written.shape)
            read = read[read != written]
    if np.isin(read, written).any():
        raise UndefinedBehavior(
            f"the source {_describe(source)} is read at an address that is written at another index "
            f"of the destination {_describe(destination)}"
        )


def check_write(destination: Strided, *sources: Strided) -> None:
    """The rules of an element-wise write, in the order in which they apply."""
    if not destination.count:
        return
    refuse_expanded(destination)
    for source in sources:
        refuse_partial_overlap(destination, source)
    require_distinct_addresses(destination)
    for source in sources:
        require_independent(destination, source)
