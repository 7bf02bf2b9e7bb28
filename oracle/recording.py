"""Writes down the operations applied to tensors while a function is traced."""

from contextvars import ContextVar
from typing import Any

from stridewise.case import Buffer, Case, Input, Ref, Step
from stridewise.case.operations import OPERATIONS
from stridewise.case.validation import covers, is_usable_name
from stridewise.oracle.errors import UnsupportedOperation
from stridewise.oracle.model.strided import Storage, Strided


class Recorder:
    def __init__(self) -> None:
        self.buffers: dict[Storage, Buffer] = {}
        self.inputs: list[Input] = []
        self.steps: list[Step] = []
        self.names: dict[Strided, str] = {}
        self.taken: set[str] = set()

    def _new_name(self, prefix: str, wanted: str | None = None) -> str:
        numbered = (f"{prefix}{number}" for number in range(len(self.taken) + 1))
        name = next(
            name for name in (wanted, *numbered) if name and is_usable_name(name) and name not in self.taken
        )
        self.taken.add(name)
        return name

    def add_input(self, tensor: Strided, name: str | None = None) -> None:
        buffer = self.buffers.setdefault(tensor.storage, Buffer(tensor.dtype, tensor.storage.data.tobytes()))
        if buffer.dtype != tensor.dtype:
            raise UnsupportedOperation("inputs that share storage need one dtype; take the dtype view inside")
        number = list(self.buffers).index(tensor.storage)
        name = self.names[tensor] = self._new_name("c", name)
        placement = (name, number, tensor.offset, tensor.shape, tensor.strides, tensor.dtype)
        owned = any(view.owns_storage and view.buffer == number for view in self.inputs)
        owns = (
            tensor.owns_storage and not owned and not tensor.offset and covers(Input(*placement), buffer.size)
        )
        self.inputs.append(Input(*placement, owns))

    def refer(self, value: Any) -> Any:
        """Tensors become names. One that the function brought along itself becomes a further input."""
        if isinstance(value, Strided):
            if value not in self.names:
                self.add_input(value)
            return Ref(self.names[value])
        return tuple(map(self.refer, value)) if isinstance(value, tuple) else value

    def add_step(self, op: str, arguments: dict[str, Any], results: tuple[Strided, ...]) -> None:
        names = tuple(self._new_name("v") for _ in results)
        for result, name in zip(results, names, strict=True):
            self.names.setdefault(result, name)
        defaults = OPERATIONS[op].defaults
        given = {k: v for k, v in arguments.items() if k not in defaults or repr(v) != repr(defaults[k])}
        self.steps.append(Step(op, given, names))

    def case(self, outputs: list[Strided]) -> Case:
        names = tuple(self.refer(output).name for output in outputs)
        return Case(tuple(self.buffers.values()), tuple(self.inputs), tuple(self.steps), names)


active_recorder: ContextVar[Recorder | None] = ContextVar("active_recorder", default=None)
