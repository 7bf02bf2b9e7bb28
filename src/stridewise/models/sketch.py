"""A Sketch is a Case without its data, which makes it cheap to compare, to measure and to scale down."""

import hashlib
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from stridewise.case import Input, Ref, Step, numpy_dtype
from stridewise.case.arguments import replaced
from stridewise.case.dtypes import Array
from stridewise.case.operations import Kind, Trait
from stridewise.case.strides import Sizes, is_dense
from stridewise.case.validation import MAX_ELEMENTS, is_usable_name
from stridewise.models.cutting import CaseTensor, Life, Node
from stridewise.models.events import View

# These keep a Case within what a case file may hold, at up to 26 characters for each element.
MAX_STORED = 1 << 21
MAX_COMPUTED = 1 << 24
MAX_PRODUCTS = 1 << 30

# A dummy input for a Case that creates all its tensors itself. They are created on this input's device.
_LENDER = Input("device_of", 0, 0, (1,), (1,), "float32", owns_storage=True)


@dataclass(frozen=True)
class Sketch:
    """The inputs and steps of a Case, with the sizes of its buffers and the shapes of its tensors."""

    sizes: tuple[int, ...]  # of the buffers
    inputs: tuple[Input, ...]
    steps: tuple[Step, ...]
    shapes: Mapping[str, Sizes]  # of each input and result, as it was at first
    input_shapes: tuple[Sizes, ...]  # for each step, the shape that its `input` has by then
    fresh: frozenset[str]  # the results that have a storage of their own

    @cached_property
    def structure(self) -> str:
        """A text that is equal for two sketches with the same inputs and steps, as repeated layers have."""
        return repr((self.sizes, self.inputs, self.steps))

    def _counts(self) -> dict[str, int]:
        """Return each tensor's number of elements, counting an axis of length 0 as length 1."""
        return {name: math.prod(max(extent, 1) for extent in shape) for name, shape in self.shapes.items()}

    def _single_loads(self) -> Iterator[float]:
        """Yield, as fractions of their limits, the largest tensor's size and each costly step's work."""
        yield max(self._counts().values()) / MAX_ELEMENTS
        for step, input_shape in zip(self.steps, self.input_shapes, strict=True):
            if not step.has(Trait.MATRIX_PRODUCT, Trait.POOL, Trait.CONVOLUTION):
                continue
            elements = math.prod(input_shape if step.has(Trait.SPREADS) else self.shapes[step.results[0]])
            if step.has(Trait.MATRIX_PRODUCT):
                yield elements * input_shape[-1] / MAX_PRODUCTS
            elif step.has(Trait.POOL):
                yield elements * math.prod(step["kernel_size"]) / MAX_ELEMENTS
            else:
                channels, *per_kernel = self.shapes[step["weight"].name]
                products = elements * math.prod(per_kernel)
                yield products / MAX_PRODUCTS
                yield products * step["groups"] / max(channels, 1) / MAX_ELEMENTS

    @cached_property
    def loads(self) -> list[float]:
        """The Case's sizes, such as its number of stored elements, each divided by its allowed maximum."""
        computed = sum(count for name, count in self._counts().items() if name in self.fresh)
        return [sum(self.sizes) / MAX_STORED, computed / MAX_COMPUTED, *self._single_loads()]

    @property
    def is_too_large(self) -> bool:
        return max(self.loads) > 1

    @property
    def fits_in_parts(self) -> bool:
        """Whether no single tensor or step is too large, so that splitting the steps would be enough."""
        return max(self.sizes) <= MAX_STORED and max(self._single_loads()) <= 1


def _size(on_one_storage: Sequence[CaseTensor]) -> int:
    """Return the number of elements in the storage that these tensors share, in the first one's dtype."""
    view = on_one_storage[0].view
    return view.record.byte_count // numpy_dtype(view.dtype).itemsize


