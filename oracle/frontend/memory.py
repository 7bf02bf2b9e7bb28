"""Copies a traced function's input arrays into the oracle's storages, preserving which share memory."""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterable
from operator import attrgetter

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from stridewise.case.dtypes import Array, numpy_dtype
from stridewise.oracle.arrays.foreign import modelled_dtype
from stridewise.oracle.errors import UnsupportedOperation
from stridewise.oracle.strided.storage import Storage, Strided


def _root(array: Array) -> Array:
    """Return the array that `array` is a view of, by following `base` for as long as that is an array."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class InputMemory:
    def __init__(self, arrays: Iterable[Array]) -> None:
        self.storages: dict[range, Storage] = {}  # by the addresses that each is a copy of
        self._regions: list[range] = []  # those addresses, in order
        # For each of those, the storages that tensors lie on: itself, or its negatives in some dtype.
        self._in_use: dict[range, dict[str | None, Storage]] = {}
        regions: list[tuple[int, int, Array]] = []
        for root in sorted((_root(array) for array in arrays if array.size), key=byte_bounds):
            start, stop = byte_bounds(root)
            if regions and start < regions[-1][1]:
                regions[-1] = (regions[-1][0], max(stop, regions[-1][1]), regions[-1][2])
            else:
                regions.append((start, stop, root))
        for region in regions:
            self._copy(*region)

    def _overlapping(self, start: int, stop: int) -> range | None:
        """Return the last copied range of addresses that overlaps the one from `start` to `stop`, if any."""
        count = bisect_left(self._regions, stop, key=attrgetter("start"))
        return self._regions[count - 1] if count and start < self._regions[count - 1].stop else None

    def _copy(self, start: int, stop: int, root: Array) -> range:
        """Copy the memory from address `start`, where `root` begins, to `stop` into a new oracle storage."""
        if self._overlapping(start, stop):
            raise UnsupportedOperation("two storages overlap in part; pass their tensors as inputs")
        first = root[(*(slice(-1, None) if step < 0 else slice(1) for step in root.strides), None)].ravel()
        data = as_strided(first.view(np.uint8), (stop - start,), (1,))
        self.storages[range(start, stop)] = Storage(data.copy())
        insort(self._regions, range(start, stop), key=attrgetter("start"))
        return range(start, stop)

    def place(self, array: Array, *, negated: bool = False) -> Strided:
        """Return a tensor with `array`'s offset and strides on a copy of its memory, negated if asked."""
        dtype, size = modelled_dtype(array.dtype), array.itemsize
        if not array.size:
            return Strided.holding(array)
        start, stop = byte_bounds(array)
        region = self._overlapping(start, stop)
        if region is None or start < region.start or region.stop < stop:
            region = self._copy(*byte_bounds(_root(array)), _root(array))
        if any(step < 0 or step % size for step in (*array.strides, start - region.start, len(region))):
            raise ValueError(f"strides must be whole elements and not negative; got {array.strides} bytes")
        strides = tuple(step // size for step in array.strides)
        offset = (start - region.start) // size
        in_use, key = self._in_use.setdefault(region, {}), dtype if negated else None
        if key not in in_use:
            stored = self.storages[region]
            in_use[key] = (
                Storage((-stored.data.view(numpy_dtype(dtype))).view(np.uint8)) if negated else stored
            )
        return Strided(in_use[key], dtype, offset, array.shape, strides, True)

    def regions_of(self, storages: Collection[Storage]) -> list[range]:
        """Return the address ranges of the input arrays' memory that `storages` were copied from."""
        in_use = self._in_use.items()
        return [region for region, copies in in_use if any(copy in storages for copy in copies.values())]

    def require_one_sign(self, written: Collection[Storage]) -> None:
        """Raise UnsupportedOperation if `written` memory is viewed by tensors with and without `is_neg()`.

        A Case has separate buffers for the negated and the plain values, so a write would reach only one.
        """
        if any(len(self._in_use[region]) > 1 for region in self.regions_of(written)):
            raise UnsupportedOperation(
                "a storage is written that one tensor shows lazily negated and another does not; "
                "pass resolve_neg() of the first"
            )
