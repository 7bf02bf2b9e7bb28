"""Writes arrays as Python source, so that a standalone script can hold a Case's data.

The statements that an adapter runs do not contain data. They read buffer 0 in the shape (2, 3) as
`_data(0, (2, 3))`. In a script, `with_data_written_out` replaces each such call by the numbers themselves.
"""

import ast
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from stridewise.case import Case
from stridewise.case.dtypes import FLOATS, Array
from stridewise.case.printing import python_numbers

_LONGEST_LISTED = 12  # more numbers than these are written as a formula, if they count up
_NEEDLESS_FRACTION = re.compile(r"(?<!-0)(?<!\d{10})\.0\b")  # the ".0" of a float, unless it is -0.0 or huge
_DATA_CALL = re.compile(r"\b_data\((\d+), (\([\d, ]*\))\)")


def data_call(number: int, shape: Sequence[int]) -> str:
    """Write a call like `_data(0, (2, 3))`, by which generated code gets a reshaped copy of buffer 0."""
    return f"_data({number}, {tuple(shape)})"


def data_function(case: Case, convert: Callable[[Array], Any]) -> dict[str, Any]:
    """Return {"_data": f} for generated code: `f(n, shape)` reshapes buffer n and passes it to `convert`."""
    return {"_data": lambda number, shape: convert(case.buffers[number].array().reshape(shape))}


def with_data_written_out(statements: Iterable[str], case: Case, write: Callable[[Array], str]) -> list[str]:
    """Replace each call like `_data(0, (2, 3))` in the statements by the text `write(that array)`."""
    source_of = data_function(case, write)["_data"]
    return [
        _DATA_CALL.sub(lambda call: source_of(int(call[1]), ast.literal_eval(call[2])), statement)
        for statement in statements
    ]


def numbers_source(array: Array, *, short: bool = True) -> str:
    """Write an array's exact values as nested lists. If `short`, whole floats are written as integers."""
    text = repr(python_numbers(array))
    return _NEEDLESS_FRACTION.sub("", text) if short else text


def _counting_source(flat: Array, module: str) -> str | None:
    """Write a long run of numbers that count up by 1, once or repeatedly, with `module`.arange.

    Returns None if the numbers are few or do not count up.
    """
    if flat.size <= _LONGEST_LISTED or flat.dtype == bool or not 0 <= float(flat[0]) < 1e9:
        return None
    first = int(flat[0])
    repeats = np.flatnonzero(flat == flat[0])
    period = int(repeats[1]) if len(repeats) > 1 else flat.size
    with np.errstate(over="ignore"):
        counted = (np.arange(flat.size) % period + first).astype(flat.dtype)
    if counted.tobytes() != flat.tobytes():
        return None
    if period == flat.size:
        return f"{module}.arange({first}, {first + flat.size})"
    return f"({module}.arange({flat.size}) % {period} + {first})"


def _unwritable_bits(array: Array) -> Array | None:
    """Return the array's bits as integers if it holds a NaN whose bits differ from Python's `nan`.

    No float literal can express such a NaN, and a program that views the array as integers would notice.
    """
    if array.dtype.name not in FLOATS:
        return None
    with np.errstate(invalid="ignore"):
        written = np.where(np.isnan(array), np.array(math.nan, array.dtype), array)
    return None if written.tobytes() == array.tobytes() else array.view(f"int{8 * array.itemsize}")


def numpy_source(array: Array) -> str:
    """Write an expression that makes a new NumPy array with these contents."""
    dtype = "ml_dtypes.bfloat16" if array.dtype.name == "bfloat16" else f'"{array.dtype.name}"'
    if array.size == 0:
        return f"np.zeros({array.shape}, {dtype})"
    if (bits := _unwritable_bits(array)) is not None:
        return f"{numpy_source(bits)}.view({dtype})"
    if counting := _counting_source(array.ravel(), "np"):
        reshape = f".reshape({array.shape})" if array.ndim > 1 else ""
        return f"{counting}.astype({dtype}){reshape}"
    return f"np.array({numbers_source(array)}, {dtype})"


def tensor_source(array: Array) -> str:
    """Write an expression that makes a contiguous torch tensor with these contents, which is not a view."""
    dtype = f"torch.{array.dtype.name}"
    if array.size == 0:
        return f"torch.empty({array.shape}, dtype={dtype})"
    if (bits := _unwritable_bits(array)) is not None:
        return f"{tensor_source(bits)}.view({dtype}).clone()"
    if counting := _counting_source(array.ravel(), "torch"):
        reshape = f".view({array.shape}).clone()" if array.ndim > 1 else ""
        return f"{counting}.to({dtype}){reshape}"
    return f"torch.tensor({numbers_source(array)}, dtype={dtype})"
