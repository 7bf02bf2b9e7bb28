"""Writes a whole Case as the source of a Python function `build_module()`, which returns a Relax module."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stridewise.backends.tvm.lowering import lenses
from stridewise.backends.tvm.lowering.graph import Graph, Inexpressible, Ints, Value
from stridewise.backends.tvm.lowering.ops import windows
from stridewise.backends.tvm.lowering.table import lowering_of
from stridewise.backends.tvm.lowering.tensors import Tensor
from stridewise.case import Case, Input, Ref, Step
from stridewise.case.layouts import parse_layout, plain_layout
from stridewise.case.operations import CONVOLUTIONS, Kind, Trait
from stridewise.case.printing import literal
from stridewise.case.strides import is_contiguous


class Signature(NamedTuple):
    """What the `main` function of a module takes and returns."""

    tensors: Sequence[tuple[Ints, str]]  # the shape and dtype of each buffer, then of each empty input
    sizes: Sequence[Ints] = ()  # the shapes that it takes after the tensors
    written: Sequence[int] = ()  # the numbers of the buffers that it returns after the Case's outputs


@dataclass(frozen=True)
class Lowered:
    """A Case as a Relax module: the source of `build_module()`, and what is needed to compile and call it."""

    source: str
    signature: Signature
    desired_layouts: Mapping[str, list[str]]  # for ConvertLayout
    symbolic: bool
    values: Mapping[str, str]  # with `name_every_value`, the variable of each input and result


def _enters_directly(view: Input) -> bool:
    """Is the input contiguous and its whole buffer, so that Relax can take it in its own shape?"""
    return view.owns_storage and is_contiguous(view.shape, view.strides)


def _is_symbolic(case: Case) -> bool:
    """Is the Case a lone conv_transpose, unfold or fold on plain inputs that asks for symbolic sizes?"""
    return (
        bool(case.options.get("symbolic"))
        and [step.op for step in case.steps] in (["conv_transpose"], ["unfold"], ["fold"])
        and case.outputs == case.steps[0].results
        and all(map(_enters_directly, case.inputs))
        and len({view.buffer for view in case.inputs}) == len(case.inputs)
        and len(set(case.steps[0].operands)) == len(case.steps[0].operands)
    )


def _symbolic_extents(step: Step, shape: Ints) -> list[str]:
    """Write the shape of the step's first operand with a variable for each size, except for channels."""
    if step.op == "fold":
        names = ["N", "C", "L"]
    else:
        layout = plain_layout("NC", step.rank) if step.op == "unfold" else windows.data_layout(step)
        names = ["C" if axis.factor else axis.name for axis in parse_layout(layout)]
    if len(shape) < len(names):
        names.remove("N")
    names += ["C"] * len(shape)  # an invalid Case may have too many axes, which stay constant
    return [str(extent) if name == "C" else name for name, extent in zip(names, shape, strict=False)]


def desired_layouts(case: Case) -> dict[str, list[str]]:
    """Turn the Case's option "desired_layouts" into the dict that TVM's ConvertLayout pass takes."""
    option = case.options.get("desired_layouts", ())
    entries = [option] if option and isinstance(option[0], str) else option
    if unknown := [op for op, _, _ in entries if op not in CONVOLUTIONS]:
        raise ValueError(f"desired_layouts names {unknown[0]!r}; it takes {' and '.join(CONVOLUTIONS)}")
    return {
        f"relax.{windows.relax_name(op, sum(map(str.isupper, data)) - 2)}": [data, kernel]
        for op, data, kernel in entries
    }


