"""Small changes that each make a Case simpler. They serve to shrink a failure and to find what it needs."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stridewise.case import Buffer, Case, Input, Ref, Step, numpy_dtype
from stridewise.case.arguments import Role
from stridewise.case.compound_steps import plain_steps
from stridewise.case.dtypes import largest_exact_integer
from stridewise.case.operations import Kind, Trait
from stridewise.case.printing import OraclePrinter, is_default, literal
from stridewise.case.pruning import pruned
from stridewise.case.strides import format_strides
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import events
from stridewise.strategies.changes import arguments, refit
from stridewise.strategies.draw.sizes import lower_values
from stridewise.strategies.ops.tables import drops_channels, simplifies
from stridewise.strategies.ops.windows import with_lower_attributes
from stridewise.strategies.storage import (
    is_plain,
    is_shared,
    values_of,
    with_shape,
    with_smaller_buffers,
    with_values,
)

# A phrase that completes "passes ..." in a report, or "", and the changed Case.
Change = tuple[str, Case]


def _with_step(case: Case, number: int, *replacement: Step) -> Case:
    return pruned(replace(case, steps=(*case.steps[:number], *replacement, *case.steps[number + 1 :])))


def _without_outputs(case: Case) -> Iterator[Change]:
    if len(case.outputs) > 1:
        for name in case.outputs:
            others = tuple(output for output in case.outputs if output != name)
            yield f"without returning {name}", pruned(replace(case, outputs=others))


def _bypassing(case: Case, number: int, stand_in: str) -> Case:
    """Remove one step, and use the tensor `stand_in` wherever its results were used."""
    steps, outputs = case.steps[:number] + case.steps[number + 1 :], case.outputs
    for old in case.steps[number].results:
        steps = tuple(step.with_operands({old: stand_in}) for step in steps)
        outputs = tuple(dict.fromkeys(stand_in if name == old else name for name in outputs))
    return pruned(replace(case, steps=steps, outputs=outputs))


def _without_steps(case: Case) -> Iterator[Change]:
    """Yield the Case with one step replaced by an operand of that step, or with all later steps dropped."""
    if len(case.steps) < 2:
        return
    for number, step in reversed(list(enumerate(case.steps))):
        yield f"without `{OraclePrinter().statement(step)}`", _bypassing(case, number, step["input"].name)
        if step.results and isinstance(step.arguments.get("other"), Ref):
            yield "", _bypassing(case, number, step["other"].name)
        if not step.operation.in_place and step.results != case.outputs:
            yield "", pruned(replace(case, steps=case.steps[: number + 1], outputs=step.results))


def _with_result_as_input(case: Case) -> Iterator[Change]:
    """Remove one step, and pass the values of its result as a new input instead."""
    if case.first_call:
        return
    writes = any(step.operation.in_place for step in case.steps)
    try:
        for number, event in enumerate(events(case)):
            if writes and event.step.operation.kind is Kind.VIEW:
                continue  # an input of its own would not share the writes
            if len(event.results) == 1 and number + 1 < len(case.steps):
                name = event.step.results[0]
                placeholder = Input(name, 0, 0, (0,), (1,), case.buffers[0].dtype)
                steps = case.steps[:number] + case.steps[number + 1 :]
                cut = replace(case, inputs=(*case.inputs, placeholder), steps=steps)
                yield f"with {name} as an input", with_values(cut, {name: event.results[0].array.copy()})
    except (InvalidArgument, UndefinedBehavior):
        return


def _with_simpler_steps(case: Case) -> Iterator[Change]:
    for number, step in enumerate(case.steps):
        own = simplifies[step.op](step) if step.op in simplifies else ()
        for simpler in (*arguments.with_one_tensor_less(step), *own):
            yield "", _with_step(case, number, simpler)
        if step.operation.built_on:
            phrase = "with copy_ in place of out=" if step.has(Trait.OUT) else "with a write for each tensor"
            yield phrase, _with_step(case, number, *plain_steps(step, _unused_name(case)))


def _unused_name(case: Case) -> str:
    taken = {view.name for view in case.inputs} | {name for step in case.steps for name in step.results}
    return next(name for number in itertools.count() if (name := f"v{number}") not in taken)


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
        if not is_plain(case, view):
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


def _with_smaller_extents(case: Case) -> Iterator[Change]:
    """Yield the Case with one extent lowered wherever it occurs, so that operands still fit each other."""
    if case.first_call is not None or len(case.steps) < 2:
        return
    for old in sorted({extent for view in case.inputs for extent in view.shape}, reverse=True):
        for new in lower_values(old, 1):
            steps = tuple(arguments.with_extent_replaced(step, old, new) for step in case.steps)
            smaller = replace(case, steps=steps)
            for view in case.inputs:
                smaller = with_shape(smaller, view.name, tuple(new if n == old else n for n in view.shape))
            yield "", smaller


def _with_lower_attributes(case: Case) -> Iterator[Change]:
    for number, step in enumerate(case.steps):
        if step.has(Trait.WINDOWED):
            yield from (("", _with_step(case, number, lower)) for lower in with_lower_attributes(step))


def _changes(case: Case, lone_step: bool) -> Iterator[Change]:
    if case.first_call is not None:
        yield "without the first call", pruned(replace(case, first_call=None))
        for earlier, view in zip(case.first_call, case.inputs, strict=True):
            if earlier != view:
                first_call = tuple(view if other is earlier else other for other in case.first_call)
                yield f"with the same {view.name} in both calls", pruned(replace(case, first_call=first_call))
    if case.upstream is not None:
        yield "without the backward pass", pruned(replace(case, upstream=None))
    for name in case.options:
        others = {key: value for key, value in case.options.items() if key != name}
        yield f"without the option {name}", replace(case, options=others)
    for changes in (_without_outputs, _without_steps, _with_result_as_input, _with_default_arguments):
        yield from changes(case)
    yield from _with_simpler_steps(case)
    if case.inputs:
        yield from _with_plainer_inputs(case)
        if lone_step and case.steps[0].op in drops_channels:
            yield from drops_channels[case.steps[0].op](case)
        yield from _with_smaller_extents(case)
        yield from _with_smaller_inputs(case)
        yield from (("", smaller) for smaller in with_smaller_buffers(case))
    yield from _with_lower_attributes(case)


def single_changes(case: Case, *, valid: bool = True) -> Iterator[Change]:
    """Yield each Case that one simplifying change gives, after a phrase that describes the change or "".

    Some results are invalid. Pass `valid=True` if `case` itself is valid: a fold's input and an upstream
    gradient are then resized to fit each change.
    """
    lone_step = (
        valid and len(case.steps) == 1 and not case.steps[0].operation.in_place and not case.first_call
    )
    for phrase, changed in _changes(case, lone_step):
        if lone_step and changed.steps:
            changed = refit.refitted(case, changed)
        elif valid and changed.differentiates_program:
            changed = refit.with_matching_upstream(changed)
        yield phrase, changed
