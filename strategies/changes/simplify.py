"""Small changes that each make a Case simpler. They serve to shrink a failure and to find what it needs."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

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
from stridewise.strategies.changes import resizing
from stridewise.strategies.changes.resizing import Change, lower_values
from stridewise.strategies.ops.tables import AMOUNTS
from stridewise.strategies.storage import is_plain, is_shared, values_of, with_values


def _with_step(case: Case, number: int, *replacement: Step) -> Case:
    return pruned(replace(case, steps=(*case.steps[:number], *replacement, *case.steps[number + 1 :])))


def _bypassing(case: Case, number: int, stand_in: str) -> Case:
    """Remove one step, and use the tensor `stand_in` wherever its results were used."""
    steps, outputs = case.steps[:number] + case.steps[number + 1 :], case.outputs
    for old in case.steps[number].results:
        steps = tuple(step.with_operands({old: stand_in}) for step in steps)
        outputs = tuple(dict.fromkeys(stand_in if name == old else name for name in outputs))
    return pruned(replace(case, steps=steps, outputs=outputs))


def _without_steps(case: Case) -> Iterator[Change]:
    """Yield (description, Case) pairs that each skip one step, or end the program after an earlier step."""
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


def _with_one_tensor_less(step: Step) -> Iterator[Step]:
    """Yield versions of a step that takes a list of tensors, each of which lacks one of the tensors."""
    head = "first" if step.has(Trait.OUT) else "input"
    lists = {"others": (step[head], *step["others"])}
    if step.has(Trait.FOR_EACH):  # its other lists have an entry for each tensor too
        lists = {name: value for name, value in step.arguments.items() if isinstance(value, tuple)} | lists
    for dropped in range(len(lists["others"])):
        shorter = {name: items[:dropped] + items[dropped + 1 :] for name, items in lists.items()}
        first, *others = shorter["others"]
        yield step.with_arguments(**{**shorter, head: first, "others": tuple(others)})


def _with_simpler_steps(case: Case) -> Iterator[Change]:
    taken = {view.name for view in case.inputs} | {name for step in case.steps for name in step.results}
    unused = next(f"v{number}" for number in itertools.count() if f"v{number}" not in taken)
    for number, step in enumerate(case.steps):
        if step.arguments.get("others"):
            for simpler in _with_one_tensor_less(step):
                yield "", _with_step(case, number, simpler)
        if step.operation.built_on:
            phrase = "with copy_ in place of out=" if step.has(Trait.OUT) else "with a write for each tensor"
            yield phrase, _with_step(case, number, *plain_steps(step, unused))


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
        changed = case.with_each_input(lambda v: replace(v, dtype="float32") if v.dtype == main else v)
        yield "in float32", replace(changed, buffers=buffers)
    counting = []
    for buffer in case.buffers:
        largest = min(largest_exact_integer(buffer.dtype), 9 if case.has(Trait.CONVOLUTION) else 99)
        plain = (np.arange(buffer.size) % largest + 1).astype(numpy_dtype(buffer.dtype))
        counting.append(Buffer.of(plain) if buffer.dtype == main != "bool" else buffer)
    yield "with the data 1, 2, 3, ...", replace(case, buffers=tuple(counting))


def _with_one_number_lower(value: Any, lowest: int) -> Iterator[Any]:
    """Yield copies of a number, or of nested tuples of numbers, in which one number is nearer to zero."""
    if isinstance(value, int):
        for lower in lower_values(abs(value), lowest):
            yield lower if value > 0 else -lower
    elif isinstance(value, tuple):
        for position, item in enumerate(value):
            for lower in _with_one_number_lower(item, lowest):
                yield (*value[:position], lower, *value[position + 1 :])


def _with_lower_amounts(case: Case) -> Iterator[Change]:
    """Yield copies of the Case with both sides padded equally, or with a number such as a stride lowered."""
    for number, step in enumerate(case.steps):
        if step.has(Trait.WINDOWED) and any(isinstance(one, tuple) for one in step.per_axis("padding")):
            even = step.with_arguments(padding=tuple(map(min, step.padding_pairs())))
            yield "", _with_step(case, number, even)
        for name, lowest in AMOUNTS.items():
            for lower in _with_one_number_lower(step.arguments.get(name), lowest):
                yield "", _with_step(case, number, step.with_arguments(**{name: lower}))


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
    if len(case.outputs) > 1:
        for name in case.outputs:
            outputs = tuple(output for output in case.outputs if output != name)
            yield f"without returning {name}", pruned(replace(case, outputs=outputs))
    for changes in (_without_steps, _with_result_as_input, _with_default_arguments, _with_simpler_steps):
        yield from changes(case)
    if case.inputs:
        yield from _with_plainer_inputs(case)
    if lone_step and case.has(Trait.CONVOLUTION):
        yield from resizing.with_fewer_channels(case)
    if case.first_call is None:
        yield from resizing.with_smaller_inputs(case)
    yield from _with_lower_amounts(case)


def single_changes(case: Case, *, valid: bool = True) -> Iterator[Change]:
    """Yield a (description, Case) pair for each single change that simplifies `case`.

    The description may be empty, and the new Case may be invalid. Pass `valid=True` if `case` itself is
    valid: a fold's input and an upstream gradient are then resized to fit each change.
    """
    lone_step = (
        valid and len(case.steps) == 1 and not case.steps[0].operation.in_place and not case.first_call
    )
    for phrase, changed in _changes(case, lone_step):
        if lone_step and changed.steps:
            changed = resizing.refitted(case, changed)
        elif valid and changed.differentiates_program:
            changed = resizing.with_matching_upstream(changed)
        yield phrase, changed
