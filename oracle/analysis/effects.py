"""Decides whether an in-place operation may be replaced by its out-of-place form.

Dropping the underscore turns `v.add_(1)` into `v = v.add(1)`. From then on `v`, and the views later
taken from it, are on a new storage, while all other tensors stay on the old one. This module tracks
which bytes of the two storages differ from the original program's, and which tensors read such bytes.
The new `v` is also dense and has the promoted dtype, which may change what a later step does.
"""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from stridewise.case import Case, Step
from stridewise.case.compound_steps import arguments_without_out, plain_steps
from stridewise.case.dtypes import Array
from stridewise.case.operations import Kind, Trait
from stridewise.case.printing import OraclePrinter
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import Machine, evaluate
from stridewise.oracle.ops import copies, masks
from stridewise.oracle.ops.dispatch import chosen_by_index, dispatch
from stridewise.oracle.strided.storage import Storage, Strided


@dataclass(frozen=True)
class WriteEffect:
    """Names the tensors that would change if a step such as `v.add_(1)` were replaced by `v = v.add(1)`."""

    step: int
    statement: str
    inputs: tuple[str, ...]  # inputs whose caller would see other contents, or another shape
    views: tuple[str, ...]  # tensors from which the program would later read or return other values

    @property
    def safe(self) -> bool:
        return not self.inputs and not self.views

    def __str__(self) -> str:
        witnesses = [*(f"input {name}" for name in self.inputs), *(f"view {name}" for name in self.views)]
        return f"{self.statement}: {'safe' if self.safe else 'observable through ' + ', '.join(witnesses)}"


def _bytes(tensor: Strided, addresses: Array | None = None) -> Array:
    """Return the storage offset of each byte of the tensor, or only of the elements at `addresses`."""
    addresses = tensor.addresses() if addresses is None else addresses
    return np.asarray(addresses[..., None] * tensor.itemsize + np.arange(tensor.itemsize))


def _written_bytes(machine: Machine, step: Step) -> Array:
    arguments = machine.arguments(step)
    target = arguments["input"]
    addresses = target.addresses()
    if "mask" in arguments:
        addresses = addresses[np.broadcast_to(arguments["mask"].array, target.shape)]
    elif step.has(Trait.INDEXED, Trait.ALONG_AXIS):
        addresses = chosen_by_index(step.operation, arguments, addresses)
    elif step.op in ("tril_", "triu_"):
        addresses = addresses[masks.zeroed_by(step.op[:-1], target, arguments["diagonal"])]
    return _bytes(target, addresses)


def _read_bytes(machine: Machine, step: Step, name: str) -> Array:
    """Return the storage offsets of the bytes that the step reads from the tensor called `name`."""
    tensor = machine.values[name]
    is_first = step["input"].name == name and step.operands.count(name) == 1
    if not is_first:
        return _bytes(tensor)
    arguments = machine.arguments(step)
    # These are the operations that take only an index, and return the elements that it chooses.
    if step.has(Trait.INDEXED, Trait.ALONG_AXIS) and set(arguments) <= {"input", "dim", "index"}:
        (chosen,) = dispatch(step.op, {**arguments, "input": Strided.holding(tensor.addresses())})
        return _bytes(tensor, chosen.array)
    if step.has(Trait.IGNORES_VALUES) and not step.arguments.get("accumulate"):
        return np.zeros(0, int)
    return _written_bytes(machine, step) if step.operation.in_place else _bytes(tensor)


class _Split:
    """Tracks the old and the new storage that exist once `v.add_(1)` is replaced by `v = v.add(1)`.

    `rebound` names the tensors on the new storage: `v` and its later views. Each storage has a mask of its
    stale bytes, which are those that may differ from what the unchanged program has there.
    """

    def __init__(self, machine: Machine, step: Step) -> None:
        self.machine = machine
        target = machine.values[step["input"].name]
        self.storage: Storage = target.storage
        self.rebound = {step["input"].name}
        self.stale_in_old = np.zeros(self.storage.data.size, bool)
        self.stale_in_new = np.ones(self.storage.data.size, bool)
        self.stale_in_new[_bytes(target)] = False
        self.readers: list[str] = []
        self.note_write(step)

    def on_storage(self, name: str) -> bool:
        return self.machine.values[name].storage is self.storage

    def note_read(self, name: str, addresses: Array) -> None:
        stale = self.stale_in_new if name in self.rebound else self.stale_in_old
        if stale[addresses].any():
            self.readers.append(name)

    def note_write(self, step: Step) -> None:
        to_new, written = step["input"].name in self.rebound, _written_bytes(self.machine, step)
        self.stale_in_new[written] = not to_new
        self.stale_in_old[written] = to_new

    def execute(self, step: Step) -> None:
        source, kind = step["input"].name, step.operation.kind
        if kind not in (Kind.VIEW, Kind.METADATA):
            for name in filter(self.on_storage, step.operands):
                self.note_read(name, _read_bytes(self.machine, step, name))
        if kind is Kind.WRITE and self.on_storage(source):
            self.note_write(step)
        self.machine.execute(step)
        if kind is not Kind.VIEW or not self.on_storage(source):
            return
        for name in step.results:
            if not self.on_storage(name):  # a step such as reshape had to copy
                self.note_read(source, _bytes(self.machine.values[source]))
            elif source in self.rebound:
                self.rebound.add(name)


