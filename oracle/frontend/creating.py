"""Implements torch.zeros, torch.arange and similar functions by calling the oracle's operations."""

from collections.abc import Callable
from functools import partial
from typing import Any

from stridewise.oracle.errors import UnsupportedOperation
from stridewise.oracle.frontend.calling import apply, copy_of, loose_sizes, modelled_options, plain
from stridewise.oracle.frontend.step_log import Handle, active_log
from stridewise.oracle.strided.promotion import dtype_of


def device_lender(cls: type[Handle]) -> Handle:
    """Return a tensor to be the `input` of a step such as arange, which takes only its device from it.

    During a trace this is the traced function's first input, and otherwise a dummy.
    """
    log = active_log.get()
    if log and not log.inputs:
        raise UnsupportedOperation(
            "a new tensor needs an input of the traced function to take its device from"
        )
    return log.handle_of(log.inputs[0].name) if log else cls(copy_of(0))


def _create(cls: type[Handle], op: str, options: dict[str, Any], **arguments: Any) -> Any:
    return apply(cls, op, input=device_lender(cls), **arguments, **modelled_options(options))


def full(cls: type[Handle], size: Any, fill_value: Any, dtype: Any = None, **options: Any) -> Any:
    dtype = dtype or dtype_of(plain(fill_value))
    return _create(cls, "new_full", options, shape=size, fill_value=fill_value, dtype=dtype)


def _filled(
    value: int, cls: type[Handle], *sizes: Any, size: Any = None, dtype: Any = None, **options: Any
) -> Any:
    return full(cls, loose_sizes(sizes) if size is None else size, value, dtype or "float32", **options)


def arange(cls: type[Handle], start: Any = None, end: Any = None, step: Any = 1, **options: Any) -> Any:
    if end is None:
        start, end = 0, start
    if end is None:
        raise TypeError("arange() takes (end), or (start, end, step)")
    return _create(cls, "arange", options, start=0 if start is None else start, end=end, step=step)


def eye(cls: type[Handle], n: int, m: int | None = None, dtype: Any = None, **options: Any) -> Any:
    return _create(cls, "eye", options, n=n, m=n if m is None else m, dtype=dtype or "float32")


def full_like(cls: type[Handle], input: Any, fill_value: Any, **options: Any) -> Any:
    return apply(cls, "full_like", input=input, fill_value=fill_value, **modelled_options(options))


def zeros_like(cls: type[Handle], input: Any, **options: Any) -> Any:
    if modelled_options(options):
        return full_like(cls, input, 0, **options)
    return apply(cls, "zeros_like", input=input)


# Each takes the class of its result first. An empty tensor may hold anything, and here holds zeros.
CREATIONS: dict[str, Callable[..., Any]] = {
    "zeros": partial(_filled, 0),
    "empty": partial(_filled, 0),
    "ones": partial(_filled, 1),
    "full": full,
    "arange": arange,
    "eye": eye,
    "zeros_like": zeros_like,
    "empty_like": zeros_like,
    "ones_like": lambda cls, input, **options: full_like(cls, input, 1, **options),
    "full_like": full_like,
}
