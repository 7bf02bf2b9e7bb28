"""Puts several programs side by side in one Case."""

from collections.abc import Sequence
from dataclasses import replace

from stridewise.case.parts import Step
from stridewise.case.program import Case


def is_joinable(case: Case) -> bool:
    """Tell whether the Case can share a program: it has no gradients, no earlier call and no options."""
    return case.upstream is None and case.first_call is None and not case.options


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
    return whole
