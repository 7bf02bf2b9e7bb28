"""Derives how far rounding may take a correct backend's results from the oracle's.

A sum of n products, computed in any order with unit roundoff u, is off by at most ((1 + u)^n - 1) times
the sum of the products' absolute values. So each step runs a second time on absolute values ("magnitudes"),
and a bound on the relative error is kept for each storage. A step adds no error if its operands are exact
integers and its magnitudes are small enough for the dtype to hold exactly.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stridewise.case import Case, Step, numpy_dtype
from stridewise.case.arguments import Role
from stridewise.case.compound_steps import plain_steps
from stridewise.case.dtypes import FLOATS, Array, float_limits, largest_exact_integer
from stridewise.case.operations import OPERATIONS, Operation, Trait
from stridewise.case.strides import Sizes
from stridewise.oracle.errors import UndefinedBehavior
from stridewise.oracle.interpreter import Machine
from stridewise.oracle.ops.dispatch import dispatch
from stridewise.oracle.ops.neighbours import reduced_axes
from stridewise.oracle.strided.storage import Storage, Strided, as_float64, tensors_in

FLOAT16_OVERFLOW = 65520  # from here on, values round to infinity
_DIVISIONS = 4  # the roundings of a mean that divides by each axis in turn, or multiplies by an inverse


@dataclass(frozen=True)
class Tolerance:
    """The error allowed in one result. If its values were only moved, not `computed`, all bits must match."""

    computed: bool  # the values come from arithmetic or a maximum, and were not just moved
    bound: Array | float = 0.0
    # A convolution met inf or NaN. A kernel that multiplies it by an inserted zero spreads NaN further.
    nan_may_spread: bool = False
    # Marks the float16 elements so near to overflow that infinity and a finite number may both be right.
    on_the_brink: Array | bool = False


@dataclass
class _Shadow:
    """Holds the absolute values of one storage's elements, and a bound on their relative rounding error."""

    magnitudes: Storage  # float64, one for each element of the real storage
    relative_error: float = 0.0
    computed: bool = False
    nan_may_spread: bool = False


def _window_size(extents: Sizes, counts: Sizes) -> int:
    """Return the most elements that a window may have when an adaptive pool resizes `extents` to `counts`."""
    pairs = zip(extents[::-1], counts[::-1], strict=False)
    return math.prod(
        extent // max(count, 1) + (2 if extent % max(count, 1) else 0) for extent, count in pairs
    )


