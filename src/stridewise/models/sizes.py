"""Chooses the sizes at which `check_model` builds a model, and finds the lowest at which it fails."""

import math
import random
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral
from typing import Any

Ranges = Mapping[str, tuple[int, int]]
Drawn = dict[str, int]

_TRIES_FOR_A_NEW_DRAW = 200
_DECLINED_IN_A_ROW = 64


def checked_ranges(sizes: Any) -> Ranges:
    """Return the user's `sizes` as pairs of integers, or raise an error that says what is wrong."""
    if sizes is None:
        return {}
    if not isinstance(sizes, Mapping):
        raise TypeError(f"sizes maps names to (lowest, highest), and cannot be {type(sizes).__name__}")
    for name, pair in sizes.items():
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        if not isinstance(name, str) or not is_pair or not all(isinstance(end, Integral) for end in pair):
            raise TypeError(f"sizes maps names to two integers, (lowest, highest); got {name!r}: {pair!r}")
        if pair[0] > pair[1]:
            raise ValueError(f"the lowest of sizes[{name!r}] is above its highest: {pair!r}")
    return {name: (int(lowest), int(highest)) for name, (lowest, highest) in sizes.items()}


def described(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in sizes.items())


def _draw(lowest: int, highest: int, chance: random.Random) -> int:
    """Draw a size in this range, favouring its ends and sizes near a power of two, to test vector loops."""
    powers = (1 << exponent for exponent in range(1, max(highest, 1).bit_length() + 1))
    near_powers = [n for power in powers for n in (power - 1, power, power + 1) if lowest <= n <= highest]
    kind = chance.random()
    if kind < 0.25:
        return chance.choice((lowest, highest))
    if kind < 0.55 and near_powers:
        return chance.choice(near_powers)
    return chance.randint(lowest, highest)


def draws(ranges: Ranges, seed: int) -> Iterator[Drawn]:
    """Yield distinct sets of sizes: all highest, all lowest, and then random ones until they only repeat."""
    chance, repeats = random.Random(seed), 0
    ends = [{name: pair[end] for name, pair in ranges.items()} for end in (1, 0)]
    seen: set[tuple[int, ...]] = set()
    while repeats < _TRIES_FOR_A_NEW_DRAW:
        drawn = ends.pop(0) if ends else {name: _draw(*pair, chance) for name, pair in ranges.items()}
        if tuple(drawn.values()) in seen:
            repeats += 1
        else:
            seen.add(tuple(drawn.values()))
            repeats = 0
            yield drawn


def lowered(sizes: Drawn, ranges: Ranges, fails: Callable[[Drawn], bool | None]) -> Drawn:
    """Lower each size in turn as long as `fails` is true. `fails` returns None for sizes that are invalid.

    It bisects on a logarithmic scale, since most faults begin at a small size.
    """
    sizes = dict(sizes)
    for name, (lowest, _) in ranges.items():
        highest, middle = sizes[name] - 1, lowest
        while lowest <= highest:
            for size in range(middle, min(middle + _DECLINED_IN_A_ROW, highest + 1)):
                if (answer := fails({**sizes, name: size})) is not None:
                    break
            if answer:
                sizes[name] = size
            if answer is False:
                lowest = size + 1
            else:
                highest = middle - 1
            middle = min(max(math.isqrt(max(lowest, 1) * max(highest, 1)), lowest), highest)
    return sizes
