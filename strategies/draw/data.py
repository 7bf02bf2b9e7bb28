"""Generates input data from one seed, since Hypothesis is slow to draw elements and shrinks them to 0."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stridewise.case import numpy_dtype
from stridewise.case.dtypes import FLOATS, Array, float_limits, largest_exact_integer

# exact: small integers whose every partial sum fits the dtype. real: all bits of the dtype in use.
# special: exact, with infinities, NaN and signed zeros among them. patterned: exact, but sparse, constant or
# of one sign, which is when a kernel takes a shortcut that depends on the data.
Flavour = Literal["exact", "real", "special", "patterned"]


@dataclass(frozen=True)
class Use:
    """Describes how a program computes with an input, so that data can be chosen whose sums do not round.

    Each result is a sum of up to `terms` products, and each product multiplies `factors` elements.
    """

    terms: int = 0
    factors: int = 1
    finite: bool = False  # it may hold no inf or NaN, because their effect is not defined there
    distinct: bool = False  # as far as the dtype allows, since the gradient of a maximum needs one winner

    def largest(self, dtype: str) -> int:
        """Return the largest integer that inputs may hold for the program's sums to be exact in `dtype`."""
        room = largest_exact_integer(dtype) // max(self.terms, 1)
        return max(room if self.factors == 1 else int(room ** (1 / self.factors)), 1)


MOVED = Use()  # the elements are only copied


def sentinel(dtype: str) -> int:
    """Return a conspicuous value, such as 7777, to fill the elements of a buffer that no input covers."""
    return max(value for value in (1, 111, 7777) if value <= largest_exact_integer(dtype))


class DataSource:
    """Generates the values of a Case's inputs, of the kind `flavour`: "exact" gives small whole numbers."""

    def __init__(self, seed: int, flavour: Flavour, *, subnormals: bool = True) -> None:
        self.seed = seed
        self.flavour = flavour
        self.subnormals = subnormals
        self.random = np.random.default_rng(seed)
        self._next = 0

    def _exact(self, count: int, dtype: str, use: Use) -> Array:
        largest = min(use.largest(dtype), self._next + count + 2)
        values = (self._next + np.arange(count)) % largest + 1
        self._next += count
        if self.seed:  # seed 0 counts up, which is the easiest to read in a shrunk case
            signs = (1, 1, 1, 1, -1, -1, -1, 0) if self.seed % 2 else (1, -1)
            values = self.random.permutation(values) * self.random.choice(signs, count)
        return np.abs(values) if dtype == "uint8" else values

    def _real(self, count: int, dtype: str, use: Use) -> Array:
        if dtype not in FLOATS:
            largest = use.largest(dtype)
            return self.random.integers(0 if dtype == "uint8" else -largest, largest, count, endpoint=True)
        # Values beyond float16's range expose a backend that computes in float16, whatever the tolerance.
        exponent = 0 if dtype == "float16" or use.factors > 2 else self.random.choice((0, 0, 0, -30, 20))
        values = self.random.uniform(-2, 2, count) * 2.0**exponent
        if dtype != "float16" and use.factors <= 2 and self.random.random() < 0.25:
            # Small elements beside large ones are lost to a shared scale, or to a running sum.
            values *= 2.0 ** self.random.integers(-16, 12, count)
        return np.asarray(values)

    def _with_pattern(self, values: Array) -> Array:
        pattern = self.random.choice(
            ("sparse", "zero slice", "zeros", "constant", "ones", "positive", "negative", "as is")
        )
        if pattern == "sparse":
            return np.asarray(values * (self.random.random(values.shape) < 0.25))
        if pattern == "zero slice" and values.ndim:
            axis = self.random.integers(values.ndim)
            np.moveaxis(values, axis, 0)[self.random.choice((0, 0, -1))] = 0
        if pattern in ("zeros", "ones", "constant"):
            return np.full_like(values, values.flat[0] if pattern == "constant" else pattern == "ones")
        if pattern in ("positive", "negative"):
            return np.asarray(np.abs(values) * (1 if pattern == "positive" else -1))
        return values

    def _with_specials(self, values: Array, dtype: str, use: Use) -> Array:
        specials = [math.nan, math.inf, -math.inf, -0.0, 0.0]
        if not use.terms:
            limits = float_limits(dtype)
            smallest = limits.smallest_subnormal if self.subnormals else limits.smallest_normal
            specials += [float(limits.max), float(smallest)]
        # In a sum, a few are enough to reach most outputs, and more would hide the rest.
        few = max(2, values.size // (4 * max(use.terms, 1)))
        count = min(values.size, few) if use.terms else -(-values.size // 2)
        values = values.astype(np.float64)
        values[self.random.choice(values.size, count, replace=False)] = self.random.choice(specials, count)
        return values

    def values(self, shape: tuple[int, ...], dtype: str, use: Use = MOVED) -> Array:
        count = math.prod(shape)
        if use.distinct:
            return (self.random.permutation(count) - count // 2).astype(numpy_dtype(dtype)).reshape(shape)
        if dtype == "bool":
            values = self.random.random(count) < 0.5 if self.seed else np.arange(count) % 2 == 0
        elif self.flavour == "real":
            values = self._real(count, dtype, use)
        else:
            values = self._exact(count, dtype, use)
        if self.flavour == "patterned" and dtype not in ("bool", "uint8") and count:
            values = self._with_pattern(values.reshape(shape))
        if self.flavour == "special" and dtype in FLOATS and not use.finite and count:
            values = self._with_specials(values, dtype, use)
        return values.astype(numpy_dtype(dtype)).reshape(shape)
