"""Lowers the operations that make a tensor from numbers alone."""

import math

from stridewise.backends.tvm.lowering import strides
from stridewise.backends.tvm.lowering.graph import (
    Ints,
    Number,
)
from stridewise.backends.tvm.lowering.tensors import Tensor


def new_full(input: Tensor, shape: Ints, fill_value: Number, dtype: str | None) -> Tensor:
    return Tensor.fresh(input.graph, input.graph.full(shape, fill_value, dtype or input.dtype))


def full_like(input: Tensor, fill_value: Number, dtype: str | None, memory_format: str) -> Tensor:
    filled = input.graph.full(input.shape, fill_value, dtype or input.dtype)
    return Tensor.fresh(input.graph, filled, strides.of_copy(input, memory_format))


def zeros_like(input: Tensor) -> Tensor:
    return full_like(input, 0, None, "preserve_format")


def arange(input: Tensor, start: Number, end: Number, step: Number, dtype: str | None) -> Tensor:
    bounds = [number if isinstance(number, float) else int(number) for number in (start, end, step)]
    if any(isinstance(number, float) for number in bounds):
        dtype, bounds = dtype or "float32", [float(number) for number in bounds]
    dtype, length = dtype or "int64", math.ceil((end - start) / step)
    return Tensor.fresh(input.graph, input.graph.call("arange", *bounds, dtype, shape=(length,), dtype=dtype))


def eye(input: Tensor, n: int, m: int, dtype: str | None) -> Tensor:
    dtype = dtype or "float32"
    return Tensor.fresh(input.graph, input.graph.call("eye", n, m, 0, dtype, shape=(n, m), dtype=dtype))
