"""Asks the oracle whether a rewritten Case, such as a known defect's detour, does what the original does."""

from dataclasses import replace

from stridewise.case import Case, Input, InvalidCase
from stridewise.case.validation import validate
from stridewise.engine.compare import wrong_elements
from stridewise.oracle.analysis.rounding import tolerances
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import Expected, evaluate


def _written_inputs(case: Case, expected: Expected) -> dict[str, bytes]:
    """Return the final values of each input whose values the program changes."""
    written = {}
    for view in case.inputs:
        before = view.values_in(case.buffers[view.buffer].array())
        after = view.values_in(expected.buffers[view.buffer])
        if before.tobytes() != after.tobytes():
            written[view.name] = after.tobytes()
    return written


def _sharing(case: Case, expected: Expected) -> list[set[int | str]]:
    """For each non-empty output, return the outputs (by index) and inputs (by name) sharing its storage."""
    storages: dict[int | str, object] = {view.name: expected.storages[view.buffer] for view in case.inputs}
    returned = {n: output for n, output in enumerate(expected.outputs[: len(case.outputs)]) if output.count}
    storages.update({position: output.storage for position, output in returned.items()})
    return [
        {name for name, storage in storages.items() if storage is output.storage}
        for output in returned.values()
    ]


def _with_flat_inputs(case: Case) -> Case:
    """Return the Case with one 1-D input for each whole buffer, so that a write anywhere in it is seen."""
    buffers = enumerate(case.buffers)
    return replace(case, inputs=tuple(Input(f"b{n}", n, 0, (b.size,), (1,), b.dtype) for n, b in buffers))


def is_equivalent(case: Case, detour: Case) -> bool:
    """Tell whether the oracle gives both Cases equal outputs, equal aliasing and equal writes to inputs."""
    try:
        validate(detour)
        right, other = evaluate(case), evaluate(detour)
    except (InvalidCase, InvalidArgument, UndefinedBehavior):
        return False
    if len(right.outputs) != len(other.outputs):
        return False
    for ours, theirs, tolerance in zip(right.outputs, other.outputs, tolerances(case, False), strict=False):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return False
        if wrong_elements(ours.array, theirs.array, tolerance).any():
            return False
    if case.buffers == detour.buffers:  # the detour may then take other views of them
        case, detour = _with_flat_inputs(case), _with_flat_inputs(detour)
    same_writes = _written_inputs(case, right) == _written_inputs(detour, other)
    return same_writes and _sharing(case, right) == _sharing(detour, other)
