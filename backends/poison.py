"""Fills new heap memory with 0xFF bytes, so that a float that nothing wrote is NaN in every run."""

from collections.abc import Callable
from typing import Any


def with_poisoned_heap(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call the function while glibc fills each allocation with 0xFF bytes. Without glibc, just call it."""
    import ctypes

    mallopt = getattr(ctypes.pythonapi, "mallopt", lambda option, value: None)
    m_perturb = -6
    mallopt(m_perturb, 0x100)  # nonzero switches it on; the fill is the complement of the low byte
    try:
        return function(*arguments, **keywords)
    finally:
        mallopt(m_perturb, 0)
