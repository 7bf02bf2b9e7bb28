"""Runs a Case on the oracle, one step at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from stridewise.case import Buffer, Case, Input, InvalidCase, Ref, Step, numpy_dtype
from stridewise.case.arguments import replaced
from stridewise.case.dtypes import Array
from stridewise.case.parts import repeated_objects
from stridewise.oracle.gradients.tape import Tape
from stridewise.oracle.ops.dispatch import dispatch
from stridewise.oracle.strided.storage import Storage, Strided


class Machine:
    """Runs the steps of a Case, and holds its storages and its tensors by name."""

    def __init__(self, buffers: Iterable[Buffer] = (), inputs: Iterable[Input] = ()) -> None:
        self.storages: list[Storage] = []
        self.inputs: list[Input] = []
        self.values: dict[str, Strided] = {}
        for buffer in buffers:
            self.add_buffer(buffer)
        for view in inputs:
            self.add_input(view)

    def add_buffer(self, buffer: Buffer) -> None:
        self.storages.append(Storage(np.frombuffer(buffer.data, np.uint8).copy()))

    def add_input(self, view: Input) -> None:
        self.inputs.append(view)
        if view.same_object and (first := repeated_objects(self.inputs).get(view.name)):
            self.values[view.name] = self.values[first]
        else:
            storage = self.storages[view.buffer]
            self.values[view.name] = Strided(storage, view.dtype, view.offset, view.shape, view.strides)

    def arguments(self, step: Step) -> dict[str, Any]:
        """Return the step's arguments, with defaults filled in and with tensors in place of their names."""
        given = {k: replaced(v, Ref, lambda ref: self.values[ref.name]) for k, v in step.arguments.items()}
        return {**step.operation.defaults, **given}

    def call(self, op: str, arguments: dict[str, Any]) -> tuple[Strided, ...]:
        return dispatch(op, arguments)

    def execute(self, step: Step) -> tuple[Strided, ...]:
        results = self.call(step.op, self.arguments(step))
        if len(results) != len(step.results):
            raise InvalidCase(f"{step.op} gives {len(results)} results, but {len(step.results)} are named")
        self.values.update(zip(step.results, results, strict=True))
        return results

    def run(self, case: Case) -> tuple[Strided, ...]:
        """Execute the steps of a Case, and return its outputs, followed by any gradients that it asks for."""
        for step in case.steps:
            self.execute(step)
        outputs = tuple(self.values[name] for name in case.outputs)
        if case.upstream is None:
            return outputs
        if case.differentiates_program:
            return outputs + _program_gradients(case, self.inputs, case.upstream)
        forward = {"forward": case.steps[0].op, "output": outputs[0], "upstream": self.values[case.upstream]}
        return outputs + self.call("backward", {**forward, **self.arguments(case.steps[0])})


def _program_gradients(case: Case, inputs: Iterable[Input], upstream: str) -> tuple[Strided, ...]:
    """Rerun a Case and return its inputs' gradients, given that of its first output, named `upstream`."""
    machine, tape, written = Machine(case.buffers, inputs), Tape(), case.written_inputs
    for name in case.differentiated:
        tape.watch(machine.values[name], written=name in written)
    for step in case.steps:
        results = tape.record(step.op, machine.arguments(step))
        machine.values.update(zip(step.results, results, strict=True))
    return tape.gradients(machine.values[case.outputs[0]], machine.values[upstream])


@dataclass(frozen=True)
class Expected:
    """The right results of a Case: the tensors that it returns, and the final contents of its buffers."""

    outputs: tuple[Strided, ...]
    storages: tuple[Storage, ...]  # of the Case's buffers
    buffers: tuple[Array, ...]


def evaluate(case: Case) -> Expected:
    """Run a Case on the oracle, and return its outputs and the final contents of its buffers.

    It raises InvalidArgument if a framework must refuse the Case, and UndefinedBehavior if no single result
    is right.
    """
    if case.first_call is not None:
        Machine(case.buffers, case.first_call).run(case)
    machine = Machine(case.buffers, case.inputs)
    outputs = machine.run(case)
    pairs = zip(machine.storages, case.buffers, strict=True)
    buffers = tuple(storage.data.view(numpy_dtype(buffer.dtype)) for storage, buffer in pairs)
    return Expected(outputs, tuple(machine.storages), buffers)


@dataclass(frozen=True)
class Event:
    """Describes a step that has run: its operands and results, with their shapes and strides at that time."""

    step: Step
    operands: dict[str, Strided]  # by name
    results: tuple[Strided, ...]
    on_input: bool  # its first operand is on one of the Case's buffers

    @property
    def input(self) -> Strided:
        return self.operands[self.step["input"].name]


def events(case: Case) -> Iterator[Event]:
    """Run a Case and yield an Event for each step. It raises InvalidArgument at an invalid step."""
    machine = Machine(case.buffers, case.inputs)
    for step in case.steps:
        operands = {name: machine.values[name].alias() for name in step.operands}
        results = tuple(result.alias() for result in machine.execute(step))
        yield Event(step, operands, results, operands[step["input"].name].storage in machine.storages)
