"""Writes in Relax cat and stack, which join several tensors into a new one."""

from collections.abc import Sequence
from dataclasses import replace

from stridewise.backends.tvm.lowering import strides
from stridewise.backends.tvm.lowering.graph import Ints, call
from stridewise.backends.tvm.lowering.ops import views
from stridewise.backends.tvm.lowering.ops.elementwise import as_value, result_type
from stridewise.backends.tvm.lowering.tensors import Mutable, fresh


def with_extent(shape: Ints, axis: int, extent: int) -> Ints:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def cat(input: Mutable, others: Sequence[Mutable], dim: int) -> Mutable:
    tensors = (input, *others)
    dtype = result_type(*tensors)
    # PyTorch skips an empty vector, whatever the rank of the others.
    parts = [x for x in tensors if x.shape != (0,)] or [tensors[0]]
    axis = parts[0].axis(dim)
    shape = with_extent(parts[0].shape, axis, sum(x.shape[axis] for x in parts))
    joined = call("concat", [as_value(x, dtype) for x in parts], axis=axis, shape=shape, dtype=dtype)
    return fresh(joined, strides.of_joined(shape, tensors))


def stack(input: Mutable, others: Sequence[Mutable], dim: int) -> Mutable:
    tensors = (input, *others)
    dtype, axis = result_type(*tensors), dim % (input.ndim + 1)
    shape = (*input.shape[:axis], len(tensors), *input.shape[axis:])
    stacked = call("stack", [as_value(x, dtype) for x in tensors], axis=dim, shape=shape, dtype=dtype)
    if axis == input.ndim:
        return fresh(stacked, strides.of_joined(shape, [views.unsqueeze(x, axis) for x in tensors]))
    # Before an axis that exists, PyTorch joins along that axis and then splits it.
    merged = with_extent(input.shape, axis, len(tensors) * input.shape[axis])
    joined = replace(input, shape=merged, strides=strides.of_joined(merged, tensors))
    return fresh(stacked, strides.of_view(joined, shape))
