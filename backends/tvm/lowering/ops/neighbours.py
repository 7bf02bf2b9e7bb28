"""Writes reductions and the matrix product in Relax, which has no form for PyTorch's custom operators."""

from typing import NoReturn

import numpy as np

from stridewise.backends.tvm.lowering.graph import Expr, Inexpressible, Ints
from stridewise.backends.tvm.lowering.ops.elementwise import as_value
from stridewise.backends.tvm.lowering.tensors import Mutable, fresh
from stridewise.case.dtypes import FLOATS


def _reduce(op: str, input: Mutable, x: Expr, dim: int | Ints | None, keepdim: bool, dtype: str) -> Mutable:
    """Apply Relax's reduction `op` to `x`, which holds the elements of `input`, and cast to `dtype`."""
    named = (dim,) if isinstance(dim, int) else dim or range(input.ndim)
    axes = [input.axis(axis) for axis in named]
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape) if keepdim or axis not in axes]
    x = x.reshape(x.shape or (1,))  # Relax's reductions need an axis
    several = None if len(axes) == input.ndim else axes  # None stands for all axes
    axis = axes[0] if len(axes) == 1 else several
    result_dtype = "int64" if op == "argmax" else x.dtype
    y = x.call(op, axis=axis, keepdims=keepdim and input.ndim > 0, shape=shape, dtype=result_dtype)
    return fresh(y.astype(dtype))


def sum(input: Mutable, dim: int | Ints | None, keepdim: bool, dtype: str | None) -> Mutable:
    dtype = dtype or (input.dtype if input.dtype in FLOATS else "int64")
    x = as_value(input, dtype).astype("int64" if dtype == "bool" else dtype)
    return _reduce("sum", input, x, dim, keepdim, dtype)


def amax(input: Mutable, dim: int | Ints | None, keepdim: bool) -> Mutable:
    x = as_value(input, "uint8" if input.dtype == "bool" else input.dtype)
    return _reduce("max", input, x, dim, keepdim, input.dtype)


def argmax(input: Mutable, dim: int | None, keepdim: bool) -> Mutable:
    return _reduce("argmax", input, input.read(), dim, keepdim, "int64")


def matmul(input: Mutable, other: Mutable) -> Mutable:
    batch = np.broadcast_shapes(input.shape[:-2], other.shape[:-2])
    shape = (*batch, *input.shape[-2:-1], *other.shape[1:][-1:])
    return fresh(input.read().call("matmul", other.read(), shape=shape))


def _opaque(**operands: Mutable) -> NoReturn:
    raise Inexpressible("Relax cannot call a custom operator of PyTorch's")


custom_copy = custom_shift_ = _opaque
