"""Arithmetic, comparisons and fills, with PyTorch's type promotion. Relax promotes nothing."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stridewise.backends.tvm.lowering import strides
from stridewise.backends.tvm.lowering.graph import Graph, Number, Value, element, scalar
from stridewise.backends.tvm.lowering.tensors import Tensor
from stridewise.case.dtypes import FLOATS
from stridewise.case.printing import literal

Operand = Tensor | Number

_HALVES = ("float16", "bfloat16")
_ON_BOOLS = {"add": "logical_or", "multiply": "logical_and"}
_ARITHMETIC = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide"}
_COMPARISONS = {"gt": "greater", "ge": "greater_equal", "lt": "less", "le": "less_equal"}
_COMPARISONS |= {"eq": "equal", "ne": "not_equal"}


def _category(dtype: str) -> int:
    return 2 if dtype in FLOATS else int(dtype != "bool")


def _promote(a: str, b: str) -> str:
    if a == b or _category(a) != _category(b):
        return max(a, b, key=_category)
    if a in FLOATS:
        return "float64" if "float64" in (a, b) else "float32"
    return np.promote_types(a, b).name


def result_type(*operands: Operand) -> str:
    """Tensors with axes decide; those without, then numbers, count only if of a higher category."""
    tiers: dict[int, str] = {}
    for x in operands:
        if isinstance(x, Tensor):
            tier, dtype = int(not x.ndim), x.dtype
        else:
            tier, dtype = 2, {bool: "bool", int: "int64", float: "float32"}[type(x)]
        tiers[tier] = _promote(tiers.get(tier, dtype), dtype)
    return max((tiers[tier] for tier in sorted(tiers)), key=_category)


def as_value(graph: Graph, x: Operand, dtype: str) -> Value:
    return graph.astype(x.read(), dtype) if isinstance(x, Tensor) else scalar(x, dtype)


def _result(value: Value, *operands: Operand, common: str | None = None) -> Tensor:
    # PyTorch first converts an operand of another dtype into a dense temporary, whose strides then count.
    tensors = [
        x if x.dtype == (common or value.dtype) else replace(x, strides=strides.of_copy(x))
        for x in operands
        if isinstance(x, Tensor)
    ]
    own = strides.of_elementwise(value.shape, tensors, with_scalar=len(tensors) < len(operands))
    return Tensor.fresh(tensors[0].graph, value, own)


def _arithmetic(op: str, input: Operand, other: Operand, alpha: Number = 1) -> Tensor:
    graph = next(x.graph for x in (input, other) if isinstance(x, Tensor))
    dtype = result_type(input, other)
    if op == "divide" and dtype not in FLOATS:
        dtype = "float32"
    # PyTorch computes halves in float32, which shows when it would otherwise round more than once.
    scales = op in ("multiply", "divide") and not isinstance(other, Tensor)
    working = "float32" if dtype in _HALVES and (alpha != 1 or scales) else dtype
    left = graph.astype(as_value(graph, input, dtype), working)
    right = graph.astype(as_value(graph, other, working if scales else dtype), working)
    names = _ON_BOOLS if dtype == "bool" else {}
    if alpha != 1:
        right = graph.elementwise(names.get("multiply", "multiply"), right, scalar(alpha, working))
    return _result(graph.astype(graph.elementwise(names.get(op, op), left, right), dtype), input, other)


def _compare(op: str, input: Tensor, other: Operand) -> Tensor:
    graph, dtype = input.graph, result_type(input, other)
    working = "uint8" if dtype == "bool" else dtype
    left, right = (as_value(graph, x, working) for x in (input, other))
    return _result(graph.elementwise(op, left, right, dtype="bool"), input, other, common=dtype)


def rsub(input: Tensor, other: Operand) -> Tensor:
    return _arithmetic("subtract", other, input)


def neg(input: Tensor) -> Tensor:
    return _result(input.graph.elementwise("negative", input.read()), input)


def _keeping_nan(graph: Graph, x: Value, bounded: Value) -> Value:
    """PyTorch's bounds let NaN through. Relax promises nothing about it."""
    if x.dtype not in FLOATS or not graph.keeps_nan:
        return bounded
    is_nan = graph.elementwise("isnan", graph.astype(x, "float32"), dtype="bool")
    return graph.elementwise("where", is_nan, x, bounded)


def relu(input: Tensor) -> Tensor:
    graph, x = input.graph, input.read()
    return _result(_keeping_nan(graph, x, graph.elementwise("nn.relu", x)), input)


def clamp(input: Tensor, min: Number | None, max: Number | None) -> Tensor:
    graph, given = input.graph, [bound for bound in (min, max) if bound is not None]
    dtype = result_type(input, *given)
    x, bounds = as_value(graph, input, dtype), [element(bound, dtype) for bound in given]
    if any(map(math.isnan, bounds)):
        return _result(graph.full(x.shape, math.nan, dtype), input)
    if len(bounds) == 1:
        bounded = graph.elementwise("minimum" if min is None else "maximum", x, scalar(bounds[0], dtype))
    else:
        # Of bounds that cross, the upper wins in PyTorch and the lower in Relax.
        ordered = (sorted(bounds)[0], bounds[1])
        low, high = (f'tvm.tirx.const({literal(bound)}, "{dtype}")' for bound in ordered)
        bounded = graph.emit(f"relax.op.clip({x.text}, {low}, {high})", x.shape, dtype)
    return _result(_keeping_nan(graph, x, bounded), input)


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    graph = input.graph
    fill = as_value(graph, value, input.dtype)
    return Tensor.fresh(graph, graph.elementwise("where", mask.read(), fill, input.read()))


def fill_(input: Tensor, value: Operand) -> None:
    if not input.size:
        return
    input.write(
        value.read() if isinstance(value, Tensor) else input.graph.full(input.shape, value, input.dtype)
    )


def _in_place(compute: Callable[..., Tensor]) -> Callable[..., None]:
    def write(input: Tensor, **arguments: Any) -> None:
        if input.size:
            input.write(compute(input, **arguments).read())

    return write


LOWERINGS: dict[str, Callable[..., Any]] = {
    **{name: partial(_arithmetic, op) for name, op in _ARITHMETIC.items()},
    **{name: partial(_compare, op) for name, op in _COMPARISONS.items()},
    **{lowering.__name__: lowering for lowering in (rsub, neg, relu, clamp, masked_fill, fill_)},
    "zero_": partial(fill_, value=0),
    "copy_": lambda input, src: fill_(input, src),
}
LOWERINGS |= {
    f"{name}_": _in_place(LOWERINGS[name]) for name in (*_ARITHMETIC, "relu", "clamp", "masked_fill")
}
