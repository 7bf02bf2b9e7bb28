"""Keeps sums precise: they are accumulated in the widest dtype, and rounded or wrapped once at the end."""

from typing import Any

import numpy as np

from stridewise.case.dtypes import Array as Array

DType = np.dtype[Any]


def _is_bfloat16(dtype: DType) -> bool:
    return bool(dtype.type.__name__ == "bfloat16")  # by its name, since ml_dtypes is slow to import


def is_floating(dtype: DType) -> bool:
    return dtype.kind == "f" or _is_bfloat16(dtype)


def is_numeric(dtype: DType) -> bool:
    return dtype.kind in "biufc" or _is_bfloat16(dtype)


def accumulator(dtype: DType) -> DType:
    if dtype.kind in "biu":
        return np.dtype(np.int64)
    return np.dtype(np.complex128 if dtype.kind == "c" else np.float64)


def widen(array: Array) -> Array:
    """Convert to int64, float64 or complex128 for summing, as a contiguous array. Copy only if needed."""
    return array.astype(accumulator(array.dtype), order="C", copy=False)


def round_to(total: Array, dtype: DType) -> Array:
    """Convert a 64-bit sum to a contiguous `dtype` array, copied only if needed. Integers wrap around."""
    if _is_bfloat16(dtype) and total.dtype == np.float64:
        total = _float32_rounded_to_odd(total)
    return total.astype(dtype, order="C", copy=False)


def _float32_rounded_to_odd(exact: Array) -> Array:
    # ml_dtypes converts through float32, which rounds twice. Truncating, and recording in the last bit
    # that something was lost, makes the second rounding the only one that counts.
    nearest = exact.astype(np.float32)
    bits = nearest.view(np.uint32)
    inexact = (nearest != exact) & np.isfinite(nearest)
    bits -= inexact & (np.abs(nearest) > np.abs(exact))
    bits |= inexact
    return nearest
