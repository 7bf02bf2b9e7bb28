"""Writes in Relax the operations that choose each element by a mask, or by its side of a diagonal."""

from dataclasses import replace

import numpy as np

from stridewise.backends.tvm.lowering.graph import elementwise, scalar
from stridewise.backends.tvm.lowering.ops.elementwise import Operand, as_value, new_result, result_type
from stridewise.backends.tvm.lowering.tensors import Mutable, fresh


def masked_fill(input: Mutable, mask: Mutable, value: Operand) -> Mutable:
    fill = as_value(value, input.dtype)
    return fresh(elementwise("where", mask.read(), fill, input.read()))


def where(input: Mutable, condition: Mutable, other: Operand) -> Mutable:
    dtype = result_type(input, other)
    choices = (as_value(x, dtype) for x in (input, other))
    chosen = elementwise("where", as_value(condition, "bool"), *choices)
    # PyTorch does not convert the condition, so its own strides affect those of the result.
    return new_result(chosen, replace(condition, dtype=dtype), input, other)


def masked_scatter(input: Mutable, mask: Mutable, source: Mutable) -> Mutable:
    """Put the elements of `source`, in order, at the places where the mask is true."""
    shape = np.broadcast_shapes(input.shape, mask.shape)
    x = input.read().broadcast(shape)
    if not x.size or not source.size:
        return fresh(x)
    chosen = mask.read().broadcast(shape)
    elements = source.read().reshape((source.size,))
    # A running sum numbers the true elements of the mask in row-major order.
    counts = chosen.reshape((chosen.size,)).astype("int64").call("cumsum", axis=0)
    places = counts.call("subtract", scalar(1, "int64")).reshape(shape)
    spread = elements.call("take", places, axis=0, mode="clip", shape=shape)
    return fresh(elementwise("where", chosen, spread, x))


def tril(input: Mutable, diagonal: int) -> Mutable:
    return fresh(input.read().call("tril", diagonal))


def triu(input: Mutable, diagonal: int) -> Mutable:
    return fresh(input.read().call("triu", diagonal))
