"""Puts several programs side by side in one Case."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from stridewise.case.features import needed_features
from stridewise.case.operations import Trait
from stridewise.case.program import Case

_MOST_PARTS = 4  # if a joined program fails, each of its parts must be run again


def is_joinable(case: Case) -> bool:
    """Tell whether the Case may be merged with other Cases of equal options into one larger Case."""
    if case.has(Trait.REINTERPRETS):  # the oracle would allow no rounding in any part of the whole
        return False
    return case.upstream is None and case.first_call is None and not needed_features(case)


def groups_to_join(cases: Iterable[Case], count: int) -> Iterator[list[Case]]:
    """Yield groups of Cases that can each be merged into one Case, using at most `count` Cases in all."""
    alike = defaultdict(list)
    for case in filter(is_joinable, cases):
        alike[repr([option for option in sorted(case.options.items()) if option[1]])].append(case)
    for left in sorted(alike.values(), key=len, reverse=True):
        while len(group := left[: min(count, _MOST_PARTS)]) > 1:
            yield group
            left, count = left[len(group) :], count - len(group)


def joined(cases: Sequence[Case]) -> Case:
    """Return one Case that runs all these programs, each on tensors of its own."""
    whole = Case((), (), (), (), options=cases[0].options)
    for number, case in enumerate(cases):
        names = [view.name for view in case.inputs] + [name for step in case.steps for name in step.results]
        part = case.renamed({name: f"{name}_{number}" for name in names})
        inputs = whole.inputs + tuple(replace(v, buffer=v.buffer + len(whole.buffers)) for v in part.inputs)
        steps, outputs = whole.steps + part.steps, whole.outputs + part.outputs
        whole = replace(
            whole, buffers=whole.buffers + part.buffers, inputs=inputs, steps=steps, outputs=outputs
        )
    return whole
