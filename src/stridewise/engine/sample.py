"""Draws the fixed sample of Cases that a default run checks, and shrinks them, without Hypothesis.

Stridewise's strategies build a Case from a series of choices, each an index into some options. Here a seeded
generator makes the choices, so the sample stays the same with every version of Hypothesis.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from random import Random

from stridewise.case import Case
from stridewise.strategies.draw.choices import Choices, Rejected

Maker = Callable[[Choices], Case]
# The choices of a lot so far: for each position that was taken, those that were taken after it.
_Tree = dict[int, "_Tree"]

# A lot is given up after this many rejected Cases, and this many more for each accepted one.
_REJECTIONS, _REJECTIONS_FOR_EACH = 460, 100


class _RandomChoices(Choices):
    """Picks a random option at each choice while a Case is drawn, and avoids repeating an earlier Case."""

    def __init__(self, random: Random | None, earlier: _Tree) -> None:
        """Prepare to make one Case's choices with `random`. If that is None, each takes the first option."""
        self._random, self._earlier = random, earlier
        self.positions: list[int] = []

    def _roll(self, count: int) -> int:
        if self._random is None:
            return 0
        # Every other number is skipped. Changing that would change every Case of the default run.
        self._random.random()
        return int(self._random.random() * count)

    def _position(self, count: int) -> int:
        position = self._roll(count)
        # If all earlier Cases with the same choices so far made the same next one, take another.
        while len(self._earlier) == 1 and position in self._earlier:
            position = self._roll(count)
        self._earlier = self._earlier.setdefault(position, {})
        self.positions.append(position)
        return position


class _GivenChoices(Choices):
    """Rebuilds a Case from a list of option indices. A missing or too large index picks the first option."""

    def __init__(self, positions: Sequence[int]) -> None:
        self._given = iter(positions)
        self.positions: list[int] = []

    def _position(self, count: int) -> int:
        position = next(self._given, 0)
        self.positions.append(position if position < count else 0)
        return self.positions[-1]


def sample(make: Maker, seed: int) -> Iterator[tuple[Case, list[int]]]:
    """Yield Cases built by `make`, each with its choices: first the simplest Case, then random ones."""
    random, earlier = Random(seed), _Tree()
    tries = accepted = 0
    while tries - accepted < _REJECTIONS + _REJECTIONS_FOR_EACH * accepted:
        choices = _RandomChoices(random if tries else None, earlier)
        tries += 1
        with suppress(Rejected):
            yield make(choices), choices.positions
            accepted += 1


def _edits(positions: list[int], start: int) -> Iterator[list[int]]:
    """Yield simpler copies of the choices that built a Case: from `start` on, some are reduced or dropped."""
    before, own, after = positions[:start], positions[start], positions[start + 1 :]
    for length in (len(after), 7, 1, 0):
        yield [*before, *[0] * (1 + length), *after[length:]]
    for lower in dict.fromkeys((0, own // 2, own - 1)) if own else ():
        # A lower choice, such as a rank, often needs fewer of the next ones.
        yield from ([*before, lower, *after[dropped:]] for dropped in (0, 1, 2))


def shrink_choices(make: Maker, positions: list[int], fails: Callable[[Case], bool]) -> None:
    """Shrink a Case by simplifying `positions`, the list of option indices from which `make` built it.

    Nothing is returned: the caller keeps the last Case for which its function `fails` was true.
    """
    start = unchanged_for = 0
    while unchanged_for < len(positions):
        start %= len(positions)
        for edited in _edits(positions, start):
            choices = _GivenChoices(edited)
            with suppress(Rejected):
                case, made = make(choices), choices.positions
                if (len(made), made) < (len(positions), positions) and fails(case):
                    positions, unchanged_for = made, 0
                    break
        else:
            start, unchanged_for = start + 1, unchanged_for + 1
