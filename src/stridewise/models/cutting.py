"""Cuts a model's run into pieces, each of which can become a Case.

A *piece* is a set of supported operations that are connected by the storages that they use. A storage is
followed for as long as a Case can express all that happens to it, and that span is called a *life*. Where a
life ends, as at a write by an unsupported operation, the storage begins a new life as an input, with the
contents that it then had.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from stridewise.case.dtypes import FLOATS
from stridewise.case.operations import Kind, Operation, Trait
from stridewise.case.strides import is_contiguous
from stridewise.models.events import ModelEvent, RecordedCall, View
from stridewise.models.growth import Growth, grown, outgrows

if TYPE_CHECKING:
    from stridewise.models.recording.memory import StorageRecord

# The oracle knows which strides these give a result, as it does for arithmetic. Kernels choose for others.
_WITH_KNOWN_STRIDES = ("clone", "zeros_like", "full_like", "flip")


@dataclass(eq=False)
class Life:
    """The span of a model's run during which one Case can express all that happens to one storage."""

    record: "StorageRecord"
    since: int
    is_input: bool
    is_negated: bool = False  # its tensors show the negatives of what is stored
    values: dict[View, list["CaseTensor"]] = field(default_factory=dict)
    has_shape_from_data: bool = False  # a step that follows would hold that shape as a constant
    has_foreign_strides: bool = False  # a kernel chose them, so the oracle's may differ
    is_rounded: bool = False  # it may hold floats that correct backends round differently
    growth: Growth = field(default_factory=Growth)
    joined_to: "Life | None" = None

    @property
    def representative(self) -> "Life":
        """Follow `joined_to` to its end. All storages that go into one Case have the same representative."""
        life = self
        while life.joined_to:
            life = life.joined_to
        return life


