"""The records of a model's run: its operations, the tensors that they touched, and their source lines."""

import linecache
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from stridewise.case.arguments import flattened
from stridewise.case.operations import OPERATIONS, Operation, Trait
from stridewise.case.strides import Sizes

if TYPE_CHECKING:
    from stridewise.models.recording.memory import StorageRecord

# The function and instruction of each frame, outermost first.
Stack = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Place:
    """The module and the source line at which a model runs an operation."""

    module: str  # such as "blocks.0.attention (WindowAttention)", or the name of a plain function
    file: str = "<torch>"
    line: int = 0  # 0 if no line of Python runs it

    @property
    def source(self) -> str:
        """The text of the line; empty if the file cannot be read."""
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.module} at {self.file}:{self.line}" if self.line else self.module


@dataclass(frozen=True)
class View:
    """The storage, dtype, offset, shape and strides that a tensor had at one moment of a model's run."""

    record: "StorageRecord"
    dtype: str
    offset: int
    shape: Sizes
    strides: Sizes
    is_negated: bool = False  # lazily, as `z.conj().imag` is: it shows the negatives of what is stored
    name: str = field(default="", compare=False)  # the model's own; empty for an intermediate result
    identity: int = field(default=0, compare=False)  # of the Python object, which tells equal ones apart
    is_base: bool = field(default=False, compare=False)  # it is no view in PyTorch's eyes
    is_given: bool = field(default=False, compare=False)  # this very object is an argument, or the model's


@dataclass(frozen=True, eq=False)
class RecordedCall:
    """A model's call of a supported operation. Unlike a step, it gives each tensor's layout, not a name.

    A step always has the argument `input`, but a call such as `arange`, which takes no tensor, may lack it.
    """

    op: str
    arguments: Mapping[str, Any]
    results: tuple[View, ...] = ()

    @property
    def operation(self) -> Operation:
        return OPERATIONS[self.op]

    @cached_property
    def operands(self) -> tuple[View, ...]:
        return tuple(leaf for leaf in flattened(self.arguments) if isinstance(leaf, View))

    @property
    def writes(self) -> tuple[View, ...]:
        others = self.arguments["others"] if self.operation.has(Trait.FOR_EACH) else ()
        return (self.arguments["input"], *others) if self.operation.in_place else ()


@dataclass(eq=False)
class ModelEvent:
    """One operation of a model's run. `call` is None if no step of a Case can express it."""

    name: str
    reads: Sequence[View]
    writes: Sequence[View]
    time: int  # how many operators had run before it
    call: RecordedCall | None = None
    place: Place = Place("")
    stack: Stack = ()  # with one more entry at its end, for its position within its torch call
    section: int = 0  # it changes whenever a layer is entered or left

    @classmethod
    def of(cls, call: RecordedCall, time: int) -> "ModelEvent":
        return cls(call.op, call.operands, call.writes, time, call)
