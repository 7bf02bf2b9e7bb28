"""How far rounding may take a correct backend from the oracle. Nothing here is tuned.

A sum of n products, computed in any order with unit roundoff u, is off by at most
((1 + u)^n - 1) times the same sum over absolute values. So the program runs a second time on
magnitudes, and each storage keeps the relative error that its steps may have gathered. A step
whose operands are exact integers, and whose magnitudes fit the significand, gathers none.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from stridewise.case import Case, numpy_dtype
from stridewise.case.dtypes import FLOATS, Array, largest_exact_integer
from stridewise.case.operations import CONVOLUTIONS
from stridewise.oracle.interpreter import Machine
from stridewise.oracle.strided.dispatch import dispatch
from stridewise.oracle.strided.storage import Storage, Strided

_ELEMENTWISE = ("add", "sub", "rsub", "mul", "div", "neg", "relu", "clamp")
_COMPARISONS = ("gt", "ge", "lt", "le", "eq", "ne")
# Operands that choose elements, and so keep their values in the run on magnitudes.
_SELECTORS = ("mask", "index", "indices")
_FILL_VALUES = ("value", "pad_value")


@dataclass(frozen=True)
class Tolerance:
    """For one tensor. Without `computed`, data only moved, and every bit must match."""

    computed: bool
    bound: Array | float = 0.0
    # A convolution met inf or NaN. A kernel that multiplies it by an inserted zero spreads NaN further.
    nan_may_spread: bool = False


@dataclass
class _Shadow:
    magnitudes: Storage  # float64, one for each element of the real storage
    relative_error: float = 0.0
    computed: bool = False
    nan_may_spread: bool = False


def _tensors(arguments: dict[str, Any]) -> Iterator[Strided]:
    return (
        value for name, value in arguments.items() if isinstance(value, Strided) and name not in _SELECTORS
    )


def _roundings(op: str, arguments: dict[str, Any]) -> int:
    """An upper limit on the roundings that lead to one element of the result."""
    if op == "backward":
        weight = arguments.get("weight")
        if weight is not None:
            return int(max(arguments["upstream"].count // weight.shape[1], weight.count // weight.shape[0]))
        if arguments["forward"] == "tensor_unfold":
            return int(arguments["size"])
        return int(math.prod(arguments["kernel_size"])) if arguments["forward"] == "unfold" else 0
    if op in CONVOLUTIONS:
        return int(arguments["weight"].count // arguments["groups"] + 1)
    if op in ("fold", "avg_pool"):
        return int(math.prod(arguments["kernel_size"]) + 1)
    if op == "index_put_":
        return math.prod(max(index.count, 1) for index in arguments["indices"]) * int(arguments["accumulate"])
    # A scalar is rounded to the dtype, scaled by alpha or inverted, and then applied.
    return 3 * (op.rstrip("_") in _ELEMENTWISE)


def _is_whole(value: Any) -> bool:
    values = np.asarray(value.array if isinstance(value, Strided) else value, np.float64)
    return not (np.abs(values - np.rint(values)) > 0).any()


def _divides(op: str, arguments: dict[str, Any]) -> bool:
    return op == "avg_pool" or (op.rstrip("_") == "div" and arguments["other"] not in (1, -1))


class _BoundingMachine(Machine):
    def __init__(self, case: Case, transformed_convolutions: bool) -> None:
        super().__init__(case.buffers, case.inputs)
        self.transformed_convolutions = transformed_convolutions
        self.shadows: dict[Storage, _Shadow] = {}

    def shadow(self, tensor: Strided) -> _Shadow:
        if tensor.storage not in self.shadows:
            values = np.abs(tensor.storage.data.view(numpy_dtype(tensor.dtype)).astype(np.float64))
            # An infinity or NaN must come out as itself, so it widens no bound.
            self.shadows[tensor.storage] = _Shadow(Storage(np.nan_to_num(values, posinf=0).view(np.uint8)))
        return self.shadows[tensor.storage]

    def magnitude(self, tensor: Strided) -> Strided:
        return Strided(self.shadow(tensor).magnitudes, "float64", tensor.offset, *tensor.geometry)

    def _elementwise_magnitude(self, op: str, arguments: dict[str, Any]) -> Array:
        def size(value: Any) -> Any:
            return self.magnitude(value).array if isinstance(value, Strided) else abs(float(value))

        own, other = size(arguments["input"]), arguments.get("other", 0)
        if op == "mul":
            return np.array(own * size(other))
        if op == "div":
            divisor = np.asarray(other.array if isinstance(other, Strided) else other, np.float64)
            return np.array(own * size(other) / divisor**2)
        if op == "clamp":  # only a bound on the far side of zero can make a value larger
            return np.array(np.maximum(own, max(arguments["min"] or 0, -(arguments["max"] or 0), 0)))
        return np.array(own + size(other) * size(arguments.get("alpha", 1)))

    def _on_magnitudes(self, op: str, arguments: dict[str, Any]) -> tuple[Strided, ...]:
        if op.rstrip("_") in _ELEMENTWISE:
            return (Strided.holding(self._elementwise_magnitude(op.rstrip("_"), arguments)),)

        def shadowed(name: str, value: Any) -> Any:
            if isinstance(value, Strided):
                return value if name in _SELECTORS else self.magnitude(value)
            return None if name == "dtype" else abs(float(value)) if name in _FILL_VALUES else value

        return dispatch(op, {name: shadowed(name, value) for name, value in arguments.items()})

    def call(self, op: str, arguments: dict[str, Any]) -> tuple[Strided, ...]:
        operands = list(_tensors(arguments))
        shadows = [self.shadow(operand) for operand in operands]
        numbers = [v for name, v in arguments.items() if isinstance(v, float) and name != "pad_value"]
        whole = all(map(_is_whole, (*operands, *numbers))) and not _divides(op, arguments)
        inherited = math.prod(1 + shadow.relative_error for shadow in shadows) - 1
        magnitudes = () if op in _COMPARISONS else self._on_magnitudes(op, arguments)
        results = super().call(op, arguments)
        if op in _COMPARISONS:
            return results
        fresh = [result for result in results if result.storage not in self.shadows]
        targets = fresh if results else [arguments["input"]]
        for target, magnitude in zip(targets, magnitudes, strict=False):
            self.magnitude(target).array[...] = magnitude.array
        roundings = _roundings(op, arguments)
        transformed = self.transformed_convolutions and "weight" in arguments
        for target in targets:
            shadow = self.shadow(target)
            shadow.computed |= bool(roundings) or op == "max_pool" or any(s.computed for s in shadows)
            if target.dtype not in FLOATS:
                continue
            shadow.nan_may_spread |= any(s.nan_may_spread for s in shadows) or (
                "weight" in arguments and not all(np.isfinite(operand.array).all() for operand in operands)
            )
            shadow.relative_error = inherited
            sizes = self.magnitude(target).array
            limit = min(largest_exact_integer(t.dtype) for t in (target, *operands) if t.dtype in FLOATS)
            exact = whole and not inherited and not transformed and sizes.max(initial=0) <= limit
            count = roundings + any(operand.dtype != target.dtype for operand in operands)
            if count and not exact:
                self._gather_error(target, count, 1 / limit, transformed)
        return results

    def _gather_error(self, target: Strided, roundings: int, unit: float, transformed: bool) -> None:
        # The oracle rounds too: once where it sums in a wider type, and as often as anyone in float64.
        count = 2 * roundings if target.dtype == "float64" else roundings + min(roundings, 3)
        shadow, sizes = self.shadow(target), self.magnitude(target).array
        growth = math.expm1(min(count * math.log1p(unit), 100))
        shadow.relative_error += (1 + shadow.relative_error) * growth
        limits = ml_dtypes.finfo(numpy_dtype(target.dtype))
        # Accelerators flush subnormal results to zero, except in float16.
        underflow = float(limits.smallest_subnormal if target.dtype == "float16" else limits.smallest_normal)
        sizes[...] = (sizes.max(initial=0) if transformed else sizes) + underflow / unit

    def tolerance(self, tensor: Strided) -> Tolerance:
        shadow = self.shadow(tensor)
        bound = shadow.relative_error * np.nan_to_num(self.magnitude(tensor).array, posinf=0)
        return Tolerance(shadow.computed or bool(shadow.relative_error), bound, shadow.nan_may_spread)


def reinterprets_rounded_bits(case: Case) -> bool:
    """Does the first dtype view show bits that correct backends may round differently?"""
    first = next((n for n, step in enumerate(case.steps) if step.op == "view_dtype"), None)
    if first is None:
        return False
    machine = _BoundingMachine(case, transformed_convolutions=False)
    with np.errstate(all="ignore"):
        for step in case.steps[:first]:
            machine.execute(step)
    return machine.shadow(machine.values[case.steps[first]["input"].name]).relative_error > 0


def tolerances(case: Case, transformed_convolutions: bool = False) -> list[Tolerance]:
    """One for each output, then one for each buffer."""
    if any(step.op == "view_dtype" for step in case.steps):
        # A magnitude means nothing once bits are reinterpreted, so such programs get no bound.
        computed = any(step.op.rstrip("_") in _ELEMENTWISE for step in case.steps)
        return [Tolerance(computed)] * (len(case.output_names) + len(case.buffers))
    machine = _BoundingMachine(case, transformed_convolutions)
    with np.errstate(all="ignore"):
        outputs = machine.run(case)
        pairs = zip(machine.storages, case.buffers, strict=True)
        buffers = [Strided(storage, buffer.dtype, 0, (buffer.size,), (1,)) for storage, buffer in pairs]
        return [machine.tolerance(tensor) for tensor in (*outputs, *buffers)]
