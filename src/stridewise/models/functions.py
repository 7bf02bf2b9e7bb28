"""`stridewise.trace`, which turns a whole function into one Case."""

import sys
from collections.abc import Callable
from typing import Any

from stridewise.case import Case
from stridewise.oracle.frontend import tracing


def trace(fn: Callable[..., Any], *inputs: Any) -> Case:
    """Run `fn` on oracle tensors and return what it did as a Case. Every tensor is left unchanged.

    Inputs are oracle tensors, NumPy arrays or CPU torch tensors, and may share storage. Python numbers,
    strings, None and tuples of them are passed through. A tensor that `fn` uses but is not passed, such as a
    module's buffer, becomes a further input. No tensor or storage may exceed 2**24 elements.
    """
    if "torch" not in sys.modules:
        return tracing.trace(fn, *inputs)
    from stridewise.models.recording.borrowed import call_with_torch

    return tracing.trace(fn, *inputs, call=call_with_torch)
