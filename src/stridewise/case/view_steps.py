"""Restates an input's offset and strides as slices, reshapes and permutes of its flat buffer.

Frameworks whose tensors have no strides need this, since they must build the view inside the graph.
"""

import math
from itertools import accumulate, pairwise
from typing import Any

from stridewise.case.arguments import Ref
from stridewise.case.parts import Input, Step

Recipe = list[tuple[str, dict[str, Any]]]


def _cut_from_grid(view: Input, axes: list[int], buffer_size: int) -> Recipe | None:
    """Return the slices and the reshape that turn a flat buffer into `view`, or None if none are found."""
    extents = [view.shape[axis] for axis in axes]
    strides = [view.strides[axis] for axis in axes]
    cells = [*accumulate(strides[:-1], math.gcd), 1]
    steps = [stride // cell for stride, cell in zip(strides, cells, strict=True)]
    spans = [(extent - 1) * step + 1 for extent, step in zip(extents, steps, strict=True)]
    grid = [spans[0], *(outer // inner for outer, inner in pairwise(cells))]
    for start in (view.offset, view.offset - view.offset % cells[0]):
        corner = [(view.offset - start) // cell % size for cell, size in zip(cells, grid, strict=True)]
        stop = start + math.prod(grid)
        if stop > buffer_size or any(c + s > size for c, s, size in zip(corner, spans, grid, strict=True)):
            continue
        recipe: Recipe = []
        if (start, stop) != (0, buffer_size):
            recipe.append(("getitem", {"index": (slice(start, stop),)}))
        if len(grid) > 1:
            recipe.append(("view", {"shape": tuple(grid)}))
        if grid != extents:
            cuts = zip(corner, spans, steps, strict=True)
            recipe.append(("getitem", {"index": tuple(slice(c, c + span, step) for c, span, step in cuts)}))
        return recipe
    return None


def _recipe(view: Input, buffer_size: int) -> Recipe:
    """Return the (operation, arguments) pairs that turn a flat buffer into the tensor `view`.

    They slice, reshape, permute and expand the buffer. If that cannot give the view, `as_strided` is used.
    """
    if 0 in view.shape:
        return [("getitem", {"index": (slice(0, 0),)}), ("view", {"shape": view.shape})]
    moving = [axis for axis, extent in enumerate(view.shape) if extent > 1 and view.strides[axis]]
    axes = sorted(moving, key=lambda axis: -view.strides[axis])
    recipe: Recipe | None
    if axes:
        recipe = _cut_from_grid(view, axes, buffer_size)
    else:
        recipe = [("getitem", {"index": (slice(view.offset, view.offset + 1),)})] if buffer_size > 1 else []
    if recipe is None:
        return [("as_strided", {"shape": view.shape, "strides": view.strides, "storage_offset": view.offset})]
    if axes != moving:
        recipe.append(("permute", {"dims": tuple(axes.index(axis) for axis in moving)}))
    compact = tuple(extent if axis in moving else 1 for axis, extent in enumerate(view.shape))
    if len(compact) != max(len(moving), 1):
        if recipe and recipe[-1][0] == "view":
            recipe.pop()
        recipe.append(("view", {"shape": compact}))
    if compact != view.shape:
        recipe.append(("expand", {"shape": view.shape}))
    return recipe or [("view", {"shape": view.shape})]


def view_steps(view: Input, buffer_size: int, flat_name: str) -> list[Step]:
    """Return steps that build `view` from the 1-D tensor `flat_name`. Size-1 axes may get other strides."""
    steps = []
    recipe = _recipe(view, buffer_size)
    source = flat_name
    for number, (op, arguments) in enumerate(recipe, 1):
        result = view.name if number == len(recipe) else f"_{view.name}{number}"
        steps.append(Step(op, {"input": Ref(source), **arguments}, (result,)))
        source = result
    return steps
