"""Tracks the elements that a masked `tl.load` without `other` leaves undefined.

A tensor with such elements carries *marks*: for each element, the number of the load that left it undefined,
or 0. Marks move with the values, and `tl.where` drops the marks of the side that it does not select.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from stridewise.case.dtypes import Array

_MOVES = ("reshape", "trans", "expand_dims", "broadcast", "splat", "unsplat", "cat", "join", "split")


def marks(handle: Any) -> Array:
    return handle.attr["marks"] if "marks" in handle.attr else np.zeros(handle.data.shape, np.int32)


def marked(handle: Any, new_marks: Array) -> Any:
    """Return the Triton value `handle`, with its elements marked undefined where `new_marks` is nonzero."""
    if new_marks.any():
        handle.attr["marks"] = np.broadcast_to(new_marks, handle.data.shape)
    return handle


def rearranged(block: Any, rearrange: Callable[[Array], Array], scalar: bool = False) -> Any:
    """Apply a NumPy rearrangement to a Triton tensor, and to its record of undefined elements."""
    handle = TensorHandle(rearrange(block.handle.data), block.dtype)
    if "marks" in block.handle.attr:
        marked(handle, rearrange(marks(block.handle)))
    return tl.tensor(handle, block.dtype if scalar else tl.block_type(block.dtype, list(handle.data.shape)))


def propagate(name: str, operation: Callable[..., Any], arguments: Sequence[Any], result: Any) -> None:
    """Record which elements of the result of the Triton operation `name` depend on undefined operands."""
    if name not in _MOVES:
        marked(result, _computed_marks(name, [a for a in arguments if isinstance(a, TensorHandle)], result))
        return
    moved = operation(
        *(TensorHandle(marks(a), tl.int32) if isinstance(a, TensorHandle) else a for a in arguments)
    )
    for part, part_marks in zip(result, moved, strict=True) if name == "split" else [(result, moved)]:
        marked(part, part_marks.data)


def _computed_marks(name: str, operands: Sequence[Any], result: Any) -> Any:
    each = [marks(operand) for operand in operands]
    if name == "select":
        return np.maximum(each[0], np.where(operands[0].data, each[1], each[2]))
    if name == "dot":
        return np.maximum(np.maximum(each[0].max(-1, keepdims=True), each[1].max(-2, keepdims=True)), each[2])
    if name == "histogram" and len(operands) == 2:
        return np.maximum(each[0] * operands[1].data, each[1]).max()
    if name in ("histogram", "dot_scaled"):
        return np.max([own.max() for own in each])
    combined = np.max(each, axis=0)
    if name in ("and", "mul", "or"):
        # One operand can decide these alone. "fmul" is not among them: zero times a NaN is not zero.
        for operand, own in zip(operands, each, strict=True):
            decides = (~operand.data if name == "or" else operand.data) == 0
            combined[decides & (own == 0)] = 0
    return combined
