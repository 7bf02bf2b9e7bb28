"""Makes a sketch that is beyond the limits smaller, and keeps its steps and the kind of its strides.

One extent at a time is divided wherever it occurs, alone or as a factor. The shapes and bounds in the steps
follow, and torch's meta device, which computes shapes without data, tells whether they still fit together.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from stridewise.backends.torch.source import TorchPrinter
from stridewise.case import Input, Ref, Step
from stridewise.case.dtypes import Array
from stridewise.case.operations import Trait
from stridewise.case.strides import Sizes, reach, strides_in_order
from stridewise.models.sketch import Sketch
from stridewise.oracle.arrays.sliding import Window

# The true sizes are lost anyway, so it may as well be quick to check.
_TARGET_LOAD = 1 / 8
_DIVISOR = 4
# Each extent is tried on all steps. A sketch with more of them is quicker to cut in two.
_MOST_EXTENTS = 40


class _DoesNotFit(Exception):
    pass


@dataclass
class _Scale:
    """Turns `extent` into `smaller`."""

    extent: int
    smaller: int
    learned: dict[int, int] = field(default_factory=dict)  # what became of extents that follow from it

    def __call__(self, number: int) -> int:
        if number in self.learned:
            return self.learned[number]
        return number // self.extent * self.smaller if number % self.extent == 0 else number

    def bound(self, position: int, old: int, new: int) -> int:
        """A position on an axis whose extent goes from `old` to `new`. Near an end, it stays as near."""
        if position < 0:
            return -self.bound(-position, old, new)
        if position >= old:
            return new
        if self(position) != position and self(position) < new:
            return self(position)
        if old == new or 2 * position < new:
            return position
        return new - (old - position) if 2 * (old - position) < new else position * new // old


def _repacked(view: Input, scale: _Scale) -> tuple[int, list[Input]]:
    """The input without gaps, with its axes in the same order."""
    shape = tuple(map(scale, view.shape))
    order = sorted(range(len(shape)), key=lambda axis: (view.strides[axis], -axis))
    stored = tuple(extent if stride else 1 for extent, stride in zip(shape, view.strides, strict=True))
    packed = strides_in_order(stored, order)
    strides = tuple(new if old else 0 for old, new in zip(view.strides, packed, strict=True))
    return reach(shape, strides), [replace(view, offset=0, shape=shape, strides=strides)]


def _grid(size: int, views: Sequence[Input]) -> list[tuple[int, int]] | None:
    """The stride and extent of each axis of a dense grid, from which all these views are cut."""
    moving = {stride for view in views for extent, stride in zip(*view.geometry, strict=True) if extent > 1}
    cells = sorted((moving | {1}) - {0})
    if any(outer % inner for inner, outer in pairwise(cells)):
        return None
    return [(inner, -(-outer // inner)) for inner, outer in pairwise([*cells, size])]


def _scaled_buffer(size: int, views: Sequence[Input], scale: _Scale) -> tuple[int, list[Input]]:
    """A buffer's new size, and its inputs with their gaps, offsets and sharing in proportion."""
    grid = _grid(size, views)
    if grid is None or len({view.dtype for view in views}) > 1:
        if len(views) > 1:
            raise _DoesNotFit
        return _repacked(views[0], scale)
    extents = dict(grid)
    *cells, new_size = accumulate((scale(extent) for _, extent in grid), int.__mul__, initial=1)
    new_cells = dict(zip(extents, cells, strict=True))

    def address(old: int) -> int:
        if old >= size:
            return new_size
        return sum(scale.bound(old // cell % n, n, scale(n)) * new_cells[cell] for cell, n in grid)

    def new_extent(extent: int, stride: int) -> int:
        if 1 < extent <= extents.get(stride, 0):
            return scale.bound(extent, extents[stride], scale(extents[stride]))
        return scale(extent)

    scaled = [
        replace(
            view,
            offset=address(view.offset),
            shape=tuple(map(new_extent, view.shape, view.strides)),
            strides=tuple(new_cells.get(stride) or address(stride) for stride in view.strides),
        )
        for view in views
    ]
    for view in scaled:
        has_lost_elements = view.owns_storage and math.prod(view.shape) != new_size
        if has_lost_elements or view.offset + reach(*view.geometry) > new_size:
            raise _DoesNotFit
    return new_size, scaled


def _with_product(entries: Sizes, product: int, scale: _Scale) -> list[int]:
    """Entries near these that have this product. If scaling them is not enough, the largest gives way."""
    for base in (list(map(scale, entries)), list(entries)):
        if math.prod(base) == product:
            return base
        for axis in sorted(range(len(base)), key=lambda axis: -entries[axis]):
            rest = math.prod(base) // base[axis]
            if entries[axis] > 1 and product % rest == 0:
                return [*base[:axis], product // rest, *base[axis + 1 :]]
    raise _DoesNotFit


def _regrouped(source: Sizes, target: Sizes, new_source: Sizes, scale: _Scale) -> Sizes:
    """The shape that is to `new_source` what `target` is to `source`, which has the same elements."""
    if 0 in source:
        return tuple(map(scale, target))
    # How many elements the leading axes hold, before and after scaling.
    old_counts, new_counts = (accumulate(shape, int.__mul__, initial=1) for shape in (source, new_source))
    leading = dict(zip(old_counts, new_counts, strict=True))
    shape: list[int] = []
    for stop in range(1, len(target) + 1):
        if (count := math.prod(target[:stop])) in leading:
            shape += _with_product(target[len(shape) : stop], leading[count] // math.prod(shape), scale)
    return tuple(shape)


class _Rescaling:
    """One attempt to run a sketch's steps with one extent made smaller."""

    def __init__(self, sketch: Sketch, scale: _Scale, *, may_shorten_indexed_axes: bool) -> None:
        import torch

        self._torch = torch
        self._sketch, self._scale, self._may_shorten = sketch, scale, may_shorten_indexed_axes
        self._tensors: dict[str, Any] = {"torch": torch, "F": torch.nn.functional}
        self._sizes: dict[int, int] = {}
        self._inputs: dict[str, Input] = {}
        self._shapes: dict[str, Sizes] = {}
        self._input_shapes: list[Sizes] = []

    def _place(self, name: str) -> None:
        """Scale an input, and those that share its storage. It waits for its first use, to fit that."""
        number = next(view.buffer for view in self._sketch.inputs if view.name == name)
        views = [view for view in self._sketch.inputs if view.buffer == number]
        self._sizes[number], scaled = _scaled_buffer(self._sketch.sizes[number], views, self._scale)
        for view in scaled:
            base = self._torch.empty(
                self._sizes[number], dtype=getattr(self._torch, view.dtype), device="meta"
            )
            self._tensors[view.name] = base.as_strided(view.shape, view.strides, view.offset)
            self._inputs[view.name], self._shapes[view.name] = view, view.shape

    def _expect_columns(self, step: Step) -> None:
        kernel, stride, dilation = map(step.per_axis, ("kernel_size", "stride", "dilation"))
        window = Window(kernel, stride, dilation, step.padding_pairs())
        old, new = step["output_size"], tuple(map(self._scale, step["output_size"]))
        self._scale.learned[math.prod(window.positions(old))] = math.prod(window.positions(new))

    def _require_indexable(self, old: Sizes, new: Sizes) -> None:
        if old != new and not self._may_shorten:
            raise _DoesNotFit

    def _is_mask(self, item: Any) -> bool:
        masks = (self._torch.bool, self._torch.uint8)
        return isinstance(item, Ref) and self._tensors[item.name].dtype in masks

    def _axes_taken(self, item: Any) -> int:
        if self._is_mask(item):
            return int(self._tensors[item.name].dim())
        return 0 if item is None or item is ... else 1

    def _index(self, index: tuple[Any, ...], old: Sizes, new: Sizes) -> Iterator[Any]:
        axis = 0
        for item in index:
            if item is ...:
                axis += len(old) - sum(map(self._axes_taken, index))
            elif isinstance(item, slice):
                ends = (item.start, item.stop)
                start, stop = (end and self._scale.bound(end, old[axis], new[axis]) for end in ends)
                item = slice(start, stop, item.step)
            elif isinstance(item, int):
                item = self._scale.bound(item, old[axis], new[axis])
            elif isinstance(item, tuple) and old[axis] != new[axis]:
                raise _DoesNotFit
            elif item is not None and not self._is_mask(item):
                self._require_indexable(old[axis : axis + 1], new[axis : axis + 1])
            axis += self._axes_taken(item)
            yield item

    def _along_axis(self, step: Step, old: int, new: int) -> dict[str, Any]:
        """The arguments that are positions on the axis `dim`."""

        def bound(position: int) -> int:
            return self._scale.bound(position, old, new)

        if step.has(Trait.ALONG_AXIS):
            self._require_indexable((old,), (new,))
        if step.op == "narrow":
            start = step["start"] + old if step["start"] < 0 else step["start"]
            return {"start": bound(start), "length": bound(start + step["length"]) - bound(start)}
        if step.op == "split" and isinstance(step["split_size"], tuple):
            ends = map(bound, accumulate(step["split_size"], initial=0))
            return {"split_size": tuple(stop - start for start, stop in pairwise(ends))}
        if step.op == "split":
            return {"split_size": -(-step["split_size"] * new // old) if old else step["split_size"]}
        positions = (name for name in ("position", "start", "end") if step.arguments.get(name))
        return {name: bound(step[name]) for name in positions}

    def _changed_arguments(self, step: Step, old: Sizes, new: Sizes) -> dict[str, Any]:
        scale = self._scale
        if step.op in ("view", "reshape"):
            return {"shape": _regrouped(old, self._sketch.shapes[step.results[0]], new, scale)}
        if step.op == "unflatten":
            dim, result = step["dim"] % len(old), self._sketch.shapes[step.results[0]]
            return {"sizes": tuple(_with_product(result[dim : dim + len(step["sizes"])], new[dim], scale))}
        if step.op == "expand":
            own = [None] * (len(step["shape"]) - len(old)) + list(old)
            pairs = zip(step["shape"], own, strict=True)
            return {"shape": tuple(-1 if extent in (-1, had) else scale(extent) for extent, had in pairs)}
        if step.op in ("getitem", "setitem", "index", "index_put_"):
            key = "indices" if step.op == "index_put_" else "index"
            return {key: tuple(self._index(step[key], old, new))}
        if step.has(Trait.SEES_STORAGE) and "shape" in step.arguments and old != new:
            raise _DoesNotFit
        if step.op == "repeat_interleave":
            return {"output_size": step["output_size"] and scale(step["output_size"])}
        if step.op in ("new_full", "fold"):
            key = "shape" if step.op == "new_full" else "output_size"
            return {key: tuple(map(scale, step[key]))}
        if step.has(Trait.CREATES, Trait.CONVOLUTION):
            counts = (key for key in ("end", "n", "m", "groups") if type(step.arguments.get(key)) is int)
            return {key: scale(step[key]) for key in counts}
        if (
            "dim" in step.operation.signature
            and type(step["dim"]) is int
            and -len(old) <= step["dim"] < len(old)
        ):
            return self._along_axis(step, old[step["dim"]], new[step["dim"]])
        return {}

    def _run(self, step: Step, old_shape: Sizes) -> Step:
        for name in step.operands:
            if name not in self._tensors:
                self._place(name)
        new_shape = tuple(self._tensors[step["input"].name].shape)
        self._input_shapes.append(new_shape)
        step = step.with_arguments(**self._changed_arguments(step, old_shape, new_shape))
        if step.op == "index" and any(map(self._is_mask, step["index"])):
            # Only the data know its shape. No step uses it, and it is at most as large as its operand.
            self._shapes[step.results[0]] = new_shape
            return step
        try:
            exec(TorchPrinter().statement(step), self._tensors)
        except (RuntimeError, ValueError, IndexError, AssertionError):
            raise _DoesNotFit from None
        for name in step.results:
            self._shapes[name] = tuple(self._tensors[name].shape)
            for old, new in zip(self._sketch.shapes[name], self._shapes[name], strict=False):
                if new == 0 and old:
                    raise _DoesNotFit
                if old != new and self._scale(old) == old:
                    self._scale.learned[old] = new
        return step

    def sketch(self) -> Sketch:
        for step in self._sketch.steps:
            if step.op == "fold":
                self._expect_columns(step)
        steps = tuple(map(self._run, self._sketch.steps, self._sketch.input_shapes))
        sizes = tuple(self._sizes[number] for number in range(len(self._sketch.sizes)))
        inputs = tuple(self._inputs[view.name] for view in self._sketch.inputs)
        return Sketch(sizes, inputs, steps, self._shapes, tuple(self._input_shapes), self._sketch.fresh)


def _extents(sketch: Sketch) -> list[int]:
    """Those that can be made smaller, the largest first. That of a buffer may show in no tensor."""
    extents = {extent for shape in sketch.shapes.values() for extent in shape}
    extents.update(n for step in sketch.steps if step.op == "fold" for n in step["output_size"])
    for number, size in enumerate(sketch.sizes):
        grid = _grid(size, [view for view in sketch.inputs if view.buffer == number])
        extents.update(extent for _, extent in grid or ())
    return sorted((extent for extent in extents if extent >= 4), reverse=True)


def _excess(sketch: Sketch) -> float:
    return sum(load for load in sketch.loads() if load > _TARGET_LOAD)


def _smaller(sketch: Sketch) -> Sketch | None:
    for may_shorten in (False, True):
        for extent in _extents(sketch):
            for divisor in (_DIVISOR, 2):
                scale = _Scale(extent, max(extent // divisor, 2))
                try:
                    smaller = _Rescaling(sketch, scale, may_shorten_indexed_axes=may_shorten).sketch()
                except _DoesNotFit:
                    continue
                if _excess(smaller) < 0.99 * _excess(sketch):
                    return smaller
    return None


def scaled_down(sketch: Sketch) -> Sketch | None:
    """The same steps on smaller tensors; None if they cannot be brought within the limits."""
    if len(_extents(sketch)) > _MOST_EXTENTS:
        return None
    while _excess(sketch) and (smaller := _smaller(sketch)):
        sketch = smaller
    return sketch if max(sketch.loads()) <= 1 else None


def _shortened_axes(sketch: Sketch, scaled: Sketch) -> Iterator[tuple[str, int]]:
    """Each tensor of positions into a tensor that got smaller, with an extent that is safe for it."""
    for step, old, new in zip(scaled.steps, sketch.input_shapes, scaled.input_shapes, strict=True):
        if step.has(Trait.INDEXED, Trait.ALONG_AXIS):
            if step.has(Trait.ALONG_AXIS):
                old, new = ((shape[step["dim"]],) if shape else () for shape in (old, new))
            shortened = [after for before, after in zip(old, new, strict=True) if before != after]
            index = step.arguments.get("index") or step["indices"]
            for item in index if isinstance(index, tuple) else (index,):
                if isinstance(item, Ref) and shortened:
                    yield item.name, min(shortened)


def cropped_data(sketch: Sketch, scaled: Sketch, data: Sequence[Array]) -> list[Array]:
    """Buffers for `scaled`, in which each input has the first of the elements that it had in `sketch`."""
    buffers = [np.zeros(size, array.dtype) for size, array in zip(scaled.sizes, data, strict=True)]
    limits = dict(_shortened_axes(sketch, scaled))
    for old, new in zip(sketch.inputs, scaled.inputs, strict=True):
        corner = tuple(slice(extent) for extent in new.shape)
        values = np.resize(old.on(data[old.buffer])[corner], new.shape)
        if new.name in limits and new.dtype in ("int32", "int64"):
            values = np.fmod(values, limits[new.name])
        new.on(buffers[new.buffer])[...] = values
    return buffers
