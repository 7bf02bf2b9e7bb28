"""Rewrites Cases so that they no longer rely on strides and offsets that PyTorch's compilers do not promise.

The rewritten program lays out its storages explicitly. If eager stores `v = x[i]` by columns, it becomes:

    t = x[i]
    whole = t.permute(1, 0).clone(memory_format=torch.contiguous_format)
    v = whole.permute(1, 0)

The *whole* of a storage is a row-major tensor that holds all of its elements. Each other tensor on that
storage is then a view of the whole, and each as_strided is applied to the whole itself.
"""

import itertools
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from stridewise.backends.predicates import broken_rules, events_of, history
from stridewise.backends.torch.defects.conditions import RESTRIDING
from stridewise.case import Case, Input, Ref, Step, numpy_dtype
from stridewise.case.operations import Kind, Trait
from stridewise.case.strides import format_strides, is_contiguous, is_dense
from stridewise.case.view_steps import view_steps
from stridewise.oracle.interpreter import Event, Machine
from stridewise.oracle.strided.storage import Storage, Strided


def _covers_its_storage(tensor: Strided) -> bool:
    return is_dense(*tensor.geometry) and tensor.count * tensor.itemsize == tensor.storage.data.size


def _restrided(event: Event) -> Strided:
    """Return the view that an as_strided, as_strided_ or resize_ step produces."""
    step, x = event.step, event.input
    if step.op == "resize_":
        return x.restrided(step["shape"], format_strides(step["shape"]))
    offset = x.offset if step["storage_offset"] is None else step["storage_offset"]
    return x.restrided(step["shape"], step["strides"], offset - x.offset)


def _is_computed(event: Event) -> bool:
    """Does the step give a tensor on a new storage?"""
    operands = [operand.storage for operand in event.operands.values()]
    return len(event.results) == 1 and event.results[0].storage not in operands