def _out_of_place(machine: Machine, write: Step) -> Strided:
    """Return a new tensor with the dtype and strides that the step `write` would give if not in place."""
    arguments, plain = machine.arguments(write), write.operation.out_of_place
    if write.has(Trait.OUT):
        return dispatch(str(write.operation.built_on), arguments_without_out(arguments))[0]
    return dispatch(plain, arguments)[0] if plain else copies.clone(arguments["input"])


def _notices_the_fresh_tensor(case: Case, number: int) -> list[str]:
    """Find a tensor that later steps would treat differently if in-place step `number` were out of place.

    Only the effects of the result's new dtype and strides are checked: a later `reshape` might stop copying,
    for example. Return a list with the name of the first such tensor, or an empty list.
    """
    write, later = case.steps[number], case.steps[number + 1 :]
    name = write["input"].name
    written, rewritten = (Machine(case.buffers, case.inputs) for _ in range(2))
    for step in case.steps[:number]:
        written.execute(step)
        rewritten.execute(step)
    fresh, target = _out_of_place(rewritten, write), written.values[name]
    if fresh.dtype != target.dtype:
        return [name] if name in case.outputs or any(name in step.operands for step in later) else []
    written.execute(write)
    rewritten.execute(write)
    fresh.array[...] = target.array
    rewritten.values[name] = fresh
    for position, step in enumerate(later):
        source = step["input"].name
        before, now = written.values[source], rewritten.values[source]
        # Strides are inherited, so the results of later steps may have others too.
        moved = (before.offset, before.strides) != (now.offset, now.strides)
        try:
            results = list(zip(written.execute(step), rewritten.execute(step), strict=True))
        except (InvalidArgument, UndefinedBehavior):
            return [source]
        if moved and step.has(Trait.SEES_STORAGE) and not step.has(Trait.REINTERPRETS):
            return [source]
        copies_differently = any(
            (a.storage is before.storage) != (b.storage is now.storage) for a, b in results
        )
        if copies_differently and any(after.operation.in_place for after in later[position + 1 :]):
            return [source]
    return []


def _observers(case: Case, number: int) -> tuple[list[str], list[str]]:
    """List the inputs, and the tensors read later, that would differ if step `number` were not in place."""
    machine = Machine(case.buffers, case.inputs)
    given = dict(machine.values)
    addresses = {name: _bytes(tensor) for name, tensor in given.items()}
    for step in case.steps[:number]:
        machine.execute(step)
    write, later = case.steps[number], case.steps[number + 1 :]
    name = write["input"].name
    target = machine.values[name]
    if write.operation.kind is Kind.METADATA:
        before = target.offset, target.geometry
        machine.execute(write)
        used = {*case.outputs, *(operand for step in later for operand in step.operands)} - {name}
        moved = (target.offset, target.geometry) != before
        aliases = [other for other, value in machine.values.items() if moved and value is target]
        return [other for other in aliases if other in given], [other for other in aliases if other in used]
    split = _Split(machine, write)
    machine.execute(write)
    for step in later:
        split.execute(step)
    for output in filter(split.on_storage, case.outputs):
        split.note_read(output, _bytes(machine.values[output]))
    sharing = [other for other, tensor in given.items() if tensor.storage is split.storage]
    changed = [other for other in sharing if split.stale_in_old[addresses[other]].any()]
    if not changed and split.stale_in_old.any():
        changed = sharing  # as_strided wrote to a part of the buffer that no input shows
    return changed, split.readers + _notices_the_fresh_tensor(case, number)


def write_effects(case: Case) -> tuple[WriteEffect, ...]:
    """Return for each in-place step, like `v.add_(1)`, which tensors could change if it were `v = v.add(1)`.

    The answer holds for any data, except that masks and index tensors keep the values they have in the Case.
    """
    evaluate(case)  # a Case without a right answer raises
    # A write to a list of tensors counts as one write to each.
    parts = [plain_steps(step) if step.has(Trait.FOR_EACH) else (step,) for step in case.steps]
    one_by_one = replace(case, steps=tuple(chain.from_iterable(parts)))
    effects, first = [], 0
    for number, step in enumerate(case.steps):
        writes = range(first, first + len(parts[number]))
        first = writes.stop
        if step.operation.in_place:
            inputs, views = zip(*(_observers(one_by_one, write) for write in writes), strict=True)
            changed = tuple(dict.fromkeys(chain(*inputs)))
            readers = tuple(name for name in dict.fromkeys(chain(*views)) if name not in changed)
            effects.append(WriteEffect(number, OraclePrinter().statement(step), changed, readers))
    return tuple(effects)
