"""Writes in Relax the operations that make a tensor from numbers alone."""

import math

from stridewise.backends.tvm.lowering import strides
from stridewise.backends.tvm.lowering.graph import Ints, Number, call, full
from stridewise.backends.tvm.lowering.tensors import Mutable, fresh


def new_full(input: Mutable, shape: Ints, fill_value: Number, dtype: str | None) -> Mutable:
    return fresh(full(shape, fill_value, dtype or input.dtype))


def full_like(input: Mutable, fill_value: Number, dtype: str | None, memory_format: str) -> Mutable:
    return fresh(full(input.shape, fill_value, dtype or input.dtype), strides.of_copy(input, memory_format))


def zeros_like(input: Mutable) -> Mutable:
    return full_like(input, 0, None, "preserve_format")


def arange(input: Mutable, start: Number, end: Number, step: Number, dtype: str | None) -> Mutable:
    has_float = any(isinstance(number, float) for number in (start, end, step))
    bounds = map(float if has_float else int, (start, end, step))
    dtype = dtype or ("float32" if has_float else "int64")
    return fresh(call("arange", *bounds, dtype, shape=(math.ceil((end - start) / step),), dtype=dtype))


def eye(input: Mutable, n: int, m: int, dtype: str | None) -> Mutable:
    dtype = dtype or "float32"
    return fresh(call("eye", n, m, 0, dtype, shape=(n, m), dtype=dtype))