class _Rewriting:
    """Rewrites a Case so that the tensors on each storage in `chosen` are views of one row-major tensor."""

    def __init__(self, case: Case, chosen: Collection[Storage]) -> None:
        self._case = case
        self._chosen = chosen
        self._inputs = list(case.inputs)
        self._steps: list[Step] = []
        self._taken = {view.name for view in case.inputs} | {name for s in case.steps for name in s.results}
        self._renamed: dict[str, str] = {}
        self._wholes: dict[Storage, tuple[str, str]] = {}  # the name and dtype of each
        self._has_fixed_sizes = False  # if so, the program cannot serve an earlier call with other sizes

    def _new_name(self) -> str:
        names = (f"t{number}" for number in itertools.count())
        name = next(name for name in names if name not in self._taken)
        self._taken.add(name)
        return name

    def _add(self, op: str, input: str, **arguments: Any) -> str:
        name = self._new_name()
        self._steps.append(Step(op, {"input": Ref(input), **arguments}, (name,)))
        return name

    def _flat(self, storage: Storage, dtype: str) -> str:
        name, own_dtype = self._wholes[storage]
        flat = self._add("view", name, shape=(-1,))
        return flat if dtype == own_dtype else self._add("view_dtype", flat, dtype=dtype)

    def _cut(self, storage: Storage, place: Strided | Input) -> str:
        """Add steps that view `storage` with `place`'s shape, strides and offset. Return the view's name."""
        self._has_fixed_sizes = True
        view = Input("view", 0, place.offset, *place.geometry, place.dtype)
        name = self._flat(storage, place.dtype)
        for step in view_steps(view, storage.data.size // numpy_dtype(place.dtype).itemsize, name):
            name = self._add(step.op, **{**step.arguments, "input": name})
        return name

    def _pass_whole(self, storage: Storage, number: int) -> None:
        """Replace the inputs that lie on buffer `number` by views of one input that covers all of it."""
        buffer = self._case.buffers[number]
        views = [view for view in self._case.inputs if view.buffer == number]
        # A flat input would get a flat gradient, so with gradients an input in any order of axes must do.
        is_plain = is_contiguous(*views[0].geometry) or self._case.upstream
        if len(views) == 1 and views[0].covers(buffer) and is_plain:
            self._wholes[storage] = (views[0].name, views[0].dtype)
            return
        whole = Input(self._new_name(), number, 0, (buffer.size,), (1,), buffer.dtype, owns_storage=True)
        self._inputs = [*(view for view in self._inputs if view not in views), whole]
        self._wholes[storage] = (whole.name, whole.dtype)
        self._renamed.update({view.name: self._cut(storage, view) for view in views})

    def _lay_out(self, event: Event) -> None:
        """Add steps that copy a step's result to a new storage, at the offset and strides it has in eager."""
        (name,), (x,) = event.step.results, event.results
        if _covers_its_storage(x):
            axes = tuple(range(x.rank))
            order = axes if is_contiguous(*x.geometry) else tuple(sorted(axes, key=lambda a: -x.strides[a]))
            ordered = name if order == axes else self._add("permute", name, dims=order)
            whole = self._add("clone", ordered, memory_format="contiguous_format")
            self._wholes[x.storage] = (whole, x.dtype)
            back = tuple(map(order.index, axes))
            self._renamed[name] = whole if order == axes else self._add("permute", whole, dims=back)
            return
        if event.input.storage in self._wholes:
            whole = self._add("clone", self._flat(event.input.storage, x.dtype))
        else:
            whole = self._add("new_full", name, shape=(x.storage.data.size // x.itemsize,), fill_value=0)
        self._wholes[x.storage] = (whole, x.dtype)
        self._renamed[name] = self._cut(x.storage, x)
        self._steps.append(Step("copy_", {"input": Ref(self._renamed[name]), "src": Ref(name)}))

    def _restride_whole(self, event: Event) -> str:
        self._has_fixed_sizes = True
        x = _restrided(event)
        whole, dtype = self._wholes[event.input.storage]
        source = whole if x.dtype == dtype else self._flat(x.storage, x.dtype)
        offset = x.offset or event.step.arguments.get("storage_offset")  # keeps an omitted offset omitted
        return self._add("as_strided", source, shape=x.shape, strides=x.strides, storage_offset=offset)

    def case(self) -> Case:
        case, events = self._case, history(self._case)
        for view in case.inputs:
            for storage in {e.operands[view.name].storage for e in events if view.name in e.operands}:
                if storage in self._chosen and storage not in self._wholes:
                    self._pass_whole(storage, view.buffer)
        machine = Machine(case.buffers, case.inputs)  # it tells which names stand for one tensor object
        for event in events:
            step = event.step
            machine.execute(step)
            if step.op in RESTRIDING and event.input.storage in self._wholes:
                changed = machine.values[step.results[0] if step.results else step["input"].name]
                names = [name for name, tensor in machine.values.items() if tensor is changed]
                self._renamed.update(dict.fromkeys(names, self._restride_whole(event)))
                continue
            self._steps.append(step.with_operands(self._renamed))
            if _is_computed(event) and event.results[0].storage in self._chosen:
                self._lay_out(event)
        return replace(
            case,
            inputs=tuple(self._inputs),
            steps=tuple(self._steps),
            outputs=tuple(self._renamed.get(name, name) for name in case.outputs),
            first_call=None if self._has_fixed_sizes else case.first_call,
        )


def _with_wholes(case: Case, chosen: Collection[Storage]) -> Case | None:
    return _Rewriting(case, chosen).case() if chosen and not broken_rules(case) else None


def _may_be_laid_out_otherwise(event: Event) -> bool:
    """May a compiler give this step's result other strides than eager PyTorch does?"""
    step = event.step
    if step.operation.kind is Kind.VIEW or step.op == "clone" or step.has(Trait.CREATES):
        return False
    is_element_wise = step.has(Trait.ARITHMETIC, Trait.COMPARISON)
    return not (is_element_wise and is_contiguous(*event.results[0].geometry))


def lay_out_computed_tensors(case: Case) -> Case | None:
    """Rewrite the Case to copy each computed tensor into eager's strides if a later step depends on them."""
    events = history(case)
    # Whether contiguous() or reshape() copies shows only in a write, or in what two outputs share.
    copies_show = len(case.outputs) > 1 or any(e.step.operation.kind is Kind.WRITE for e in events)
    exposed, restrided_in_part = set(), set()
    for event in events:
        step = event.step
        if step.op == "view" or step.has(Trait.SEES_STORAGE) or (step.has(Trait.MAY_COPY) and copies_show):
            exposed.add(event.input.storage)
        if step.op in RESTRIDING and not _covers_its_storage(event.input):
            restrided_in_part.add(event.input.storage)
    chosen = set()
    for event in reversed(list(filter(_is_computed, events))):
        storage = event.results[0].storage
        if storage in restrided_in_part or (storage in exposed and _may_be_laid_out_otherwise(event)):
            chosen.add(storage)
        elif storage in exposed:  # it takes its order of axes from its operands
            exposed.update(operand.storage for operand in event.operands.values())
    return _with_wholes(case, chosen)


def _restriding_wholes(case: Case, chosen: set[Storage]) -> Case | None:
    for event in reversed(events_of(case, "slice_scatter", "select_scatter", "diagonal_scatter")):
        if event.results[0].storage in chosen:
            chosen.add(event.input.storage)  # a scatter copies its input's whole storage
    return _with_wholes(case, chosen)


def restride_the_whole_storage(case: Case) -> Case | None:
    """Rewrite the Case so that an as_strided which reads beyond its operand is applied to all the storage."""
    restridings = events_of(case, *RESTRIDING)
    outside = [e for e in restridings if not np.isin(_restrided(e).addresses(), e.input.addresses()).all()]
    return _restriding_wholes(case, {event.input.storage for event in outside})


def restride_a_row_major_tensor(case: Case) -> Case | None:
    """Rewrite each as_strided of the Case to work on a row-major tensor that holds the whole storage.

    This is for tools that take an exported program, such as ONNX and TVM, whose tensors have no storage.
    """
    operands = [event.input for event in events_of(case, *RESTRIDING)]
    odd = [x for x in operands if not (_covers_its_storage(x) and is_contiguous(*x.geometry))]
    return _restriding_wholes(case, {x.storage for x in odd})
