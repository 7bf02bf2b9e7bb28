"""Removes dead code and unused inputs from a Case."""

from dataclasses import replace

from stridewise.case.program import Case


def pruned(case: Case) -> Case:
    """Return the Case without the steps, inputs and buffers that nothing uses."""
    used, steps = {*case.outputs, case.upstream}, []
    for step in reversed(case.steps):
        if step.operation.in_place or used & set(step.results):
            used.update(step.operands)
            steps.append(step)
    calls = [[view for view in call if view.name in used] for call in (case.inputs, case.first_call or ())]
    numbers = list(dict.fromkeys(view.buffer for call in calls for view in call))
    inputs, first_call = (tuple(replace(v, buffer=numbers.index(v.buffer)) for v in call) for call in calls)
    buffers = tuple(case.buffers[number] for number in numbers)
    return replace(
        case, buffers=buffers, inputs=inputs, steps=tuple(steps[::-1]), first_call=first_call or None
    )
