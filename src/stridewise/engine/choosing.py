"""Picks, from many drawn Cases, those that are most worth the time of a slow backend."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

from stridewise.case import Case
from stridewise.case.operations import Trait
from stridewise.engine.features import argument_sorts, features, links
from stridewise.oracle.errors import InvalidArgument
from stridewise.oracle.interpreter import events

_PAIR_WEIGHT = 0.03  # the score of a new pair of features, where a new feature scores 1
# What each step adds to a compile. The unit of all costs is one compile of the simplest Case.
_STEP_COST = 0.4
# A kernel uses up to 256 threads for one sum. Emulating 150,000 threads takes as long as one compile.
_THREADS_FOR_A_SUM, _THREADS_IN_A_COMPILE = 256, 150_000
_LARGE_SHARE = 0.15  # each Case that is run earns this much time for large Cases


def emulation_cost(case: Case) -> float:
    """Estimate how long the CUDA emulator needs for the Case, in units of one compile.

    The estimate uses only sizes, so that a seed gives the same Cases on any machine.
    """
    threads = 0
    with suppress(InvalidArgument):
        for event in events(case):
            elements = sum(result.count for result in event.results)
            threads += elements
            if event.step.has(Trait.CONVOLUTION):
                terms = event.operands[event.step["weight"].name].count // max(event.step["groups"], 1)
                threads += elements * (_THREADS_FOR_A_SUM + math.isqrt(terms))
    return threads / _THREADS_IN_A_COMPILE


class _Candidate(NamedTuple):
    case: Case
    singles: list[object]  # its features, links and sorts of arguments
    pairs: set[tuple[str, str]]  # of its features
    emulation: float


class Chooser:
    """Picks which drawn Cases to run. It prefers rare input features, and takes few slow-to-emulate Cases."""

    def __init__(self, examples: float = math.inf, *, emulated: bool = False) -> None:
        self._emulated = emulated
        self._seen: Counter[object] = Counter()
        self._pairs: set[tuple[str, str]] = set()
        self._largest = _LARGE_SHARE * examples
        self._debt = 0.0  # the cost of the last large Case that later Cases have not yet earned back
        self._picks = 0

    def _candidate(self, case: Case) -> _Candidate:
        names, emulation = features(case), emulation_cost(case) if self._emulated else 0
        if "empty" in names:  # with no elements, its other features are not really tested
            return _Candidate(case, ["empty"], set(), emulation)
        singles: list[object] = [*names, *links(case), *argument_sorts(case)]
        return _Candidate(case, singles, set(combinations(names, 2)), emulation)

    def _worth(self, candidate: _Candidate) -> float:
        """Score a Case: high if few Cases picked so far have its input features, and low if it is slow."""
        rarity = math.fsum(1 / (1 + self._seen[single]) ** 2 for single in candidate.singles)
        new_pairs = len(candidate.pairs - self._pairs)
        cost = 1 + _STEP_COST * len(candidate.case.steps) + candidate.emulation
        return (rarity + _PAIR_WEIGHT * new_pairs) / cost

    def _is_affordable(self, candidate: _Candidate) -> bool:
        return candidate.emulation <= 1 or (self._debt <= 0 and candidate.emulation <= self._largest)

    def _take(self, candidate: _Candidate) -> None:
        self._seen.update(candidate.singles)
        self._pairs.update(candidate.pairs)
        self._debt = candidate.emulation if candidate.emulation > 1 else self._debt - _LARGE_SHARE
        self._picks += 1

    def choose(self, drawn: Sequence[Case], count: int) -> list[Case]:
        """Pick up to `count` of the `drawn` Cases, preferring those with features that were seldom picked.

        Every second pick is random, because scoring favours complex Cases and would miss fast paths.
        """
        left, chosen = list(map(self._candidate, drawn)), list[Case]()
        while len(chosen) < count and (affordable := list(filter(self._is_affordable, left))):
            pick = affordable[-1] if self._picks % 2 else max(affordable, key=self._worth)
            self._take(pick)
            left.remove(pick)
            chosen.append(pick.case)
        return chosen
