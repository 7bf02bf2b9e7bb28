"""Lowers cat and stack, which join several tensors into a new one."""

from collections.abc import Sequence

from stridewise.backends.tvm.lowering import strides
from stridewise.backends.tvm.lowering.graph import Ints
from stridewise.backends.tvm.lowering.ops import views
from stridewise.backends.tvm.lowering.ops.elementwise import as_value, result_type
from stridewise.backends.tvm.lowering.tensors import Tensor


def with_extent(shape: Ints, axis: int, extent: int) -> Ints:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def concatenate(tensors: Sequence[Tensor], dim: int) -> Tensor:
    graph, dtype = tensors[0].graph, result_type(*tensors)
    # PyTorch skips an empty vector, whatever the rank of the others.
    parts = [x for x in tensors if x.shape != (0,)] or [tensors[0]]
    axis = parts[0].axis(dim)
    shape = with_extent(parts[0].shape, axis, sum(x.shape[axis] for x in parts))
    values = [as_value(graph, x, dtype) for x in parts]
    joined = graph.call("concat", values, axis=axis, shape=shape, dtype=dtype)
    return Tensor.fresh(graph, joined, strides.of_joined(shape, tensors))


def cat(input: Tensor, others: Sequence[Tensor], dim: int) -> Tensor:
    return concatenate((input, *others), dim)


def stack(input: Tensor, others: Sequence[Tensor], dim: int) -> Tensor:
    graph, tensors = input.graph, (input, *others)
    dtype, axis = result_type(*tensors), dim % (input.ndim + 1)
    shape = (*input.shape[:axis], len(tensors), *input.shape[axis:])
    values = [as_value(graph, x, dtype) for x in tensors]
    stacked = graph.call("stack", values, axis=dim, shape=shape, dtype=dtype)
    if axis == input.ndim:
        own = strides.of_joined(shape, [views.unsqueeze(x, axis) for x in tensors])
        return Tensor.fresh(graph, stacked, own)
    # Before an axis that exists, PyTorch joins along that axis and then splits it.
    merged = with_extent(input.shape, axis, len(tensors) * input.shape[axis])
    joined = strides.Geometry(merged, strides.of_joined(merged, tensors))
    return Tensor.fresh(graph, stacked, strides.of_view(joined, shape))
