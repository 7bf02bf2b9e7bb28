"""Reads the memory of a caller's torch tensor, without importing torch."""

import ctypes
from typing import Any

import numpy as np

from stridewise.case.dtypes import DTYPES, Array, dtype_name, numpy_dtype
from stridewise.oracle.errors import UnsupportedOperation


def modelled_dtype(dtype: Any) -> str:
    try:
        return dtype_name(dtype)
    except ValueError as error:
        raise UnsupportedOperation(str(error)) from None


def is_torch_tensor(value: object) -> bool:
    """Is the value a torch tensor that has a storage, as sparse ones do not?"""
    return hasattr(type(value), "untyped_storage") and str(getattr(value, "layout", "")) == "torch.strided"


def is_negated(value: object) -> bool:
    """Is the value a torch tensor whose elements are the negatives of those stored, like `z.conj().imag`?"""
    return is_torch_tensor(value) and bool(value.is_neg())  # type: ignore[attr-defined]


def as_array(data: Any) -> Array:
    """Convert to a NumPy array, even a torch tensor that is bfloat16, needs grad, or is lazily negated."""
    return np.asarray(-stored_array(data)) if is_negated(data) else stored_array(data)


def stored_array(data: Any) -> Array:
    """Return a NumPy view of the values in a tensor's memory, without applying a lazy negation.

    The array's base is the tensor's whole storage. It is valid for as long as the tensor lives.
    """
    if not is_torch_tensor(data):
        return np.asarray(data)
    if str(data.dtype).removeprefix("torch.") not in DTYPES:
        return np.asarray((-data if data.is_neg() else data).resolve_conj().resolve_neg())
    if data.device.type != "cpu":
        raise UnsupportedOperation(f"a tensor on {data.device} cannot be read; move it to the CPU")
    dtype, storage = numpy_dtype(modelled_dtype(data.dtype)), data.untyped_storage()
    if not data.numel():
        return np.empty(tuple(data.shape), dtype)
    memory = np.frombuffer((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()), np.uint8)
    strides = [stride * dtype.itemsize for stride in data.stride()]
    return np.ndarray(tuple(data.shape), dtype, memory, data.storage_offset() * dtype.itemsize, strides)
