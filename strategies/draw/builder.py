"""The builders, which assemble a Case while it is being drawn."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from stridewise.case import Buffer, Case, Input, Ref, Step
from stridewise.case.dtypes import FLOATS, Array, dtype_name
from stridewise.case.operations import OPERATIONS, Trait
from stridewise.case.pruning import pruned
from stridewise.case.strides import Sizes
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import Machine
from stridewise.oracle.strided import overlap
from stridewise.oracle.strided.storage import Strided
from stridewise.strategies.draw.choices import Choices, Drawing
from stridewise.strategies.draw.data import MOVED, DataSource, Flavour, Use, sentinel
from stridewise.strategies.draw.placement import InputPlacement, draw_placement, plain

T = TypeVar("T")

# How often each flavour of data is drawn.
ANY_DATA: Mapping[Flavour, int] = {"exact": 8, "real": 6, "special": 4, "patterned": 2}
FINITE_DATA: Mapping[Flavour, int] = {"exact": 3, "real": 1}
EXACT_DATA: Mapping[Flavour, int] = {"exact": 1}
# Narrow integers would overflow, and what follows an overflow is not promised.
ARITHMETIC_DTYPES = (*FLOATS, "int32", "int64")
# Any other dtype has the weight 1. Compilers generate separate code for bool.
_DTYPE_WEIGHTS = {"float32": 10, "bool": 4, "int64": 3}
_ATTEMPTS = 4


class CaseBuilder(Drawing):
    """Collects the inputs and steps of a Case, and draws the values and the strides of each input.

    The functions that draw an operation take a builder, so they serve both the suite's programs and `check`.
    For `check`, the subclass `CallBuilder` holds them to one step within the user's domain.
    """

    is_single_call = False

    def __init__(self, draw: Drawing, flavours: Mapping[Flavour, int] = ANY_DATA) -> None:
        super().__init__(draw, draw.domain)
        # For choices that add further steps or another spelling. A single call takes their first option.
        self.extras: Choices = draw
        self.given: dict[str, Any] = {}  # the arguments that the user's domain dictates
        allowed = {name: n for name, n in flavours.items() if name != "special" or draw.domain.special_values}
        flavour = draw.weighted(allowed)
        self.data = DataSource(draw.integer(0, 99), flavour, subnormals=draw.domain.subnormals)
        # Fast paths are often taken only when every operand is contiguous.
        self.contiguous = draw.domain.contiguous or not draw.chance(75)
        # Other fast paths need all of them channels_last, as in a model that was converted as a whole.
        self._channels_last = not self.contiguous and draw.chance(10)
        self.buffers: list[Buffer] = []
        self.inputs: list[Input] = []
        self.steps: list[Step] = []
        self._machine = Machine()
        self._executed = 0  # how many of the steps the machine has run
        self._results = 0

    def input(self, name: str, shape: Sizes, dtype: str, use: Use = MOVED, *, writable: bool = False) -> Ref:
        """Add an input with drawn data and strides. If `writable`, no two elements share an address."""
        kind = "channels_last" if self._channels_last and len(shape) >= 3 else None
        placement = None if self.contiguous else draw_placement(self, shape, writable=writable, kind=kind)
        return self.input_holding(name, self.data.values(shape, dtype, use), placement)

    def input_holding(self, name: str, values: Array, placement: InputPlacement | None = None) -> Ref:
        """Add an input with these values. `placement` gives its offset and strides; None is contiguous."""
        offset, strides, size, owns = placement or plain(values.shape)
        dtype = dtype_name(values.dtype)
        view = Input(name, len(self.buffers), offset, values.shape, strides, dtype, owns)
        flat = np.full(size, sentinel(dtype), values.dtype)
        view.on(flat)[...] = values
        self.buffers.append(Buffer.of(flat))
        self._machine.add_buffer(self.buffers[-1])
        return self.add_input(view)

    def add_input(self, view: Input) -> Ref:
        self.inputs.append(view)
        self._machine.add_input(view)
        return Ref(view.name)

    def tensor(self, ref: Ref) -> Strided:
        """Return the oracle's tensor of this name, after running any steps that have not run yet."""
        for step in self.steps[self._executed :]:
            self._machine.execute(step)
        self._executed = len(self.steps)
        return self._machine.values[ref.name]

    def shape(self, ref: Ref) -> Sizes:
        return self.tensor(ref).shape

    def rank(self, ref: Ref) -> int:
        return self.tensor(ref).rank

    def dtype_of(self, ref: Ref) -> str:
        return self.tensor(ref).dtype

    def has_elements(self, ref: Ref) -> bool:
        """Tell whether the tensor has at least one axis and at least one element."""
        return bool(self.rank(ref) and self.tensor(ref).count)

    def preview(self, op: str, input: Ref, **arguments: Any) -> tuple[Strided, ...]:
        """Return what the out-of-place operation `op` would compute, without adding a step to the Case."""
        self.tensor(input)
        return self._machine.call(op, self._machine.arguments(Step(op, {"input": input, **arguments})))

    def op(self, drawn: str) -> str:
        """Return the operation to add: `drawn` itself. For `check`, a subclass returns the tested one."""
        return drawn

    def widened(self, drawn: T, others: Sequence[T]) -> T:
        """Return the argument value `drawn`. For `check`, a subclass often picks one of `others` instead."""
        return drawn

    def extent(self, drawn: int) -> int:
        """Return the axis length to use: `drawn` itself. For `check`, a subclass clamps it to the domain."""
        return drawn

    def dim(self, rank: int) -> int:
        """Draw the argument `dim` for a tensor of this rank. It may count from the end."""
        drawn = self.either_end(self.below(rank), rank)
        given = self.given.get("dim")
        return given if isinstance(given, int) and -rank <= given < rank else drawn

    def parts(self, op: str, input: Ref, **arguments: Any) -> tuple[Ref, ...]:
        """Add a step, and return all its results."""
        operation = OPERATIONS[op]
        defaults = operation.defaults
        count = 0 if operation.in_place else 1
        if operation.has(Trait.SEVERAL_RESULTS):
            count = len(self.preview(op, input, **arguments))
        spelled = {k: v for k, v in arguments.items() if k not in defaults or v is not defaults[k]}
        names = tuple(f"v{self._results + n}" for n in range(count))
        self._results += count
        self.steps.append(Step(op, {"input": input, **spelled}, names))
        return tuple(map(Ref, names))

    def step(self, op: str, input: Ref, **arguments: Any) -> Ref:
        """Add a step, and return its result. For a step that works in place, return its input."""
        results = self.parts(op, input, **arguments)
        return results[0] if results else input

    def case(self, *outputs: Ref) -> Case:
        names = tuple(output.name for output in outputs)
        return Case(tuple(self.buffers), tuple(self.inputs), tuple(self.steps), names)

    def case_with_upstream(self, output: Ref, use: Use, shape: Sizes | None = None) -> Case:
        """Return the Case with a drawn upstream gradient for `output`. Pass its `shape` if it is known."""
        dtype = self.inputs[0].dtype
        shape = self.shape(output) if shape is None else shape
        if not self.domain.contiguous and self.chance(20):
            # This is what `.sum().backward()` sends: one element, with stride 0 on every axis.
            values = self.data.values(shape, dtype, use)
            upstream = self.input_holding("g", values, InputPlacement(0, (0,) * len(shape), 1, False))
        else:
            upstream = self.input("g", shape, dtype, use)
        return replace(self.case(output), upstream=upstream.name)


