"""A Sketch is a Case without its data, which makes it cheap to compare, to measure and to scale down."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from stridewise.case import Buffer, Case, Input, Ref, Step, numpy_dtype
from stridewise.case.dtypes import Array
from stridewise.case.operations import Kind, Trait
from stridewise.case.strides import Sizes, is_dense
from stridewise.case.validation import MAX_ELEMENTS, is_usable_name
from stridewise.models.cutting import Life, Piece, Value
from stridewise.models.events import map_views

# These keep a Case within what a case file may hold, at up to 26 characters for each element.
MAX_STORED = 1 << 21
MAX_COMPUTED = 1 << 24
MAX_PRODUCTS = 1 << 30

# The input of a Case that makes all its tensors itself. It lends them their device.
_LENDER = Input("device_of", 0, 0, (1,), (1,), "float32", owns_storage=True)


@dataclass(frozen=True)
class Sketch:
    sizes: tuple[int, ...]  # of the buffers
    inputs: tuple[Input, ...]
    steps: tuple[Step, ...]
    shapes: Mapping[str, Sizes]  # of each input and result, as it was at first
    input_shapes: tuple[Sizes, ...]  # for each step, the shape that its `input` has by then
    fresh: frozenset[str]  # the results that have a storage of their own

    @property
    def structure(self) -> str:
        """A text that is equal for two sketches with the same inputs and steps, as repeated layers have."""
        return repr((self.sizes, self.inputs, self.steps))

    def _window_loads(self) -> Iterator[float]:
        """Yield the fractions of the size limits that each pool, convolution or matrix product uses."""
        for step, input_shape in zip(self.steps, self.input_shapes, strict=True):
            if step.has(Trait.MATRIX_PRODUCT):
                yield math.prod(self.shapes[step.results[0]]) * input_shape[-1] / MAX_PRODUCTS
            if step.has(Trait.CONVOLUTION, Trait.POOL):
                elements = math.prod(input_shape if step.has(Trait.SPREADS) else self.shapes[step.results[0]])
                if step.has(Trait.POOL):
                    yield elements * math.prod(step["kernel_size"]) / MAX_ELEMENTS
                    continue
                channels, *per_kernel = self.shapes[step["weight"].name]
                products = elements * math.prod(per_kernel)
                yield products / MAX_PRODUCTS
                yield products * step["groups"] / max(channels, 1) / MAX_ELEMENTS

    @property
    def fits_in_parts(self) -> bool:
        """Whether each single tensor and step is within the limits, so that cutting the Case would help."""
        return max(self.sizes) <= MAX_STORED and max(self.loads()[2:]) <= 1

    def loads(self) -> list[float]:
        """Return the fraction of each size limit that the Case uses. The first two are totals of tensors."""
        counts = {name: math.prod(max(extent, 1) for extent in shape) for name, shape in self.shapes.items()}
        return [
            sum(self.sizes) / MAX_STORED,
            sum(counts[name] for name in self.fresh) / MAX_COMPUTED,
            max(counts.values()) / MAX_ELEMENTS,
            *self._window_loads(),
        ]


def _lives(piece: Piece) -> dict[Life, list[Value]]:
    """Group the input tensors of some recorded operations by the storage that they lie on."""
    lives: dict[Life, list[Value]] = {}
    for value in dict.fromkeys(value for node in piece for value in node.operands if value.is_input):
        lives.setdefault(value.life, []).append(value)
    return lives


def _size(life: Life, values: list[Value]) -> int:
    return life.memory.byte_count // numpy_dtype(values[0].view.dtype).itemsize


def _inputs(lives: Mapping[Life, list[Value]], names: Mapping[Value, str]) -> Iterator[Input]:
    for number, (life, values) in enumerate(lives.items()):
        has_owner = False
        for value in values:
            view = value.view
            covers = math.prod(view.shape) == _size(life, values) and is_dense(view.shape, view.strides)
            # Whether an operation that was cut out gives a view of its own result is a detail of eager's.
            is_base = view.is_base or not life.memory.existed_before
            owns = (
                covers
                and is_base
                and not view.offset
                and not has_owner
                and view.dtype == values[0].view.dtype
            )
            has_owner |= owns
            yield Input(names[value], number, view.offset, view.shape, view.strides, view.dtype, owns)


def _names(piece: Piece) -> dict[Value, str]:
    """Name the inputs x0, x1, ... and the results v0, v1, ..., so that repeated layers get equal names."""
    inputs = (value for values in _lives(piece).values() for value in values)
    results = (value for node in piece for value in node.results)
    return {
        value: f"{letter}{n}"
        for letter, values in (("x", inputs), ("v", results))
        for n, value in enumerate(values)
    }


def sketch_of(piece: Piece) -> Sketch:
    lives, names = _lives(piece), _names(piece)
    inputs = tuple(_inputs(lives, names)) or (_LENDER,)
    sizes = tuple(_size(life, values) for life, values in lives.items()) or (1,)
    steps, fresh = [], set()
    for node in piece:
        refs = iter([Ref(names[value]) for value in node.operands])
        arguments = {
            name: map_views(value, lambda view, refs=refs: next(refs))  # type: ignore[misc]
            for name, value in node.call.arguments.items()
        }
        results = tuple(names[value] for value in node.results)
        steps.append(Step(node.call.op, {"input": Ref(inputs[0].name), **arguments}, results))
        operand_lives = {value.life for value in node.operands}
        fresh |= {names[value] for value in node.results if value.life not in operand_lives}
    shapes = {view.name: view.shape for view in inputs} | {n: value.view.shape for value, n in names.items()}
    input_shapes = tuple(node.call.arguments.get("input", inputs[0]).shape for node in piece)
    return Sketch(sizes, inputs, tuple(steps), shapes, input_shapes, frozenset(fresh))


def outputs_of(pieces: Sequence[Piece], case: Case) -> tuple[str, ...]:
    """Name the tensors that the Case must return: those that the model used elsewhere, or never used.

    `pieces` holds each group of the model's operations that gave this Case, so the model must have finished.
    """
    wanted = set()
    for piece in pieces:
        # No other result would show the new shape of an input.
        reshaped = {node.operands[0] for node in piece if node.call.operation.kind is Kind.METADATA}
        for position, value in enumerate(_names(piece)):
            if value in reshaped if value.is_input else value.is_needed_outside or not value.is_used:
                wanted.add(position)
    names = [view.name for view in case.inputs if view != _LENDER]
    names += [name for step in case.steps for name in step.results]
    return tuple(names[position] for position in sorted(wanted))


def real_data(piece: Piece, numbers: Collection[int] | None = None) -> list[Array]:
    """Return what each buffer of the Case held in the model's run, or only the buffers with these numbers.

    The arrays may share memory with the model's tensors.
    """
    arrays = []
    for number, (life, values) in enumerate(_lives(piece).items()):
        if numbers is None or number in numbers:
            dtype = numpy_dtype(values[0].view.dtype)
            stored = life.memory.contents(life.since)[: _size(life, values) * dtype.itemsize].view(dtype)
            arrays.append(-stored if life.is_negated else stored)
    return arrays or [np.zeros(1, np.float32)]


def _models_names(piece: Piece, sketch: Sketch) -> dict[str, str]:
    """Map the Case's input names to the model's own names for those tensors, where it has usable ones."""
    values = [value for on_one_storage in _lives(piece).values() for value in on_one_storage]
    names: dict[str, str] = {}
    for view, value in zip(sketch.inputs, values, strict=False):
        wanted = re.sub(r"\W", "_", value.view.name, flags=re.ASCII).strip("_")[:40]
        if is_usable_name(wanted):
            candidates = (wanted if number == 1 else f"{wanted}{number}" for number in count(1))
            taken = {*sketch.shapes, *names.values()}
            names[view.name] = next(name for name in candidates if name not in taken)
    return names


def case_of(piece: Piece, sketch: Sketch, data: list[Array]) -> Case:
    """Make a Case without outputs from a Sketch and a copy of `data`, naming inputs as the model does."""
    names = _models_names(piece, sketch)
    inputs = tuple(replace(view, name=names.get(view.name, view.name)) for view in sketch.inputs)
    steps = tuple(step.with_operands(names) for step in sketch.steps)
    return Case(tuple(map(Buffer.of, data)), inputs, steps, ())
