"""The tuning parameters of a function under `check`, such as tile sizes, which are drawn with each Case."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from hypothesis import HealthCheck, Phase, Verbosity, find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample, Unsatisfiable

from stridewise.case import Case
from stridewise.case.validation import is_parameter_name, is_parameter_value
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.choices import Choices

Options = Iterable[Any] | st.SearchStrategy[Any]

# Integers outside this range are not taken for tile sizes: extents near them would be too costly.
_TILE_SIZES = range(2, 1025)
_MAX_VALUES = 100_000
_SAMPLING = settings(
    max_examples=300,
    phases=[Phase.generate],
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    verbosity=Verbosity.quiet,
)


def _plain(value: Any) -> Any:
    if isinstance(value, np.bool_ | np.integer | np.floating | np.str_):
        return value.item()
    return tuple(map(_plain, value)) if type(value) is tuple else value


def _saveable(name: str, value: Any) -> Any:
    """Convert NumPy's numbers in a value to Python's. Raise TypeError if a case file cannot hold it."""
    plain = _plain(value)
    if not is_parameter_value(plain):
        raise TypeError(
            f"the parameter {name} has the value {value!r:.80}, which cannot be saved with a case; "
            "use None, bools, 64-bit ints, floats, strings and tuples of those, "
            "and look anything else up in the kernel"
        )
    return plain


def _size(value: Any) -> float:
    """Return a key that sorts values from simple to complex, roughly as Hypothesis shrinks them."""
    if isinstance(value, tuple):
        return sum(1 + _size(item) for item in value)
    if isinstance(value, str):
        return len(value)
    return float(np.nan_to_num(abs(value or 0), nan=np.inf))


def _tile_sizes(value: Any) -> Iterator[int]:
    if isinstance(value, tuple):
        for item in value:
            yield from _tile_sizes(item)
    elif type(value) is int and value in _TILE_SIZES:
        yield value


def _same(first: Any, second: Any) -> bool:
    """Tell whether two values are the same. Unlike with ==, 1 differs from 1.0, and NaN equals NaN."""
    return repr(first) == repr(second)


class _Listed:
    """A tuning parameter whose values the user listed. Earlier values count as simpler."""

    def __init__(self, name: str, options: Iterable[Any]) -> None:
        if isinstance(options, str | bytes | Mapping) or not isinstance(options, Iterable):
            raise TypeError(
                f"the parameter {name} needs a sequence of values or a Hypothesis strategy, "
                f"such as [{options!r:.40}]"
            )
        values = []
        for value in options:
            values.append(_saveable(name, value))
            if len(values) > _MAX_VALUES:
                raise ValueError(f"the parameter {name} has over {_MAX_VALUES} values; pass a strategy")
        if not values:
            raise ValueError(f"the parameter {name} has no values")
        if isinstance(options, set | frozenset):  # their order can differ from run to run
            values.sort(key=lambda value: (_size(value), repr(value)))
        self.values = list({repr(value): value for value in values}.values())

    def draw(self, draw: st.DrawFn) -> Any:
        return Choices(draw).pick(self.values)

    def has(self, value: Any) -> bool:
        return any(_same(value, own) for own in self.values)

    def simpler_than(self, value: Any) -> list[Any]:
        return self.values[: list(map(repr, self.values)).index(repr(value))]


class _FromStrategy:
    """A tuning parameter that a Hypothesis strategy draws. A sample serves as its list of values."""

    def __init__(self, name: str, strategy: st.SearchStrategy[Any]) -> None:
        self._name, self._strategy = name, strategy
        self._seen: set[str] = set()
        if not self._sample(10):
            raise ValueError(f"the strategy of the parameter {name} gives no values")

    def _noted(self, value: Any) -> Any:
        plain = _saveable(self._name, value)
        self._seen.add(repr(plain))
        return plain

    def _sample(self, count: int) -> list[Any]:
        found: list[Any] = []

        @settings(_SAMPLING, max_examples=count)
        @given(self._strategy)
        def collect(value: Any) -> None:
            found.append(value)

        with contextlib.suppress(Unsatisfiable):
            collect()
        return list({repr(value): value for value in map(self._noted, found)}.values())

    @cached_property
    def values(self) -> list[Any]:
        sample = self._sample(_SAMPLING.max_examples)
        # Hypothesis starts with the value that it would shrink to.
        return [sample[0], *sorted(sample[1:], key=_size)]

    def draw(self, draw: st.DrawFn) -> Any:
        return self._noted(draw(self._strategy))

    def has(self, value: Any) -> bool:
        """Tell whether the strategy can give this value. If it has not so far, search for the value."""
        if repr(value) not in self._seen:
            with contextlib.suppress(NoSuchExample, Unsatisfiable):
                searching = settings(_SAMPLING, max_examples=1000)
                find(self._strategy, lambda drawn: _same(self._noted(drawn), value), settings=searching)
        return repr(value) in self._seen

    def simpler_than(self, value: Any) -> list[Any]:
        simplest, *others = self.values
        if _same(value, simplest):
            return []
        return [simplest, *(other for other in others if _size(other) < _size(value))]


class Parameters:
    """The tuning parameters passed to `check`, such as tile sizes. A Case stores their values in `tuning`."""

    def __init__(self, options: Mapping[str, Options] | None = None, reserved: Collection[str] = ()) -> None:
        """`options` maps each parameter's name to its values. No name may be one of `reserved`."""
        if not isinstance(options, Mapping | None):
            raise TypeError(f'parameters must be a mapping such as {{"tile": [4, 8]}}, not {options!r:.80}')
        self._parameters: dict[str, _Listed | _FromStrategy] = {}
        for name, given_options in (options or {}).items():
            if not is_parameter_name(name):
                raise ValueError(f"{name!r:.80} cannot name a parameter: it is passed as a keyword")
            if name in reserved:
                raise ValueError(
                    f"the parameter {name} has the name of one of the operation's arguments "
                    f"({', '.join(reserved)}); rename it, or limit that argument in the domain"
                )
            if isinstance(given_options, st.SearchStrategy):
                self._parameters[name] = _FromStrategy(name, given_options)
            else:
                self._parameters[name] = _Listed(name, given_options)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._parameters)

    def with_cases(
        self, cases: Callable[[Domain], st.SearchStrategy[Case]], domain: Domain
    ) -> st.SearchStrategy[Case]:
        """Return a strategy that draws parameter values, then a Case sized near multiples of the integers."""
        if not self._parameters:
            return cases(domain)

        @cache
        def cases_for(tiles: tuple[int, ...]) -> st.SearchStrategy[Case]:
            # `where` waits until the Case has its parameters, which it may ask about.
            return cases(replace(domain, tiles=(*domain.tiles, *tiles), where=None))

        @st.composite
        def tuned(draw: st.DrawFn) -> Case:
            values = {name: parameter.draw(draw) for name, parameter in self._parameters.items()}
            tiles = tuple(sorted(set(_tile_sizes(tuple(values.values())))))
            return draw(cases_for(tiles)).with_tuning(values)

        cases_for(())  # a domain that cannot be honoured is refused now, and not inside Hypothesis
        return tuned().filter(domain.where) if domain.where else tuned()

    def admits(self, case: Case) -> bool:
        """Tell whether the Case has exactly these parameters, each with one of its allowed values."""
        tuning = case.tuning
        return tuning.keys() == self._parameters.keys() and all(
            parameter.has(tuning[name]) for name, parameter in self._parameters.items()
        )

    def simpler(self, case: Case) -> Iterator[Case]:
        """Yield copies of the Case that each set one parameter to a simpler value, skipping some if many."""
        for name, parameter in self._parameters.items():
            values = parameter.simpler_than(case.tuning[name])
            positions = {*range(8), len(values) // 2, *(len(values) - 2**n for n in range(16))}
            for position in sorted(positions.intersection(range(len(values)))):
                yield case.with_tuning({name: values[position]})

    def other_values(self, case: Case, name: str, limit: int) -> list[Any]:
        """List up to `limit` other values of the parameter `name`, the nearest to its value in the Case."""
        parameter, own = self._parameters[name], case.tuning[name]
        others = [value for value in parameter.values if not _same(value, own)]
        start = max(min(len(parameter.simpler_than(own)) - limit // 2, len(others) - limit), 0)
        return others[start : start + limit]
