"""The kinds of argument that an operation can take, and the values that each accepts."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from stridewise.case.dtypes import DTYPES
from stridewise.case.strides import MEMORY_FORMATS

MAX_RANK = 16
PAD_MODES = ("constant", "reflect", "replicate", "circular")
_WORD = re.compile(r"[A-Za-z0-9_]{0,64}")

Test = Callable[[Any], bool]


@dataclass(frozen=True)
class Ref:
    """An argument that is a tensor: the name of an input or of an earlier result."""

    name: str


def flattened(value: Any) -> list[Any]:
    """Return the items of nested tuples, lists and dicts in order. Any other value is its own only item."""
    if not isinstance(value, dict | list | tuple):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    return [leaf for item in items for leaf in flattened(item)]


def replaced(value: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    """Return an argument with `function` applied to each item of this type in it, also inside tuples."""
    if isinstance(value, tuple):
        return tuple(replaced(item, kind, function) for item in value)
    return function(value) if isinstance(value, kind) else value


def refs_in(value: object) -> Iterator[Ref]:
    if isinstance(value, Ref):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from refs_in(item)


class Role(Enum):
    """What an argument means to its operation: for example data to compute with, an axis, or an index."""

    DATA = auto()  # the operation takes values from the argument
    FILL = auto()  # the operation stores the argument's values unchanged
    SELECTOR = auto()  # the argument chooses elements
    AXIS = auto()  # one or several axes, which may count from the end
    PER_AXIS = auto()  # one entry for each spatial axis
    LAYOUT = auto()  # a layout string
    CONSTANT = auto()  # the name of one of torch's dtypes or memory formats
    EXTRA = auto()  # few kernels have this argument, so `check` draws it only on request
    OTHER = auto()


@dataclass(frozen=True)
class Argument:
    """One argument in an operation's signature. `test` tells whether a value has the right type."""

    description: str
    test: Test
    role: Role = Role.OTHER
    required: bool = True
    default: Any = None

    def optional(self, default: Any = None) -> "Argument":
        return replace(self, required=False, default=default)

    def accepts(self, value: Any) -> bool:
        return self.test(value) or (value is None and not self.required and self.default is None)


def is_integer(value: Any) -> bool:
    return type(value) is int and abs(value) <= 1 << 63


def is_number(value: Any) -> bool:
    return is_integer(value) or type(value) in (float, bool)


def is_word(value: Any) -> bool:
    """Tell whether the value is a string that is safe to put between quotes in source code."""
    return isinstance(value, str) and _WORD.fullmatch(value) is not None


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Ref)


def _is_basic_index(value: Any) -> bool:
    if isinstance(value, slice):
        return all(part is None or is_integer(part) for part in (value.start, value.stop, value.step))
    return value is None or value is ... or is_integer(value)


def _list_shape(value: Any) -> tuple[int, ...] | None:
    """Return the shape of nested tuples of ints or bools, or None if they are ragged or hold other things."""
    if not isinstance(value, tuple):
        return () if type(value) is bool or (type(value) is int and abs(value) < 1 << 63) else None
    shapes = set(map(_list_shape, value))
    inner = shapes.pop() if shapes else ()
    return None if shapes or inner is None else (len(value), *inner)


def _is_list_of_positions(value: Any) -> bool:
    return 0 < len(_list_shape(value) or ()) <= MAX_RANK


def either(*tests: Test) -> Test:
    return lambda value: any(test(value) for test in tests)


def tuple_of(test: Test) -> Test:
    return lambda value: isinstance(value, tuple) and all(map(test, value))


_integers = tuple_of(is_integer)
_one_or_more = either(is_integer, _integers)

TENSOR = Argument("tensor", _is_tensor, Role.DATA)
OPERAND = Argument("tensor or number", either(_is_tensor, is_number), Role.DATA)
FILL = replace(OPERAND, role=Role.FILL)
MASK = replace(TENSOR, role=Role.SELECTOR)
POSITIONS = replace(MASK, description="tensor of positions")
COUNTS = Argument("int or tensor", either(is_integer, _is_tensor), Role.SELECTOR)
TENSORS = Argument("tensors", tuple_of(_is_tensor), Role.DATA)
OPERANDS = Argument("tensors or number", either(tuple_of(_is_tensor), is_number), Role.DATA)
NUMBER = Argument("number", is_number)
FILL_NUMBER = replace(NUMBER, role=Role.FILL)
INTEGER = Argument("int", is_integer)
EXTRA_INTEGER = replace(INTEGER, role=Role.EXTRA)
SIZES = Argument("ints", _integers)
SIZE_OR_SIZES = Argument("int or ints", _one_or_more)
FLAG = Argument("bool", lambda value: isinstance(value, bool))
AXIS = Argument("axis", is_integer, Role.AXIS)
AXES = Argument("axes", _integers, Role.AXIS)
AXIS_OR_AXES = Argument("axis or axes", _one_or_more, Role.AXIS)
EXTENTS = Argument("int per axis", _integers, Role.PER_AXIS)
STEPS = Argument("int, or int per axis", _one_or_more, Role.PER_AXIS)
PADDING = Argument("int, or int or pair per axis", either(is_integer, tuple_of(_one_or_more)), Role.PER_AXIS)
LAYOUT = Argument("layout", is_word, Role.LAYOUT)
PAD_MODE = Argument(", ".join(PAD_MODES), lambda value: value in PAD_MODES)
DTYPE = Argument("dtype", lambda value: value in DTYPES, Role.CONSTANT)
FORMAT = Argument("memory format", lambda value: value in MEMORY_FORMATS, Role.CONSTANT)
# An index is always a tuple. A tuple inside it stands for a list of positions.
BASIC_INDEX = Argument("basic index", tuple_of(_is_basic_index), Role.SELECTOR)
INDEX = Argument("index", tuple_of(either(_is_basic_index, _is_tensor, _is_list_of_positions)), Role.SELECTOR)
INDEX_TENSORS = Argument("tensors", tuple_of(_is_tensor), Role.SELECTOR)
