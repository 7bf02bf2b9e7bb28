"""Makes the tensors of a sketch (a Case without data) smaller, if it is too large to check.

The steps and the order of the axes in memory stay. One axis length at a time is reduced, with its multiples:
if 64 becomes 16, 192 becomes 48. Each operation adjusts its arguments to that, in `strategies/ops/`. Then
torch's meta device, which computes shapes without data, tells whether the steps still fit together.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise, product
from typing import Any

import numpy as np

from stridewise.backends.lazy import torch
from stridewise.backends.torch.source import TorchPrinter
from stridewise.case import Input, Ref, Step
from stridewise.case.arguments import refs_in
from stridewise.case.dtypes import Array
from stridewise.case.operations import Trait
from stridewise.case.strides import Sizes, reach
from stridewise.models.sketch import Sketch
from stridewise.strategies.ops.indexing import has_data_dependent_shape
from stridewise.strategies.ops.scale import DoesNotFit, Resizing, Scale
from stridewise.strategies.ops.tables import scales
from stridewise.strategies.ops.windows import learn_column_count, stated_image
from stridewise.strategies.storage import packed_strides

# Scale down to this share of the limits. The true sizes are lost anyway, and a small Case is quick to check.
_TARGET_LOAD = 1 / 8
_DIVISOR = 4
# Each extent is tried on all steps. A sketch with more of them is quicker to cut in two.
_MOST_EXTENTS = 40


def _repacked(view: Input, scale: Scale) -> tuple[int, list[Input]]:
    """Scale down an input and make it dense. Return its new buffer size, and a list of only that input."""
    smaller = replace(view, offset=0, shape=tuple(map(scale, view.shape)))
    packed = replace(smaller, strides=packed_strides(smaller, None))
    return reach(*packed.geometry), [packed]


def _grid(size: int, views: Sequence[Input]) -> dict[int, int] | None:
    """Return {stride: axis length} of a contiguous tensor that has all `views` as slices, or None."""
    strides = {1}
    for view in views:
        strides.update(stride for extent, stride in zip(*view.geometry, strict=True) if extent > 1 and stride)
    ordered = sorted(strides)
    if any(outer % inner for inner, outer in pairwise(ordered)):
        return None
    return {inner: math.ceil(outer / inner) for inner, outer in pairwise([*ordered, size])}


def _scaled_buffer(size: int, views: Sequence[Input], scale: Scale) -> tuple[int, list[Input]]:
    """Scale down a buffer and the inputs on it, keeping offsets and overlaps in proportion."""
    grid = _grid(size, views)
    if grid is None or len({view.dtype for view in views}) > 1:
        if len(views) > 1:
            raise DoesNotFit
        return _repacked(views[0], scale)
    new_strides, new_size = {}, 1
    for stride, extent in grid.items():
        new_strides[stride] = new_size
        new_size *= scale(extent)

    def address(old: int) -> int:
        if old >= size:
            return new_size
        new = 0
        for stride, extent in grid.items():
            new += scale.position(old // stride % extent, extent, scale(extent)) * new_strides[stride]
        return new

    def new_extent(extent: int, stride: int) -> int:
        if 1 < extent <= grid.get(stride, 0):
            return scale.position(extent, grid[stride], scale(grid[stride]))
        return scale(extent)

    scaled = [
        replace(
            view,
            offset=address(view.offset),
            shape=tuple(map(new_extent, view.shape, view.strides)),
            strides=tuple(new_strides.get(stride) or address(stride) for stride in view.strides),
        )
        for view in views
    ]
    for view in scaled:
        has_lost_elements = view.owns_storage and math.prod(view.shape) != new_size
        if has_lost_elements or view.offset + reach(*view.geometry) > new_size:
            raise DoesNotFit
    return new_size, scaled


class _Rescaling:
    """One attempt to rerun the steps of a Case, without data, with one axis length made smaller."""

    def __init__(self, sketch: Sketch, scale: Scale, *, may_shorten_indexed_axes: bool) -> None:
        self._sketch, self._scale, self._may_shorten = sketch, scale, may_shorten_indexed_axes
        self._tensors: dict[str, Any] = {"torch": torch, "F": torch.nn.functional}
        self._sizes: dict[int, int] = {}
        self._inputs: dict[str, Input] = {}
        self._shapes: dict[str, Sizes] = {}
        self._input_shapes: list[Sizes] = []

    def _place(self, name: str) -> None:
        """Scale down the named input and all inputs that share its storage, and make meta tensors of them."""
        number = next(view.buffer for view in self._sketch.inputs if view.name == name)
        views = [view for view in self._sketch.inputs if view.buffer == number]
        self._sizes[number], scaled = _scaled_buffer(self._sketch.sizes[number], views, self._scale)
        for view in scaled:
            base = torch.empty(self._sizes[number], dtype=getattr(torch, view.dtype), device="meta")
            self._tensors[view.name] = base.as_strided(view.shape, view.strides, view.offset)
            self._inputs[view.name], self._shapes[view.name] = view, view.shape

    def _mask_rank(self, item: object) -> int | None:
        if isinstance(item, Ref) and self._tensors[item.name].dtype in (torch.bool, torch.uint8):
            return int(self._tensors[item.name].dim())
        return None

    def _run(self, step: Step, old_shape: Sizes) -> Step:
        for name in step.operands:
            if name not in self._tensors:
                self._place(name)
        new_shape = tuple(self._tensors[step["input"].name].shape)
        self._input_shapes.append(new_shape)
        old_result = self._sketch.shapes[step.results[0]] if step.results else ()
        resizing = Resizing(self._scale, old_shape, new_shape, old_result, self._may_shorten, self._mask_rank)
        if step.op in scales:
            step = step.with_arguments(**scales[step.op](step, resizing))
        if has_data_dependent_shape(step, resizing):
            # No step uses such a result, and it is at most as large as the operand.
            self._shapes[step.results[0]] = new_shape
            return step
        try:
            exec(TorchPrinter().statement(step), self._tensors)
        except (RuntimeError, ValueError, IndexError, AssertionError):
            raise DoesNotFit from None
        for name in step.results:
            self._shapes[name] = tuple(self._tensors[name].shape)
            for old, new in zip(self._sketch.shapes[name], self._shapes[name], strict=False):
                if new == 0 and old:
                    raise DoesNotFit
                if old != new and self._scale(old) == old:
                    self._scale.learned[old] = new
        return step

    def sketch(self) -> Sketch:
        for step in self._sketch.steps:
            learn_column_count(step, self._scale)
        steps = tuple(map(self._run, self._sketch.steps, self._sketch.input_shapes))
        sizes = tuple(self._sizes[number] for number in range(len(self._sketch.sizes)))
        inputs = tuple(self._inputs[view.name] for view in self._sketch.inputs)
        return Sketch(sizes, inputs, steps, self._shapes, tuple(self._input_shapes), self._sketch.fresh)


def _extents(sketch: Sketch) -> list[int]:
    """List the axis lengths in a Case that are large enough to be scaled down, the largest first."""
    extents = {extent for shape in sketch.shapes.values() for extent in shape}
    extents.update(n for step in sketch.steps for n in stated_image(step))
    for number, size in enumerate(sketch.sizes):
        grid = _grid(size, [view for view in sketch.inputs if view.buffer == number])
        extents.update(grid.values() if grid else ())
    return sorted((extent for extent in extents if extent >= 4), reverse=True)


def _excess(sketch: Sketch) -> float:
    """Measure how far a Case exceeds the size that scaling aims for. Return 0 if it is small enough."""
    return sum(load for load in sketch.loads if load > _TARGET_LOAD)


def _smaller(sketch: Sketch) -> Sketch | None:
    """Return the Case with one axis length reduced, or None. Prefer axes that no index tensor points into."""
    for may_shorten, extent, divisor in product((False, True), _extents(sketch), (_DIVISOR, 2)):
        scale = Scale(extent, max(extent // divisor, 2))
        with suppress(DoesNotFit):
            smaller = _Rescaling(sketch, scale, may_shorten_indexed_axes=may_shorten).sketch()
            if _excess(smaller) < 0.99 * _excess(sketch):
                return smaller
    return None


def scaled_down(sketch: Sketch) -> Sketch | None:
    """Return the same steps on smaller tensors, or None if they cannot be brought within the limits."""
    if len(_extents(sketch)) > _MOST_EXTENTS:
        return None
    while _excess(sketch) and (smaller := _smaller(sketch)):
        sketch = smaller
    return None if sketch.is_too_large else sketch


def _shortened_axes(sketch: Sketch, scaled: Sketch) -> Iterator[tuple[str, int]]:
    """Yield (name, new axis length) for each tensor of indices that points into an axis that got shorter."""
    for step, old, new in zip(scaled.steps, sketch.input_shapes, scaled.input_shapes, strict=True):
        if step.has(Trait.ALONG_AXIS) and old:
            axes = [step["dim"]]
        elif step.has(Trait.INDEXED):
            axes = list(range(len(old)))
        else:
            continue
        shortened = [new[axis] for axis in axes if new[axis] != old[axis]]
        if shortened:
            for index in refs_in(step.arguments.get("index") or step["indices"]):
                yield index.name, min(shortened)


def cropped_data(sketch: Sketch, scaled: Sketch, data: Sequence[Array]) -> list[Array]:
    """Make the buffers of a scaled-down Case, giving each input the leading slice of its original data."""
    buffers = [np.zeros(size, array.dtype) for size, array in zip(scaled.sizes, data, strict=True)]
    limits = dict(_shortened_axes(sketch, scaled))
    for old, new in zip(sketch.inputs, scaled.inputs, strict=True):
        corner = tuple(slice(extent) for extent in new.shape)
        values = np.resize(old.on(data[old.buffer])[corner], new.shape)
        if new.name in limits and new.dtype in ("int32", "int64"):
            values = np.fmod(values, limits[new.name])
        new.on(buffers[new.buffer])[...] = values
    return buffers
