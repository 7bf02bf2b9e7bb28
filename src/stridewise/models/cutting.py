"""Cuts a model's run into pieces, each of which can become a Case.

A *piece* is a set of supported operations that are connected by the storages that they use. A storage is
followed for as long as a Case can express all that happens to it, and that span is called a *life*. Where a
life ends, as at a write by an unsupported operation, the storage begins a new life as an input, with the
contents that it then had.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING

from stridewise.case.dtypes import FLOATS
from stridewise.case.operations import Kind, Operation, Trait
from stridewise.case.strides import is_contiguous
from stridewise.models.events import ModelEvent, RecordedCall, View
from stridewise.models.growth import Growth, grown, outgrows

if TYPE_CHECKING:
    from stridewise.models.recording.memory import StorageRecord

# The oracle can predict the strides of these operations' results, as it can for arithmetic and views.
_WITH_KNOWN_STRIDES = ("clone", "zeros_like", "full_like", "flip")


@dataclass(eq=False)
class Life:
    """One storage, during a part of the model's run in which one Case can express all that is done to it."""

    record: "StorageRecord"
    since: int  # the time of its first operation
    is_input: bool
    is_negated: bool = False  # its tensors show the negatives of what is stored
    tensors: dict[View, list["CaseTensor"]] = field(default_factory=dict)
    has_shape_from_data: bool = False  # as after `x[mask]`; a later step would hard-code that shape
    has_foreign_strides: bool = False  # a torch kernel chose the strides, so the oracle's may differ
    is_rounded: bool = False  # it may hold floats that correct backends round differently
    growth: Growth = field(default_factory=Growth)
    joined_to: "Life | None" = None

    @property
    def representative(self) -> "Life":
        """The one Life that identifies this storage's Case: all Lives of a Case return the same object."""
        life = self
        while life.joined_to:
            life = life.joined_to
        return life

    def add(self, view: View, *, is_input: bool) -> "CaseTensor":
        tensor = CaseTensor(self, view, is_input)
        self.tensors.setdefault(view, []).append(tensor)
        return tensor

    def find(self, view: View) -> "CaseTensor | None":
        """Return the Case's tensor for this torch tensor, else the last with the same layout, or None."""
        equal = self.tensors.get(view, [])
        same = [tensor for tensor in equal if tensor.view.identity == view.identity]
        return (same or equal)[-1] if equal else None

    def can_take(self, view: View, call: RecordedCall) -> bool:
        """Tell whether `call`, which takes `view` of this storage, can go into the Case of earlier calls."""
        if self.has_shape_from_data or self.is_negated != view.is_negated:
            return False
        if self.has_foreign_strides and _depends_on_strides(call):
            return False
        if self.is_rounded and _jumps(call):
            return False
        return self.is_input or view in self.tensors


@dataclass(eq=False)
class CaseTensor:
    """A tensor of a future Case: an input, or the result of a step."""

    life: Life
    view: View  # as it was at first
    is_input: bool
    is_used: bool = False  # by a step, since it was last written
    is_needed_outside: bool = False
    original: "CaseTensor | None" = None  # if its piece is half of another, the same tensor in that piece

    @property
    def is_needed(self) -> bool:
        """Whether the model uses the tensor outside the steps that go into the tensor's Case."""
        return self.is_needed_outside or bool(self.original and self.original.is_needed)


@dataclass(frozen=True, eq=False)
class Node:
    """A step of a future Case: a recorded call, with the tensors that it takes and returns."""

    event: ModelEvent
    call: RecordedCall
    operands: tuple[CaseTensor, ...]  # one for each of `call.operands`
    results: tuple[CaseTensor, ...]


def _jumps(call: RecordedCall) -> bool:
    """Tell whether a rounding error in a float operand can change the result completely, as in `x > 0`."""
    if call.operation.has(Trait.COMPARISON, Trait.REINTERPRETS) or call.op in ("floor_divide", "remainder"):
        return True
    targets = call.results or call.operands[:1]
    return any(view.dtype not in FLOATS for view in targets)


def _may_round(operation: Operation) -> bool:
    computes = operation.has(Trait.ARITHMETIC, Trait.SUMS, Trait.ACCUMULATES, Trait.OUT, Trait.FOR_EACH)
    return computes or operation.name in ("to", "arange", "index_put_")


