"""Result dtypes and conversions, by PyTorch's rules."""

import math
from functools import reduce

import numpy as np

from stridewise.case.dtypes import FLOATS, Array, float_limits, numpy_dtype
from stridewise.oracle.errors import Rule, UndefinedCall
from stridewise.oracle.strided.storage import Strided

Scalar = bool | int | float
Operand = Strided | Scalar
BOOL, INTEGER, FLOAT = range(3)  # the categories of dtypes, in the order of promotion

_NO_INTEGER = UndefinedCall("a float that is NaN, infinite or out of range is converted to an integer")


class ValueRule(Rule):
    """The validity rules that many operations share for fill values, other scalars and tensors to copy."""

    SCALAR_FITS = (
        "ELEMENT-5",
        "a fill value, bound or alpha lies in the range of the dtype, but float16 and bfloat16 overflow in "
        "where, in an assignment by index, and in a fill of one element",
    )
    ZERO_DIM_VALUE = "ELEMENT-7", "a tensor that serves as a fill value is 0-d"
    SOURCE_DTYPE = "POSITION-7", "the source has the dtype of input"


def category(dtype: str) -> int:
    if dtype in FLOATS:
        return FLOAT
    return BOOL if dtype == "bool" else INTEGER


def dtype_of(operand: Operand) -> str:
    if isinstance(operand, Strided):
        return operand.dtype
    if isinstance(operand, bool):
        return "bool"
    return "int64" if isinstance(operand, int) else "float32"


def promote(first: str, second: str) -> str:
    if category(first) != category(second):
        return max(first, second, key=category)
    if {first, second} == {"float16", "bfloat16"}:
        return "float32"
    if {first, second} == {"int8", "uint8"}:
        return "int16"
    return max(first, second, key=lambda name: numpy_dtype(name).itemsize)


def result_dtype(*operands: Operand) -> str:
    """Return the dtype in which an element-wise operation on these operands computes.

    Tensors with axes take priority over 0-d tensors, and those over Python numbers. An operand of lower
    priority matters only if its category is higher, in the order bool < integer < float.
    """

    def standing(operand: Operand) -> int:
        return min(operand.rank, 1) if isinstance(operand, Strided) else -1

    tiers = ([dtype_of(operand) for operand in operands if standing(operand) == n] for n in (1, 0, -1))
    return max((reduce(promote, tier) for tier in tiers if tier), key=category)


def convert(values: Array, dtype: str) -> Array:
    """Convert an array to a dtype: integers wrap, floats round, and floats become integers by truncation."""
    target = numpy_dtype(dtype)
    if values.dtype == target:
        return values
    with np.errstate(all="ignore"):
        if category(dtype) == INTEGER and values.dtype.kind not in "biu":
            whole = np.trunc(values.astype(np.float64))
            limits = np.iinfo(target)
            if not np.all((whole >= limits.min) & (whole < float(limits.max + 1))):
                raise _NO_INTEGER.error(dtype=dtype)
        if dtype in ("float16", "bfloat16"):
            values = values.astype(np.float32)  # as PyTorch does, though it rounds twice
        return values.astype(target)


def leaves_half_range(value: Scalar, dtype: str) -> bool:
    """Tell whether the dtype is float16 or bfloat16, and the number overflows or underflows in it."""
    if dtype not in ("float16", "bfloat16") or not math.isfinite(value):
        return False
    rounded = float(convert(np.array(value), dtype))
    is_tiny = abs(value) < float(float_limits(dtype).smallest_normal)
    return math.isinf(rounded) or (is_tiny and rounded != value)


def checked_scalar(value: Scalar, dtype: str, *, alone: bool = False) -> Array:
    """Convert a fill value or a bound of clamp to `dtype`, or raise InvalidArgument if it does not fit.

    Pass `alone=True` if the number fills a tensor of just one element. For float16 and bfloat16, PyTorch then
    turns a number that is too large into infinity instead of refusing it.
    """
    if dtype == "bool" or (alone and dtype in ("float16", "bfloat16")):
        fits = True
    elif dtype in FLOATS:
        fits = not math.isfinite(value) or abs(value) <= float(float_limits(dtype).max)
    else:
        limits = np.iinfo(dtype)
        wraps = limits.min == 0 and isinstance(value, int)
        # PyTorch compares a float with the rounded limit. So 2.0**63 passes for int64, and then overflows.
        highest = float(limits.max) if isinstance(value, float) else limits.max
        fits = (-limits.max if wraps else limits.min) <= value <= highest
    ValueRule.SCALAR_FITS.require(fits, value=value, dtype=dtype)
    return convert(np.array(value), dtype)


def fill_value(value: Operand, dtype: str) -> Array:
    """Convert a number or a 0-d tensor to the element that masked_fill_ and index_fill_ store."""
    if not isinstance(value, Strided):
        return checked_scalar(value, dtype)
    ValueRule.ZERO_DIM_VALUE.require(value.rank == 0, shape=value.shape)
    number = value.array.astype(np.float64 if value.dtype in FLOATS else value.array.dtype).item()
    return checked_scalar(number, dtype)


def filled(shape: tuple[int, ...], value: Scalar, dtype: str) -> Array:
    """Return a read-only array of the given shape and dtype in which every element is `value`."""
    return np.broadcast_to(checked_scalar(value, dtype, alone=math.prod(shape) == 1), shape)
