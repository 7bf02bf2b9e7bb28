"""Storages, and tensors as views on them with an offset, a shape and strides."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from stridewise.case.arguments import flattened
from stridewise.case.dtypes import Array, dtype_name, numpy_dtype
from stridewise.case.strides import Geometry, Sizes, addresses, format_strides
from stridewise.oracle.limits import charge, check_size


class StridePromise(IntEnum):
    """How much PyTorch promises about a result's strides. Only promised strides are checked on a backend."""

    NONE = 0
    FORMAT = 1  # only the strides of axes of size above 1
    EXACT = 2


@dataclass(eq=False)
class Storage:
    data: Array  # bytes, since views may differ in dtype
    promise: StridePromise = StridePromise.EXACT


@dataclass(eq=False)
class Strided:
    """A tensor of the oracle: a view on a Storage. Its offset and strides count elements of its dtype."""

    storage: Storage
    dtype: str
    offset: int
    shape: Sizes
    strides: Sizes
    owns_storage: bool = False

    @classmethod
    def holding(
        cls, values: Array, strides: Sizes | None = None, after: Iterable["Strided"] = ()
    ) -> "Strided":
        """Make a tensor that owns a dense copy of `values`, which is contiguous unless `strides` are given.

        `after` lists the operands from which `strides` were derived. If backends may choose other strides
        than the oracle for one of them, they may do so for the new tensor too.
        """
        shape = values.shape
        charge(values.size)
        promise = min((operand.storage.promise for operand in after), default=StridePromise.EXACT)
        storage = Storage(np.empty(values.nbytes, np.uint8), promise)
        tensor = cls(storage, dtype_name(values.dtype), 0, shape, strides or format_strides(shape), True)
        tensor.array[...] = values
        return tensor

    @classmethod
    def unpromised(cls, values: Array) -> "Strided":
        """Make a contiguous tensor from `values`, and note that a backend may give it any other strides."""
        tensor = cls.holding(values)
        tensor.storage.promise = StridePromise.NONE
        return tensor

    def restrided(self, shape: Iterable[int], strides: Iterable[int], shift: int = 0) -> "Strided":
        shape = tuple(shape)
        check_size(shape)
        return Strided(self.storage, self.dtype, self.offset + shift, shape, tuple(strides))

    def promised_if_row_major(self, *operands: "Strided") -> "Strided":
        """Return this result, marking its strides as unchecked unless it and `operands` are contiguous.

        For other layouts the oracle gives the strides of PyTorch's CPU kernel, but other backends differ.
        """
        plain = all(tensor.count and tensor.strides == format_strides(tensor.shape) for tensor in operands)
        promises = [tensor.storage.promise for tensor in (self, *operands)]
        is_row_major = self.count and self.strides == format_strides(self.shape)
        self.storage.promise = min(promises) if plain and is_row_major else StridePromise.NONE
        return self

    def alias(self) -> "Strided":
        return Strided(self.storage, self.dtype, self.offset, self.shape, self.strides)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return numpy_dtype(self.dtype).itemsize

    @property
    def capacity(self) -> int:
        """How many elements of the tensor's dtype its whole storage holds."""
        return self.storage.data.size // self.itemsize

    @property
    def geometry(self) -> Geometry:
        return self.shape, self.strides

    @property
    def array(self) -> Array:
        """The elements, as a writable NumPy view on the storage."""
        dtype = numpy_dtype(self.dtype)
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        strides = [stride * dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, dtype, self.storage.data, self.offset * dtype.itemsize, strides)

    def addresses(self) -> Array:
        """Return each element's position in the storage, counted in elements."""
        return addresses(self.shape, self.strides, self.offset)


def as_float64(value: object) -> Array:
    """Copy the elements of a tensor, or a number, into a float64 array."""
    return np.array(value.array if isinstance(value, Strided) else value, np.float64)


def tensors_in(values: Iterable[object]) -> list[Strided]:
    """Return the tensors among some arguments, including those inside tuples."""
    return [leaf for leaf in flattened(list(values)) if isinstance(leaf, Strided)]
