"""The tuning parameters of a function under `check`, such as tile sizes, which are drawn with each Case."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable

from stridewise.case import Case
from stridewise.case.arguments import flattened
from stridewise.case.validation import is_parameter_name, is_parameter_value
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.choices import strategy

Options = Iterable[Any] | st.SearchStrategy[Any]

# Integers outside this range are not taken for tile sizes: extents near them would be too costly.
_TILE_SIZES = range(2, 1025)
_MAX_VALUES = 100_000
_SAMPLING = settings(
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
    """Return how complex a parameter's value is: a number's magnitude, a string's length and so on."""
    if isinstance(value, tuple):
        return sum(1 + _size(item) for item in value)
    if isinstance(value, str):
        return len(value)
    return float(np.nan_to_num(abs(value or 0), nan=np.inf))


def _listed(name: str, options: Iterable[Any]) -> list[Any]:
    """Check the listed values of the parameter `name`, and return them with the simplest first."""
    if isinstance(options, str | bytes | Mapping) or not isinstance(options, Iterable):
        raise TypeError(
            f"the parameter {name} needs a sequence of values or a Hypothesis strategy, "
            f"such as [{options!r:.40}]"
        )
    values = [_saveable(name, value) for value in islice(options, _MAX_VALUES + 1)]
    if len(values) > _MAX_VALUES:
        raise ValueError(f"the parameter {name} has over {_MAX_VALUES} values; pass a strategy")
    if isinstance(options, set | frozenset):  # their order can differ from run to run
        values.sort(key=lambda value: (_size(value), repr(value)))
    return values


def _sampled(values: st.SearchStrategy[Any], count: int) -> list[Any]:
    """Draw up to `count` values from a strategy, and return them with the simplest first."""
    found: list[Any] = []

    @settings(_SAMPLING, max_examples=count)
    @given(values)
    def collect(value: Any) -> None:
        found.append(value)

    with contextlib.suppress(Unsatisfiable):
        collect()
    # Hypothesis starts with the value that it would shrink to.
    return found[:1] + sorted(found[1:], key=_size)


class _Parameter:
    """One tuning parameter. Its `values` are those that the user listed, or a sample of the user's strategy.

    Values are told apart by their repr, so that 1 differs from 1.0, and NaN equals NaN.
    """

    def __init__(self, name: str, options: Options) -> None:
        self._name, self._seen = name, set[str]()
        self._is_listed = not isinstance(options, st.SearchStrategy)
        if isinstance(options, st.SearchStrategy):
            self.strategy = options.map(self._noted)
            values = _sampled(self.strategy, 300)
        else:
            self.strategy = strategy(lambda choices: choices.pick(self.values))
            values = _listed(name, options)
        self.values: list[Any] = list({repr(value): value for value in values}.values())
        self._seen.update(map(repr, values))
        if not values:
            raise ValueError(f"the parameter {name} has no values")

    def _noted(self, value: Any) -> Any:
        plain = _saveable(self._name, value)
        self._seen.add(repr(plain))
        return plain

    def has(self, value: Any) -> bool:
        """Tell whether the parameter can have `value`. For a strategy, look for it in 1000 more draws."""
        if repr(value) not in self._seen and not self._is_listed:
            _sampled(self.strategy, 1000)
        return repr(value) in self._seen

    def simpler_than(self, value: Any) -> list[Any]:
        texts = list(map(repr, self.values))
        if repr(value) in texts:
            return self.values[: texts.index(repr(value))]
        return self.values[:1] + [other for other in self.values[1:] if _size(other) < _size(value)]


class Parameters:
    """The tuning parameters passed to `check`, such as tile sizes. A Case stores their values in `tuning`."""

    def __init__(self, options: Mapping[str, Options] | None = None, reserved: Collection[str] = ()) -> None:
        """Check and store the tuning parameters of a function under `check`, such as `{"tile": [4, 8]}`.

        `options` maps each name to a list of values or a Hypothesis strategy. `reserved` holds the names of
        the operation's own arguments, which no parameter may have.
        """
        if not isinstance(options, Mapping | None):
            raise TypeError(f'parameters must be a mapping such as {{"tile": [4, 8]}}, not {options!r:.80}')
        self._parameters: dict[str, _Parameter] = {}
        for name, given_options in (options or {}).items():
            if not is_parameter_name(name):
                raise ValueError(f"{name!r:.80} cannot name a parameter: it is passed as a keyword")
            if name in reserved:
                raise ValueError(
                    f"the parameter {name} has the name of one of the operation's arguments "
                    f"({', '.join(reserved)}); rename it, or limit that argument in the domain"
                )
            self._parameters[name] = _Parameter(name, given_options)
        self.names = tuple(self._parameters)

    def with_cases(
        self, cases: Callable[[Domain], st.SearchStrategy[Case]], domain: Domain
    ) -> st.SearchStrategy[Case]:
        """Return a strategy that draws a value for each parameter, and then a Case that holds these values.

        Integer values are taken for tile sizes, so the Case's extents are often near their multiples.
        """
        if not self._parameters:
            return cases(domain)

        @cache
        def cases_for(tiles: tuple[int, ...]) -> st.SearchStrategy[Case]:
            # `where` waits until the Case has its parameters, which it may ask about.
            return cases(replace(domain, tiles=(*domain.tiles, *tiles), where=None))

        @st.composite
        def tuned(draw: st.DrawFn) -> Case:
            values = {name: draw(parameter.strategy) for name, parameter in self._parameters.items()}
            tiles = {value for value in flattened(values) if type(value) is int and value in _TILE_SIZES}
            return draw(cases_for(tuple(sorted(tiles)))).with_tuning(values)

        cases_for(())  # a domain that cannot be honoured is refused now, and not inside Hypothesis
        return tuned().filter(domain.where) if domain.where else tuned()

    def admits(self, case: Case) -> bool:
        """Tell whether the Case has exactly these parameters, each with one of its allowed values."""
        tuning = case.tuning
        return tuning.keys() == self._parameters.keys() and all(
            parameter.has(tuning[name]) for name, parameter in self._parameters.items()
        )

    def simpler(self, case: Case) -> Iterator[Case]:
        """Yield copies of the Case with one parameter set to a simpler value. Long lists are only sampled."""
        for name, parameter in self._parameters.items():
            values = parameter.simpler_than(case.tuning[name])
            positions = {*range(8), len(values) // 2, *(len(values) - 2**n for n in range(16))}
            for position in sorted(positions.intersection(range(len(values)))):
                yield case.with_tuning({name: values[position]})

    def other_values(self, case: Case, name: str, limit: int) -> list[Any]:
        """List up to `limit` other values of the parameter `name`, the nearest to its value in the Case."""
        parameter, own = self._parameters[name], case.tuning[name]
        others = [value for value in parameter.values if repr(value) != repr(own)]
        start = max(min(len(parameter.simpler_than(own)) - limit // 2, len(others) - limit), 0)
        return others[start : start + limit]
