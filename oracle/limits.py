"""A cap on result sizes, so that a Case from a file cannot ask for all the memory."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_max_elements: ContextVar[int | None] = ContextVar("max_elements", default=None)


class TooLarge(ValueError):
    """A tensor would exceed the limit in force."""


@contextmanager
def size_limit(elements: int) -> Iterator[None]:
    token = _max_elements.set(elements)
    try:
        yield
    finally:
        _max_elements.reset(token)


def check_size(shape: Sequence[int]) -> None:
    """Call this before allocating. Direct calls of the oracle have no limit."""
    limit = _max_elements.get()
    if limit is not None and math.prod(max(extent, 1) for extent in shape) > limit:
        raise TooLarge(f"a tensor of shape {tuple(shape)} exceeds the limit of {limit} elements")
