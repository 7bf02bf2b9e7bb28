"""Puts several programs side by side in one Case."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from stridewise.case.features import needed_features
from stridewise.case.operations import Trait
from stridewise.case.parts import Buffer, Input, Step
from stridewise.case.program import Case

_MOST_PARTS = 4  # if a joined program fails, each of its parts must be run again


def is_joinable(case: Case) -> bool:
    """Tell whether the Case can be part of a joined program. It cannot if, say, it has gradients."""
    if case.has(Trait.REINTERPRETS):  # the oracle would then allow no rounding in the other Cases either
        return False
    return case.upstream is None and case.first_call is None and not needed_features(case)


def groups_to_join(cases: Iterable[Case], count: int) -> Iterator[list[Case]]:
    """Yield groups of Cases that can each run as one joined program, with at most `count` Cases in all."""
    alike = defaultdict(list)
    for case in filter(is_joinable, cases):
        switched_on = {name: value for name, value in case.options.items() if value}
        alike[repr(switched_on)].append(case)
    for left in sorted(alike.values(), key=len, reverse=True):
        while min(len(left), count) > 1:
            size = min(len(left), count, _MOST_PARTS)
            yield left[:size]
            left = left[size:]
            count -= size


def joined(cases: Sequence[Case]) -> Case:
    """Return one Case that runs all these programs, each on tensors of its own."""
    buffers: list[Buffer] = []
    inputs: list[Input] = []
    steps: list[Step] = []
    outputs: list[str] = []
    for number, case in enumerate(cases):
        names = [view.name for view in case.inputs] + [name for step in case.steps for name in step.results]
        part = case.renamed({name: f"{name}_{number}" for name in names})
        inputs += [replace(view, buffer=view.buffer + len(buffers)) for view in part.inputs]
        buffers += part.buffers
        steps += part.steps
        outputs += part.outputs
    return Case(tuple(buffers), tuple(inputs), tuple(steps), tuple(outputs), options=cases[0].options)
