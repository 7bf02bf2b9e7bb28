"""Assembles a Case while it is being drawn."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from stridewise.case import Buffer, Case, Input, Ref, Step
from stridewise.case.dtypes import Array, dtype_name
from stridewise.case.operations import OPERATIONS, Trait
from stridewise.case.strides import Sizes
from stridewise.oracle.interpreter import Machine
from stridewise.oracle.strided.storage import Strided
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.draw.data import MOVED, DataSource, Flavour, Use, sentinel
from stridewise.strategies.draw.placement import Placement, draw_placement, plain

T = TypeVar("T")
# A maker draws one whole Case within a domain.
Maker = Callable[[Choices, Domain], Case]

# How often each flavour of data is drawn.
ANY_DATA: Mapping[Flavour, int] = {"exact": 8, "real": 6, "special": 4, "patterned": 2}
FINITE_DATA: Mapping[Flavour, int] = {"exact": 3, "real": 1}
EXACT_DATA: Mapping[Flavour, int] = {"exact": 1}


def draw_dtype(choices: Choices, domain: Domain, allowed: Iterable[str] | None = None) -> str:
    """Draw one of the domain's dtypes, favouring the first. Keep to those in `allowed`, if any are."""
    dtypes = [name for name in domain.dtypes if allowed is None or name in allowed] or list(domain.dtypes)
    return str(choices.pick([dtypes[0]] * max(len(dtypes) - 1, 1) + dtypes[1:]))


class Builder:
    """Collects the inputs and steps of a Case, and draws the values and the strides of each input.

    The functions that draw an operation serve both the suite's programs and the one-step Cases of `check`.
    For `check`, `CallBuilder` overrides `extras`, `given`, `op`, `widened` and `extent`.
    """

    is_single_call = False

    def __init__(self, choices: Choices, domain: Domain, flavours: Mapping[Flavour, int] = ANY_DATA) -> None:
        self.choices = choices
        self.domain = domain
        # For choices that add further steps or another spelling. A single call takes their first option.
        self.extras = choices
        self.given: dict[str, Any] = {}  # the arguments that the user's domain dictates
        allowed = {name: n for name, n in flavours.items() if name != "special" or domain.special_values}
        flavour = choices.weighted(allowed)
        self.data = DataSource(choices.integer(0, 99), flavour, subnormals=domain.subnormals)
        # Fast paths are often taken only when every operand is contiguous.
        self.contiguous = domain.contiguous or not choices.chance(75)
        # Other fast paths need all of them channels_last, as in a model that was converted as a whole.
        self._channels_last = not self.contiguous and choices.chance(10)
        self.buffers: list[Buffer] = []
        self.inputs: list[Input] = []
        self.steps: list[Step] = []
        self._machine = Machine()
        self._executed = 0
        self._results = 0

    def input(self, name: str, shape: Sizes, dtype: str, use: Use = MOVED, *, writable: bool = False) -> Ref:
        """Add an input with drawn data and strides. If `writable`, no two elements share an address."""
        kind = "channels_last" if self._channels_last and len(shape) >= 3 else None
        placement = (
            None if self.contiguous else draw_placement(self.choices, shape, writable=writable, kind=kind)
        )
        return self.input_holding(name, self.data.values(shape, dtype, use), placement)

    def input_holding(self, name: str, values: Array, placement: Placement | None = None) -> Ref:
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

    def has_elements(self, ref: Ref) -> bool:
        """Tell whether the tensor has at least one axis and at least one element."""
        return bool(self.tensor(ref).rank and self.tensor(ref).count)

    def preview(self, op: str, input: Ref, **arguments: Any) -> tuple[Strided, ...]:
        """Return what the out-of-place operation `op` would compute, without adding a step to the Case."""
        self.tensor(input)
        return self._machine.call(op, self._machine.arguments(Step(op, {"input": input, **arguments})))

    def op(self, drawn: str) -> str:
        """Return the operation name `drawn`. `CallBuilder` returns the operation under test instead."""
        return drawn

    def widened(self, drawn: T, others: Sequence[T]) -> T:
        """Return `drawn`. `CallBuilder`, whose Cases are cheap, often returns one of `others` instead."""
        return drawn

    def extent(self, drawn: int) -> int:
        """Return the axis length `drawn`. `CallBuilder` clamps it to the domain's `size` range."""
        return drawn

    def dim(self, rank: int) -> int:
        """Draw the argument `dim` for a tensor of this rank. It may count from the end."""
        drawn = self.choices.dim(self.choices.integer(0, rank - 1), rank)
        given = self.given.get("dim")
        return given if isinstance(given, int) and -rank <= given < rank else drawn

    def rewind(self, buffers: int, inputs: int, steps: int) -> None:
        """Remove the newest buffers, inputs and steps, until only the given number of each remains."""
        del self.buffers[buffers:], self.inputs[inputs:], self.steps[steps:]
        self._machine = Machine(self.buffers, self.inputs)
        self._executed = 0

    def parts(self, op: str, input: Ref, **arguments: Any) -> tuple[Ref, ...]:
        """Add a step, and return all its results."""
        operation, defaults = OPERATIONS[op], OPERATIONS[op].defaults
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

    def case(self, *outputs: Ref, upstream: Ref | None = None, **options: Any) -> Case:
        names = tuple(output.name for output in outputs)
        parts = (tuple(self.buffers), tuple(self.inputs), tuple(self.steps), names)
        return Case(*parts, upstream=upstream.name if upstream else None, options=options)

    def case_with_upstream(self, output: Ref, use: Use, shape: Sizes | None = None) -> Case:
        """Return the Case with a drawn upstream gradient for `output`. Pass its `shape` if it is known."""
        dtype, shape = self.inputs[0].dtype, self.shape(output) if shape is None else shape
        if not self.domain.contiguous and self.choices.chance(20):
            # This is what `.sum().backward()` sends: one element, with stride 0 on every axis.
            values = self.data.values(shape, dtype, use)
            upstream = self.input_holding("g", values, Placement(0, (0,) * len(shape), 1, False))
        else:
            upstream = self.input("g", shape, dtype, use)
        return self.case(output, upstream=upstream)


def in_one_buffer(case: Case) -> Case:
    """Return the Case with its inputs side by side in one storage, as flattened model parameters are."""
    starts = np.cumsum([0, *(buffer.size for buffer in case.buffers)]).tolist()
    arena = Buffer(case.buffers[0].dtype, b"".join(buffer.data for buffer in case.buffers))
    inputs = (
        replace(v, buffer=0, offset=v.offset + starts[v.buffer], owns_storage=False) for v in case.inputs
    )
    return replace(case, buffers=(arena,), inputs=tuple(inputs))
