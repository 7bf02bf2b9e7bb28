"""The detour around A5: as_strided is taken from a tensor whose elements lie as the storage's do."""

from dataclasses import replace
from typing import Any

from stridewise.backends.predicates import broken_rules
from stridewise.case import Case, Input, Ref, Step
from stridewise.case.operations import Kind
from stridewise.case.strides import is_contiguous, is_dense, reach
from stridewise.oracle.interpreter import Machine
from stridewise.oracle.strided.storage import Strided

RESTRIDING = ("as_strided", "as_strided_", "resize_")


def _spans(tensor: Strided, view: Strided) -> bool:
    """Does the tensor fill, without gaps, the stretch of storage in which the view lies?"""
    alike = tensor.storage is view.storage and tensor.dtype == view.dtype and is_dense(*tensor.geometry)
    return alike and 0 <= view.offset - tensor.offset <= tensor.count - reach(*view.geometry)


def _with_restrided_views(case: Case) -> Case:
    """The Case with an as_strided for each as_strided_ and resize_, which later steps use instead."""
    machine, steps = Machine(case.buffers, case.inputs), []
    current: dict[str, str] = {}

    for number, step in enumerate(case.steps):
        machine.execute(step)
        name = step["input"].name
        steps.append(step.with_operands(current))
        if step.op in RESTRIDING and step.operation.in_place:
            view, current[name] = machine.values[name], f"{name}_restrided{number}"
            place = {"shape": view.shape, "strides": view.strides, "storage_offset": view.offset}
            steps[-1] = Step("as_strided", {"input": steps[-1]["input"], **place}, (current[name],))
    return replace(case, steps=tuple(steps), outputs=tuple(current.get(name, name) for name in case.outputs))


def _with_whole_buffers(case: Case) -> Case:
    """The Case with a further input on all of each buffer whose inputs leave gaps."""
    owned = {view.buffer for view in case.inputs if view.owns_storage}
    wholes = [
        Input(f"whole_buffer{number}", number, 0, (buffer.size,), (1,), buffer.dtype)
        for number, buffer in enumerate(case.buffers)
        if number not in owned and not case.upstream  # a further input would have a further gradient
    ]
    return replace(case, inputs=(*case.inputs, *wholes))


def restride_a_flat_view(given: Case) -> Case | None:
    """Take as_strided from a flat view whose elements are the storage's, from the wanted offset on."""
    if broken_rules(given):
        return None
    case = _with_whole_buffers(_with_restrided_views(given))
    machine = Machine(case.buffers, case.inputs)
    views = {name for step in case.steps if step.operation.kind is Kind.VIEW for name in step.results}
    steps: list[Step] = []
    for step in case.steps:
        earlier, name = dict(machine.values), step["input"].name
        source, results = earlier[name], machine.execute(step)
        is_whole = source.count * source.itemsize == source.storage.data.size
        is_its_storage = is_whole and is_contiguous(*source.geometry) and name not in views
        needs_one = step.op == "as_strided" and not is_its_storage
        spanning = [other for other in (name, *earlier) if needs_one and _spans(earlier[other], results[0])]
        if not spanning:
            steps.append(step)
            continue
        name, source = spanning[0], earlier[spanning[0]]
        flattening: list[tuple[str, dict[str, Any]]] = [
            ("permute", {"dims": tuple(sorted(range(source.rank), key=lambda axis: -source.strides[axis]))}),
            ("view", {"shape": (-1,)}),
            ("getitem", {"index": (slice(results[0].offset - source.offset, None),)}),
            ("view", {"shape": (-1,)}),  # a slice would hand as_strided on to its parent
        ]
        for number, (op, arguments) in enumerate(flattening):
            steps.append(Step(op, {"input": Ref(name), **arguments}, (f"{step.results[0]}_flat{number}",)))
            name = steps[-1].results[0]
        steps.append(step.with_arguments(input=Ref(name), storage_offset=None))
    used = {*(view.name for view in given.inputs), *(name for step in steps for name in step.operands)}
    inputs = tuple(view for view in case.inputs if view.name in used)
    return None if tuple(steps) == given.steps else replace(case, inputs=inputs, steps=tuple(steps))
