"""Makes the example inputs on which a backend compiles a Case. They differ from the data it then runs on.

A compiler may wrongly keep some of its example data, as when a tracer takes an input for a constant. That
fault shows only when the compiled program is called with other data.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stridewise.backends import Backend
from stridewise.case import Buffer, Case, InvalidCase
from stridewise.case.arguments import Role, refs_in
from stridewise.case.dtypes import Array
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate

# The option of a Case that has it built on its own data, for an experiment on a failure.
_OWN_DATA_OPTION = "built_on_own_data"


def on_own_data(case: Case) -> Case:
    """Return the Case, marked so that a backend compiles it on its real data instead of on example data."""
    return case.with_options(**{_OWN_DATA_OPTION: True})


def builds_on_examples(backend: Backend) -> bool:
    return backend.example_data and type(backend).build is not Backend.build


def _unrelated(values: Array) -> Array:
    """Return an array like `values` with other contents: a cycle such as 5, 6, ..., 11, or negated bools."""
    if values.dtype == bool:
        return ~values
    counts = [(np.arange(values.size) % 7 + first).astype(values.dtype) for first in (5, 6, 8)]
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return min(counts, key=lambda count: np.count_nonzero(count == values))


def _replacements(case: Case, number: int) -> Iterator[Array]:
    """Yield other data for buffer `number`: a pattern, its data with one input flipped, zeros, ones."""
    buffer = case.buffers[number]
    yield _unrelated(buffer.array())
    for view in case.inputs:
        if (view.buffer, view.dtype) == (number, buffer.dtype):
            flipped = buffer.array()
            view.on(flipped)[...] = np.flip(view.on(buffer.array()))
            yield flipped
    yield np.zeros_like(buffer.array())
    yield np.ones_like(buffer.array())


def _data_can_be_invalid(case: Case) -> bool:
    """Tell whether other data could make the Case invalid, as a zero divisor or a bad index would."""
    return any(
        step.op in ("floor_divide", "remainder")
        or any(any(refs_in(step[name])) for name in step.operation.arguments_with(Role.SELECTOR))
        for step in case.steps
    )


def example_for(case: Case, backend: Backend) -> Case:
    """Return a copy of `case` with other input data, for the backend to use as examples when it compiles.

    A buffer keeps its data if other data would make the Case invalid, or would need a different compile.
    """
    if not builds_on_examples(backend) or case.options.get(_OWN_DATA_OPTION):
        return case
    key, needs_oracle = backend.build_key(case), _data_can_be_invalid(case)

    def serves(example: Case) -> bool:
        try:
            if needs_oracle:
                evaluate(example)
        except (InvalidArgument, InvalidCase, UndefinedBehavior):
            return False
        return backend.build_key(example) == key

    example = replace(case, buffers=tuple(Buffer.of(_unrelated(buffer.array())) for buffer in case.buffers))
    if serves(example):
        return example
    example = case
    for number, own in enumerate(case.buffers):
        before, after = example.buffers[:number], example.buffers[number + 1 :]
        for other in map(Buffer.of, _replacements(case, number)):
            changed = replace(case, buffers=(*before, other, *after))
            if other != own and serves(changed):
                example = changed
                break
    return example