class Piece:
    """A group of a model's steps that share storages. One Case is made from it."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        operands = dict.fromkeys(tensor for node in nodes for tensor in node.operands)
        by_life: dict[Life, list[CaseTensor]] = {}
        for tensor in operands:
            if tensor.is_input:
                by_life.setdefault(tensor.life, []).append(tensor)
        self._buffers = list(by_life.values())  # the inputs that lie on each
        # Repeated layers get equal names.
        self._names = {tensor: f"x{n}" for n, tensor in enumerate(chain(*self._buffers))}
        results = [tensor for node in nodes for tensor in node.results]
        self._names |= {tensor: f"v{n}" for n, tensor in enumerate(results)}

    @property
    def has_turns(self) -> bool:
        """Whether these steps come from more than one iteration of a loop."""
        return len({(node.event.place, node.event.stack) for node in self.nodes}) < len(self.nodes)

    def _inputs(self) -> Iterator[Input]:
        for number, tensors in enumerate(self._buffers):
            has_owner = False
            for tensor in tensors:
                view, name = tensor.view, self._names[tensor]
                is_whole = math.prod(view.shape) == _size(tensors) and view.dtype == tensors[0].view.dtype
                covers = is_whole and not view.offset and is_dense(view.shape, view.strides)
                # Whether an operation that was cut out gives a view of its own result is a detail of eager's.
                is_base = view.is_base or not view.record.existed_before
                owns = covers and is_base and not has_owner
                has_owner |= owns
                yield Input(name, number, view.offset, view.shape, view.strides, view.dtype, owns)

    def _step(self, node: Node, lender: Input) -> Step:
        refs = (Ref(self._names[tensor]) for tensor in node.operands)
        arguments = {"input": Ref(lender.name)}
        for name, value in node.call.arguments.items():
            arguments[name] = replaced(value, View, lambda view: next(refs))
        return Step(node.call.op, arguments, tuple(self._names[tensor] for tensor in node.results))

    def sketch(self) -> Sketch:
        inputs = tuple(self._inputs()) or (_LENDER,)
        sizes = tuple(map(_size, self._buffers)) or (1,)
        steps = tuple(self._step(node, inputs[0]) for node in self.nodes)
        shapes = {view.name: view.shape for view in inputs}
        shapes |= {name: tensor.view.shape for tensor, name in self._names.items()}
        input_shapes = tuple(node.call.arguments.get("input", inputs[0]).shape for node in self.nodes)
        fresh = set()
        for node in self.nodes:
            operand_lives = {tensor.life for tensor in node.operands}
            fresh |= {self._names[tensor] for tensor in node.results if tensor.life not in operand_lives}
        return Sketch(sizes, inputs, steps, shapes, input_shapes, frozenset(fresh))

    def contents(self, number: int) -> Array:
        """Return the model's initial data for the Case's buffer `number`, perhaps without copying them."""
        if not self._buffers:
            return np.zeros(1, np.float32)
        tensors = self._buffers[number]
        life, dtype = tensors[0].life, numpy_dtype(tensors[0].view.dtype)
        stored = life.record.contents(life.since)[: _size(tensors) * dtype.itemsize].view(dtype)
        return -stored if life.is_negated else stored

    def digest(self, numbers: Collection[int]) -> bytes:
        """Return a hash of the contents of the buffers with these numbers."""
        digest = hashlib.sha256()
        for number in sorted(numbers):
            digest.update(self.contents(number).view("uint8").data)
        return digest.digest()

    def _needed(self) -> set[str]:
        """Name the outputs: results used outside these steps or not at all, and inputs reshaped in place."""
        # No other result would show the new shape of an input.
        reshaped = [node.operands[0] for node in self.nodes if node.call.operation.kind is Kind.METADATA]
        needed = [tensor for tensor in reshaped if tensor.is_input]
        for node in self.nodes:
            needed += [tensor for tensor in node.results if tensor.is_needed or not tensor.is_used]
        return {self._names[tensor] for tensor in needed}

    def outputs(self, equal_pieces: Sequence["Piece"]) -> tuple[str, ...]:
        """Name the Case's outputs: each tensor that is an output anywhere the model repeats these steps."""
        needed = {name for piece in equal_pieces for name in piece._needed()}
        return tuple(name for name in self._names.values() if name in needed)

    def models_names(self) -> dict[str, str]:
        """Map input names such as `x0` to the model's own, such as `cache`, where those are valid names."""
        names, taken = {}, set(self._names.values())
        for tensor in chain(*self._buffers):
            wanted = re.sub(r"\W", "_", tensor.view.name, flags=re.ASCII).strip("_")[:40]
            if is_usable_name(wanted):
                name, number = wanted, 1
                while name in taken:
                    number += 1
                    name = f"{wanted}{number}"
                names[self._names[tensor]] = name
                taken.add(name)
        return names
