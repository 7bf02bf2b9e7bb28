"""Predicates on a Case that help to recognise known defects. Unlike adapters, they may use the oracle."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache

import numpy as np

from stridewise.case import Case, Step
from stridewise.case.dtypes import FLOATS, Array
from stridewise.oracle.errors import InvalidArgument
from stridewise.oracle.interpreter import Event, evaluate, events

_SPECIAL_VALUES: dict[str, Callable[[Array], Array]] = {
    "-0.0": lambda values: (values == 0) & np.signbit(values),
    "inf": np.isinf,
    "nan": np.isnan,
}


@lru_cache(maxsize=4)
def history(case: Case) -> tuple[Event, ...]:
    """Return the Case's steps before any invalid one, each with the shapes and strides of its tensors."""
    found: list[Event] = []
    with suppress(InvalidArgument):
        found.extend(events(case))
    return tuple(found)


def events_of(case: Case, *ops: str) -> list[Event]:
    """Return the Case's steps that call one of `ops`, each with the shapes and strides of its tensors."""
    return [event for event in history(case) if event.step.op in ops]


def steps_of(case: Case, *ops: str) -> list[Step]:
    return [step for step in case.steps if step.op in ops]


@lru_cache(maxsize=4)
def broken_rules(case: Case) -> tuple[str, ...]:
    """Return the numbers of the validity rules that the Case breaks, such as "CONVT-4", or none if valid."""
    try:
        evaluate(case)
    except InvalidArgument as error:
        return error.rules
    return ()


def _values(case: Case) -> Iterator[Array]:
    """Yield all values in a Case: its inputs, float arguments, each step's tensors, and its gradients."""
    yield from (view.values_in(case.buffers[view.buffer].array()) for view in case.inputs)
    for step in case.steps:
        yield np.array([value for value in step.arguments.values() if isinstance(value, float)])
    with suppress(InvalidArgument):
        # `history` would not do: a later step may overwrite what an earlier one computed.
        for event in events(case):
            yield from (tensor.array for tensor in (*event.operands.values(), *event.results))
        if case.upstream:
            yield from (output.array for output in evaluate(case).outputs)


def meets_values(*names: str) -> Callable[[Case], bool]:
    """Return a predicate: does a Case hold or compute any of the named values, "-0.0", "inf" or "nan"?

    "inf" stands for either sign.
    """
    tests = [_SPECIAL_VALUES[name] for name in names]

    def holds(case: Case) -> bool:
        with np.errstate(invalid="ignore"):
            floats = (array.astype(np.float64) for array in _values(case) if array.dtype.name in FLOATS)
            return any(test(array).any() for array in floats for test in tests)

    return holds


def gathers_by_mask(event: Event) -> bool:
    """Tell whether a step that the oracle ran is `x[mask]` with a bool tensor as the mask."""
    selectors = event.step.operands[1:]
    return event.step.op == "index" and any(event.operands[name].dtype == "bool" for name in selectors)


def _index_dtypes(case: Case) -> set[str]:
    """Return the dtypes of the index tensors and assigned tensors in steps like `x[i]` and `x[i] = y`."""
    indexing = events_of(case, "index", "setitem", "index_put_")
    return {event.operands[name].dtype for event in indexing for name in event.step.operands[1:]}


def has_mask(case: Case) -> bool:
    return "bool" in _index_dtypes(case)


def indexes_by_int32(case: Case) -> bool:
    return "int32" in _index_dtypes(case)


def has_groups(case: Case) -> bool:
    return any(step.arguments.get("groups", 1) > 1 for step in case.steps)


def pads_output_by_a_stride(case: Case) -> bool:
    return any(
        extra >= stride
        for step in steps_of(case, "conv_transpose")
        for extra, stride in zip(step.per_axis("output_padding"), step.per_axis("stride"), strict=False)
    )


def overrides_a_divisor(case: Case) -> bool:
    return any(step["divisor_override"] is not None for step in steps_of(case, "avg_pool"))


def takes_the_maximum_of_all(case: Case) -> bool:
    return any(step["dim"] is None for step in steps_of(case, "amax"))
