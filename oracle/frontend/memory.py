"""Copies a traced function's input arrays into the oracle's storages. Arrays that share memory still do."""

import ctypes
from bisect import bisect_left
from collections.abc import Collection, Iterable
from operator import attrgetter

import numpy as np
from numpy.lib.array_utils import byte_bounds

from stridewise.case.dtypes import Array
from stridewise.oracle.arrays.foreign import modelled_dtype
from stridewise.oracle.errors import UnsupportedOperation
from stridewise.oracle.strided.storage import Storage, Strided


def _allocation(array: Array) -> range:
    """Return the range of memory addresses of the array that owns `array`'s data, which may be `array`."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return range(*byte_bounds(array))


class InputMemory:
    """Copies the memory behind arrays into storages. Arrays whose memory overlaps get a common storage."""

    def __init__(self, arrays: Iterable[Array]) -> None:
        self._regions: list[range] = []  # in order
        # For each region: its plain copy under the key None, and any negated copy under its dtype.
        self._copies: dict[range, dict[str | None, Storage]] = {}
        for span in sorted((_allocation(array) for array in arrays if array.size), key=attrgetter("start")):
            if self._regions and span.start in self._regions[-1]:
                last = self._regions[-1]
                self._regions[-1] = range(last.start, max(last.stop, span.stop))
            else:
                self._regions.append(span)

    def _region_of(self, array: Array) -> range:
        """Return the address range of the block of memory that holds `array`. Remember the block if new."""
        span = _allocation(array)
        position = bisect_left(self._regions, span.stop, key=attrgetter("start"))
        if not position or self._regions[position - 1].stop <= span.start:
            self._regions.insert(position, span)
            return span
        region = self._regions[position - 1]
        start, stop = byte_bounds(array)
        if start < region.start or region.stop < stop:
            raise UnsupportedOperation("two storages overlap in part; pass their tensors as inputs")
        return region

    def place(self, array: Array, *, negated: bool = False) -> Strided:
        """Return a tensor with `array`'s shape and strides, on a copy of its memory (negated if asked)."""
        dtype, size = modelled_dtype(array.dtype), array.itemsize
        if not array.size:
            return Strided.holding(array)
        region = self._region_of(array)
        offset = byte_bounds(array)[0] - region.start
        if any(step < 0 or step % size for step in (*array.strides, offset, len(region))):
            raise ValueError(f"strides must be whole elements and not negative; got {array.strides} bytes")
        copies = self._copies.setdefault(region, {})
        key = dtype if negated else None
        if key not in copies:
            stored = np.array((ctypes.c_uint8 * len(region)).from_address(region.start))
            copies[key] = Storage((-stored.view(array.dtype)).view(np.uint8) if negated else stored)
        strides = tuple(step // size for step in array.strides)
        return Strided(copies[key], dtype, offset // size, array.shape, strides, True)

    def regions_of(self, storages: Collection[Storage]) -> list[range]:
        """Return the ranges of addresses in the caller's memory that `storages` were copied from."""
        pairs = self._copies.items()
        return [region for region, copies in pairs if any(copy in storages for copy in copies.values())]

    def require_one_sign(self, written: Collection[Storage]) -> None:
        """Raise UnsupportedOperation if tensors with and without `is_neg()` share memory that is `written`.

        PyTorch negates an `is_neg()` tensor on reading. A Case gives it a separate buffer of negated values,
        so a write would reach only one of the two tensors.
        """
        if any(len(self._copies[region]) > 1 for region in self.regions_of(written)):
            raise UnsupportedOperation(
                "a storage is written that one tensor shows lazily negated and another does not; "
                "pass resolve_neg() of the first"
            )
