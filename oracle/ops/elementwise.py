"""Arithmetic and comparisons, with broadcasting and type promotion."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stridewise.case.dtypes import FLOATS, Array
from stridewise.case.strides import Geometry
from stridewise.oracle.errors import DOCUMENTED, Rule, UndefinedCall
from stridewise.oracle.limits import check_size
from stridewise.oracle.ops.gradient import Arguments, Gradient, saves_input
from stridewise.oracle.strided import overlap
from stridewise.oracle.strided.geometry import (
    broadcast_shapes,
    elementwise_strides,
    preserved_strides,
    require_fit,
)
from stridewise.oracle.strided.promotion import (
    Operand,
    Scalar,
    category,
    checked_scalar,
    convert,
    dtype_of,
    leaves_half_range,
    result_dtype,
)
from stridewise.oracle.strided.storage import Strided, as_float64

_NAN_BOUND = UndefinedCall("a bound of clamp is NaN, for which the versions of PyTorch differ")
_DOUBTFUL_QUOTIENT = UndefinedCall(
    "a quotient of floor_divide or remainder is not finite, overflows, or rounds to another integer"
)
_WIDE_FACTOR = UndefinedCall(
    "a float16 or bfloat16 tensor is multiplied or divided by a wider tensor of one element that is outside "
    "its range: the CPU keeps that value, and a GPU rounds it first"
)


class ElementRule(Rule):
    NUMERIC = "ELEMENT-2", "subtraction, negation, relu, clamp, floor_divide and remainder do not take bool"
    ALPHA = "ELEMENT-3", "alpha is a float only for a floating result, and a bool only for a bool result"
    A_BOUND = "ELEMENT-4", "clamp takes at least one bound"
    CASTS_DOWN = (
        "WRITE-2",
        "in-place arithmetic keeps the destination's kind (bool, integer or float)",
        DOCUMENTED,
    )


def geometry_as(operand: Operand, dtype: str) -> Geometry:
    """Return the shape and strides that `operand.to(dtype)` has, or two empty tuples for a Python number."""
    if not isinstance(operand, Strided):
        return (), ()
    return operand.shape, operand.strides if operand.dtype == dtype else preserved_strides(*operand.geometry)


def _map(
    function: Callable[..., Array], dtype: str, *operands: Operand, exact_scalars: bool = False
) -> Strided:
    geometries = [geometry_as(operand, dtype) for operand in operands]
    shape = broadcast_shapes(*(shape for shape, _ in geometries))
    check_size(shape)
    working = "float32" if dtype in ("float16", "bfloat16") else dtype

    def values(operand: Operand) -> Array:
        if isinstance(operand, Strided):
            return convert(convert(operand.array, dtype), working)
        return convert(convert(np.array(operand), working if exact_scalars else dtype), working)

    with np.errstate(all="ignore"):
        result = np.asarray(function(*map(values, operands)))
    tensors = [operand for operand in operands if isinstance(operand, Strided)]
    stored = result if result.dtype == bool else convert(result, dtype)
    return Strided.holding(stored, elementwise_strides(shape, geometries), tensors)


def _require_numeric(*operands: Operand) -> None:
    dtypes = tuple(map(dtype_of, operands))
    ElementRule.NUMERIC.require("bool" not in dtypes, dtypes=dtypes)


def _scaled_sum(combine: np.ufunc, input: Operand, other: Operand, alpha: Scalar) -> Strided:
    dtype = result_dtype(input, other)
    allowed = dtype == "bool" if isinstance(alpha, bool) else isinstance(alpha, int) or dtype in FLOATS
    ElementRule.ALPHA.require(allowed, alpha=alpha, dtype=dtype)
    if alpha == 1:
        return _map(combine, dtype, input, other)
    # PyTorch subtracts by adding with -alpha, so that is the number that must fit.
    factor = checked_scalar(-alpha if combine is np.subtract else alpha, dtype)
    return _map(lambda a, b: a + b * factor.astype(b.dtype), dtype, input, other)


def add(input: Strided, other: Operand, alpha: Scalar) -> Strided:
    return _scaled_sum(np.add, input, other, alpha)


def sub(input: Operand, other: Operand, alpha: Scalar) -> Strided:
    _require_numeric(input, other)
    return _scaled_sum(np.subtract, input, other, alpha)


def rsub(input: Strided, other: Operand) -> Strided:
    return sub(other, input, 1)


def _scale(function: np.ufunc, dtype: str, input: Strided, other: Operand) -> Strided:
    """Multiply or divide `input` by `other`. A Python number is not first rounded to float16 or bfloat16.

    PyTorch's CPU kernel does not round an `other` tensor of one element either, but a GPU does.
    """
    if isinstance(other, Strided) and other.count == 1 and leaves_half_range(other.array.item(), dtype):
        raise _WIDE_FACTOR.error(dtype=dtype)
    return _map(function, dtype, input, other, exact_scalars=True)


def mul(input: Strided, other: Operand) -> Strided:
    return _scale(np.multiply, result_dtype(input, other), input, other)


def div(input: Strided, other: Operand) -> Strided:
    return _scale(np.divide, result_dtype(input, other, 1.0), input, other)


def _divide_down(function: Callable[[Array, Array], Array], input: Strided, other: Operand) -> Strided:
    """Compute floor_divide or remainder with `function`. Raise UndefinedBehavior if kernels may disagree."""
    dtype = result_dtype(input, other)
    ElementRule.NUMERIC.require(dtype != "bool", dtypes=(dtype,))

    def divide(dividend: Array, divisor: Array) -> Array:
        if dtype in FLOATS:
            # Some kernels take the floor of the rounded quotient, and some that of the exact one.
            exact = np.floor_divide(dividend, divisor)
            rounded = np.floor(convert(convert(np.asarray(dividend / divisor), dtype), exact.dtype.name))
            doubtful = (exact != rounded) | ~np.isfinite(exact) | ~np.isfinite(divisor)
        else:
            doubtful = (divisor == 0) | ((divisor == -1) & (dividend == np.iinfo(dtype).min))
        _DOUBTFUL_QUOTIENT.raise_if(doubtful.any())
        return np.asarray(function(dividend, divisor))

    return _map(divide, dtype, input, other)


def _remainder(dividend: Array, divisor: Array) -> Array:
    """Return np.remainder, except that a zero result has the sign of the dividend, as in PyTorch."""
    result = np.remainder(dividend, divisor)
    return np.where(result == 0, np.fmod(dividend, divisor), result)


floor_divide = partial(_divide_down, np.floor_divide)
remainder = partial(_divide_down, _remainder)


def neg(input: Strided) -> Strided:
    _require_numeric(input)
    return _map(np.negative, input.dtype, input)


def clamp(input: Strided, min: Scalar | None, max: Scalar | None) -> Strided:
    bounds = [bound for bound in (min, max) if bound is not None]
    ElementRule.A_BOUND.require(bounds, min=min, max=max)
    dtype = result_dtype(input, *bounds)
    ElementRule.NUMERIC.require(dtype != "bool", dtypes=(dtype,))
    _NAN_BOUND.raise_if(any(map(math.isnan, bounds)))
    low, high = (None if bound is None else checked_scalar(bound, dtype) for bound in (min, max))

    def clip(values: Array) -> Array:
        raised = values if low is None else np.maximum(values, low.astype(values.dtype))
        return raised if high is None else np.minimum(raised, high.astype(values.dtype))

    return _map(clip, dtype, input)


def relu(input: Strided) -> Strided:
    _require_numeric(input)
    return clamp(input, 0, None)


def _compare(relation: np.ufunc, input: Strided, other: Operand) -> Strided:
    return _map(relation, result_dtype(input, other), input, other)


gt = partial(_compare, np.greater)
ge = partial(_compare, np.greater_equal)
lt = partial(_compare, np.less)
le = partial(_compare, np.less_equal)
eq = partial(_compare, np.equal)
ne = partial(_compare, np.not_equal)


def update(function: Callable[..., Strided], input: Strided, **arguments: Any) -> None:
    """Store `function(input, **arguments)` in `input`. This runs `add_`, for example, by means of `add`."""
    sources = [value for value in arguments.values() if isinstance(value, Strided)]
    for source in sources:
        require_fit(input.shape, source.shape)
    result = function(input, **arguments)
    keeps_kind = category(result.dtype) <= category(input.dtype)
    ElementRule.CASTS_DOWN.require(keeps_kind, result=result.dtype, destination=input.dtype)
    overlap.check_write(input, *sources)
    input.array[...] = convert(result.array, input.dtype)


def _clamp_partials(arguments: Arguments) -> dict[str, Array]:
    """Return clamp's derivative, or NaN where the input is min or max (PyTorch documents 0 but gives 1)."""
    x, low, high = as_float64(arguments["input"]), arguments["min"], arguments["max"]
    lowest, highest = -np.inf if low is None else low, np.inf if high is None else high
    return {"input": np.where((x == lowest) | (x == highest), np.nan, (lowest < x) & (x < highest))}


GRADIENTS = {
    "add": Gradient(lambda a: {"input": 1, "other": a["alpha"]}),
    "sub": Gradient(lambda a: {"input": 1, "other": -a["alpha"]}),
    "rsub": Gradient(lambda a: {"input": -1, "other": 1}),
    "neg": Gradient(lambda a: {"input": -1}),
    "mul": Gradient(
        lambda a: {"input": as_float64(a["other"]), "other": as_float64(a["input"])},
        saves=lambda a: {"input": ("other",), "other": ("input",)},
    ),
    "div": Gradient(lambda a: {"input": 1 / a["other"]}),  # only a division by 1 or -1 is exact
    "relu": Gradient(lambda a: {"input": as_float64(a["input"]) > 0}, saves_result=True),
    "clamp": Gradient(_clamp_partials, saves=saves_input),
}
