"""The program as TVM's importer meets it: views of flat bases, and writes turned into scatters."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from stridewise.backends.predicates import Predicate, history
from stridewise.backends.torch.source import flat_shapes
from stridewise.case import Case, Input, Ref, Step
from stridewise.case.dtypes import Array
from stridewise.case.operations import Kind
from stridewise.case.view_steps import view_steps
from stridewise.oracle.machine import Event
from stridewise.oracle.model.geometry import format_strides


@lru_cache(maxsize=4)
def imported_history(case: Case) -> tuple[Event, ...]:
    """Like `history`, but it starts with the steps that cut the inputs out of their buffers."""
    shapes = flat_shapes(case)
    keeps_strides = any(step.op == "to" and step["memory_format"] != "preserve_format" for step in case.steps)
    inputs, steps = [], []
    for view in case.inputs:
        if view.owns_storage and (view.shape, view.strides) == (
            shape := shapes[view.buffer],
            format_strides(shape),
        ):
            inputs.append(view)
            continue
        flat, size = f"_flat_{view.name}", case.buffers[view.buffer].size
        inputs.append(Input(flat, view.buffer, 0, (size,), (1,), view.dtype))
        if keeps_strides and 1 in view.shape:
            geometry = {"shape": view.shape, "strides": view.strides, "storage_offset": view.offset}
            steps.append(Step("as_strided", {"input": Ref(flat), **geometry}, (view.name,)))
        else:
            steps += view_steps(view, size, flat)
    return history(replace(case, inputs=tuple(inputs), steps=(*steps, *case.steps)))


def imports(ops: str, test: Callable[[Event], object] = lambda event: True) -> Predicate:
    """`some_step`, for the whole imported program."""
    names = ops.split()
    return lambda case: any(event.step.op in names and test(event) for event in imported_history(case))


def scattered_views(case: Case) -> Iterator[Event]:
    """The view steps that are written through, each of which torch.export undoes with a scatter.

    A `setitem` stands for the view that its subscript takes.
    """
    makers: dict[str, Event] = {}
    for event in imported_history(case):
        kind = event.step.operation.kind
        if kind is Kind.VIEW and all(result.storage is event.input.storage for result in event.results):
            makers |= dict.fromkeys(event.step.results, event)
        elif kind is Kind.WRITE:
            if event.step.op == "setitem":
                yield event
            view = event
            while view.step["input"].name in makers:
                yield (view := makers[view.step["input"].name])


def writes_through(ops: str, test: Callable[[Event], object] = lambda event: True) -> Predicate:
    names = ops.split()
    return lambda case: any(event.step.op in names and test(event) for event in scattered_views(case))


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


def scattered_slices(case: Case) -> Iterator[tuple[slice, int]]:
    """The bounds of each slice_scatter in the imported graph, with the extent of its axis."""
    for event in scattered_views(case):
        step = event.step
        if step.op in ("getitem", "setitem"):
            yield from ((item, extent) for item, extent in subscript(event) if isinstance(item, slice))
    for event in history(case):
        step = event.step
        if step.op == "slice_scatter":
            yield slice(step["start"], step["end"], step["step"]), event.input.shape[step["dim"]]
