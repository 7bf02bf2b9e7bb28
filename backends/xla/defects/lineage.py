"""The chains of views that torch_xla replays, including those with which the adapter builds inputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

from stridewise.backends.predicates import Predicate, history
from stridewise.case import Case, Input, Ref, Step
from stridewise.case.operations import Kind
from stridewise.case.view_steps import view_steps
from stridewise.oracle.interpreter import Event

Views = tuple[Event, ...]


@dataclass(frozen=True)
class Link:
    """A step, and the views that lead from a tensor with a storage of its own to its first operand."""

    event: Event
    views: Views


def _on_flat_bases(case: Case) -> Case:
    bases = tuple(
        Input(f"_base{number}", number, 0, (buffer.size,), (1,), buffer.dtype)
        for number, buffer in enumerate(case.buffers)
    )
    # The adapter keeps the strides of axes of size 1 for such programs, which takes as_strided.
    exact = any(step.op == "to" and step["memory_format"] != "preserve_format" for step in case.steps)
    steps = []
    for view in case.inputs:
        base = bases[view.buffer]
        if exact and 1 in view.shape:
            place = {"shape": view.shape, "strides": view.strides, "storage_offset": view.offset}
            steps.append(Step("as_strided", {"input": Ref(base.name), **place}, (view.name,)))
        else:
            steps += view_steps(view, base.shape[0], base.name)
    return replace(case, inputs=bases, steps=(*steps, *case.steps), first_call=None)


@lru_cache(maxsize=4)
def links(case: Case) -> tuple[Link, ...]:
    found = []
    chains: dict[str, Views] = {}
    for event in history(_on_flat_bases(case)):
        step = event.step
        views = chains.get(step["input"].name, ())
        found.append(Link(event, views))
        if step.operation.kind is Kind.METADATA:
            chains[step["input"].name] = (*views, event)
        elif step.operation.kind is Kind.VIEW:
            chains.update(dict.fromkeys(step.results, (*views, event)))
    return tuple(found)


def writes_through(op: str, test: Callable[[Event], object]) -> Predicate:
    """Holds if some write must be scattered back through a view `op` that passes the test."""

    def applies(case: Case) -> bool:
        return any(step.operation.kind is Kind.WRITE for step in case.steps) and any(
            view.step.op == op and test(view)
            for link in links(case)
            if link.event.step.operation.kind is Kind.WRITE
            for view in link.views
        )

    return applies
