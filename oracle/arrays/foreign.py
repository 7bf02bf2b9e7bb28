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
    """Tell whether the value is a torch tensor with a strided storage, which excludes sparse tensors."""
    return hasattr(type(value), "untyped_storage") and str(getattr(value, "layout", "")) == "torch.strided"


def is_negated(value: object) -> bool:
    """Tell whether the value is a torch tensor that negates its stored values on reading (`is_neg()`)."""
    return is_torch_tensor(value) and bool(value.is_neg())  # type: ignore[attr-defined]


def as_array(data: Any) -> Array:
    """Convert data to a NumPy array, even a torch tensor that is bfloat16, needs grad or has `is_neg()`."""
    return np.asarray(-stored_array(data)) if is_negated(data) else stored_array(data)


def stored_array(data: Any) -> Array:
    """Return a NumPy view of the values in a tensor's memory, without the negation that `is_neg()` marks.

    The view's base is the tensor's whole storage. The view is valid for as long as the tensor lives.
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
