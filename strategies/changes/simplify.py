"""Single changes that make a Case simpler. They finish shrinking, and tell what a failure needs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from stridewise.case import Buffer, Case, Input, Ref, Step, numpy_dtype
from stridewise.case.arguments import Role
from stridewise.case.dtypes import largest_exact_integer
from stridewise.case.operations import Trait
from stridewise.case.printing import OraclePrinter, is_default, literal
from stridewise.case.strides import format_strides
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import events
from stridewise.strategies.changes import refit
from stridewise.strategies.changes.refit import lower_values, pruned, with_shape, with_values
from stridewise.strategies.changes.storage import is_shared, values_of, with_smaller_buffers

Change = tuple[str, Case]


def _with_step(case: Case, number: int, *replacement: Step) -> Case:
    return pruned(replace(case, steps=(*case.steps[:number], *replacement, *case.steps[number + 1 :])))


def _renamed(value: Any, old: str, new: str) -> Any:
    if isinstance(value, tuple):
        return tuple(_renamed(item, old, new) for item in value)
    return Ref(new) if isinstance(value, Ref) and value.name == old else value


def _without_outputs(case: Case) -> Iterator[Change]:
    if len(case.outputs) > 1:
        for name in case.outputs:
            others = tuple(output for output in case.outputs if output != name)
            yield f"without returning {name}", pruned(replace(case, outputs=others))


def _without_steps(case: Case) -> Iterator[Change]:
    """Drop one step, whose input then stands in for its results, or drop all that follow it."""
    if len(case.steps) < 2:
        return
    for number, step in reversed(list(enumerate(case.steps))):
        shorter = replace(case, steps=case.steps[:number] + case.steps[number + 1 :])
        for old in step.results:
            new = step["input"].name
            steps = (
                s.with_arguments(**{k: _renamed(v, old, new) for k, v in s.arguments.items()})
                for s in shorter.steps
            )
            outputs = dict.fromkeys(new if name == old else name for name in shorter.outputs)
            shorter = replace(shorter, steps=tuple(steps), outputs=tuple(outputs))
        yield f"without `{OraclePrinter().statement(step)}`", pruned(shorter)
        if not step.operation.in_place and step.results != case.outputs:
            yield "", pruned(replace(case, steps=case.steps[: number + 1], outputs=step.results))


def _with_result_as_input(case: Case) -> Iterator[Change]:
    """Cut a chain short: a step's result becomes an input of what follows."""
    if case.first_call or any(step.operation.in_place for step in case.steps):
        return
    try:
        for number, event in enumerate(events(case)):
            if len(event.results) == 1 and number + 1 < len(case.steps):
                name = event.step.results[0]
                placeholder = Input(name, 0, 0, (0,), (1,), case.buffers[0].dtype)
                steps = case.steps[:number] + case.steps[number + 1 :]
                cut = replace(case, inputs=(*case.inputs, placeholder), steps=steps)
                yield f"with {name} as an input", with_values(cut, {name: event.results[0].array.copy()})
    except (InvalidArgument, UndefinedBehavior):
        return


def _with_default_arguments(case: Case) -> Iterator[Change]:
    for number, step in enumerate(case.steps):
        for name, default in step.operation.defaults.items():
            # Layouts and groups cannot change unless the operands do.
            if is_default(step, name) or name in (*step.operation.arguments_with(Role.LAYOUT), "groups"):
                continue
            per_axis = step.is_spelled_per_axis(name) and default is not None
            simpler = step.with_arguments(**{name: (default,) * step.rank if per_axis else default})
            where = f" in {step.op}" if len(case.steps) > 1 else ""
            yield f"with {name}={literal(default)}{where}", _with_step(case, number, simpler)


def _with_plainer_inputs(case: Case) -> Iterator[Change]:
    for view in case.inputs:
        if not refit.is_plain(case, view):
            phrase = f"with {view.name} contiguous"
            if is_shared(case, view) or view.strides == format_strides(view.shape):
                phrase += " in a storage of its own"
            yield phrase, with_values(case, {view.name: values_of(case, view)})
    main = case.inputs[0].dtype
    if main != "float32":
        with np.errstate(over="ignore"):  # the largest float64 becomes inf
            buffers = tuple(Buffer.of(b.array().astype("f4")) if b.dtype == main else b for b in case.buffers)
        inputs, first_call = (
            tuple(replace(view, dtype="float32") if view.dtype == main else view for view in call)
            for call in (case.inputs, case.first_call or ())
        )
        yield "in float32", replace(case, buffers=buffers, inputs=inputs, first_call=first_call or None)
    counting = []
    for buffer in case.buffers:
        largest = min(largest_exact_integer(buffer.dtype), 9 if case.has(Trait.CONVOLUTION) else 99)
        plain = (np.arange(buffer.size) % largest + 1).astype(numpy_dtype(buffer.dtype))
        counting.append(Buffer.of(plain) if buffer.dtype == main != "bool" else buffer)
    yield "with the data 1, 2, 3, ...", replace(case, buffers=tuple(counting))


def _with_smaller_inputs(case: Case) -> Iterator[Change]:
    for view in case.inputs if case.first_call is None else ():
        for axis, extent in enumerate(view.shape):
            for smaller in lower_values(extent, 1):
                shape = (*view.shape[:axis], smaller, *view.shape[axis + 1 :])
                phrase = f"with {view.name} of shape {shape}" if smaller == extent - 1 else ""
                yield phrase, with_shape(case, view.name, shape)


def _with_lower_attributes(case: Case) -> Iterator[Change]:
    for number, step in enumerate(case.steps):
        if step.has(Trait.WINDOWED):
            yield from (("", _with_step(case, number, lower)) for lower in refit.lowered_attributes(step))


def _changes(case: Case, lone_step: bool) -> Iterator[Change]:
    if case.first_call is not None:
        yield "without the first call", pruned(replace(case, first_call=None))
    if case.upstream is not None:
        yield "without the backward pass", pruned(replace(case, upstream=None))
    for name in case.options:
        others = {key: value for key, value in case.options.items() if key != name}
        yield f"without the option {name}", replace(case, options=others)
    for changes in (_without_outputs, _without_steps, _with_result_as_input, _with_default_arguments):
        yield from changes(case)
    if case.inputs:
        yield from _with_plainer_inputs(case)
        yield from refit.with_fewer_channels(case) if lone_step else ()
        yield from _with_smaller_inputs(case)
        yield from (("", smaller) for smaller in with_smaller_buffers(case))
    yield from _with_lower_attributes(case)


def single_changes(case: Case, *, valid: bool = True) -> Iterator[Change]:
    """Simpler Cases, one change away; some are invalid. Each has a phrase to follow "passes", or ""."""
    lone_step = (
        valid and len(case.steps) == 1 and not case.steps[0].operation.in_place and not case.first_call
    )
    for phrase, changed in _changes(case, lone_step):
        yield phrase, refit.refitted(case, changed) if lone_step and changed.steps else changed
