"""Gives the inputs of a finished Case other values, other shapes or other places in memory."""

from dataclasses import replace
from typing import Any

import numpy as np

from stridewise.case import Buffer, Case, Input
from stridewise.case.dtypes import Array, dtype_name
from stridewise.case.pruning import pruned
from stridewise.case.strides import Sizes, format_strides, is_dense, reach


def values_of(case: Case, view: Input) -> Array:
    return view.values_in(case.buffers[view.buffer].array())


def is_shared(case: Case, view: Input) -> bool:
    """Tell whether another input lies in the same buffer."""
    return sum(other.buffer == view.buffer for other in case.inputs) > 1


def with_input(case: Case, view: Input) -> Case:
    """Replace the Case's input that has the name of `view` by `view`."""
    return replace(case, inputs=tuple(view if other.name == view.name else other for other in case.inputs))


def with_arguments(case: Case, **changes: Any) -> Case:
    """Change some arguments of the step of a one-step Case."""
    return replace(case, steps=(case.steps[0].with_arguments(**changes),))


def stored_anew(case: Case, view: Input, values: Array) -> Case:
    """Return the Case with the input `view` moved to a new buffer of its own, where it holds `values`."""
    view = replace(view, buffer=len(case.buffers), offset=0)
    flat = np.ones(reach(*view.geometry), values.dtype)
    view.on(flat)[...] = values
    return with_input(replace(case, buffers=(*case.buffers, Buffer.of(flat))), view)


def innermost_first(view: Input) -> list[int]:
    """List the axes of an input by rising stride."""
    return sorted(range(len(view.shape)), key=lambda axis: (view.strides[axis], -axis))


def packed_strides(view: Input, gapped: int | None) -> Sizes:
    """Return strides without gaps that keep `view`'s order of axes. Add 1 to the stride of axis `gapped`."""
    strides, span = list(view.strides), 1
    for axis in innermost_first(view):
        if view.strides[axis]:  # a broadcast axis keeps its stride of 0
            strides[axis] = span + 1 if axis == gapped else span
            span = strides[axis] * view.shape[axis]
    return tuple(strides)


def repacked(case: Case, view: Input, gapped: int | None = None) -> Case:
    """Move an input to a new buffer without gaps. If an axis `gapped` is given, its stride is 1 too large."""
    packed = replace(view, strides=packed_strides(view, gapped), owns_storage=False)
    return pruned(stored_anew(case, packed, values_of(case, view)))


def with_values(case: Case, values: dict[str, Array]) -> Case:
    """Replace the named inputs by contiguous tensors that hold these values in buffers of their own."""
    for name, array in values.items():
        strides, dtype = format_strides(array.shape), dtype_name(array.dtype)
        case = stored_anew(case, Input(name, 0, 0, array.shape, strides, dtype, owns_storage=True), array)
    return pruned(case)


def is_plain(case: Case, view: Input) -> bool:
    """Tell whether the input is an ordinary contiguous tensor: no view, and sharing with no other input."""
    return view.owns_storage and view.strides == format_strides(view.shape) and not is_shared(case, view)


def with_shape(case: Case, name: str, shape: Sizes) -> Case:
    """Give the input `name` this shape. If it only shrinks, keep its order of axes in memory and its gaps."""
    view = case.input(name)
    if shape == view.shape:
        return case
    if len(shape) != len(view.shape) or any(new > old for new, old in zip(shape, view.shape, strict=True)):
        return with_values(case, {name: np.resize(values_of(case, view), shape)})
    cut = replace(view, shape=shape, owns_storage=False)
    if is_plain(case, view):
        return with_values(case, {name: values_of(case, cut)})
    if is_dense(*view.geometry) and not view.offset and 0 not in shape and not is_shared(case, view):
        return repacked(case, cut)
    return with_input(case, cut)


def in_one_buffer(case: Case) -> Case:
    """Return the Case with its buffers joined end to end, so that all its inputs share one storage."""
    starts = np.cumsum([0, *(buffer.size for buffer in case.buffers)]).tolist()
    arena = Buffer(case.buffers[0].dtype, b"".join(buffer.data for buffer in case.buffers))

    def moved(view: Input) -> Input:
        return replace(view, buffer=0, offset=view.offset + starts[view.buffer], owns_storage=False)

    return replace(case.with_each_input(moved), buffers=(arena,))
