"""Size limits that keep a loaded Case from using all memory. They apply inside `with size_limit(...)`."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_MAX_AXES = 32
_MAX_PARTS = 10_000
_MAX_PRODUCTS = 1 << 30


class TooLarge(ValueError):
    """Raised if a step would exceed the limits on sizes that apply inside `with size_limit(...)`."""


@dataclass
class _Budget:
    elements: int  # of one tensor
    left: int  # for all results together


_budget: ContextVar[_Budget | None] = ContextVar("budget", default=None)


@contextmanager
def size_limit(elements: int) -> Iterator[None]:
    token = _budget.set(_Budget(elements, left=2 * elements))
    try:
        yield
    finally:
        _budget.reset(token)


def _check(count: int, limit: int, unit: str) -> None:
    if _budget.get() and count > limit:
        raise TooLarge(f"a step with {count} {unit} exceeds the limit of {limit}")


def check_size(shape: Sequence[int]) -> None:
    """Raise TooLarge if a tensor of this shape exceeds the active `size_limit`. Call before allocating."""
    if budget := _budget.get():
        _check(len(shape), _MAX_AXES, "axes")
        if math.prod(max(extent, 1) for extent in shape) > budget.elements:
            raise TooLarge(
                f"a tensor of shape {tuple(shape)} exceeds the limit of {budget.elements} elements"
            )


def check_parts(count: int) -> None:
    _check(count, _MAX_PARTS, "results")


def check_products(count: int) -> None:
    _check(count, _MAX_PRODUCTS, "multiplications")


def charge(elements: int) -> None:
    """Add `elements` to the total allocated so far, and raise TooLarge if that exceeds twice `size_limit`."""
    if budget := _budget.get():
        budget.left -= elements
        if budget.left < 0:
            raise TooLarge(
                f"the sum of the results' sizes exceeds the limit of {2 * budget.elements} elements"
            )
