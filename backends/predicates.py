"""Building blocks for the predicates of known defects. Unlike adapters, these may ask the oracle."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from stridewise.case import Case
from stridewise.oracle.errors import InvalidArgument
from stridewise.oracle.interpreter import Event, evaluate, events

Predicate = Callable[[Case], bool]


@lru_cache(maxsize=4)
def history(case: Case) -> tuple[Event, ...]:
    """The steps with their tensors' shapes, strides and storages, up to one that must be refused."""
    found: list[Event] = []
    with suppress(InvalidArgument):
        found.extend(events(case))
    return tuple(found)


@lru_cache(maxsize=4)
def broken_rules(case: Case) -> tuple[str, ...]:
    """Empty for a valid Case."""
    try:
        evaluate(case)
    except InvalidArgument as error:
        return error.rules
    return ()


def gathers_by_mask(event: Event) -> bool:
    """Then the size of its result depends on data."""
    selectors = event.step.operands[1:]
    return event.step.op == "index" and any(event.operands[name].dtype == "bool" for name in selectors)


def some_step(ops: str, test: Callable[[Event], object] = lambda event: True) -> Predicate:
    """Holds if a valid step is one of the ops, given with spaces between them, and passes the test."""
    names = ops.split()

    def applies(case: Case) -> bool:
        present = any(step.op in names for step in case.steps)
        return present and any(event.step.op in names and test(event) for event in history(case))

    return applies
