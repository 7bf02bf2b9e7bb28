"""Small valid Cases that show whether a backend still works after it has refused an invalid one."""

import math
from functools import cache

import numpy as np

from stridewise import oracle
from stridewise.case import Case, numpy_dtype
from stridewise.case.dtypes import Array
from stridewise.oracle.frontend.tracing import trace


def _data(dtype: str, *shape: int) -> Array:
    return (np.arange(math.prod(shape)) % 3 + 1).astype(numpy_dtype(dtype)).reshape(shape)


@cache
def _control(op: str, rank: int, dtype: str) -> Case:
    twos, threes = (2,) * rank, (3,) * rank
    if op == "unfold":
        return trace(lambda x: oracle.unfold(x, twos), _data(dtype, 1, 2, *threes))
    if op == "fold":
        return trace(lambda x: oracle.fold(x, threes, twos), _data(dtype, 1, 2**rank, 2**rank))
    if op == "conv_transpose":
        image, weight = _data(dtype, 1, 2, *threes), _data(dtype, 2, 2, *twos)
        return trace(lambda x, w: oracle.conv_transpose(x, w), image, weight)
    return trace(lambda x, y: x[1:].copy_(y), _data(dtype, 3, 2), _data(dtype, 2, 2))


def control_for(case: Case, dtype: str) -> Case:
    """Return a small valid Case of the unfold, fold or conv_transpose that ends `case`, else of a copy_."""
    for step in case.steps[-1:]:
        if step.op in ("unfold", "fold", "conv_transpose"):
            return _control(step.op, step.rank, dtype)
    return _control("copy_", 0, dtype)
