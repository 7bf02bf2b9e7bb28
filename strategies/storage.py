"""Gives the inputs of a finished Case other values, other shapes or smaller buffers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stridewise.case import Buffer, Case, Input, numpy_dtype
from stridewise.case.dtypes import Array, dtype_name
from stridewise.case.pruning import pruned
from stridewise.case.strides import Sizes, format_strides, is_dense, reach


def values_of(case: Case, view: Input) -> Array:
    return view.values_in(case.buffers[view.buffer].array())


def is_shared(case: Case, view: Input) -> bool:
    """Tell whether another input lies in the same buffer."""
    return sum(other.buffer == view.buffer for other in case.inputs) > 1


def _with_buffer(case: Case, number: int, buffer: Buffer, views: list[Input]) -> Case:
    """Replace the Case's buffer `number` by `buffer`, and each input by its namesake in `views`, if any."""
    by_name = {view.name: view for view in views}
    buffers = (*case.buffers[:number], buffer, *case.buffers[number + 1 :])
    return replace(case, buffers=buffers, inputs=tuple(by_name.get(v.name, v) for v in case.inputs))


def _packed_strides(view: Input, gapped: int | None) -> Sizes:
    """Return gapless strides in the view's memory order, except that the axis `gapped` gets one more."""
    strides, span = list(view.strides), 1
    for axis in sorted(range(len(strides)), key=lambda axis: (view.strides[axis], -axis)):
        if view.strides[axis]:  # a broadcast axis stays one
            strides[axis] = span + 1 if axis == gapped else span
            span = strides[axis] * view.shape[axis]
    return tuple(strides)


def repacked(case: Case, view: Input, gapped: int | None = None) -> Case:
    """Move an input that is alone in its buffer to a new buffer, with no gaps except on the axis `gapped`."""
    packed = replace(view, offset=0, strides=_packed_strides(view, gapped), owns_storage=False)
    flat = np.ones(reach(*packed.geometry), numpy_dtype(view.dtype))
    packed.on(flat)[...] = values_of(case, view)
    return _with_buffer(case, view.buffer, Buffer.of(flat), [packed])


def with_values(case: Case, values: dict[str, Array]) -> Case:
    """Replace the named inputs by contiguous tensors that hold these values in buffers of their own."""
    buffers, inputs = list(case.buffers), []
    for view in case.inputs:
        if (array := values.get(view.name)) is not None:
            buffers.append(Buffer.of(array))
            strides, dtype = format_strides(array.shape), dtype_name(array.dtype)
            view = Input(view.name, len(buffers) - 1, 0, array.shape, strides, dtype, owns_storage=True)
        inputs.append(view)
    return pruned(replace(case, buffers=tuple(buffers), inputs=tuple(inputs)))


def is_plain(case: Case, view: Input) -> bool:
    """Tell whether the input is contiguous and is the only input on a storage that it owns."""
    return view.owns_storage and view.strides == format_strides(view.shape) and not is_shared(case, view)


def with_shape(case: Case, name: str, shape: Sizes) -> Case:
    """Resize an input. If no axis grows, keep its memory order and gaps, which a failure may depend on."""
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
    return replace(case, inputs=tuple(cut if other is view else other for other in case.inputs))


def _trimmed(case: Case, number: int) -> Iterator[Case]:
    """Yield copies of the Case with some or all unused elements cut off the ends of the buffer `number`."""
    views, flat = [view for view in case.inputs if view.buffer == number], case.buffers[number].array()
    if not views or any(0 in view.shape for view in views):
        return
    first = min(view.offset for view in views)
    end = max(view.offset + reach(view.shape, view.strides) for view in views)
    margins = [(first, end), (max(first - 1, 0), end), (0, end), (max(first - 1, 0), min(end + 1, flat.size))]
    for start, stop in dict.fromkeys(margins):
        if stop - start < flat.size:
            moved = [replace(view, offset=view.offset - start) for view in views]
            yield _with_buffer(case, number, Buffer.of(flat[start:stop]), moved)


def with_smaller_buffers(case: Case) -> Iterator[Case]:
    """Yield Cases whose inputs have the same values and the same order of axes in smaller buffers."""
    if case.first_call is not None or case.mixes_dtypes:
        return
    for view in case.inputs:
        if 0 not in view.shape and not is_shared(case, view):
            for gapped in (None, *range(len(view.shape))):
                if reach(view.shape, _packed_strides(view, gapped)) < reach(*view.geometry):
                    yield repacked(case, view, gapped)
    for number in range(len(case.buffers)):
        yield from _trimmed(case, number)
