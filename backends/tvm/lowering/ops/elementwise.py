"""Writes arithmetic and comparisons in Relax, with explicit casts, since Relax promotes no dtypes."""

import math
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from stridewise.backends.tvm.lowering import graph, strides
from stridewise.backends.tvm.lowering.graph import Expr, Number, Source, element, elementwise, scalar
from stridewise.backends.tvm.lowering.tensors import Mutable, fresh
from stridewise.case.dtypes import FLOATS
from stridewise.case.printing import literal

Operand = Mutable | Number
_HALVES = ("float16", "bfloat16")
_NUMBER_DTYPES = {bool: "bool", int: "int64", float: "float32"}
_ON_BOOLS = {"add": "logical_or", "multiply": "logical_and"}


def _category(dtype: str) -> int:
    """Rank the dtype for type promotion: bool is 0, integers are 1 and floats are 2."""
    if dtype == "bool":
        return 0
    return 2 if dtype in FLOATS else 1


def _promote(a: str, b: str) -> str:
    if a == b or _category(a) != _category(b):
        return max(a, b, key=_category)
    if a in FLOATS:
        return "float64" if "float64" in (a, b) else "float32"
    return np.promote_types(a, b).name


def result_type(*operands: Operand) -> str:
    """Return the dtype that PyTorch promotes the operands to.

    Tensors that have axes decide. A tensor without axes or a number counts only if it is of a higher
    category, such as a float among integers.
    """
    tensors = [x for x in operands if isinstance(x, Mutable)]
    groups = (
        [x.dtype for x in tensors if x.ndim],
        [x.dtype for x in tensors if not x.ndim],
        [_NUMBER_DTYPES[type(x)] for x in operands if not isinstance(x, Mutable)],
    )
    return max((reduce(_promote, dtypes) for dtypes in groups if dtypes), key=_category)


def as_value(x: Operand, dtype: str) -> Expr:
    return x.read().astype(dtype) if isinstance(x, Mutable) else scalar(x, dtype)


def new_result(value: Expr, *operands: Operand, common: str | None = None) -> Mutable:
    """Wrap an elementwise result in a new tensor, with the strides that PyTorch derives from the operands."""
    # PyTorch first converts an operand of another dtype into a dense temporary, whose strides then count.
    tensors = [
        x if x.dtype == (common or value.dtype) else replace(x, strides=strides.of_copy(x))
        for x in operands
        if isinstance(x, Mutable)
    ]
    has_number = len(tensors) < len(operands)
    return fresh(value, strides.of_elementwise(value.shape, tensors, with_scalar=has_number))


def _arithmetic(op: str, input: Operand, other: Operand, alpha: Number = 1) -> Mutable:
    dtype = result_type(input, other)
    if op == "divide" and dtype not in FLOATS:
        dtype = "float32"
    # PyTorch computes halves in float32, which shows when it would otherwise round more than once.
    scales = op in ("multiply", "divide") and not isinstance(other, Mutable)
    has_two_steps = alpha != 1 or op in ("floor_divide", "floor_mod")
    working = "float32" if dtype in _HALVES and (has_two_steps or scales) else dtype
    left = as_value(input, dtype).astype(working)
    right = as_value(other, working if scales else dtype).astype(working)
    names = _ON_BOOLS if dtype == "bool" else {}
    if alpha != 1:
        right = elementwise(names.get("multiply", "multiply"), right, scalar(alpha, working))
    return new_result(elementwise(names.get(op, op), left, right).astype(dtype), input, other)


def _compare(op: str, input: Mutable, other: Operand) -> Mutable:
    dtype = result_type(input, other)
    working = "uint8" if dtype == "bool" else dtype
    compared = elementwise(op, as_value(input, working), as_value(other, working), dtype="bool")
    return new_result(compared, input, other, common=dtype)


add = partial(_arithmetic, "add")
sub = partial(_arithmetic, "subtract")
mul = partial(_arithmetic, "multiply")
div = partial(_arithmetic, "divide")
floor_divide = partial(_arithmetic, "floor_divide")
remainder = partial(_arithmetic, "floor_mod")
gt = partial(_compare, "greater")
ge = partial(_compare, "greater_equal")
lt = partial(_compare, "less")
le = partial(_compare, "less_equal")
eq = partial(_compare, "equal")
ne = partial(_compare, "not_equal")


def rsub(input: Mutable, other: Operand) -> Mutable:
    return _arithmetic("subtract", other, input)


def neg(input: Mutable) -> Mutable:
    return new_result(elementwise("negative", input.read()), input)


def _keeping_nan(x: Expr, bounded: Expr) -> Expr:
    """Given `bounded`, the relu or clamp of `x`, return it with NaN wherever `x` is NaN, as in PyTorch."""
    if x.dtype not in FLOATS or not graph.CURRENT.get().keeps_nan:
        return bounded
    is_nan = elementwise("isnan", x.astype("float32"), dtype="bool")
    return elementwise("where", is_nan, x, bounded)


def relu(input: Mutable) -> Mutable:
    x = input.read()
    return new_result(_keeping_nan(x, elementwise("nn.relu", x)), input)


def clamp(input: Mutable, min: Number | None, max: Number | None) -> Mutable:
    given = [bound for bound in (min, max) if bound is not None]
    dtype = result_type(input, *given)
    x, bounds = as_value(input, dtype), [element(bound, dtype) for bound in given]
    if any(map(math.isnan, bounds)):
        return new_result(graph.full(x.shape, math.nan, dtype), input)
    if len(bounds) == 1:
        bounded = elementwise("minimum" if min is None else "maximum", x, scalar(bounds[0], dtype))
    else:
        # If min > max, PyTorch returns max and Relax returns min.
        ordered = (sorted(bounds)[0], bounds[1])
        low, high = (Source(f'tvm.tirx.const({literal(bound)}, "{dtype}")') for bound in ordered)
        bounded = x.call("clip", low, high)
    return new_result(_keeping_nan(x, bounded), input)
