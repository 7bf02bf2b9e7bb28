"""Makes the tensors and buffers of a Case smaller, and resizes the inputs that then no longer fit."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from stridewise.case import Buffer, Case, Step
from stridewise.case.arguments import Role, refs_in
from stridewise.case.operations import Trait
from stridewise.case.pruning import pruned
from stridewise.case.strides import reach, replace_axis
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate
from stridewise.strategies.ops.windows import column_count
from stridewise.strategies.storage import is_shared, packed_strides, repacked, with_arguments, with_shape

# A phrase that completes "passes ..." in a report, or "", and the changed Case.
Change = tuple[str, Case]


def lower_values(value: int, lowest: int) -> list[int]:
    """List values to try in place of `value` while shrinking: `lowest`, half of it, and 16, 8 or 1 less."""
    candidates = {lowest, value // 2, value - 16, value - 8, value - 1}
    return sorted(n for n in candidates if lowest <= n < value)


def with_matching_upstream(case: Case) -> Case:
    """Resize the upstream gradient, if the Case has one, to the shape of the first output."""
    if case.upstream:
        with suppress(InvalidArgument, UndefinedBehavior):
            output, *_ = evaluate(replace(case, upstream=None)).outputs
            case = with_shape(case, case.upstream, output.shape)
    return case


def refitted(before: Case, case: Case) -> Case:
    """Resize a fold's input and any upstream gradient to fit `case`, a changed copy of `before`."""
    old, step = before.steps[0], case.steps[0]
    if step.op == "fold":
        view, columns = case.operand(), column_count(step, step["output_size"])
        rows = view.shape[-2] // math.prod(old["kernel_size"]) * math.prod(step["kernel_size"])
        case = with_shape(case, view.name, (*view.shape[:-2], max(rows, 1), columns))
    return with_matching_upstream(case)


def with_fewer_channels(case: Case) -> Iterator[Change]:
    """Yield a Case of one convolution with fewer channels or groups, and its operands resized to match."""
    step = case.steps[0]
    if step["layout"] or step["kernel_layout"] or step["groups"] < 1:
        return
    image, weight, groups = case.operand(), case.operand("weight"), step["groups"]
    first, second = weight.shape[0] // groups, weight.shape[1]
    options = [(n, first, second) for n in lower_values(groups, 1)]
    options += [(groups, n, second) for n in lower_values(first, 1)]
    options += [(groups, first, n) for n in lower_values(second, 1)]
    for count, first, second in options:
        inputs, outputs = (first, second) if step.has(Trait.SPREADS) else (second, first)
        changed = with_arguments(case, groups=count)
        changed = with_shape(changed, weight.name, (count * first, second, *weight.shape[2:]))
        changed = with_shape(changed, image.name, replace_axis(image.shape, -step.rank - 1, count * inputs))
        if step["bias"]:
            changed = with_shape(changed, step["bias"].name, (count * outputs,))
        yield "with groups=1" if count == 1 < groups else "", changed


def _step_with_extent(step: Step, old: int, new: int) -> Step:
    """Replace the extent `old` by `new` in the step's `shape` argument, or in the `end` of an arange."""
    if "shape" in step.arguments:
        return step.with_arguments(shape=tuple(new if extent == old else extent for extent in step["shape"]))
    is_counted_to = step.has(Trait.CREATES) and step.arguments.get("end") == old
    return step.with_arguments(end=new) if is_counted_to else step


def _with_extent(case: Case, old: int, new: int, place: int | None) -> Case:
    """Replace the extent `old` by `new` in all inputs: on the axis `place`, such as -1, or on all if None."""
    case = pruned(replace(case, steps=tuple(_step_with_extent(step, old, new) for step in case.steps)))
    for view in case.inputs:
        axes = enumerate(view.shape, -len(view.shape))
        shape = tuple(new if extent == old and place in (None, axis) else extent for axis, extent in axes)
        case = with_shape(case, view.name, shape)
    return case


def _with_positions_below(case: Case, old: int, new: int) -> Case:
    """Take a one-step Case's index tensors modulo `new`, to fit an axis shortened from `old` to `new`."""
    step, arrays = case.steps[0], [buffer.array() for buffer in case.buffers]
    for ref in refs_in(tuple(step[name] for name in step.operation.arguments_with(Role.SELECTOR))):
        view = case.input(ref.name)
        positions = view.values_in(arrays[view.buffer])
        if view.dtype != "bool" and positions.size and positions.max() < old:
            positions[...] = np.mod(positions, new)
    return replace(case, buffers=tuple(map(Buffer.of, arrays)))


def _with_smaller_extents(case: Case) -> Iterator[Case]:
    """Yield copies of the Case in which one axis length, say 8, is lowered in all inputs that have it."""
    is_one_step = len(case.steps) == 1
    if is_one_step and (len(case.inputs) == 1 or case.has(Trait.WINDOWED)):
        return
    places = {(extent, axis) for v in case.inputs for axis, extent in enumerate(v.shape, -len(v.shape))}
    for old in sorted({extent for extent, _ in places}, reverse=True):
        # Only the operands of one step are likely to have the same axes, counted from the end.
        axes = sorted(axis for extent, axis in places if extent == old and is_one_step)
        for new, place in product(lower_values(old, 1), [None, *axes]):
            changed = _with_extent(case, old, new, place)
            yield changed
            if is_one_step and changed.has(Trait.ALONG_AXIS, Trait.INDEXED):
                yield _with_positions_below(changed, old, new)


def _trimmed(case: Case, number: int) -> Iterator[Case]:
    """Yield copies of the Case with some or all unused elements cut off the ends of the buffer `number`."""
    views = [view for view in case.inputs if view.buffer == number]
    flat = case.buffers[number].array()
    if not views or any(0 in view.shape for view in views):
        return
    first = min(view.offset for view in views)
    end = max(view.offset + reach(*view.geometry) for view in views)
    one_before, one_after = max(first - 1, 0), min(end + 1, flat.size)
    margins = [(first, end), (one_before, end), (0, end), (one_before, one_after)]
    for start, stop in dict.fromkeys(margins):
        if stop - start < flat.size:
            buffers = (*case.buffers[:number], Buffer.of(flat[start:stop]), *case.buffers[number + 1 :])
            moved = (replace(v, offset=v.offset - start) if v in views else v for v in case.inputs)
            yield replace(case, buffers=buffers, inputs=tuple(moved))


def _with_smaller_buffers(case: Case) -> Iterator[Case]:
    """Yield Cases whose inputs have the same values and the same order of axes in smaller buffers."""
    for view in case.inputs:
        if 0 not in view.shape and not is_shared(case, view):
            for gapped in (None, *range(len(view.shape))):
                if reach(view.shape, packed_strides(view, gapped)) < reach(*view.geometry):
                    yield repacked(case, view, gapped)
    for number in range(len(case.buffers)):
        yield from _trimmed(case, number)


def with_smaller_inputs(case: Case) -> Iterator[Change]:
    """Yield (description, Case) pairs in which an axis of one or all inputs, or a buffer, is shorter."""
    for changed in _with_smaller_extents(case):
        yield "", changed
    for view in case.inputs:
        for axis, extent in enumerate(view.shape):
            for smaller in lower_values(extent, 1):
                shape = replace_axis(view.shape, axis, smaller)
                phrase = f"with {view.name} of shape {shape}" if smaller == extent - 1 else ""
                yield phrase, with_shape(case, view.name, shape)
    if not case.mixes_dtypes:
        for changed in _with_smaller_buffers(case):
            yield "", changed
