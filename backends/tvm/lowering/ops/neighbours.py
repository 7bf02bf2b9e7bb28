"""Lowers reductions and the matrix product. Relax has no form for PyTorch's custom operators."""

from typing import NoReturn

import numpy as np

from stridewise.backends.tvm.lowering.graph import Inexpressible, Ints, Value
from stridewise.backends.tvm.lowering.ops.elementwise import as_value
from stridewise.backends.tvm.lowering.tensors import Tensor
from stridewise.case.dtypes import FLOATS


def _reduce(op: str, input: Tensor, x: Value, dim: int | Ints | None, keepdim: bool, dtype: str) -> Tensor:
    """Apply Relax's reduction `op` to `x`, which holds the elements of `input`, and cast to `dtype`."""
    graph, named = input.graph, (dim,) if isinstance(dim, int) else dim or range(input.ndim)
    axes = [input.axis(axis) for axis in named]
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape) if keepdim or axis not in axes]
    x = graph.reshape(x, x.shape or (1,))  # Relax's reductions need an axis
    axis = axes[0] if len(axes) == 1 else None if len(axes) == input.ndim else axes
    result_dtype = "int64" if op == "argmax" else x.dtype
    y = graph.call(op, x, axis=axis, keepdims=keepdim and input.ndim > 0, shape=shape, dtype=result_dtype)
    return Tensor.fresh(graph, graph.astype(y, dtype))


def sum(input: Tensor, dim: int | Ints | None, keepdim: bool, dtype: str | None) -> Tensor:
    dtype = dtype or (input.dtype if input.dtype in FLOATS else "int64")
    x = input.graph.astype(as_value(input.graph, input, dtype), "int64" if dtype == "bool" else dtype)
    return _reduce("sum", input, x, dim, keepdim, dtype)


def amax(input: Tensor, dim: int | Ints | None, keepdim: bool) -> Tensor:
    x = as_value(input.graph, input, "uint8" if input.dtype == "bool" else input.dtype)
    return _reduce("max", input, x, dim, keepdim, input.dtype)


def argmax(input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    return _reduce("argmax", input, input.read(), dim, keepdim, "int64")


def matmul(input: Tensor, other: Tensor) -> Tensor:
    batch = np.broadcast_shapes(input.shape[:-2], other.shape[:-2])
    shape = (*batch, *input.shape[-2:-1], *other.shape[1:][-1:])
    value = input.graph.call("matmul", input.read(), other.read(), shape=shape, dtype=input.dtype)
    return Tensor.fresh(input.graph, value)


def _opaque(**operands: Tensor) -> NoReturn:
    raise Inexpressible("Relax cannot call a custom operator of PyTorch's")


custom_copy = custom_shift_ = _opaque
