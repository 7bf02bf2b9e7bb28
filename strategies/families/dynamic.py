"""Cases in which one compiled program is called twice, with inputs of different shapes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from stridewise.case import Buffer, Case, Input
from stridewise.case.features import AUTOMATIC
from stridewise.case.pruning import pruned
from stridewise.case.strides import Sizes, is_dense, strides_in_order
from stridewise.strategies.changes.refit import refitted
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import Maker
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.draw.retrying import first_with_an_answer, has_an_answer
from stridewise.strategies.families import aliasing, calls, flows, layouts
from stridewise.strategies.families.gradients import program_gradients
from stridewise.strategies.families.windows import tensor_unfold
from stridewise.strategies.ops import convolutions, windows
from stridewise.strategies.storage import is_shared, values_of

_RESIZINGS = 4


def _resized(case: Case, view: Input, shape: Sizes) -> Case | None:
    """Give one input another shape. Return None if it would have to grow but is not dense."""
    if shape == view.shape:
        return case
    if is_dense(*view.geometry) and not view.offset and not is_shared(case, view):
        innermost_first = sorted(range(len(shape)), key=lambda axis: (view.strides[axis], -axis))
        values = np.resize(values_of(case, view), shape)
        case = replace(case, buffers=(*case.buffers, Buffer.of(values.transpose(innermost_first[::-1]))))
        strides = strides_in_order(shape, tuple(innermost_first))
        changed = replace(view, buffer=len(case.buffers) - 1, shape=shape, strides=strides)
    elif all(new <= old for new, old in zip(shape, view.shape, strict=True)):
        changed = replace(view, shape=shape, owns_storage=False)
    else:
        return None
    return replace(case, inputs=tuple(changed if other.name == view.name else other for other in case.inputs))


def _other_extent(choices: Choices, extent: int) -> int:
    """Draw another extent above 1. Leave 0 and 1 as they are, since compilers treat them as constants."""
    others = (extent + 1, extent + 2, 2 * extent, extent - 1, extent + 16, extent // 2)
    return choices.pick([other for other in others if other > 1]) if extent > 1 else extent


def _with_other_extents(choices: Choices, case: Case) -> Case | None:
    """Change one or two extents wherever they occur, so that the operands may go on fitting each other."""
    extents = sorted({extent for extent in case.inputs[0].shape if extent > 1})
    if not extents:
        return None
    chosen = dict.fromkeys(choices.pick(extents) for _ in range(choices.pick((1, 2))))
    others = {extent: _other_extent(choices, extent) for extent in chosen}
    for view in case.inputs:
        if (resized := _resized(case, view, tuple(others.get(n, n) for n in view.shape))) is None:
            return None
        case = resized
    return case


def _with_other_image(choices: Choices, case: Case) -> Case | None:
    """Redraw the batch and image sizes of a Case of one convolution or unfold, or the batch of a fold."""
    step, image = case.steps[0], case.inputs[0]
    rank = len(image.shape)
    fixed = (rank - 2, rank - 1) if step.op == "fold" else (rank - step.rank - 1,)
    shape = tuple(
        extent if axis in fixed or not choices.chance(70) else _other_extent(choices, extent)
        for axis, extent in enumerate(image.shape)
    )
    resized = _resized(case, image, shape) if shape != image.shape else None
    return None if resized is None else refitted(case, resized)


def _called_with_both(choices: Choices, case: Case, other: Case) -> Case:
    moved = tuple(replace(view, buffer=view.buffer + len(case.buffers)) for view in other.inputs)
    first, second = (moved, case.inputs) if choices.chance(50) else (case.inputs, moved)
    both = replace(case, buffers=case.buffers + other.buffers, inputs=second, first_call=first)
    return pruned(both).with_options(dynamic_shapes=AUTOMATIC if choices.chance(20) else True)


def _draw_program(choices: Choices, domain: Domain, makers: Mapping[Maker, int]) -> Case | None:
    case = choices.weighted(makers)(choices, domain)
    for _ in range(_RESIZINGS):
        if (other := _with_other_extents(choices, case)) and has_an_answer(other):
            return _called_with_both(choices, case, other)
    return None


def _draw_function(choices: Choices, domain: Domain, makers: Sequence[Callable[..., Case]]) -> Case | None:
    small = replace(domain, contiguous=True, size=(2, 9), batch=(2, 3), channels=(1, 8))
    case = choices.pick(makers)(choices, small, gradients=choices.chance(30))
    other = _with_other_image(choices, case)
    return None if other is None else _called_with_both(choices, case, other)


def window(choices: Choices, domain: Domain) -> Case:
    if choices.chance(30):
        return first_with_an_answer(lambda: _draw_program(choices, domain, {tensor_unfold: 1}))
    return first_with_an_answer(lambda: _draw_function(choices, domain, (windows.unfold, windows.fold)))


def conv_transpose(choices: Choices, domain: Domain) -> Case:
    return first_with_an_answer(lambda: _draw_function(choices, domain, (convolutions.conv_transpose,)))


def layout(choices: Choices, domain: Domain) -> Case:
    makers: dict[Maker, int] = {flows.rearrangements: 3, layouts.memory_formats: 1}
    return first_with_an_answer(lambda: _draw_program(choices, domain, makers))


def program(choices: Choices, domain: Domain) -> Case:
    makers: dict[Maker, int] = {calls.any_program: 8, _shared_inputs: 1, program_gradients: 1}
    return first_with_an_answer(lambda: _draw_program(choices, domain, makers))


def _shared_inputs(choices: Choices, domain: Domain) -> Case:
    return pruned(replace(aliasing.program(choices, domain, shared=True), first_call=None))