def _gradient_roundings(operation: Operation, arguments: dict[str, Any]) -> int:
    """Return an upper limit on the number of roundings in computing one element of a step's gradient."""
    input, upstream, kernel = arguments["input"], arguments["upstream"], arguments.get("kernel_size", ())
    if weight := arguments.get("weight"):
        outputs, inputs = weight.shape[1::-1] if operation.has(Trait.SPREADS) else weight.shape[:2]
        return int(max(upstream.count // outputs, weight.count // inputs))
    if operation.has(Trait.SPREADS):  # the gradient of a fold only moves data
        return 0
    # The others add one term for each window that holds the element.
    if "output_size" in arguments:
        return _window_size(upstream.shape, input.shape) + _DIVISIONS
    if operation.has(Trait.AVERAGES):
        overlaps = np.ceil(np.divide(kernel, arguments["stride"] or kernel))
        return int(overlaps.prod()) + _DIVISIONS
    return int(arguments.get("size", math.prod(kernel)))


def summed_terms(operation: Operation, arguments: Mapping[str, Any], shape: Sizes) -> int:
    """Return the most terms that a pool, reduction or matmul adds in one sum, for an input of `shape`."""
    if "kernel_size" in arguments:
        return int(math.prod(arguments["kernel_size"]))
    if "output_size" in arguments:
        return _window_size(shape, arguments["output_size"])
    axes = (-1,) if operation.has(Trait.MATRIX_PRODUCT) else reduced_axes(len(shape), arguments.get("dim"))
    return math.prod(shape[axis] for axis in axes)


def _roundings(operation: Operation, arguments: dict[str, Any]) -> int:
    """Return an upper limit on the number of roundings in computing one element of a result or gradient."""
    if "upstream" in arguments:
        return _gradient_roundings(operation, arguments)
    if weight := arguments.get("weight"):
        return int(weight.count // arguments["groups"]) + 1
    if operation.has(Trait.SUMS):
        is_adaptive = operation.has(Trait.AVERAGES) and not operation.has(Trait.POOL)
        terms = summed_terms(operation, arguments, arguments["input"].shape)
        return terms + (_DIVISIONS if is_adaptive else 1)
    if arguments.get("accumulate"):
        return math.prod(max(index.count, 1) for index in arguments["indices"])
    if operation.has(Trait.ACCUMULATES):  # two more, to convert alpha and to scale by it
        return int(arguments["index"].count) + 2
    # A scalar is rounded to the dtype, scaled by alpha or inverted, and then applied.
    return 3 if operation.has(Trait.ARITHMETIC) or operation.name == "arange" else 0


def _is_whole(value: Any) -> bool:
    values = as_float64(value)
    return not (np.abs(values - np.rint(values)) > 0).any()


def _divides(operation: Operation, arguments: dict[str, Any]) -> bool:
    if operation.has(Trait.AVERAGES):
        return True
    return "div" in (operation.name, operation.out_of_place) and arguments["other"] not in (1, -1)


class _BoundingMachine(Machine):
    """Runs a Case, and repeats each step on the absolute values of its operands to bound rounding errors."""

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
        if op in ("div", "floor_divide"):
            return np.array(own * size(other) / as_float64(other) ** 2 + (1 if op == "floor_divide" else 0))
        if op == "clamp":  # only a bound on the far side of zero can make a value larger
            return np.array(np.maximum(own, max(arguments["min"] or 0, -(arguments["max"] or 0), 0)))
        return np.array(own + size(other) * size(arguments.get("alpha", 1)))

    def _on_magnitudes(self, op: str, operation: Operation, arguments: dict[str, Any]) -> tuple[Strided, ...]:
        if operation.has(Trait.ARITHMETIC):
            return (Strided.holding(self._elementwise_magnitude(operation.out_of_place or op, arguments)),)
        if op == "arange":  # a kernel may compute an element from the start or from the end
            count = dispatch(op, arguments)[0].count
            return (Strided.holding(np.full(count, float(abs(arguments["start"]) + abs(arguments["end"])))),)
        selectors, fills = operation.arguments_with(Role.SELECTOR), operation.arguments_with(Role.FILL)
        if op == "backward" and operation.has(Trait.MAXIMUM):
            selectors = ("input",)

        def shadowed(name: str, value: Any) -> Any:
            if name in selectors:
                return value
            if name == "divisor_override":
                return value and abs(value)
            if isinstance(value, Strided):
                return self.magnitude(value)
            if name == "others":
                return tuple(map(self.magnitude, value))
            if value is not None and (name in fills or name == "alpha"):
                return abs(float(value))
            return "float64" if name == "dtype" else value

        on_magnitudes = {name: shadowed(name, value) for name, value in arguments.items()}
        try:
            return dispatch(op, on_magnitudes)
        except UndefinedBehavior:
            # Equal values that meet at a repeated index may have unequal magnitudes. Keep the largest.
            data = [on_magnitudes[name] for name in ("input", *fills, *operation.arguments_with(Role.DATA))]
            largest = max(as_float64(value).max(initial=0) for value in data)
            return (Strided.holding(np.array(largest, np.float64)),)

    def execute(self, step: Step) -> tuple[Strided, ...]:
        for plain in plain_steps(step):
            results = super().execute(plain)
        return results

    def call(self, op: str, arguments: dict[str, Any]) -> tuple[Strided, ...]:
        operation = OPERATIONS[arguments["forward"] if op == "backward" else op]
        selectors = operation.arguments_with(Role.SELECTOR)
        operands = tensors_in(value for name, value in arguments.items() if name not in selectors)
        if operation.has(Trait.CREATES):
            operands = []
        shadows = [self.shadow(operand) for operand in operands]
        if operation.has(Trait.COMPARISON, Trait.LOCATES):
            return super().call(op, arguments)
        numbers = [v for name, v in arguments.items() if isinstance(v, float) and name != "pad_value"]
        whole = all(map(_is_whole, (*operands, *numbers)))
        inherited = math.prod(1 + shadow.relative_error for shadow in shadows) - 1
        magnitudes = self._on_magnitudes(op, operation, arguments)
        results = super().call(op, arguments)
        fresh = [result for result in results if result.storage not in self.shadows]
        targets = fresh if results else [arguments["input"]]
        for target, magnitude in zip(targets, magnitudes, strict=False):
            self.magnitude(target).array[...] = magnitude.array
        roundings = _roundings(operation, arguments)
        if op == "avg_pool" and whole and not inherited:
            # Adding a zero is exact, so only nonzero elements can round. Since they are integers, a window
            # has no more of them than the sum of its absolute values.
            divisor = abs(arguments["divisor_override"] or math.prod(arguments["kernel_size"]))
            roundings = int(min(roundings, magnitudes[0].array.max(initial=0) * divisor + _DIVISIONS))
        whole = whole and not _divides(operation, arguments)
        convolves = operation.has(Trait.CONVOLUTION)
        transformed = self.transformed_convolutions and convolves
        for target in targets:
            shadow = self.shadow(target)
            shadow.computed |= (
                roundings > 0 or operation.has(Trait.MAXIMUM) or any(s.computed for s in shadows)
            )
            if target.dtype not in FLOATS:
                continue
            shadow.nan_may_spread |= any(s.nan_may_spread for s in shadows) or (
                convolves and not all(np.isfinite(operand.array).all() for operand in operands)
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
        # The oracle rounds too: as often as a backend in float64, and rarely where it sums in a wider type.
        count = 2 * roundings if target.dtype == "float64" else roundings + min(roundings, 3)
        shadow, sizes = self.shadow(target), self.magnitude(target).array
        growth = math.expm1(min(count * math.log1p(unit), 100))
        shadow.relative_error += (1 + shadow.relative_error) * growth
        limits = float_limits(target.dtype)
        # Accelerators flush subnormal results to zero, except in float16.
        underflow = float(limits.smallest_subnormal if target.dtype == "float16" else limits.smallest_normal)
        sizes[...] = (sizes.max(initial=0) if transformed else sizes) + underflow / unit

    def tolerance(self, tensor: Strided) -> Tolerance:
        shadow = self.shadow(tensor)
        sizes = np.nan_to_num(self.magnitude(tensor).array, posinf=0)
        bound = shadow.relative_error * sizes
        on_the_brink = tensor.dtype == "float16" and np.abs(sizes - FLOAT16_OVERFLOW) <= bound
        computed = shadow.computed or bool(shadow.relative_error)
        return Tolerance(computed, bound, shadow.nan_may_spread, on_the_brink)


def reinterprets_rounded_bits(case: Case) -> bool:
    """Tell whether `view(dtype)` or argmax reads rounded values, and so may magnify a rounding error."""
    return rounds_before(case, Trait.REINTERPRETS, Trait.LOCATES)


@np.errstate(all="ignore")
def rounds_before(case: Case, *traits: Trait) -> bool:
    """Tell whether a step of a given kind, such as argmax, reads values that earlier steps may have rounded.

    `traits` are the kinds, as labels of operations: argmax has `Trait.LOCATES`. Steps after the first
    `view(dtype)` are not examined, since no error bound holds for reinterpreted bits.
    """
    if not case.has(*traits):
        return False
    machine = _BoundingMachine(case, transformed_convolutions=False)
    for step in case.steps:
        if step.has(*traits) and any(machine.shadow(machine.values[n]).relative_error for n in step.operands):
            return True
        if step.has(Trait.REINTERPRETS):
            break
        machine.execute(step)
    return False


def tolerances(case: Case, transformed_convolutions: bool = False) -> list[Tolerance]:
    """Return how far a backend may differ from the oracle on each output, and then on each buffer.

    `transformed_convolutions` widens the bounds, for a backend that convolves by Winograd's method or FFT.
    """
    if case.differentiates_program:  # such gradients are exact, or the oracle gives none
        forward, count = tolerances(replace(case, upstream=None), transformed_convolutions), len(case.outputs)
        return [*forward[:count], *[Tolerance(computed=True)] * len(case.differentiated), *forward[count:]]
    if case.has(Trait.REINTERPRETS) or case.mixes_dtypes:
        # A magnitude means nothing once bits are reinterpreted, so such programs get no bound.
        steps = [plain for step in case.steps for plain in plain_steps(step)]
        computed = any(
            step.has(Trait.ARITHMETIC, Trait.SUMS, Trait.MAXIMUM, Trait.ACCUMULATES) for step in steps
        )
        return [Tolerance(computed)] * (len(case.output_names) + len(case.buffers))
    machine = _BoundingMachine(case, transformed_convolutions)
    with np.errstate(all="ignore"):
        outputs = machine.run(case)
        pairs = zip(machine.storages, case.buffers, strict=True)
        buffers = [Strided(storage, buffer.dtype, 0, (buffer.size,), (1,)) for storage, buffer in pairs]
        return [machine.tolerance(tensor) for tensor in (*outputs, *buffers)]
