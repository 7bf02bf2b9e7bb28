"""Operations that join a list of tensors into one."""

from functools import reduce

import numpy as np

from stridewise.case.strides import format_strides, replace_axis, suggested_format
from stridewise.oracle.errors import DOCUMENTED, Rule
from stridewise.oracle.limits import check_size
from stridewise.oracle.ops import views
from stridewise.oracle.strided.geometry import wrap_dim
from stridewise.oracle.strided.promotion import convert, promote
from stridewise.oracle.strided.storage import Strided


class JoinRule(Rule):
    CAT_SHAPES = (
        "JOIN-1",
        "the tensors of cat have axes, and one shape but for dim; those of shape (0,) are skipped",
        DOCUMENTED,
    )
    STACK_SHAPES = "JOIN-2", "the tensors of stack have one shape", DOCUMENTED
    A_TENSOR = "JOIN-8", "a list of tensors is not empty"


def joined(tensors: tuple[Strided, ...], dim: int) -> Strided:
    """Concatenate tensors. The result is channels_last only if the strides of every tensor suggest that."""
    shapes = [tensor.shape for tensor in tensors]
    JoinRule.CAT_SHAPES.require(all(shapes), shapes=shapes, dim=dim)
    dtype = reduce(promote, (tensor.dtype for tensor in tensors))
    parts = [tensor for tensor in tensors if tensor.shape != (0,)]
    if not parts:
        return Strided.holding(convert(tensors[0].array, dtype))
    axis = wrap_dim(dim, parts[0].rank)
    frames = {(part.rank, replace_axis(part.shape, axis)) for part in parts}
    JoinRule.CAT_SHAPES.require(len(frames) == 1, shapes=shapes, dim=dim)
    check_size(replace_axis(parts[0].shape, axis, sum(part.shape[axis] for part in parts)))
    values = np.concatenate([convert(part.array, dtype) for part in parts], axis)
    formats = {suggested_format(*tensor.geometry) for tensor in tensors}
    memory_format = formats.pop() if len(formats) == 1 else "contiguous_format"
    return Strided.holding(values, format_strides(values.shape, memory_format), tensors)


def cat(input: Strided, others: tuple[Strided, ...], dim: int) -> Strided:
    return joined((input, *others), dim)


def stack(input: Strided, others: tuple[Strided, ...], dim: int) -> Strided:
    tensors = (input, *others)
    shapes = [tensor.shape for tensor in tensors]
    JoinRule.STACK_SHAPES.require(len(set(shapes)) == 1, shapes=shapes)
    axis = wrap_dim(dim, input.rank + 1)
    if axis == input.rank:
        result = joined(tuple(views.unsqueeze(tensor, axis) for tensor in tensors), axis)
    else:
        result = views.view(joined(tensors, axis), (*input.shape[:axis], len(tensors), *input.shape[axis:]))
    return result.promised_if_row_major(*tensors)
