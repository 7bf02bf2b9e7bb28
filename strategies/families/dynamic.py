"""Cases in which one compiled program is called twice, with inputs of different shapes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from stridewise.case import Case, Input
from stridewise.case.features import AUTOMATIC
from stridewise.case.pruning import pruned
from stridewise.case.strides import Sizes, is_dense, strides_in_order
from stridewise.strategies.changes.resizing import refitted
from stridewise.strategies.draw.choices import Choices, Drawing, Maker
from stridewise.strategies.draw.retrying import has_an_answer, retried
from stridewise.strategies.families import aliasing, calls, flows, layouts
from stridewise.strategies.families.gradients import program_gradients
from stridewise.strategies.families.windows import tensor_unfold
from stridewise.strategies.ops import convolutions, windows
from stridewise.strategies.storage import innermost_first, is_shared, stored_anew, values_of, with_input

_RESIZINGS = 4


def _resized(case: Case, view: Input, shape: Sizes) -> Case | None:
    """Resize an input, or return None if it must grow but has gaps, an offset or a shared buffer."""
    if shape == view.shape:
        return case
    if is_dense(*view.geometry) and not view.offset and not is_shared(case, view):
        changed = replace(view, shape=shape, strides=strides_in_order(shape, innermost_first(view)))
        return stored_anew(case, changed, np.resize(values_of(case, view), shape))
    fits = all(new <= old for new, old in zip(shape, view.shape, strict=True))
    return with_input(case, replace(view, shape=shape, owns_storage=False)) if fits else None


def _other_extent(choices: Choices, extent: int) -> int:
    """Draw an axis length for a second call. Keep 0 and 1, since compilers treat them as constants."""
    others = (extent + 1, extent + 2, 2 * extent, extent - 1, extent + 16, extent // 2)
    return choices.pick([other for other in others if other > 1]) if extent > 1 else extent


def _with_other_extents(choices: Choices, case: Case) -> Case | None:
    """Pick one or two axis lengths of the first input, and change them in every input that has them."""
    extents = sorted({extent for extent in case.inputs[0].shape if extent > 1})
    if not extents:
        return None
    chosen = dict.fromkeys(choices.pick(extents) for _ in range(choices.pick((1, 2))))
    others = {extent: _other_extent(choices, extent) for extent in chosen}
    for view in case.inputs:
        resized = _resized(case, view, tuple(others.get(n, n) for n in view.shape))
        if resized is None:
            return None
        case = resized
    return case


def _called_with_both(choices: Choices, case: Case, other: Case) -> Case:
    moved = tuple(replace(view, buffer=view.buffer + len(case.buffers)) for view in other.inputs)
    first, second = choices.either_order((case.inputs, moved), 50)
    both = replace(case, buffers=case.buffers + other.buffers, inputs=second, first_call=first)
    return pruned(both).with_options(dynamic_shapes=AUTOMATIC if choices.chance(20) else True)


@retried
def _program_twice(draw: Drawing, makers: Mapping[Maker, int]) -> Case | None:
    case = draw.weighted(makers)(draw)
    for _ in range(_RESIZINGS):
        other = _with_other_extents(draw, case)
        if other and has_an_answer(other):
            return _called_with_both(draw, case, other)
    return None


@retried
def _step_twice(draw: Drawing, makers: Sequence[Callable[..., Case]]) -> Case | None:
    """Draw a convolution, unfold or fold that is called twice, with different batch or image sizes."""
    small = draw.within(contiguous=True, size=(2, 9), batch=(2, 3), channels=(1, 8))
    case = draw.pick(makers)(small, gradients=draw.chance(30))
    step, image = case.steps[0], case.inputs[0]
    fixed = (-2, -1) if step.op == "fold" else (-step.rank - 1,)
    shape = tuple(
        extent if axis in fixed or not draw.chance(70) else _other_extent(draw, extent)
        for axis, extent in enumerate(image.shape, -len(image.shape))
    )
    other = _resized(case, image, shape) if shape != image.shape else None
    return None if other is None else _called_with_both(draw, case, refitted(case, other))


def _shared_inputs(draw: Drawing) -> Case:
    return pruned(replace(aliasing.program(draw, shared=True), first_call=None))


def window(draw: Drawing) -> Case:
    if draw.chance(30):
        return _program_twice(draw, {tensor_unfold: 1})
    return _step_twice(draw, (windows.unfold, windows.fold))


conv_transpose = partial(_step_twice, makers=[convolutions.conv_transpose])
layout = partial(_program_twice, makers={flows.rearrangements: 3, layouts.memory_formats: 1})
program = partial(_program_twice, makers={calls.any_program: 8, _shared_inputs: 1, program_gradients: 1})
