"""Lowers the operations that choose each element by a mask, or by its side of a diagonal."""

from dataclasses import replace
from functools import partial

import numpy as np

from stridewise.backends.tvm.lowering.graph import Graph, Value, scalar
from stridewise.backends.tvm.lowering.ops.elementwise import Operand, as_value, new_result, result_type
from stridewise.backends.tvm.lowering.tensors import Tensor


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    graph = input.graph
    fill = as_value(graph, value, input.dtype)
    return Tensor.fresh(graph, graph.elementwise("where", mask.read(), fill, input.read()))


def where(input: Tensor, condition: Tensor, other: Operand) -> Tensor:
    graph, dtype = input.graph, result_type(input, other)
    choices = (as_value(graph, x, dtype) for x in (input, other))
    chosen = graph.elementwise("where", as_value(graph, condition, "bool"), *choices)
    # The condition has a say in the strides as it is: PyTorch does not convert it.
    return new_result(chosen, replace(condition, dtype=dtype), input, other)


def _places_among_chosen(graph: Graph, chosen: Value) -> Value:
    """Number the true elements of the mask from 0, in row-major order, by a running sum."""
    ones = graph.astype(graph.reshape(chosen, (chosen.size,)), "int64")
    counts = graph.call("cumsum", ones, axis=0, shape=ones.shape, dtype="int64")
    return graph.reshape(graph.elementwise("subtract", counts, scalar(1, "int64")), chosen.shape)


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Put the elements of `source`, in order, at the places where the mask is true."""
    graph, shape = input.graph, np.broadcast_shapes(input.shape, mask.shape)
    x = graph.broadcast(input.read(), shape)
    if not x.size or not source.size:
        return Tensor.fresh(graph, x)
    chosen = graph.broadcast(mask.read(), shape)
    arguments = (graph.reshape(source.read(), (source.size,)), _places_among_chosen(graph, chosen))
    spread = graph.call("take", *arguments, axis=0, mode="clip", shape=shape, dtype=x.dtype)
    return Tensor.fresh(graph, graph.elementwise("where", chosen, spread, x))


def _triangle(op: str, input: Tensor, diagonal: int) -> Tensor:
    kept = input.graph.call(op, input.read(), diagonal, shape=input.shape, dtype=input.dtype)
    return Tensor.fresh(input.graph, kept)


tril = partial(_triangle, "tril")
triu = partial(_triangle, "triu")
