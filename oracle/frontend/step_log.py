"""Collects the inputs and steps of a Case while a traced function works on oracle tensors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from stridewise.case import Buffer, Case, Input, Ref, Step
from stridewise.case.compound_steps import written_names
from stridewise.case.operations import OPERATIONS
from stridewise.case.validation import is_usable_name
from stridewise.oracle.errors import UnsupportedOperation
from stridewise.oracle.strided.storage import Storage, Strided


class Handle:
    """The base class of oracle.Tensor. It wraps a view on a storage. A trace gives each Handle one name."""

    def __init__(self, value: Strided) -> None:
        self._value = value


class StepLog:
    """Collects the inputs and steps of a traced function, and names its tensors, to build a Case."""

    def __init__(self) -> None:
        self.buffers: dict[Storage, Buffer] = {}
        self.inputs: list[Input] = []
        self._buffer_numbers: dict[Storage, int] = {}
        self._owned: set[Storage] = set()  # the storages that have an input which owns them
        self._input_tensors: set[Strided] = set()
        self.steps: list[Step] = []
        # Keyed by id(), since tensors compare element-wise. Storing the handle stops reuse of its id.
        self.names: dict[int, tuple[str, Handle]] = {}
        self.handles: dict[str, Handle] = {}
        self.numbers = {"c": count(), "v": count()}  # for the names of further inputs, and of results
        self.written: set[Storage] = set()
        self.lists_of_one: set[str] = set()  # the arguments that had one entry for several axes
        # The numbers of the steps that stay out of the Case unless another needs them.
        self.tentative: set[int] = set()
        self.is_tentative = False
        # Replaces torch tensors that are not arguments, such as a module's weights, by oracle tensors.
        self.capture: Callable[[Any], Any] = lambda value: value

    def _name(self, handle: Handle, prefix: str, wanted: str | None = None) -> str:
        name = wanted
        while name is None or not is_usable_name(name) or name in self.handles:
            name = f"{prefix}{next(self.numbers[prefix])}"
        self.names[id(handle)] = (name, handle)
        self.handles[name] = Handle(handle._value)  # a copy, since `out=` may change the caller's handle
        return name

    def handle_of(self, name: str) -> Handle:
        handle = self.handles[name]
        self.names[id(handle)] = (name, handle)
        return handle

    def add_input(self, handle: Handle, name: str | None = None) -> None:
        tensor = handle._value
        if tensor.storage not in self.buffers:
            self._buffer_numbers[tensor.storage] = len(self.buffers)
            self.buffers[tensor.storage] = Buffer(tensor.dtype, tensor.storage.data.tobytes())
        buffer, number = self.buffers[tensor.storage], self._buffer_numbers[tensor.storage]
        name = self._name(handle, "c", name)
        view = Input(name, number, tensor.offset, *tensor.geometry, tensor.dtype)
        may_own = tensor.storage not in self._owned and view.dtype == buffer.dtype and view.covers(buffer)
        owns = tensor.owns_storage and may_own
        self.inputs.append(replace(view, owns_storage=owns, same_object=tensor in self._input_tensors))
        self._input_tensors.add(tensor)
        if owns:
            self._owned.add(tensor.storage)

    def refer(self, handle: Handle) -> Ref:
        """Return the tensor's name in the Case, as a `Ref`. A tensor not seen before becomes a new input."""
        if id(handle) not in self.names:
            self.add_input(handle)
        return Ref(self.names[id(handle)][0])

    def rebind(self, handle: Handle, result: Handle) -> None:
        """Make later steps that use the tensor `handle` read `result` instead, as after `out=` is resized."""
        if self.refer(handle).name in (view.name for view in self.inputs):
            raise UnsupportedOperation("out= would resize an input; give it the shape of the result")
        self.names[id(handle)] = (self.refer(result).name, handle)
        if not self.is_tentative:
            self.written.add(result._value.storage)

    def _storages(self, *names: str) -> set[Storage]:
        return {self.handles[name]._value.storage for name in names}

    def add_step(self, op: str, arguments: dict[str, Any], results: tuple[Handle, ...]) -> None:
        names = tuple(self._name(result, "v") for result in results)
        defaults = OPERATIONS[op].defaults
        given = {k: v for k, v in arguments.items() if k not in defaults or repr(v) != repr(defaults[k])}
        step = Step(op, given, names)
        if self.is_tentative:
            self.tentative.add(len(self.steps))
        else:
            self.written |= self._storages(*written_names(step))
        self.steps.append(step)

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """Mark the steps logged in this `with` block as optional: the Case keeps only those that get used."""
        self.is_tentative = True
        try:
            yield
        finally:
            self.is_tentative = False

    def undo_writes(self) -> None:
        """Restore each input's data, shape and strides, so that a trace leaves its arguments unchanged."""
        for storage, buffer in self.buffers.items():
            storage.data[:] = np.frombuffer(buffer.data, np.uint8)
        for view in self.inputs:
            tensor = self.handles[view.name]._value
            tensor.offset, tensor.shape, tensor.strides = view.offset, view.shape, view.strides

    def _needed_steps(self, outputs: tuple[str, ...]) -> tuple[Step, ...]:
        """Return the steps, omitting those logged under `tentatively` that no output or kept step needs."""
        needed, steps = set(outputs), []
        storages = self._storages(*outputs)
        for number, step in reversed(list(enumerate(self.steps))):
            matters = needed.intersection(step.results) or storages & self._storages(*written_names(step))
            if number not in self.tentative or matters:
                steps.append(step)
                needed.update(step.operands)
                storages |= self._storages(*step.operands)
        return tuple(reversed(steps))

    def case(self, outputs: list[Handle]) -> Case:
        names = tuple(self.refer(output).name for output in outputs)
        case = Case(tuple(self.buffers.values()), tuple(self.inputs), self._needed_steps(names), names)
        return case.with_options(lists_of_one=tuple(sorted(self.lists_of_one))) if self.lists_of_one else case


active_log: ContextVar[StepLog | None] = ContextVar("active_log", default=None)


def captured(value: Any) -> Any:
    """Replace each torch tensor in `value` by its oracle tensor. Outside a trace, change nothing."""
    log = active_log.get()
    return log.capture(value) if log else value
