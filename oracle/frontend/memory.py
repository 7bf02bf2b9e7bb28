"""Copies a caller's arrays into storages of the model, which overlap where the arrays do."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from stridewise.case.dtypes import Array
from stridewise.oracle.arrays.foreign import modelled_dtype
from stridewise.oracle.errors import UnsupportedOperation
from stridewise.oracle.strided.storage import Storage, Strided


def _root(array: Array) -> Array:
    """The largest array known to hold this one's memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class Memory:
    def __init__(self, arrays: Iterable[Array]) -> None:
        self.storages: dict[range, Storage] = {}  # by the addresses that each is a copy of
        regions: list[tuple[int, int, Array]] = []
        for root in sorted((_root(array) for array in arrays if array.size), key=byte_bounds):
            start, stop = byte_bounds(root)
            if regions and start < regions[-1][1]:
                regions[-1] = (regions[-1][0], max(stop, regions[-1][1]), regions[-1][2])
            else:
                regions.append((start, stop, root))
        for region in regions:
            self._copy(*region)

    def _copy(self, start: int, stop: int, root: Array) -> range:
        """Copy the addresses from `start`, where the memory of `root` begins, up to `stop`."""
        if any(start < other.stop and other.start < stop for other in self.storages):
            raise UnsupportedOperation("two storages overlap in part; pass their tensors as inputs")
        first = root[(*(slice(-1, None) if step < 0 else slice(1) for step in root.strides), None)].ravel()
        data = as_strided(first.view(np.uint8), (stop - start,), (1,))
        self.storages[range(start, stop)] = Storage(data.copy())
        return range(start, stop)

    def place(self, array: Array) -> Strided:
        """The array as a tensor with its offset and strides."""
        dtype, size = modelled_dtype(array.dtype), array.itemsize
        if not array.size:
            return Strided.holding(array)
        start, stop = byte_bounds(array)
        known = (region for region in self.storages if region.start <= start and stop <= region.stop)
        region = next(known, None) or self._copy(*byte_bounds(_root(array)), _root(array))
        if any(step < 0 or step % size for step in (*array.strides, start - region.start, len(region))):
            raise ValueError(f"strides must be whole elements and not negative; got {array.strides} bytes")
        strides = tuple(step // size for step in array.strides)
        offset = (start - region.start) // size
        return Strided(self.storages[region], dtype, offset, array.shape, strides, True)