def _has_shape_from_data(call: RecordedCall) -> bool:
    if call.op == "repeat_interleave":
        return isinstance(call.arguments["repeats"], View) and "output_size" not in call.arguments
    return call.op == "index" and any(view.dtype in ("bool", "uint8") for view in call.operands[1:])


def _depends_on_strides(call: RecordedCall) -> bool:
    """Tell whether the strides of the call's operand decide if it is valid, or if it makes a copy."""
    return call.op == "view" or call.operation.has(Trait.MAY_COPY, Trait.SEES_STORAGE)


def _chooses_strides(call: RecordedCall, result: View) -> bool:
    operation = call.operation
    is_elementwise = operation.has(Trait.ARITHMETIC, Trait.COMPARISON)
    has_known_strides = is_elementwise or operation.kind is Kind.VIEW or call.op in _WITH_KNOWN_STRIDES
    return not has_known_strides and not is_contiguous(result.shape, result.strides)


class Cutter:
    """Divides a model's recorded operations into groups that share storages. Each can become a Case."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._lives: dict[StorageRecord, Life] = {}
        self._ended: dict[StorageRecord, Life] = {}

    def _end(self, record: "StorageRecord") -> None:
        if record in self._lives:
            self._ended[record] = self._lives.pop(record)

    def needed_outside(self, view: View) -> None:
        """Mark a tensor as an output of the Case that computes it, since the model uses it elsewhere."""
        for life in (self._lives.get(view.record), self._ended.get(view.record)):
            if life and (tensor := life.find(view)):
                tensor.is_needed_outside = True
                return
            if life and not life.is_input:
                # No step made this view, so the Case returns the first tensor on its storage.
                next(iter(life.tensors.values()))[0].is_needed_outside = True

    def _cut_out(self, event: ModelEvent) -> None:
        for view in event.reads:
            self.needed_outside(view)
        for view in event.writes:
            self._end(view.record)

    def _operand(self, view: View, time: int) -> CaseTensor:
        if view.record not in self._lives:
            self._lives[view.record] = Life(view.record, time, is_input=True, is_negated=view.is_negated)
        life = self._lives[view.record]
        if tensor := life.find(view):
            return tensor
        self.needed_outside(view)
        return life.add(view, is_input=True)

    def _reshape_in_place(self, event: ModelEvent, call: RecordedCall, tensor: CaseTensor) -> None:
        """Record an operation that changes a tensor's shape or strides in place, such as `transpose_`.

        Compilers treat such an operation differently on an input. So if the tensor is an input of the Case
        but not of the model, the out-of-place form, such as `transpose`, is recorded instead.
        """
        before, view_op = call.arguments["input"], call.operation.out_of_place
        is_models_input = before.is_given and before.identity == tensor.view.identity
        if tensor.is_input and view_op and not is_models_input:
            self._add(event, RecordedCall(view_op, call.arguments, call.results), (tensor,))
            return
        known = tensor.life.tensors
        known[before].remove(tensor)
        if not known[before]:
            del known[before]
        known.setdefault(call.results[0], []).append(tensor)
        self._nodes.append(Node(event, RecordedCall(call.op, call.arguments), (tensor,), ()))

    def _add(self, event: ModelEvent, call: RecordedCall, operands: tuple[CaseTensor, ...]) -> None:
        """Add a call as a step, and note if its results may be rounded or have strides that torch chose."""
        sources = [tensor.life for tensor in operands]
        inherits_strides = any(life.has_foreign_strides for life in sources)
        rounds = _may_round(call.operation) or any(life.is_rounded for life in sources)
        growth = grown(call, [life.growth for life in sources])
        for view in call.results:
            if all(life.record is not view.record for life in sources):
                life = self._lives[view.record] = Life(view.record, event.time, is_input=False)
                life.has_shape_from_data = _has_shape_from_data(call)
                life.has_foreign_strides = inherits_strides or _chooses_strides(call, view)
        results = tuple(self._lives[view.record].add(view, is_input=False) for view in call.results)
        self._nodes.append(Node(event, call, operands, results))

        written = [each for each, view in zip(operands, call.operands, strict=True) if view in event.writes]
        for tensor in operands:
            # A tensor that was made only to be written is a result, unless something reads it later.
            was_made = tensor.view.is_base and not tensor.view.record.existed_before
            tensor.is_used = not (was_made and tensor in written)
        for tensor in (*results, *written):
            tensor.life.is_rounded |= rounds and tensor.view.dtype in FLOATS
            tensor.life.growth = tensor.life.growth.at_least(growth)
        first, *others = dict.fromkeys(tensor.life.representative for tensor in (*operands, *results))
        for life in others:
            life.joined_to = first

    def _end_long_chains(self, call: RecordedCall) -> None:
        """Start a new Case at `call` if its sums or rounding errors would grow too large to check."""
        lives = [self._lives.get(view.record) for view in call.operands]
        growths = [life.growth if life else Growth() for life in lives]
        with_history = [life for life in lives if life and life.growth != Growth()]
        if with_history and outgrows(call, growths):
            for life in with_history:
                self._end(life.record)

    def _keep(self, event: ModelEvent, call: RecordedCall) -> None:
        self._end_long_chains(call)
        for view in call.operands:
            if view.record in self._lives and not self._lives[view.record].can_take(view, call):
                self._end(view.record)
        operands = tuple(self._operand(view, event.time) for view in call.operands)
        if call.operation.kind is Kind.METADATA:
            self._reshape_in_place(event, call, operands[0])
        else:
            self._add(event, call, operands)

    def pieces(self, events: Iterable[ModelEvent], firsts: Collection[ModelEvent] = ()) -> list[list[Node]]:
        """Group the operations that share storages, and return the groups that are worth testing.

        A group is worth testing if it moves or writes elements, or has both a view and a computation. At
        each operation in `firsts`, all groups end and new ones begin.
        """
        self._nodes = []
        for event in events:
            if event in firsts:
                self._ended |= self._lives
                self._lives = {}
            if event.call:
                self._keep(event, event.call)
            else:
                self._cut_out(event)
        pieces: dict[Life, list[Node]] = {}
        for node in self._nodes:
            tensor = (node.operands or node.results)[0]
            pieces.setdefault(tensor.life.representative, []).append(node)
        return [piece for piece in pieces.values() if _is_worth_a_case(piece)]


def halved(piece: Sequence[Node]) -> list[list[Node]]:
    """Cut a list of steps in two, and regroup each half by shared storages. Return groups worth testing."""
    events: list[ModelEvent] = []
    begun: set[Life] = set()
    for node in piece:
        # An input's life begins where it did before, since a write that was cut out may precede it.
        beginning = [each.view for each in node.operands if each.is_input and each.life not in begun]
        begun.update(each.life for each in node.operands)
        events += [ModelEvent("cut", reads=[], writes=beginning, time=node.event.time), node.event]
    halves = Cutter().pieces(events, firsts={piece[len(piece) // 2].event})
    # A reshape in place has no result, but may be a view operation on an input now.
    originals = {node.event: node.results or node.operands for node in piece}
    for node in chain(*halves):
        for tensor, original in zip(node.results, originals[node.event], strict=False):
            tensor.original = original
    return halves


def _is_in_our_families(node: Node) -> bool:
    """Tell whether a step moves or writes elements, as opposed to only computing or creating them."""
    operation = node.call.operation
    if operation.in_place:
        return True
    if node.call.op == "to":
        return "memory_format" in node.call.arguments
    # Transposing a weight for a matmul is part of that matmul.
    if operation.kind is Kind.VIEW and node.operands[0].life.record.is_parameter:
        return False
    only_computes = operation.has(Trait.ARITHMETIC, Trait.COMPARISON, Trait.CREATES, Trait.NEIGHBOUR)
    return operation.kind is Kind.FUNCTION or not (only_computes or node.call.op == "zeros_like")


def _is_worth_a_case(piece: Sequence[Node]) -> bool:
    computes = any(node.call.operation.kind is not Kind.VIEW for node in piece)
    has_view = any(node.call.operation.kind is Kind.VIEW and node.call.op != "to" for node in piece)
    return any(map(_is_in_our_families, piece)) or (computes and has_view)
