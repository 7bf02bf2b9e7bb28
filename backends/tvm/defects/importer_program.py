"""The program as TVM's importer meets it: views of flat bases, and writes turned into scatters."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from stridewise.backends.predicates import Predicate, broken_rules, history
from stridewise.backends.torch.defects.lineage import flow
from stridewise.backends.torch.source import flat_shapes
from stridewise.case import Case, Input, Ref, Step
from stridewise.case.dtypes import Array
from stridewise.case.operations import Kind
from stridewise.case.view_steps import view_steps
from stridewise.oracle.interpreter import Event
from stridewise.oracle.strided.geometry import format_strides


@lru_cache(maxsize=4)
def as_imported(case: Case) -> Case:
    """The Case with the steps in front that cut its inputs out of their buffers."""
    shapes = flat_shapes(case)
    keeps_strides = any(step.op == "to" and step["memory_format"] != "preserve_format" for step in case.steps)
    reshapes_in_place = any(step.operation.kind is Kind.METADATA for step in case.steps)
    inputs, steps = [], []
    for view in case.inputs:
        whole = (shapes[view.buffer], format_strides(shapes[view.buffer]))
        if view.owns_storage and (view.shape, view.strides) == whole and not reshapes_in_place:
            inputs.append(view)
            continue
        flat, size = f"_flat_{view.name}", case.buffers[view.buffer].size
        inputs.append(Input(flat, view.buffer, 0, (size,), (1,), view.dtype))
        if keeps_strides and 1 in view.shape:
            geometry = {"shape": view.shape, "strides": view.strides, "storage_offset": view.offset}
            steps.append(Step("as_strided", {"input": Ref(flat), **geometry}, (view.name,)))
        else:
            steps += view_steps(view, size, flat)
    return replace(case, inputs=tuple(inputs), steps=(*steps, *case.steps), first_call=None)


def once_imported(predicate: Predicate) -> Predicate:
    """If cutting out an input changes its strides so that the model stops early, the Case itself tells."""

    def applies(case: Case) -> bool:
        imported = as_imported(case)
        return predicate(imported) or (bool(broken_rules(imported)) and predicate(case))

    return applies


def scattered_views(case: Case) -> Iterator[Event]:
    """The view steps that are written through, each of which torch.export undoes with a scatter.

    A `setitem` stands for the view that its subscript takes.
    """
    for write in flow(as_imported(case)).writes:
        yield from write.target.views
        if write.op == "setitem":
            yield write.event


def subscript(event: Event) -> list[tuple[Any, int]]:
    """The items of a step's subscript that take axes, each with the extent of its first axis."""

    def width(item: Any) -> int:
        is_mask = isinstance(item, Ref) and event.operands[item.name].dtype == "bool"
        return event.operands[item.name].rank if is_mask else int(item is not None and item is not ...)

    index = event.step["indices" if event.step.op == "index_put_" else "index"]
    items, axis = [], 0
    for item in index:
        if width(item):
            items.append((item, event.input.shape[axis]))
        axis += event.input.rank - sum(map(width, index)) if item is ... else width(item)
    return items


def positions(event: Event, item: Any) -> Array | None:
    """What an item of a subscript holds, if it is a list or a tensor."""
    if isinstance(item, Ref):
        return event.operands[item.name].array
    return np.array(item) if isinstance(item, tuple) else None


def index_arrays(event: Event) -> list[Array]:
    return [array for item, _ in subscript(event) if (array := positions(event, item)) is not None]


class SliceScatter(NamedTuple):
    bounds: slice
    extent: int  # of the axis
    elements: int  # of the whole tensor


def slice_scatters(case: Case) -> Iterator[SliceScatter]:
    """Those that the program calls, and those that its writes through subscripts become."""
    for event in scattered_views(case):
        for item, extent in subscript(event) if event.step.op in ("getitem", "setitem") else ():
            if isinstance(item, slice):
                yield SliceScatter(item, extent, event.input.count)
    for event in history(case):
        if (step := event.step).op == "slice_scatter":
            bounds = slice(step["start"], step["end"], step["step"])
            yield SliceScatter(bounds, event.input.shape[step["dim"]], event.input.count)