class ProgramBuilder(CaseBuilder):
    """Builds a program of several steps. It tracks which tensors later steps may use, and the outputs."""

    # The inputs leave room for a few multiplications by small numbers.
    use = Use(terms=16)

    def __init__(
        self,
        draw: Drawing,
        flavours: Mapping[Flavour, int] = EXACT_DATA,
        *,
        dtypes: Iterable[str] = (),
        varied_dtypes: bool = False,
        reinterprets: bool = True,
    ) -> None:
        """Start an empty program. Draw its dtype from `dtypes`, or from all the domain's if `varied_dtypes`.

        `flavours` gives the odds of each kind of input data, such as "exact" for small whole numbers. Only
        with `reinterprets` may the program view a tensor's bytes as another dtype.
        """
        super().__init__(draw, flavours)
        self.dtype = draw.pick_dtype(dtypes)
        self.reinterprets = reinterprets and draw.chance(5)
        if varied_dtypes:
            self.dtype = draw.weighted({dtype: _DTYPE_WEIGHTS.get(dtype, 1) for dtype in draw.domain.dtypes})
        # Other data, and reinterpreted bits, contain subnormal numbers, which accelerators flush to zero.
        self.compares = self.data.flavour == "exact" and not self.reinterprets
        self.computes = self.compares and self.dtype in ARITHMETIC_DTYPES
        # Views between int64 and pairs of int32 are the only ones on which arithmetic stays exact.
        has_both = reinterprets and varied_dtypes and self.dtype == "int64" and "int32" in draw.domain.dtypes
        self.changes_width = has_both and self.computes and draw.chance(45)
        self.live: list[Ref] = []  # what later statements may read and write
        self.kept: list[Ref] = []  # what the program returns

    def input_name(self) -> str:
        return "xyzuw"[len(self.inputs)] if len(self.inputs) < 5 else f"x{len(self.inputs)}"

    def new_input(self, shape: Sizes, dtype: str, *, writable: bool = False) -> Ref:
        return self.input(self.input_name(), shape, dtype, self.use, writable=writable)

    def start(self, shape: Sizes) -> None:
        """Add the program's first input, with this shape. Later steps may read and write it."""
        self.live.append(self.new_input(shape, self.dtype, writable=True))

    def new_input_holding(self, values: Array) -> Ref:
        return self.input_holding(self.input_name(), values)

    @property
    def first_input(self) -> Ref:
        return Ref(self.inputs[0].name)

    def scalar(self, dtype: str) -> Any:
        """Draw a number that a tensor of this dtype can be filled with."""
        if dtype == "bool":
            return self.pick((True, False))
        return self.pick((9, 0, 5, *((-3, 2.5) if self.computes else ())))

    def computes_on(self, ref: Ref) -> bool:
        """Tell whether steps may do arithmetic on this tensor, which is allowed only if nothing rounds."""
        return self.computes and self.dtype_of(ref) in ARITHMETIC_DTYPES

    def share_storage(self, first: Ref, second: Ref) -> bool:
        return self.tensor(first).storage is self.tensor(second).storage

    def keep(self, value: Ref) -> None:
        """Make the tensor an output. Later steps may use it too, unless its elements overlap in memory."""
        self.kept.append(value)
        if not overlap.repeats_an_address(self.tensor(value)):
            self.live.append(value)

    def attempt(self, statement: "Statement") -> None:
        """Call `statement(self)` to add steps. If the oracle rejects them, undo them and retry a few times.

        The oracle rejects invalid steps, and writes whose result is undefined because their operands overlap.
        """
        buffers, inputs, steps = len(self.buffers), len(self.inputs), len(self.steps)
        live, kept = list(self.live), list(self.kept)
        for _ in range(_ATTEMPTS):
            try:
                statement(self)
                self.tensor(self.first_input)  # this runs the steps that have not run yet
            except (InvalidArgument, UndefinedBehavior):
                del self.buffers[buffers:], self.inputs[inputs:], self.steps[steps:]
                self._machine, self._executed = Machine(self.buffers, self.inputs), 0
                self.live, self.kept = list(live), list(kept)
            else:
                return

    def finished(self) -> Case:
        """Return the Case, without the steps and inputs that none of its results depends on."""
        outputs = self.kept or [self.step("clone", self.live[0])]
        return pruned(self.case(*dict.fromkeys(outputs)))


# A drawer adds one or a few steps on a tensor, and returns their result.
Drawer = Callable[[ProgramBuilder, Ref], Ref]
# A write adds steps that change the given tensor.
Write = Callable[[ProgramBuilder, Ref], object]
# A statement adds steps on tensors that it picks itself.
Statement = Callable[[ProgramBuilder], None]
