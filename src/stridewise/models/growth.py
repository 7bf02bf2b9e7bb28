"""Estimates how the oracle's bound on rounding grows along a chain of steps.

A model's operations are split into several Cases before that bound would let a wrong result pass.
"""

import math
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from stridewise.case import Step
from stridewise.case.dtypes import FLOATS, largest_exact_integer
from stridewise.case.operations import OPERATIONS, Operation, Trait
from stridewise.case.strides import Sizes
from stridewise.models.events import RecordedCall, View
from stridewise.oracle.analysis.rounding import summed_terms
from stridewise.oracle.gradients.exactness import accumulates

# What exact data need of a significand, beside the room for the number of terms in a sum of sums.
_ROOM_FOR_DATA = 64
_ROUNDINGS_OF_ARITHMETIC = 6  # as oracle/analysis/rounding.py counts them

# Gives the shape of a tensor argument, which is a View in a RecordedCall and a Ref in a Step.
ShapeOf = Callable[[Any], Sizes]
_shape_of_view: ShapeOf = attrgetter("shape")


class Growth(NamedTuple):
    """Estimates how many products were summed into each element of a storage, and their rounding error."""

    terms: int = 1  # how many products of inputs' elements may have been summed into one of its own
    error: float = 0.0  # its bound, where 1 means that about half of the significand's bits are uncertain

    def at_least(self, other: "Growth") -> "Growth":
        return Growth(max(self.terms, other.terms), max(self.error, other.error))


def plain_name(operation: Operation) -> str:
    """Name an operation's basic form, such as `add` for `add_`, `add_out` and `foreach_add_`."""
    base = operation.built_on or operation.out_of_place
    return plain_name(OPERATIONS[base]) if base else operation.name


def multiplies(operation: Operation) -> bool:
    return operation.has(Trait.CONVOLUTION, Trait.MATRIX_PRODUCT) or plain_name(operation) == "mul"


def _summed_terms(call: RecordedCall | Step, shape_of: ShapeOf) -> int:
    """Return how many elements of `input` at most are added into one element of the result."""
    operation, arguments = call.operation, call.arguments
    if operation.has(Trait.CONVOLUTION):
        first, second, *kernel = shape_of(arguments["weight"])
        channels = first // arguments.get("groups", 1) if operation.has(Trait.SPREADS) else second
        return int(channels * math.prod(kernel))
    if not operation.has(Trait.SUMS):
        return 1
    return summed_terms(operation, arguments, shape_of(arguments["input"]))


def terms_after(call: RecordedCall | Step, terms: Sequence[int], shape_of: ShapeOf = _shape_of_view) -> int:
    """Bound how many products are summed into one result element, given that bound for each operand."""
    if multiplies(call.operation) or call.operation.has(Trait.SUMS):
        return math.prod(terms) * _summed_terms(call, shape_of)
    adds = plain_name(call.operation) in ("add", "sub", "rsub") or accumulates(call.op, call.arguments)
    return sum(terms) if adds else max(terms)


def _roundings(call: RecordedCall, has_exact_operands: bool) -> int:
    """Estimate how often this call rounds each result element, if the Case's inputs are whole numbers."""
    name, arguments = plain_name(call.operation), call.arguments
    values = [arguments.get(key) for key in ("other", "alpha", "min", "max")]
    scales = any(not isinstance(value, View) and value not in (None, 0, 1, -1) for value in values)
    if has_exact_operands and not scales and name != "div" and not call.operation.has(Trait.AVERAGES):
        return 0
    if call.operation.has(Trait.CONVOLUTION):
        return math.prod(arguments["weight"].shape)
    if call.operation.has(Trait.SUMS):
        return _summed_terms(call, _shape_of_view)
    if accumulates(call.op, call.arguments):
        return math.prod(call.operands[1].shape)
    return _ROUNDINGS_OF_ARITHMETIC if OPERATIONS[name].has(Trait.ARITHMETIC) else 0


def _result_dtype(call: RecordedCall) -> str:
    return (call.results or call.operands)[0].dtype


def grown(call: RecordedCall, operands: Sequence[Growth]) -> Growth:
    """Estimate how many summed terms and how much rounding error a call's result has, given its operands."""
    if _result_dtype(call) not in FLOATS or not operands or call.operation.has(Trait.CREATES):
        return Growth()
    terms = terms_after(call, [operand.terms for operand in operands])
    inherited = sum(operand.error for operand in operands)
    allowed = 2 * math.sqrt(largest_exact_integer(_result_dtype(call)))
    return Growth(terms, inherited + _roundings(call, has_exact_operands=not inherited) / allowed)


def outgrows(call: RecordedCall, operands: Sequence[Growth]) -> bool:
    """Tell whether the call's sums could get too large to be exact, or its tolerance uselessly wide."""
    after = grown(call, operands)
    room = _ROOM_FOR_DATA if call.operation.has(Trait.SUMS) else 1
    exact_terms = largest_exact_integer(_result_dtype(call)) // room
    has_too_many_terms = after.terms > max(exact_terms, *(operand.terms for operand in operands))
    return has_too_many_terms or after.error > max(1, *(operand.error for operand in operands))
