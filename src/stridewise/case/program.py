"""Buffers, views on them, steps and outputs."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from stridewise.case.dtypes import Array, dtype_name, numpy_dtype
from stridewise.case.operations import CONVOLUTIONS, OPERATIONS, Operation


class FrozenMapping(Mapping[str, Any]):
    """Unlike MappingProxyType it can be pickled, and its repr does not depend on the order of keys."""

    def __init__(self, items: Mapping[str, Any]) -> None:
        self._items = dict(sorted(items.items()))

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __contains__(self, key: object) -> bool:  # Mapping's raises and catches a KeyError
        return key in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)


@dataclass(frozen=True)
class Ref:
    """An argument that is a tensor: the name of an input or of an earlier result."""

    name: str


def refs_in(value: object) -> Iterator[Ref]:
    if isinstance(value, Ref):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from refs_in(item)


@dataclass(frozen=True)
class Buffer:
    """A flat storage and its contents before the program runs."""

    dtype: str
    data: bytes = field(repr=False)

    @classmethod
    def of(cls, array: Array) -> "Buffer":
        return cls(dtype_name(array.dtype), array.tobytes())

    @property
    def size(self) -> int:
        return len(self.data) // numpy_dtype(self.dtype).itemsize

    def array(self) -> Array:
        """A fresh, writable copy."""
        return np.frombuffer(self.data, numpy_dtype(self.dtype)).copy()


@dataclass(frozen=True)
class Input:
    """A view on `Case.buffers[buffer]`. The offset and the strides count elements.

    An input that `owns_storage` covers its whole buffer and is no view in the framework's eyes;
    other inputs on that buffer are views of it. Compilers take different paths for the two.
    """

    name: str
    buffer: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    owns_storage: bool = False

    def on(self, flat: Array) -> Array:
        """This input as a NumPy view on the buffer's contents."""
        strides = [stride * flat.itemsize for stride in self.strides]
        offset = 0 if 0 in self.shape else self.offset * flat.itemsize
        return np.ndarray(self.shape, flat.dtype, flat, offset, strides)


@dataclass(frozen=True)
class Step:
    """One operation. `step["groups"]` gives an argument, or its default."""

    op: str
    arguments: Mapping[str, Any]
    results: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "arguments", FrozenMapping(self.arguments))

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name] if name in self.arguments else self.operation.defaults[name]

    @property
    def operation(self) -> Operation:
        return OPERATIONS[self.op]

    @property
    def operands(self) -> tuple[str, ...]:
        """The names of the tensors that it takes, in the order of its signature."""
        parameters = (*self.operation.required, *self.operation.defaults)
        return tuple(ref.name for name in parameters for ref in refs_in(self[name]))

    @property
    def rank(self) -> int:
        """The number of spatial axes of a convolution, pool, unfold or fold."""
        return len(self["stride" if self.op in CONVOLUTIONS else "kernel_size"])

    def per_axis(self, name: str) -> tuple[Any, ...]:
        value = self[name]
        return value if isinstance(value, tuple) else (value,) * self.rank

    def padding_pairs(self) -> tuple[tuple[int, int], ...]:
        return tuple(pad if isinstance(pad, tuple) else (pad, pad) for pad in self.per_axis("padding"))

    def with_arguments(self, **changes: Any) -> "Step":
        return replace(self, arguments={**self.arguments, **changes})


@dataclass(frozen=True, eq=False)
class Case:
    """A tensor program with its data. docs/cases.md describes each field."""

    buffers: tuple[Buffer, ...]
    inputs: tuple[Input, ...]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    # The input that is the gradient of the output. The operands' gradients then follow the output.
    upstream: str | None = None
    # The inputs of an earlier call of the same compiled program, on its own copy of the buffers.
    first_call: tuple[Input, ...] | None = None
    # How to run it. No option changes what is right, and a backend ignores those of others.
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "options", FrozenMapping(self.options))

    def input(self, name: str) -> Input:
        return {view.name: view for view in self.inputs}[name]

    @property
    def parameters(self) -> tuple[Input, ...]:
        """The inputs that the steps take: all but the upstream gradient."""
        return tuple(view for view in self.inputs if view.name != self.upstream)

    @property
    def output_names(self) -> tuple[str, ...]:
        gradients = self.steps[0].operands if self.upstream else ()
        return (*self.outputs, *(f"{name}.grad" for name in gradients))

    def with_options(self, **options: Any) -> "Case":
        return replace(self, options={**self.options, **options})

    @cached_property
    def structure(self) -> str:
        """Everything but the data: Cases with one structure can share a compile."""
        sizes = [(buffer.dtype, buffer.size) for buffer in self.buffers]
        program = (self.inputs, self.steps, self.outputs, self.upstream, self.first_call, self.options)
        return repr((sizes, program))

    @cached_property
    def digest(self) -> str:
        data = b"".join(buffer.data for buffer in self.buffers)
        return hashlib.sha256(self.structure.encode() + data).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Case) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __str__(self) -> str:
        from stridewise.case.printing import describe

        return describe(self)
