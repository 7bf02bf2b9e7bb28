"""Detours that rewrite a Case so that it avoids the trigger of one of PyTorch's bugs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stridewise.backends.predicates import history
from stridewise.backends.torch.defects.conditions import restrided_inputs
from stridewise.case import Case, Ref, Step
from stridewise.case.arguments import Role
from stridewise.case.dtypes import Array
from stridewise.case.operations import Trait
from stridewise.oracle.interpreter import Event, Machine
from stridewise.oracle.strided.storage import Strided


def _may_overflow_on_the_way(event: Event) -> bool:
    """Is the step a float16 convolution in which a partial sum may overflow before other terms cancel it?"""
    step = event.step
    if not step.has(Trait.CONVOLUTION) or event.input.dtype != "float16":
        return False

    def run_on(transform: Callable[[Array], Array]) -> Array:
        machine = Machine()
        for name, operand in event.operands.items():
            machine.values[name] = Strided.holding(transform(operand.array.astype(np.float64)))
        return np.abs(machine.execute(step)[0].array)

    magnitudes = run_on(np.abs)
    return bool(((magnitudes > np.finfo(np.float16).max) & (run_on(np.positive) < magnitudes)).any())


def convolve_in_float32(case: Case) -> Case | None:
    """Rewrite the Case to compute in float32 each float16 convolution whose partial sums may overflow."""
    steps: list[Step] = []
    for event in history(case):
        step = event.step
        if not _may_overflow_on_the_way(event):
            steps.append(step)
            continue
        wide = f"{step.results[0]}_wide"
        operands = {name: step[name] for name in step.operation.arguments_with(Role.DATA) if step[name]}
        for name, operand in operands.items():
            steps.append(Step("to", {"input": operand, "dtype": "float32"}, (f"{wide}_{name}",)))
        widened = step.with_arguments(**{name: Ref(f"{wide}_{name}") for name in operands})
        steps.append(replace(widened, results=(wide,)))
        steps.append(Step("to", {"input": Ref(wide), "dtype": "float16"}, step.results))
    return None if len(steps) <= len(case.steps) else replace(case, steps=tuple(steps))


def restride_a_view_of_the_input(case: Case) -> Case | None:
    """Rewrite the Case so that it changes the shape or strides of views of its inputs, not of the inputs."""
    views = {name: f"{name}_whole" for name in restrided_inputs(case)}
    taken = [Step("getitem", {"input": Ref(name), "index": (...,)}, (view,)) for name, view in views.items()]
    steps = (*taken, *(step.with_operands(views) for step in case.steps))
    outputs = tuple(views.get(name, name) for name in case.outputs)
    return replace(case, steps=steps, outputs=outputs) if views else None
