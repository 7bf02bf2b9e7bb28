"""Tells whether a step's result is free of rounding, whatever order or precision a backend computes in."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from stridewise.case.arguments import Role
from stridewise.case.dtypes import FLOATS, Array, largest_exact_integer
from stridewise.case.operations import OPERATIONS, Trait
from stridewise.oracle.ops.dispatch import dispatch
from stridewise.oracle.ops.windows import divisors
from stridewise.oracle.strided.storage import Strided, as_float64


def denominator(values: Array) -> float:
    """Return the first of 1, 2, 4, ..., 256 that multiplies all values to integers (4 for 0.75), else inf."""
    with np.errstate(all="ignore"):
        return next((2**n for n in range(9) if not (values * 2**n % 1).any()), math.inf)


def are_exact(values: Array, largest: float) -> bool:
    """Tell whether multiplying by 1, 2, 4, ... or 256 makes all values integers no larger than `largest`."""
    return bool(max(np.abs(values).max(initial=0), 1) * denominator(values) <= largest)


def _data(op: str, arguments: dict[str, Any]) -> list[Strided | float]:
    """Return the tensors and Python floats that a step computes with, leaving out masks and index tensors."""
    tensors = (arguments[name] for name in OPERATIONS[op].arguments_with(Role.DATA))
    numbers = [value for value in arguments.values() if isinstance(value, float)]
    return [*(value for value in tensors if isinstance(value, Strided)), *numbers]


def refinement(op: str, arguments: dict[str, Any]) -> float:
    """Return a power of two d such that d times any number that the step computes is an integer, else inf."""
    factor = math.prod(denominator(as_float64(value)) for value in _data(op, arguments))
    return factor * denominator(1 / divisors(**arguments)) if OPERATIONS[op].has(Trait.AVERAGES) else factor


def _largest_partial_result(op: str, arguments: dict[str, Any]) -> float:
    """Return an upper limit on the size of the step's results and of its intermediate sums."""
    operation = OPERATIONS[op]

    def largest(name: str, default: float) -> float:
        return float(np.abs(as_float64(arguments.get(name, default))).max(initial=0))

    if operation.has(Trait.SUMS):
        tensors = {name: value for name, value in arguments.items() if isinstance(value, Strided)}
        sizes = {name: Strided.holding(np.abs(as_float64(value))) for name, value in tensors.items()}
        wide = {"dtype": None} if "dtype" in arguments else {}
        return float(np.abs(dispatch(op, arguments | sizes | wide)[0].array).max(initial=0))
    if (operation.out_of_place or op) == "mul":
        return largest("input", 0) * largest("other", 0)
    if operation.has(Trait.ARITHMETIC):
        return largest("input", 0) + largest("other", 0) * largest("alpha", 1)
    # It accumulates by index, and all terms may meet in one element.
    (terms,) = (name for name in ("values", "src", "source") if name in arguments)
    chosen = sum(index.count for index in arguments.get("indices") or (arguments["index"],))
    return largest("input", 0) + largest(terms, 0) * largest("alpha", 1) * chosen


def accumulates(op: str, arguments: Mapping[str, Any]) -> bool:
    return OPERATIONS[op].has(Trait.ACCUMULATES) or bool(arguments.get("accumulate"))


def computes(op: str, arguments: Mapping[str, Any]) -> bool:
    """Tell whether the step makes new numbers, and does not just move or compare existing ones."""
    return OPERATIONS[op].has(Trait.ARITHMETIC, Trait.SUMS) or accumulates(op, arguments)


def is_exact(op: str, arguments: dict[str, Any]) -> bool:
    """Tell whether a step is free of rounding: its dtypes hold every intermediate value, in any order.

    Call this function before the step runs, since an in-place step changes its operands.
    """
    operation = OPERATIONS[op]
    if not computes(op, arguments):
        return True
    if "div" in (op, operation.out_of_place) and arguments["other"] not in (1, -1):
        return False
    data = _data(op, arguments)
    named = [arguments.get("dtype"), *(value.dtype for value in data if isinstance(value, Strided))]
    dtypes = {dtype for dtype in named if dtype and dtype != "bool"}
    if dtypes.isdisjoint(FLOATS) and (op == "div" or any(isinstance(value, float) for value in data)):
        dtypes.add("float32")  # what integers are promoted to
    largest = min(map(largest_exact_integer, dtypes), default=largest_exact_integer("int64"))
    if not all(are_exact(as_float64(value), largest) for value in data):
        return False
    return max(_largest_partial_result(op, arguments), 1) * refinement(op, arguments) <= largest
