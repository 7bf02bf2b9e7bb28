"""Tries many programs on a fast part of a slow compiler, to find those worth running on all of it.

A screen is a patch that skips the compiler's slow stages. A program that fails with it is a hit.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle

from stridewise.backends import KnownDefect
from stridewise.backends.patches import Patch
from stridewise.case import Case
from stridewise.case.features import Feature
from stridewise.case.joining import is_joinable, joined
from stridewise.engine.attribution import cures_of
from stridewise.engine.judge import judge
from stridewise.engine.referee import Referee
from stridewise.engine.verdict import Outcome, Verdict

# This many programs share one graph. If one of them fails, all must be run again, each alone.
_GROUP = 4


class Screen:
    """Finds hits. Only a full run judges one, because a screen can fail where the compiler is right."""

    def __init__(self, referee: Referee) -> None:
        self._referee, executor = referee, referee.executor
        self._screens = [screen for screen in executor.backend.screens if not executor.misfit(screen)]
        self._turns = cycle(self._screens)
        # With their cures on, known defects cost no experiments, and hide nothing that lies behind them.
        self._curable: list[KnownDefect] = [
            defect
            for defect in referee.standings.defects
            if defect.cure and referee.excuses(defect) and not executor.misfit(defect.cure)
        ]
        self.examined = 0  # programs that passed, or that were hits

    @property
    def fits(self) -> bool:
        """Whether any of the backend's screens can be applied to this version of the framework."""
        return bool(self._screens)

    def _can_screen(self, case: Case) -> bool:
        """Leave out unsupported Cases, and those with dynamic shapes, on which a screen saves little time."""
        is_dynamic = case.options.get(Feature.DYNAMIC_SHAPES)
        return not is_dynamic and self._referee.executor.backend.unsupported(case) is None

    def _judge(self, case: Case, screen: Patch) -> Verdict:
        cures = cures_of([defect for defect in self._curable if defect.worth_trying(case)])
        return judge(self._referee.executor, case, [*cures, screen])

    def _is_hit(self, case: Case, screen: Patch) -> bool:
        verdict = self._judge(case, screen)
        if verdict.outcome is Outcome.UNSUPPORTED or self._referee.knows_by_signature(case, verdict):
            return False
        self.examined += 1
        return verdict.failed

    def hits(self, cases: Sequence[Case], has_time: Callable[[], bool]) -> Iterator[Case]:
        """Yield the Cases that fail a screen when run alone, in a way that no known defect explains."""
        supported = list(filter(self._can_screen, cases))
        joinable = list(filter(is_joinable, supported))
        groups = [joinable[start : start + _GROUP] for start in range(0, len(joinable), _GROUP)]
        groups += [[case] for case in supported if not is_joinable(case)]
        for group in groups:
            screen = next(self._turns)
            if len(group) > 1 and has_time() and self._judge(joined(group), screen).outcome is Outcome.PASS:
                self.examined += len(group)
            else:
                yield from (case for case in group if has_time() and self._is_hit(case, screen))
