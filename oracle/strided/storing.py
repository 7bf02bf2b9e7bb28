"""Stores or adds values at the elements that a NumPy index chooses, for all the indexed writes."""

import numpy as np

from stridewise.case.dtypes import Array
from stridewise.oracle.errors import UndefinedBehavior
from stridewise.oracle.strided import overlap
from stridewise.oracle.strided.overlap import Key
from stridewise.oracle.strided.promotion import Scalar, checked_scalar
from stridewise.oracle.strided.storage import Strided


def store(destination: Strided, key: Key, values: Array) -> None:
    """Do `destination[key] = values`. Raise UndefinedBehavior if one address would get different values."""
    bits = f"uint{8 * destination.itemsize}"
    elements, wanted = destination.array.view(bits), values.view(bits).copy()
    before = elements[key].copy()
    elements[key] = wanted
    if (elements[key] != wanted).any():
        elements[key] = before
        raise UndefinedBehavior("an index or a view names one element twice, with different values")


def assign_at(destination: Strided, key: Key, source: Strided, *selectors: Strided) -> None:
    """Do `destination[key] = source`. `selectors` are the index tensors that the key was read from."""
    for operand in (source, *selectors):
        overlap.require_apart(destination, operand, key)
    store(destination, key, source.array)


def add_at(destination: Strided, key: Key, source: Strided, *selectors: Strided, alpha: Scalar = 1) -> None:
    """Do `destination[key] += alpha * source`, once for each time that the key names an element."""
    overlap.require_distinct_addresses(destination)
    for operand in (source, *selectors):
        overlap.require_apart(destination, operand, key)
    elements = destination.array
    with np.errstate(all="ignore"):
        terms = source.array * checked_scalar(alpha, destination.dtype)
        np.add.at(elements, key, np.broadcast_to(terms, elements[key].shape))
