"""Writes down the operations applied to tensors while a function is traced."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np

from stridewise.case import Buffer, Case, Input, Ref, Step
from stridewise.case.operations import OPERATIONS
from stridewise.case.validation import is_usable_name
from stridewise.oracle.errors import UnsupportedOperation
from stridewise.oracle.strided.storage import Storage, Strided


class Handle:
    """What a program holds a tensor by. Several may hold one, and a trace names each."""

    def __init__(self, value: Strided) -> None:
        self._value = value


class Recorder:
    def __init__(self) -> None:
        self.buffers: dict[Storage, Buffer] = {}
        self.inputs: list[Input] = []
        self.steps: list[Step] = []
        # By id, since tensors compare element-wise. Keeping the handle keeps its id taken.
        self.names: dict[int, tuple[str, Handle]] = {}
        self.taken: set[str] = set()
        self.written: set[Storage] = set()
        # Replaces the torch tensors that the function brought along by the handles that stand for them.
        self.capture: Callable[[Any], Any] = lambda value: value

    def _new_name(self, prefix: str, wanted: str | None = None) -> str:
        numbered = (f"{prefix}{number}" for number in range(len(self.taken) + 1))
        name = next(
            name for name in (wanted, *numbered) if name and is_usable_name(name) and name not in self.taken
        )
        self.taken.add(name)
        return name

    def add_input(self, handle: Handle, name: str | None = None) -> None:
        tensor = handle._value
        buffer = self.buffers.setdefault(tensor.storage, Buffer(tensor.dtype, tensor.storage.data.tobytes()))
        if buffer.dtype != tensor.dtype:
            raise UnsupportedOperation("inputs that share storage need one dtype; take the dtype view inside")
        number = list(self.buffers).index(tensor.storage)
        name = self._new_name("c", name)
        self.names[id(handle)] = (name, handle)
        view = Input(name, number, tensor.offset, tensor.shape, tensor.strides, tensor.dtype)
        has_owner = any(other.owns_storage and other.buffer == number for other in self.inputs)
        self.inputs.append(
            replace(view, owns_storage=tensor.owns_storage and not has_owner and view.covers(buffer))
        )

    def refer(self, handle: Handle) -> Ref:
        """A tensor that the function brought along itself becomes a further input."""
        if id(handle) not in self.names:
            self.add_input(handle)
        return Ref(self.names[id(handle)][0])

    def add_step(self, op: str, arguments: dict[str, Any], results: tuple[Handle, ...]) -> None:
        names = tuple(self._new_name("v") for _ in results)
        self.names |= {id(result): (name, result) for result, name in zip(results, names, strict=True)}
        defaults = OPERATIONS[op].defaults
        given = {k: v for k, v in arguments.items() if k not in defaults or repr(v) != repr(defaults[k])}
        self.steps.append(Step(op, given, names))

    def undo_writes(self) -> None:
        """Give each input its first contents and shape again, since it may be a tensor of the caller's."""
        for storage, buffer in self.buffers.items():
            storage.data[:] = np.frombuffer(buffer.data, np.uint8)
        tensors = {name: handle._value for name, handle in self.names.values()}
        for view in self.inputs:
            tensors[view.name].shape, tensors[view.name].strides = view.geometry

    def case(self, outputs: list[Handle]) -> Case:
        names = tuple(self.refer(output).name for output in outputs)
        return Case(tuple(self.buffers.values()), tuple(self.inputs), tuple(self.steps), names)


active_recorder: ContextVar[Recorder | None] = ContextVar("active_recorder", default=None)


def captured(value: Any) -> Any:
    """During a trace, the value with oracle tensors in place of the torch tensors from outside."""
    recorder = active_recorder.get()
    return recorder.capture(value) if recorder else value
