"""The parts of a Case: buffers, views on them, and steps."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stridewise.case.arguments import Ref, Role, refs_in, replaced
from stridewise.case.dtypes import Array, dtype_name, numpy_dtype
from stridewise.case.operations import OPERATIONS, Operation, Trait
from stridewise.case.strides import Geometry, is_dense


class FrozenMapping(dict[str, Any]):
    """A read-only dict with sorted keys. Unlike MappingProxyType it can be pickled."""

    def __init__(self, items: Mapping[str, Any]) -> None:
        super().__init__(sorted(dict(items).items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenMapping, (dict(self),)

    def _refuse(self, *arguments: Any, **keywords: Any) -> Any:
        raise TypeError("the arguments and options of a Case cannot be changed")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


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
        """Return the contents as a new, writable array."""
        return np.frombuffer(self.data, numpy_dtype(self.dtype)).copy()


@dataclass(frozen=True)
class Input:
    """An input tensor of a Case: a view on one of its buffers, with an offset and strides in elements.

    If `owns_storage` is set, the input covers its whole buffer and is given to the framework as a tensor that
    is no view. The other inputs on that buffer are then views of it. An input whose dtype is not its buffer's
    reinterprets the bytes, and its offset and strides count elements of its own dtype.
    """

    name: str
    buffer: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    owns_storage: bool = False
    # Whether it is the same tensor object as the first input with the same buffer, offset and geometry.
    # It is left out of the repr, from which the digests in stored baselines are computed.
    same_object: bool = field(default=False, repr=False)

    @property
    def geometry(self) -> Geometry:
        return self.shape, self.strides

    def covers(self, buffer: Buffer) -> bool:
        """Tell whether this input holds each element of the buffer exactly once."""
        return self.offset == 0 and math.prod(self.shape) == buffer.size and is_dense(*self.geometry)

    def on(self, flat: Array) -> Array:
        """Return a NumPy view of the 1-D array `flat` that has this input's offset, shape and strides."""
        strides = [stride * flat.itemsize for stride in self.strides]
        offset = 0 if 0 in self.shape else self.offset * flat.itemsize
        return np.ndarray(self.shape, flat.dtype, flat, offset, strides)

    def values_in(self, contents: Array) -> Array:
        """Return this input as a NumPy view of its buffer's contents, reinterpreted as the input's dtype."""
        return self.on(contents.view(numpy_dtype(self.dtype)))


def repeated_objects(inputs: Iterable[Input]) -> dict[str, str]:
    """Map the name of each input that is the same tensor object as an earlier one to that one's name."""
    first_in: dict[tuple[object, ...], str] = {}
    repeated = {}
    for view in inputs:
        first = first_in.setdefault((view.buffer, view.offset, view.geometry, view.dtype), view.name)
        if view.same_object and first != view.name:
            repeated[view.name] = first
    return repeated


@dataclass(frozen=True)
class Step:
    """One call of an operation in a Case's program. `step["groups"]` gives an argument, or its default."""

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

    def has(self, *traits: Trait) -> bool:
        """Tell whether the step's operation is tagged with any of these traits, such as `Trait.POOL`."""
        return self.operation.has(*traits)

    @property
    def operands(self) -> tuple[str, ...]:
        """The names of the tensors that the step takes, in the order of its operation's arguments."""
        return tuple(ref.name for name in self.operation.signature for ref in refs_in(self[name]))

    @property
    def rank(self) -> int:
        """The number of spatial axes of a convolution, pool, unfold or fold."""
        return len(self["stride" if self.has(Trait.CONVOLUTION) else "kernel_size"])

    def per_axis(self, name: str) -> tuple[Any, ...]:
        value = self[name]
        values = value if isinstance(value, tuple) else (value,)
        # As in PyTorch, a convolution or a pool takes a list of one for all its axes.
        stands_for_all = values is not value or self.has(Trait.CONVOLUTION, Trait.POOL)
        return values * self.rank if len(values) == 1 and stands_for_all else values

    def is_spelled_per_axis(self, name: str) -> bool:
        return self.operation.signature[name].role is Role.PER_AXIS and isinstance(self[name], tuple)

    def padding_pairs(self) -> tuple[tuple[int, int], ...]:
        return tuple(pad if isinstance(pad, tuple) else (pad, pad) for pad in self.per_axis("padding"))

    def with_arguments(self, **changes: Any) -> "Step":
        return replace(self, arguments={**self.arguments, **changes})

    def with_operands(self, new_names: Mapping[str, str]) -> "Step":
        """Return the step with its tensor arguments renamed. `new_names` maps old names to new ones."""
        renamed = {
            name: replaced(value, Ref, lambda ref: Ref(new_names.get(ref.name, ref.name)))
            for name, value in self.arguments.items()
        }
        return replace(self, arguments=renamed)
