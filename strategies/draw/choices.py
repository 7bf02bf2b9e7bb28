"""The small choices from which our strategies build a Case. Each one shrinks towards its first option.

Hypothesis answers them under `@given` and in a deep run, and a seeded generator does in a default run.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NoReturn, TypeVar
from weakref import WeakKeyDictionary

import hypothesis
from hypothesis import strategies as st

T = TypeVar("T")

# Hypothesis mixes integer constants of 100 and above, gathered from whichever source files happen to be
# imported, into its draws. Staying below keeps a seed's cases the same in every process.
_MAX_OPTIONS = 100


class Rejected(Exception):
    """The choices so far lead to no usable Case, so whoever answers them must start again."""


def reject() -> NoReturn:
    raise Rejected


@cache
def _positions(count: int) -> st.SearchStrategy[int]:
    return st.integers(0, count - 1)


class Choices:
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def _position(self, count: int) -> int:
        """One of `count` positions, from 0. Every choice is made of these."""
        return self._draw(_positions(count))

    def pick(self, options: Sequence[T]) -> T:
        if len(options) > _MAX_OPTIONS:
            block = -(-len(options) // _MAX_OPTIONS)
            start = self.pick(range(0, len(options), block))
            return self.pick(options[start : start + block])
        return options[self._position(len(options)) if len(options) > 1 else 0]

    def weighted(self, weights: Mapping[T, int]) -> T:
        repeated: list[T] = []
        for option, weight in weights.items():
            repeated += [option] * weight
        return self.pick(repeated)

    def integer(self, low: int, high: int) -> int:
        return self.pick(range(low, high + 1))

    def chance(self, percent: int) -> bool:
        """True that often, in steps of 5 percent."""
        return self._position(20) >= 20 - percent // 5

    def permutation(self, count: int) -> tuple[int, ...]:
        remaining = list(range(count))
        return tuple(remaining.pop(self.integer(0, len(remaining) - 1)) for _ in range(count))

    def dim(self, axis: int, rank: int) -> int:
        """The axis, sometimes counted from the end."""
        return axis - rank if self.chance(30) else axis


_MAKERS: WeakKeyDictionary[st.SearchStrategy[Any], Callable[[Choices], Any]] = WeakKeyDictionary()


def strategy(make: Callable[[Choices], T]) -> st.SearchStrategy[T]:
    """Turn a function that builds a value from choices into a Hypothesis strategy."""

    @st.composite
    def cases(draw: st.DrawFn) -> T:
        try:
            return make(Choices(draw))
        except Rejected:
            hypothesis.reject()

    made = cases()
    _MAKERS[made] = make
    return made


def maker_of(made: st.SearchStrategy[T]) -> Callable[[Choices], T] | None:
    """Return the function from which `strategy` made this strategy, or None if it did not make it."""
    return _MAKERS.get(made)
