"""Puts several programs side by side in one Case."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from stridewise.case.features import needed_features
from stridewise.case.operations import Trait
from stridewise.case.parts import Step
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


def _renamed_step(step: Step, suffix: str) -> Step:
    renamed = step.with_operands({name: name + suffix for name in step.operands})
    return replace(renamed, results=tuple(name + suffix for name in step.results))


def joined(cases: Sequence[Case]) -> Case:
    """Return one Case that runs all these programs, each on tensors of its own."""
    whole = Case((), (), (), ())
    for number, case in enumerate(cases):
        suffix, first_buffer = f"_{number}", len(whole.buffers)
        inputs = (replace(v, name=v.name + suffix, buffer=v.buffer + first_buffer) for v in case.inputs)
        whole = Case(
            whole.buffers + case.buffers,
            (*whole.inputs, *inputs),
            (*whole.steps, *(_renamed_step(step, suffix) for step in case.steps)),
            (*whole.outputs, *(name + suffix for name in case.outputs)),
        )
    return replace(whole, options=cases[0].options)
