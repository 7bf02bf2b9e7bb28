"""Reports what TVM's ConvertLayout pass did: which layout each step ended in, and where it put transforms."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from stridewise.backends.tvm.backend import build_module, convert_layouts
from stridewise.backends.tvm.lazy import tvm
from stridewise.backends.tvm.lowering import lower
from stridewise.case import Case
from stridewise.case.layouts import Axis, parse_layout

Axes = tuple[Axis, ...]

_KEEP_THEIR_AXES = (
    *("add", "subtract", "multiply", "divide", "negative", "maximum", "minimum", "clip", "where", "isnan"),
    *("astype", "flip", "strided_slice", "slice_scatter", "nn.relu", "nn.pad"),
)


class Placement(NamedTuple):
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
    placements: tuple[Placement, ...]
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


class _Binding(NamedTuple):
    variable: Any
    op: str
    operands: list[Any]
    attributes: Any


def _bindings(module: Any) -> Iterator[_Binding]:
    for block in module["main"].body.blocks:
        for binding in block.bindings:
            call = binding.value
            if isinstance(call, tvm.relax.Call):
                yield _Binding(binding.var, call.op.name.removeprefix("relax."), list(call.args), call.attrs)


def _moved_axes(binding: _Binding) -> list[list[tuple[int, int | None]]] | None:
    """Describe how a permute or a layout transform moves axes, or return None for another operator.

    For each axis of the result, it lists pairs: an axis of the operand that the result's axis comes from,
    and the block size if the result's axis is a new block, like the 4c of NCHW4c, or else None.
    """
    if binding.op == "permute_dims":
        return [[(int(axis), None)] for axis in binding.attributes.axes]
    if binding.op != "layout_transform":
        return None
    index_map, moved = binding.attributes.index_map, []
    for index in index_map.final_indices:
        used = tvm.tirx.analysis.undefined_vars(index)
        block = int(index.b) if isinstance(index, tvm.tirx.FloorMod) else None
        variables = enumerate(index_map.initial_indices)
        moved.append([(axis, block) for axis, variable in variables if any(map(variable.same_as, used))])
    return moved


def _propagate(binding: _Binding, known: dict[Any, Axes]) -> None:
    """Add to `known` the layout of a call's result if an operand's is known, or the other way round."""
    result, operand = binding.variable, binding.operands[0]
    if binding.op in _KEEP_THEIR_AXES:
        alike = [x for x in (result, *binding.operands) if getattr(x.ty, "ndim", None) == result.ty.ndim]
        if axes := next((known[x] for x in alike if x in known), None):
            known |= {x: axes for x in alike if x not in known}
    elif (moved := _moved_axes(binding)) and all(moved):
        if operand in known:
            named = []
            for (axis, block), *merged in moved:
                name, factor = known[operand][axis]
                named.append(Axis(name, block or (None if merged else factor)))
            known.setdefault(result, tuple(named))
        elif result in known:
            origins: dict[int, Axis] = {}
            for sources, (name, factor) in zip(moved, known[result], strict=True):
                for axis, block in sources:
                    origins.setdefault(axis, Axis(name, None if block else factor))
            known[operand] = tuple(origins[axis] for axis in sorted(origins))


def _layouts(bindings: list[_Binding]) -> dict[Any, str]:
    """Map each tensor to its layout. Convolutions and pools state theirs, and the others are inferred."""
    known: dict[Any, Axes] = {}
    for variable, op, operands, attributes in bindings:
        if "pool" in op or "conv" in op:
            layouts = (
                [attributes.layout] if "pool" in op else [attributes.data_layout, attributes.kernel_layout]
            )
            for tensor, layout in zip((variable, *operands), (attributes.out_layout, *layouts), strict=True):
                known.setdefault(tensor, parse_layout(str(layout)))
    named = 0
    while named < len(known):
        named = len(known)
        for binding in bindings:
            _propagate(binding, known)
    return {
        tensor: "".join(f"{factor}{name.lower()}" if factor else name for name, factor in axes)
        for tensor, axes in known.items()
    }


def layout_report(case: Case) -> LayoutReport:
    """Run ConvertLayout with the Case's `desired_layouts` option, and say what it did. Needs TVM."""
    lowered = lower(case, name_every_value=True)
    module = build_module(lowered)
    converted = convert_layouts(module, lowered.desired_layouts)
    before, after = list(_bindings(module)), list(_bindings(converted))
    old, new = _layouts(before), _layouts(after)
    written = {binding.variable.name: old.get(binding.variable) for binding in before}
    ended = {binding.variable.name: new.get(binding.variable) for binding in after}
    placements = [
        Placement(step.op, name, written.get(lowered.values[name]), ended.get(lowered.values[name]))
        for step in case.steps
        for name in step.results
    ]
    # A step that changes nothing shares its operand's variable, which keeps its first name.
    owners = _owners(list(written), {lowered.values[name]: name for _, name, _, _ in reversed(placements)})
    names = {variable: name for name, variable in reversed(list(lowered.values.items()))}
    transforms = []
    for position, binding in enumerate(after):
        # The pass keeps the names of the variables that it rewrites, so any other name is its own work.
        if binding.variable.name in written:
            continue
        operand, result = binding.operands[0], binding.variable
        label = getattr(operand, "name", "a constant")
        names[result.name] = names.get(label) or f"an operand of {owners.get(label, 'the step')}"
        users = (later.variable.name for later in after[position:] if later.variable.name in written)
        needed_by = owners.get(next(users, ""))
        transforms.append(Transform(names[result.name], new.get(operand), new.get(result), needed_by))
    return LayoutReport(tuple(placements), tuple(transforms))


def _owners(variables: list[str], results: dict[str, str]) -> dict[str, str]:
    """Map each Relax variable to the result of the step that emitted it: the next result in the program."""
    owners, owner = {}, None
    for variable in reversed(variables):
        owner = results.get(variable, owner)
        if owner is not None:
            owners[variable] = owner
    return owners
