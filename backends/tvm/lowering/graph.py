"""Writes the source that builds a Relax function, one operator call at a time.

As with TVM's own BlockBuilder, the calls go to the current graph, which `lower` in program.py sets.
"""

import math
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stridewise.case.dtypes import FLOATS, Array, numpy_dtype
from stridewise.case.printing import literal

Ints = tuple[int, ...]
Number = bool | int | float


class Inexpressible(Exception):
    """Raised if a Case cannot be written as a Relax graph with static shapes. The message says why."""


@dataclass(frozen=True)
class RelaxGraph:
    keeps_nan: bool  # False leaves relu and clamp as a Relax user would write them
    variables: dict[str, str] = field(default_factory=dict)  # by the expression that each is bound to


CURRENT: ContextVar[RelaxGraph] = ContextVar("CURRENT")


@dataclass(frozen=True)
class Expr:
    """An immutable Relax tensor. `text` is a variable's name, or the expression of a constant.

    The methods that rearrange or convert return the tensor itself when there is nothing to do.
    """

    text: str
    shape: Ints
    dtype: str

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def call(self, op: str, /, *args: Any, **keywords: Any) -> "Expr":
        """Call a Relax operator on this tensor. The keywords `shape` and `dtype` default to this tensor's."""
        return call(op, self, *args, **{"shape": self.shape, "dtype": self.dtype, **keywords})

    def astype(self, dtype: str) -> "Expr":
        return self if self.dtype == dtype else self.call("astype", dtype, dtype=dtype)

    def reshape(self, shape: Ints) -> "Expr":
        return self if self.shape == shape else self.call("reshape", _shape_operand(shape), shape=shape)

    def broadcast(self, shape: Ints) -> "Expr":
        return self if self.shape == shape else self.call("broadcast_to", _shape_operand(shape), shape=shape)

    def permute(self, axes: Sequence[int]) -> "Expr":
        if list(axes) == list(range(self.ndim)):
            return self
        return self.call("permute_dims", list(axes), shape=[self.shape[axis] for axis in axes])


class Source(str):
    """An argument of an operator that is already Python source, and so is written without quotes."""


def _spell(argument: Any) -> str:
    if isinstance(argument, list):
        return f"[{', '.join(map(_spell, argument))}]"
    if isinstance(argument, Source):
        return argument
    return argument.text if isinstance(argument, Expr) else literal(argument)


def _shape_operand(shape: Ints) -> Ints | Source:
    # In a plain tuple, relax.op.reshape reads 0 as "keep this extent".
    return Source(f"relax.ShapeExpr({literal(shape)})") if 0 in shape or not shape else shape


def _emit(expression: str, shape: Sequence[int], dtype: str) -> Expr:
    """Assign a Relax expression to a variable of the graph being written. Equal expressions share one."""
    variables = CURRENT.get().variables
    return Expr(variables.setdefault(expression, f"v{len(variables)}"), tuple(shape), dtype)


def call(op: str, /, *args: Any, shape: Sequence[int], dtype: str, **attributes: Any) -> Expr:
    """Call a Relax operator, whose result has this shape and dtype."""
    arguments = [*map(_spell, args), *(f"{name}={_spell(value)}" for name, value in attributes.items())]
    return _emit(f"relax.op.{op}({', '.join(arguments)})", shape, dtype)


def call_kernel(name: str, *args: Any, shape: Sequence[int], dtype: str) -> Expr:
    """Call the function `name` of kernels.py, which has the operations that Relax lacks."""
    return _emit(f"builder.call_te({', '.join([name, *map(_spell, args)])})", shape, dtype)


def elementwise(op: str, *operands: Expr, dtype: str | None = None) -> Expr:
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    return call(op, *operands, shape=shape, dtype=dtype or operands[-1].dtype)


def full(shape: Ints, number: Number, dtype: str) -> Expr:
    return call("full", _shape_operand(shape), scalar(number, dtype), dtype, shape=shape, dtype=dtype)


def element(number: Number, dtype: str) -> Number:
    """Convert the number as PyTorch would store it: truncated and wrapped as an integer, or rounded."""
    if dtype == "bool":
        return bool(number)
    with np.errstate(all="ignore"):
        if dtype in FLOATS:
            return float(np.array(float(number)).astype(numpy_dtype(dtype)))
        return int(np.array(int(number) % (1 << 64), np.uint64).astype(dtype))


def scalar(number: Number, dtype: str) -> Expr:
    return Expr(f'relax.const({literal(element(number, dtype))}, "{dtype}")', (), dtype)


def positions(array: Array) -> Expr:
    return Expr(f'relax.const({array.tolist()}, "int64")', array.shape, "int64")
