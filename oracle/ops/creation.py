"""Operations that make a tensor from numbers alone. They do not read the elements of their `input`."""

import math

import numpy as np

from stridewise.case.dtypes import FLOATS, numpy_dtype
from stridewise.case.strides import Sizes
from stridewise.oracle.errors import Rule, UndefinedCall
from stridewise.oracle.limits import check_size
from stridewise.oracle.ops import copies
from stridewise.oracle.strided.geometry import ShapeRule
from stridewise.oracle.strided.promotion import Scalar, convert, filled
from stridewise.oracle.strided.storage import Strided

_FLOAT_STEPS = UndefinedCall("an arange of integers is given floats")
_OUT_OF_RANGE = UndefinedCall("an arange of integers leaves the range of its dtype")


class CreateRule(Rule):
    RANGE = "CREATE-2", "arange takes finite numbers and a step that leads towards end, and makes no bool"


def _check_shape(shape: Sizes) -> None:
    ShapeRule.NO_NEGATIVE_SIZE.require(min(shape, default=0) >= 0, shape=shape)
    check_size(shape)


def new_full(input: Strided, shape: Sizes, fill_value: Scalar, dtype: str | None) -> Strided:
    _check_shape(shape)
    return Strided.holding(filled(shape, fill_value, dtype or input.dtype))


def full_like(input: Strided, fill_value: Scalar, dtype: str | None, memory_format: str) -> Strided:
    values = filled(input.shape, fill_value, dtype or input.dtype)
    return Strided.holding(values, copies.strides_of_copy(input, memory_format), [input])


def zeros_like(input: Strided) -> Strided:
    return full_like(input, 0, None, "preserve_format")


def eye(input: Strided, n: int, m: int, dtype: str | None) -> Strided:
    _check_shape((n, m))
    return Strided.holding(np.eye(n, m, dtype=numpy_dtype(dtype or "float32")))


def arange(input: Strided, start: Scalar, end: Scalar, step: Scalar, dtype: str | None) -> Strided:
    """Return evenly spaced numbers: result[i] = start + i * step, for i below ceil((end - start) / step)."""
    integral = not any(isinstance(number, float) for number in (start, end, step))
    dtype = dtype or ("int64" if integral else "float32")
    _FLOAT_STEPS.raise_if(not integral and dtype not in FLOATS)
    forward = (step > 0 and end >= start) or (step < 0 and end <= start)
    valid = forward and math.isfinite((end - start) / step) and math.isfinite(step) and dtype != "bool"
    CreateRule.RANGE.require(valid, start=start, end=end, step=step, dtype=dtype)
    count = int(-((start - end) // step)) if integral else math.ceil((end - start) / step)
    check_size((count,))
    if dtype not in FLOATS:
        limits, last = np.iinfo(dtype), start + max(count - 1, 0) * step
        _OUT_OF_RANGE.raise_if(min(start, last) < limits.min or max(start, last) > limits.max, dtype=dtype)
    return Strided.holding(convert(start + np.arange(count) * step, dtype))