class _Lowering:
    """Holds the Relax graph and the named tensors of one Case while its steps are translated one by one."""

    def __init__(self, case: Case) -> None:
        self.case, self.graph, self.symbolic = case, Graph(), _is_symbolic(case)
        self.parameters: dict[str, str] = {}  # name: type
        self.variables: list[str] = []
        self.empties: list[tuple[Ints, str]] = []
        self.sizes: list[Ints] = []
        self.bases = [self._base(number) for number in range(len(case.buffers))]
        self.tensors = {view.name: self._input(view) for view in case.inputs}

    def _parameter(self, name: str, shape: Ints, dtype: str, extents: list[str] | None = None) -> Value:
        spelled = extents or list(map(str, shape))
        self.variables += filter(str.isalpha, spelled)
        self.parameters[name] = f'relax.TensorType([{", ".join(spelled)}], "{dtype}")'
        return Value(name, shape, dtype)

    def _base(self, number: int) -> Tensor:
        case, buffer = self.case, self.case.buffers[number]
        owner = next((view for view in case.inputs if view.buffer == number and _enters_directly(view)), None)
        shape, extents = (buffer.size,) if owner is None else owner.shape, None
        if self.symbolic and owner and owner.name == case.steps[0].operands[0]:
            extents = _symbolic_extents(case.steps[0], shape)
        return Tensor.fresh(self.graph, self._parameter(f"buffer{number}", shape, buffer.dtype, extents))

    def _input(self, view: Input) -> Tensor:
        base = self.bases[view.buffer]
        geometry = (view.offset, view.shape, view.strides, view.dtype)
        if _enters_directly(view) and view.shape == base.shape:
            return Tensor(base.storage, (), *geometry)
        if 0 in view.shape:
            # As a parameter, so that the program's own operator is the first to meet the empty tensor.
            value = self._parameter(f"empty{len(self.empties)}", view.shape, view.dtype)
            self.empties.append((view.shape, view.dtype))
            return Tensor(base.storage, (lenses.Empty(value),), *geometry)
        return base.storage.view(*geometry)

    def _resolve(self, argument: Any) -> Any:
        if isinstance(argument, tuple):
            return tuple(map(self._resolve, argument))
        return self.tensors[argument.name] if isinstance(argument, Ref) else argument

    def _symbolic_size(self, extents: Ints) -> Value:
        names = list(plain_layout("", len(extents)))
        spelled = f"[{', '.join(names)}]"
        self.variables += names
        self.parameters["output_size"] = f"relax.ShapeType({spelled})"
        self.sizes.append(extents)
        return Value(spelled, (len(extents),), "int64")

    def apply(self, step: Step) -> None:
        operation = step.operation
        operands = {name: self._resolve(step[name]) for name in operation.signature}
        if self.symbolic and step.op == "fold":
            operands["output_size"] = self._symbolic_size(step["output_size"])
        if operation.kind is Kind.FUNCTION:
            results = lowering_of(operation)(step, operands)
        else:
            results = lowering_of(operation)(**operands)
        if step.results:
            listed = results if isinstance(results, list) else [results]
            self.tensors.update(zip(step.results, listed, strict=True))

    def source(self, results: list[Value]) -> str:
        lines = [
            *(f'{name} = tvm.tirx.Var("{name}", "int64")' for name in self.variables),
            *(f'{name} = relax.Var("{name}", {kind})' for name, kind in self.parameters.items()),
            "builder = relax.BlockBuilder()",
            f"with builder.function({literal('main')}, [{', '.join(self.parameters)}]):",
            "    with builder.dataflow():",
            *(f"        {line}" for line in self.graph.lines),
            f"        results = builder.emit_output(relax.Tuple([{', '.join(x.text for x in results)}]))",
            "    builder.emit_func_output(results)",
            "return builder.get()",
        ]
        return "\n    ".join(["def build_module():", *lines]) + "\n"


def lower(case: Case, *, name_every_value: bool = False) -> Lowered:
    """Write the Case as a Relax module that returns the outputs, then each buffer that was written.

    A view enters the graph when it is first read, or with `name_every_value` when it is made.
    """
    lowering = _Lowering(case)
    storages = [base.storage for base in lowering.bases]
    initial = [storage.value for storage in storages]
    values = {}
    lowering.graph.keeps_nan = not name_every_value  # its isnan and where would stop ConvertLayout
    if name_every_value:
        values = {name: tensor.read().text for name, tensor in lowering.tensors.items()}
    for step in case.steps:
        lowering.apply(step)
        if name_every_value:
            values |= {name: lowering.tensors[name].read().text for name in step.results}
    written = [number for number, storage in enumerate(storages) if storage.value != initial[number]]
    results = [lowering.tensors[name].read() for name in case.outputs]
    results += [storages[number].value for number in written]
    tensors = [*((value.shape, value.dtype) for value in initial), *lowering.empties]
    signature = Signature(tensors, lowering.sizes, written)
    return Lowered(lowering.source(results), signature, desired_layouts(case), lowering.symbolic, values)


def why_inexpressible(case: Case) -> str | None:
    """Say why the Case cannot be written as a Relax graph with static shapes, or return None if it can."""
    if not any(
        step.has(Trait.INDEXED, Trait.NEIGHBOUR) or step.op in ("repeat_interleave", "avg_pool")
        for step in case.steps
    ):
        return None
    try:
        lower(case)
    except Inexpressible as reason:
        return str(reason)
    except (ArithmeticError, LookupError, ValueError):
        return None  # an invalid Case, which the oracle judges
    return None
