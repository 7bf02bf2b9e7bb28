"""Draws the tensors and numbers of one operation that has no window."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stridewise.case import Ref
from stridewise.case.dtypes import DTYPES, FLOATS, INTEGERS, Array
from stridewise.case.operations import Operation, Trait
from stridewise.case.strides import Sizes
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import ANY_DATA, EXACT_DATA, Builder, draw_dtype
from stridewise.strategies.draw.choices import Choices, reject
from stridewise.strategies.draw.data import MOVED, Use
from stridewise.strategies.draw.placement import draw_placement
from stridewise.strategies.draw.sizes import SizeDraws

_MAX_ELEMENTS = 20_000
_RANKS = (1, 2, 2, 2, 3, 3, 4, 4, 5)


def computes(operation: Operation) -> bool:
    """May it add or multiply elements, beside moving them?"""
    return operation.has(Trait.ARITHMETIC, Trait.ACCUMULATES) or "accumulate" in operation.signature


def dtypes_of(operation: Operation) -> Sequence[str]:
    """The dtypes that its input can have."""
    needs_numbers = computes(operation) or operation.has(Trait.SUMS, Trait.POOL)
    return FLOATS + INTEGERS if needs_numbers else DTYPES


class Operands:
    """One Case while it is drawn. `input` comes first, and the other methods draw what fits it."""

    def __init__(
        self, choices: Choices, domain: Domain, operation: Operation, *, exact: bool = False
    ) -> None:
        self.choices, self.domain, self.operation = choices, domain, operation
        self.dtype = draw_dtype(choices, domain, dtypes_of(operation))
        self.build = Builder(choices, domain, EXACT_DATA if exact else ANY_DATA)
        self.random = self.build.data.random
        self.shape: Sizes = ()
        self.results = 0 if operation.in_place else 1
        self._use = Use(terms=16, factors=2) if computes(operation) else MOVED

    def extents(self, lowest_rank: int = 1, highest_rank: int | None = None) -> list[int]:
        """A shape for the input, within the domain."""
        choices, domain = self.choices, self.domain
        rank = domain.clip("ndim", min(max(choices.pick(_RANKS), lowest_rank), highest_rank or max(_RANKS)))
        if rank < lowest_rank or rank > (highest_rank or rank):
            reject()
        # Kernels vectorize along the innermost axis.
        sizes = SizeDraws(choices, domain, [*map(str, range(rank)), str(rank - 1)], far=True)
        return self.made_cheap([sizes.of("size", str(axis)) for axis in range(rank)])

    def made_cheap(self, extents: list[int], weight: int = 1) -> list[int]:
        """Halve extents until their product, times `weight`, is small. The largest goes last."""
        while math.prod(extents) * weight > _MAX_ELEMENTS:
            movable = [axis for axis, extent in enumerate(extents) if self.domain.holds("size", extent - 1)]
            if not movable:
                break
            movable.sort(key=lambda axis: -extents[axis])
            axis = movable[min(1, len(movable) - 1)]
            extents[axis] = self.domain.clip("size", extents[axis] // 2)
        return extents

    def perhaps_empty(self, extents: list[int]) -> list[int]:
        if self.domain.size is None and self.choices.chance(5):
            extents[self.choices.integer(0, len(extents) - 1)] = 0
        return extents

    def input(self, shape: Sequence[int]) -> Sizes:
        self.shape = tuple(shape)
        self.build.input("x", self.shape, self.dtype, self._use, writable=self.operation.in_place)
        return self.shape

    def tensor(self, name: str, shape: Sequence[int], dtype: str | None = None) -> Ref:
        return self.build.input(name, tuple(shape), dtype or self.dtype, self._use)

    def holding(self, name: str, values: Array) -> Ref:
        """A tensor with just these values, such as positions. No two of them share an address."""
        contiguous = self.build.contiguous
        placement = None if contiguous else draw_placement(self.choices, values.shape, writable=True)
        return self.build.input_holding(name, values, placement)

    def broadcastable(self, shape: Sizes) -> Sizes:
        """Mostly the shape itself, and else one that broadcasts to it."""
        if not self.choices.chance(20):
            return shape
        kept = shape[self.choices.integer(0, len(shape) - 1) :]
        return tuple(1 if self.choices.chance(40) else extent for extent in kept)

    def choose(self, argument: str, options: Sequence[Any]) -> Any:
        """One of the options, or of the values that the domain allows instead."""
        return self.choices.pick(self.domain.allowed(argument) or options)

    def number(self, argument: str) -> Any:
        """A value of the input's dtype."""
        numbers = {"bool": (True, False), "uint8": (7, 0)} | dict.fromkeys(FLOATS, (7.0, 0.0, -1.5))
        return self.choose(argument, numbers.get(self.dtype, (7, 0, -3)))

    def dim(self, argument: str = "dim", rank: int | None = None) -> tuple[int, int]:
        """An axis as the call spells it, which may count from the end, and its number."""
        rank = len(self.shape) if rank is None else rank
        dim = self.choose(argument, [*range(rank), *range(rank), *range(-rank, 0)])
        if not isinstance(dim, int) or not -rank <= dim < rank:
            reject()
        return dim, dim % rank

    def positions(self, shape: Sizes, extent: int, *, distinct_along: int | None = None) -> Array:
        """Positions below `extent`. They may repeat, but not along the axis `distinct_along`."""
        if distinct_along is None:
            return self.random.integers(0, extent, shape)
        full = resized(shape, distinct_along, extent)
        shuffled = self.random.random(full).argsort(distinct_along)
        return np.take(shuffled, range(shape[distinct_along]), distinct_along)


def resized(shape: Sequence[int], axis: int, extent: int) -> Sizes:
    return (*shape[:axis], extent, *shape[axis + 1 :])