@dataclass(eq=False)
class CaseTensor:
    """A tensor of a future Case: an input, or the result of a step."""

    life: Life
    view: View  # as it was at first
    is_input: bool
    is_used: bool = False  # by a step, since it was last written
    is_needed_outside: bool = False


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
    """Groups a model's recorded operations, given in order, into connected pieces that become Cases."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._lives: dict[StorageRecord, Life] = {}
        self._ended: dict[StorageRecord, Life] = {}

    def _end(self, record: "StorageRecord") -> None:
        if record in self._lives:
            self._ended[record] = self._lives.pop(record)

    def _known(self, life: Life | None, view: View) -> CaseTensor | None:
        """Find `view` among a storage's known tensors: the same Python object, or else the last equal."""
        equal = life.values.get(view, []) if life else []
        same = [value for value in equal if value.view.identity == view.identity]
        return next(reversed(same or equal), None)

    def needed_outside(self, view: View) -> None:
        """Mark a tensor as an output of the Case that computes it, since the model uses it elsewhere."""
        for life in (self._lives.get(view.record), self._ended.get(view.record)):
            if value := self._known(life, view):
                value.is_needed_outside = True
                return
            if life and not life.is_input:  # an untranslated view, so return the tensor that it is a view of
                next(iter(life.values.values()))[0].is_needed_outside = True

    def _cut_out(self, event: ModelEvent) -> None:
        for view in event.reads:
            self.needed_outside(view)
        for view in event.writes:
            self._end(view.record)

    def _can_go_on(self, life: Life, view: View, call: RecordedCall) -> bool:
        if life.has_shape_from_data or (life.has_foreign_strides and _depends_on_strides(call)):
            return False
        if life.is_rounded and _jumps(call):
            return False
        if life.is_negated != view.is_negated:
            return False
        return life.is_input or view in life.values

    def _add_value(self, life: Life, view: View, *, is_input: bool) -> CaseTensor:
        value = CaseTensor(life, view, is_input)
        life.values.setdefault(view, []).append(value)
        return value

    def _operand(self, view: View, time: int) -> CaseTensor:
        if value := self._known(self._lives.get(view.record), view):
            return value
        self.needed_outside(view)
        if view.record not in self._lives:
            self._lives[view.record] = Life(view.record, time, is_input=True, is_negated=view.is_negated)
        return self._add_value(self._lives[view.record], view, is_input=True)

    def _result(
        self, call: RecordedCall, view: View, operands: Sequence[CaseTensor], time: int
    ) -> CaseTensor:
        if all(operand.life.record is not view.record for operand in operands):
            life = self._lives[view.record] = Life(view.record, time, is_input=False)
            life.has_shape_from_data = _has_shape_from_data(call)
            inherits = any(operand.life.has_foreign_strides for operand in operands)
            life.has_foreign_strides = inherits or _chooses_strides(call, view)
        return self._add_value(self._lives[view.record], view, is_input=False)

    def _reshape_in_place(self, event: ModelEvent, call: RecordedCall, value: CaseTensor) -> None:
        """Record an operation that changes a tensor's shape or strides in place, such as `transpose_`.

        Compilers treat these differently on an input. So if the tensor is an input of the Case but not of the
        model, the matching view operation is recorded instead.
        """
        before, plain = call.arguments["input"], call.operation.out_of_place
        if value.is_input and plain and not (before.is_given and before.identity == value.view.identity):
            self._add(event, RecordedCall(plain, call.arguments, call.results), (value,))
            return
        life, (after,) = value.life, call.results
        life.values[before].remove(value)
        if not life.values[before]:
            del life.values[before]
        life.values.setdefault(after, []).append(value)
        self._nodes.append(Node(event, RecordedCall(call.op, call.arguments), (value,), ()))

    def _add(self, event: ModelEvent, call: RecordedCall, operands: tuple[CaseTensor, ...]) -> None:
        results = tuple(self._result(call, view, operands, event.time) for view in call.results)
        self._nodes.append(Node(event, call, operands, results))
        written = [value for value, view in zip(operands, call.operands, strict=True) if view in event.writes]
        for value in operands:
            # What was made only to be written is a result, unless something reads it later.
            value.is_used = value not in written or value.view.record.existed_before or not value.view.is_base
        rounds = _may_round(call.operation) or any(operand.life.is_rounded for operand in operands)
        growth = grown(call, [operand.life.growth for operand in operands])
        for value in (*results, *written):
            value.life.is_rounded |= rounds and value.view.dtype in FLOATS
            value.life.growth = Growth._make(map(max, value.life.growth, growth))
        first, *others = dict.fromkeys(value.life.representative for value in (*operands, *results))
        for life in others:
            life.joined_to = first

    def _end_long_chains(self, call: RecordedCall) -> None:
        lives = [self._lives.get(view.record) for view in call.operands]
        growths = [life.growth if life else Growth() for life in lives]
        with_history = [life for life in lives if life and life.growth != Growth()]
        if with_history and outgrows(call, growths):
            for life in with_history:
                self._end(life.record)

    def _keep(self, event: ModelEvent, call: RecordedCall) -> None:
        self._end_long_chains(call)
        for view in call.operands:
            if (life := self._lives.get(view.record)) and not self._can_go_on(life, view, call):
                self._end(view.record)
        operands = tuple(self._operand(view, event.time) for view in call.operands)
        if call.operation.kind is Kind.METADATA:
            self._reshape_in_place(event, call, operands[0])
        else:
            self._add(event, call, operands)

    def pieces(self, events: Iterable[ModelEvent], firsts: Collection[ModelEvent] = ()) -> list[list[Node]]:
        """Return the connected groups of events that are worth a Case. All groups end at each of `firsts`."""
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
            pieces.setdefault((*node.operands, *node.results)[0].life.representative, []).append(node)
        return [piece for piece in pieces.values() if _is_worth_a_case(piece)]


def _may_round(operation: Operation) -> bool:
    computes = operation.has(Trait.ARITHMETIC, Trait.SUMS, Trait.ACCUMULATES, Trait.OUT, Trait.FOR_EACH)
    return computes or operation.name in ("to", "arange", "index_put_")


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
