"""Writes the source that builds a Relax function, one operator call at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stridewise.case.dtypes import FLOATS, Array, numpy_dtype
from stridewise.case.printing import literal

Ints = tuple[int, ...]
Number = bool | int | float


class Inexpressible(Exception):
    """Raised if a Case cannot be written as a Relax graph with static shapes. The message says why."""


@dataclass(frozen=True)
class Value:
    """An immutable Relax tensor. `text` is a variable's name, or the expression of a constant."""

    text: str
    shape: Ints
    dtype: str

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def spell(argument: Any) -> str:
    if isinstance(argument, list):
        return f"[{', '.join(map(spell, argument))}]"
    return argument.text if isinstance(argument, Value) else literal(argument)


def element(number: Number, dtype: str) -> Number:
    """Convert the number as PyTorch would store it: truncated and wrapped as an integer, or rounded."""
    if dtype == "bool":
        return bool(number)
    with np.errstate(all="ignore"):
        if dtype in FLOATS:
            return float(np.array(float(number)).astype(numpy_dtype(dtype)))
        return int(np.array(int(number) % (1 << 64), np.uint64).astype(dtype))


def scalar(number: Number, dtype: str) -> Value:
    return Value(f'relax.const({literal(element(number, dtype))}, "{dtype}")', (), dtype)


def positions(array: Array) -> Value:
    return Value(f'relax.const({array.tolist()}, "int64")', array.shape, "int64")


def _shape_text(shape: Ints) -> str:
    # In a plain tuple, relax.op.reshape reads 0 as "keep this extent".
    return f"relax.ShapeExpr({literal(shape)})" if 0 in shape or not shape else literal(shape)


class Graph:
    """Collects the lines of source that build a Relax function.

    The methods that rearrange or convert return their operand when there is nothing to do.
    """

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.keeps_nan = True  # False leaves relu and clamp as a Relax user would write them
        self._names: dict[str, str] = {}

    def emit(self, expression: str, shape: Sequence[int], dtype: str) -> Value:
        """Add a line that binds a Relax expression to a variable. A repeated one reuses its variable."""
        if expression not in self._names:
            name = self._names[expression] = f"v{len(self._names)}"
            self.lines.append(f'{name} = builder.emit({expression}, "{name}")')
        return Value(self._names[expression], tuple(shape), dtype)

    def call(self, op: str, /, *args: Any, shape: Sequence[int], dtype: str, **attributes: Any) -> Value:
        arguments = [*map(spell, args), *(f"{name}={spell(value)}" for name, value in attributes.items())]
        return self.emit(f"relax.op.{op}({', '.join(arguments)})", shape, dtype)

    def kernel(self, name: str, *args: Any, shape: Sequence[int], dtype: str) -> Value:
        """Add a call of the function `name` of kernels.py, which has the operations that Relax lacks."""
        return self.emit(f"builder.call_te({', '.join([name, *map(spell, args)])})", shape, dtype)

    def elementwise(self, op: str, *operands: Value, dtype: str | None = None) -> Value:
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        return self.call(op, *operands, shape=shape, dtype=dtype or operands[-1].dtype)

    def full(self, shape: Ints, number: Number, dtype: str) -> Value:
        fill = scalar(number, dtype).text
        return self.emit(f'relax.op.full({_shape_text(shape)}, {fill}, "{dtype}")', shape, dtype)

    def astype(self, x: Value, dtype: str) -> Value:
        return x if x.dtype == dtype else self.emit(f'relax.op.astype({x.text}, "{dtype}")', x.shape, dtype)

    def reshape(self, x: Value, shape: Ints) -> Value:
        if x.shape == shape:
            return x
        return self.emit(f"relax.op.reshape({x.text}, {_shape_text(shape)})", shape, x.dtype)

    def broadcast(self, x: Value, shape: Ints) -> Value:
        if x.shape == shape:
            return x
        return self.emit(f"relax.op.broadcast_to({x.text}, {_shape_text(shape)})", shape, x.dtype)

    def permute(self, x: Value, axes: Sequence[int]) -> Value:
        if list(axes) == list(range(x.ndim)):
            return x
        return self.call("permute_dims", x, list(axes), shape=[x.shape[axis] for axis in axes], dtype=x.dtype)
