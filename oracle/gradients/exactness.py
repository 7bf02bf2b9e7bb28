"""Tells whether a step gives the same numbers however a backend orders, fuses or widens it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stridewise.case.arguments import Role
from stridewise.case.dtypes import FLOATS, Array, largest_exact_integer
from stridewise.case.operations import OPERATIONS, Trait
from stridewise.oracle.ops.dispatch import dispatch
from stridewise.oracle.strided.storage import Strided, as_float64


def are_whole(values: Array, largest: float) -> bool:
    with np.errstate(invalid="ignore"):
        return bool(((values == np.rint(values)) & (np.abs(values) <= largest)).all())


def _largest_partial_result(op: str, arguments: dict[str, Any]) -> float:
    """Return an upper limit on the size of the step's results and of its intermediate sums."""
    operation = OPERATIONS[op]

    def largest(name: str, default: float) -> float:
        return float(np.abs(as_float64(arguments.get(name, default))).max(initial=0))

    if operation.has(Trait.SUMS):
        tensors = {name: value for name, value in arguments.items() if isinstance(value, Strided)}
        sizes = {name: Strided.holding(np.abs(as_float64(value))) for name, value in tensors.items()}
        return float(dispatch(op, {**arguments, **sizes})[0].array.max(initial=0))
    if (operation.out_of_place or op) == "mul":
        return largest("input", 0) * largest("other", 0)
    if operation.has(Trait.ARITHMETIC):
        return largest("input", 0) + largest("other", 0) * largest("alpha", 1)
    # It accumulates by index, and all terms may meet in one element.
    (terms,) = (arguments[name] for name in ("values", "src", "source") if name in arguments)
    chosen = sum(index.count for index in arguments.get("indices") or (arguments["index"],))
    return (
        largest("input", 0) + float(np.abs(as_float64(terms)).max(initial=0)) * largest("alpha", 1) * chosen
    )


def accumulates(op: str, arguments: Mapping[str, Any]) -> bool:
    return OPERATIONS[op].has(Trait.ACCUMULATES) or bool(arguments.get("accumulate"))


def computes(op: str, arguments: Mapping[str, Any]) -> bool:
    """Tell whether the step makes new numbers, and does not just move or compare existing ones."""
    return OPERATIONS[op].has(Trait.ARITHMETIC, Trait.SUMS) or accumulates(op, arguments)


def is_exact(op: str, arguments: dict[str, Any]) -> bool:
    """Tell whether the step computes only with whole numbers that its dtypes hold exactly.

    Call it before the step runs, since a write changes its operands.
    """
    operation = OPERATIONS[op]
    if not computes(op, arguments):
        return True
    if operation.has(Trait.POOL) or (
        "div" in (op, operation.out_of_place) and arguments["other"] not in (1, -1)
    ):
        return False
    data = (arguments[name] for name in operation.arguments_with(Role.DATA))
    tensors = [value for value in data if isinstance(value, Strided)]
    numbers = [value for value in arguments.values() if isinstance(value, float)]
    dtypes = {tensor.dtype for tensor in tensors if tensor.dtype != "bool"}
    if dtypes.isdisjoint(FLOATS) and (numbers or op == "div"):
        dtypes.add("float32")  # what integers are promoted to
    largest = min(map(largest_exact_integer, dtypes), default=largest_exact_integer("int64"))
    whole = all(are_whole(as_float64(value), largest) for value in (*tensors, *numbers))
    return whole and _largest_partial_result(op, arguments) <= largest
