"""Reports what TVM's ConvertLayout pass did: which layout each step ended in, and where it put transforms."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from stridewise.backends.tvm.backend import build_module
from stridewise.backends.tvm.lazy import tvm
from stridewise.backends.tvm.lowering import lower
from stridewise.case import Case

Axes = list[str]  # the parts of a layout, such as ["N", "C", "H", "W", "4c"]

_KEEP_THEIR_AXES = (
    *("add", "subtract", "multiply", "divide", "negative", "maximum", "minimum", "clip", "where", "isnan"),
    *("astype", "flip", "strided_slice", "slice_scatter", "nn.relu", "nn.pad"),
)


class StepLayout(NamedTuple):
    """The layout of a step's result before and after TVM's ConvertLayout pass, or None where unknown."""

    op: str
    result: str
    written: str | None
    converted: str | None


class Transform(NamedTuple):
    """A change of a tensor's layout that TVM's ConvertLayout pass inserted into the program."""

    tensor: str
    src: str | None
    dst: str | None
    before: str | None  # the result of the step that needs it; None if the program's outputs do


@dataclass(frozen=True)
class LayoutReport:
    placements: tuple[StepLayout, ...]
    transforms: tuple[Transform, ...]

    def __str__(self) -> str:
        def transforms(before: str | None) -> Iterator[str]:
            for transform in self.transforms:
                if transform.before == before:
                    yield f"  transform {transform.tensor}: {transform.src or '?'} -> {transform.dst or '?'}"

        lines: list[str] = []
        for op, result, written, converted in self.placements:
            outcome = " (kept)" if written == converted else f" (converted from {written or '?'})"
            lines += [*transforms(result), f"{result} = {op}: {converted + outcome if converted else '?'}"]
        return "\n".join([*lines, *transforms(None)])


def _calls(module: Any) -> dict[Any, Any]:
    """Map each variable that the function `main` binds to a call of an operator to that call, in order."""
    bindings = (binding for block in module["main"].body.blocks for binding in block.bindings)
    return {binding.var: binding.value for binding in bindings if isinstance(binding.value, tvm.relax.Call)}


def _moved_axes(call: Any) -> list[tuple[list[int], str]]:
    """Return a pair for each result axis of a Relax permute or layout transform, or [] for another call.

    A pair holds the operand's axes that the axis comes from, and its size as text if it was split off,
    such as "4" for the 4c of NCHW4c, or else "".
    """
    if call.op.name == "relax.permute_dims":
        return [([int(axis)], "") for axis in call.attrs.axes]
    if call.op.name != "relax.layout_transform":
        return []
    index_map, moved = call.attrs.index_map, []
    for index in index_map.final_indices:
        used = tvm.tirx.analysis.undefined_vars(index)
        sources = [axis for axis, old in enumerate(index_map.initial_indices) if any(map(old.same_as, used))]
        moved.append((sources, str(int(index.b)) if isinstance(index, tvm.tirx.FloorMod) else ""))
    return moved


def _propagate(result: Any, call: Any, known: dict[Any, Axes]) -> None:
    """Add to `known` the layout of a Relax call's result if an operand's is known, or vice versa."""
    operand, moved = call.args[0], _moved_axes(call)
    if call.op.name.removeprefix("relax.") in _KEEP_THEIR_AXES:
        alike = [x for x in (result, *call.args) if getattr(x.ty, "ndim", None) == result.ty.ndim]
        if axes := next((known[x] for x in alike if x in known), None):
            known |= {x: axes for x in alike if x not in known}
    elif not moved or not all(sources for sources, _ in moved):
        return
    elif operand in known and result not in known:
        known[result] = []
        for (axis, *merged), block in moved:
            old = known[operand][axis]
            whole = old[-1].upper() if merged else old
            known[result].append(block + old[-1].lower() if block else whole)
    elif result in known and operand not in known:
        origins: dict[int, str] = {}
        for (sources, block), new in zip(moved, known[result], strict=True):
            origins = dict.fromkeys(sources, new[-1].upper() if block else new) | origins
        known[operand] = [origins[axis] for axis in sorted(origins)]


def _layouts(calls: dict[Any, Any]) -> dict[Any, str]:
    """Map each tensor to its layout. Convolutions and pools state theirs, and the others are inferred."""
    known: dict[Any, Axes] = {}
    for result, call in calls.items():
        if "pool" in call.op.name or "conv" in call.op.name:
            stated = ["layout"] if "pool" in call.op.name else ["data_layout", "kernel_layout"]
            for tensor, name in zip((result, *call.args), ("out_layout", *stated), strict=True):
                known.setdefault(tensor, re.findall(r"\d*\D", str(getattr(call.attrs, name))))
    named = 0
    while named < len(known):
        named = len(known)
        for result, call in calls.items():
            _propagate(result, call, known)
    return {tensor: "".join(axes) for tensor, axes in known.items()}


def layout_report(case: Case) -> LayoutReport:
    """Run ConvertLayout with the Case's `desired_layouts` option, and say what it did. Needs TVM."""
    lowered = lower(case, name_every_value=True)
    before = _calls(build_module(lowered._replace(desired_layouts={})))
    after = _calls(build_module(lowered))
    old, new = _layouts(before), _layouts(after)
    written = {variable.name: old.get(variable) for variable in before}
    ended = {variable.name: new.get(variable) for variable in after}
    placements = [
        StepLayout(step.op, name, written.get(lowered.values[name]), ended.get(lowered.values[name]))
        for step in case.steps
        for name in step.results
    ]
    # A step that changes nothing shares its operand's variable, which keeps its first name.
    names = {variable: name for name, variable in reversed(list(lowered.values.items()))}
    results = {lowered.values[name]: name for _, name, _, _ in reversed(placements)}
    # Each variable belongs to the step whose result is the next one in the program.
    owners, owner = {}, None
    for variable in reversed(written):
        owners[variable] = owner = results.get(variable, owner)
    transforms = []
    for position, (result, call) in enumerate(after.items()):
        # The pass keeps the names of the variables that it rewrites, so any other name is its own work.
        if result.name in written:
            continue
        label = getattr(call.args[0], "name", "a constant")
        names[result.name] = names.get(label) or f"an operand of {owners.get(label) or 'the step'}"
        users = (owners[later.name] for later in list(after)[position:] if later.name in written)
        src, dst = new.get(call.args[0]), new.get(result)
        transforms.append(Transform(names[result.name], src, dst, next(users, None)))
    return LayoutReport(tuple(placements), tuple(transforms))
