"""The random choices from which a Case is built. Hypothesis shrinks each towards its first option.

The choices come from Hypothesis under `@given` and in a deep run, and from a fixed seed in a default run.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn, TypeVar
from weakref import WeakKeyDictionary

import hypothesis
from hypothesis import strategies as st

from stridewise.case import Case
from stridewise.strategies.domain import Domain

T = TypeVar("T")

# Hypothesis mixes integer constants of 100 and above, gathered from whichever source files happen to be
# imported, into its draws. Staying below keeps a seed's cases the same in every process.
_MAX_OPTIONS = 100
_CAPS = st.integers(0, 1 << 16)


class Rejected(Exception):
    """Raised when the random choices made so far lead to no usable Case, so the draw must start again."""


def reject() -> NoReturn:
    raise Rejected


@cache
def _positions(count: int) -> st.SearchStrategy[int]:
    return st.integers(0, count - 1)


class Choices:
    """Makes random choices through Hypothesis. To use other randomness, a subclass overrides `_position`."""

    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def _position(self, count: int) -> int:
        """Draw a number from 0 to `count - 1`, which says which of `count` options `pick` returns."""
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

    def below(self, count: int) -> int:
        """Draw an integer from 0 to `count - 1`."""
        return self.pick(range(count))

    def chance(self, percent: int) -> bool:
        """Return True in this percentage of draws, which is rounded down to a multiple of 5."""
        return self._position(20) >= 20 - percent // 5

    def permutation(self, count: int) -> tuple[int, ...]:
        remaining = list(range(count))
        return tuple(remaining.pop(self.below(len(remaining))) for _ in range(count))

    def either_order(self, pair: Sequence[T], percent: int) -> Sequence[T]:
        """Return the pair, reversed in this percentage of draws."""
        return pair[::-1] if self.chance(percent) else pair

    def either_end(self, position: int, count: int) -> int:
        """Return the index `position`, or sometimes its negative equivalent, `position - count`."""
        return position - count if self.chance(30) else position

    def lowered(self, size: int, lowest: int) -> int:
        """Return `size`. A subclass lets Hypothesis reduce it, down to `lowest`, when it shrinks a Case."""
        return size


class FirstChoices(Choices):
    """Replaces `Choices` where nothing may vary: `pick` returns the first option, and `chance` False."""

    def __init__(self) -> None:
        pass

    def _position(self, count: int) -> int:
        return 0


class _LoweringChoices(Choices):
    """Lets Hypothesis shrink each size of a Case separately.

    Simpler random choices do not always give a smaller size. So `lowered` also draws a cap for each size. The
    cap is nearly always far above the size, but when Hypothesis shrinks the cap, the size falls with it.
    """

    def lowered(self, size: int, lowest: int) -> int:
        return min(size, lowest + self._draw(_CAPS))


class Drawing(Choices):
    """Makes the random choices for one Case, and holds the domain in which that Case must lie."""

    def __init__(self, source: Choices, domain: Domain) -> None:
        self._source, self.domain = source, domain

    def _position(self, count: int) -> int:
        return self._source._position(count)

    def lowered(self, size: int, lowest: int) -> int:
        return self._source.lowered(size, lowest)

    def within(self, **limits: Any) -> "Drawing":
        """Return a Drawing with the same source of randomness and a changed domain: `within(stride=1)`."""
        return Drawing(self, replace(self.domain, **limits))

    def dtypes_among(self, allowed: Iterable[str]) -> list[str]:
        return [dtype for dtype in self.domain.dtypes if dtype in allowed]

    def pick_dtype(self, allowed: Iterable[str] = ()) -> str:
        """Draw one of the domain's dtypes, favouring the first. Keep to those in `allowed`, if any are."""
        first, *others = self.dtypes_among(allowed) or self.domain.dtypes
        return str(self.pick([first] * max(len(others), 1) + others))


# A maker draws one whole Case.
Maker = Callable[[Drawing], Case]

_MAKERS: WeakKeyDictionary[st.SearchStrategy[Any], Callable[[Choices], Any]] = WeakKeyDictionary()


def strategy(make: Callable[[Choices], T], *, lowers_sizes: bool = False) -> st.SearchStrategy[T]:
    """Turn a function that builds a value from choices into a Hypothesis strategy.

    With `lowers_sizes`, Hypothesis can also shrink each size that the function passes to `Choices.lowered`.
    """

    @st.composite
    def cases(draw: st.DrawFn) -> T:
        try:
            return make(_LoweringChoices(draw) if lowers_sizes else Choices(draw))
        except Rejected:
            hypothesis.reject()

    made = cases()
    _MAKERS[made] = make
    return made


def maker_of(made: st.SearchStrategy[T]) -> Callable[[Choices], T] | None:
    """If the Hypothesis strategy `made` came from `strategy(make)`, return `make`. Otherwise return None."""
    return _MAKERS.get(made)
