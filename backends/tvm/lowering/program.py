"""Writes a whole Case as the source of a Python function `build_module()`, which returns a Relax module."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from stridewise.backends.tvm.lowering import graph
from stridewise.backends.tvm.lowering.graph import Expr, Inexpressible, Ints, Source
from stridewise.backends.tvm.lowering.lenses import Lens
from stridewise.backends.tvm.lowering.ops import windows
from stridewise.backends.tvm.lowering.table import lowering_of
from stridewise.backends.tvm.lowering.tensors import Mutable, fresh
from stridewise.case import Case, Input, Ref, Step
from stridewise.case.compound_steps import plain_steps
from stridewise.case.layouts import parse_layout, plain_layout
from stridewise.case.operations import CONVOLUTIONS, Kind
from stridewise.case.strides import is_contiguous


class MainSignature(NamedTuple):
    """Lists what the function `main` of a Case's Relax module takes and returns."""

    tensors: Sequence[tuple[Ints, str]]  # the shape and dtype of each buffer, then of each empty input
    sizes: Sequence[Ints] = ()  # the shapes that it takes after the tensors
    written: Sequence[int] = ()  # the numbers of the buffers that it returns after the Case's outputs


class Lowered(NamedTuple):
    """A Case as a Relax module: the source of `build_module()`, and what is needed to compile and call it."""

    source: str
    signature: MainSignature
    desired_layouts: Mapping[str, list[str]]  # for ConvertLayout
    symbolic: bool
    values: Mapping[str, str]  # with `name_every_value`, the variable of each input and result


def enters_directly(view: Input) -> bool:
    """Is the input contiguous, and does it fill its buffer? TVM can then take it in its own shape."""
    return view.owns_storage and is_contiguous(view.shape, view.strides)


def _is_symbolic(case: Case) -> bool:
    """Should the Case be compiled for sizes that are known only at run time?

    It must have the option "symbolic", and be one conv_transpose, unfold or fold on separate, dense inputs.
    """
    return (
        bool(case.options.get("symbolic"))
        and [step.op for step in case.steps] in (["conv_transpose"], ["unfold"], ["fold"])
        and case.outputs == case.steps[0].results
        and all(map(enters_directly, case.inputs))
        and len({view.buffer for view in case.inputs}) == len(case.inputs)
        and len(set(case.steps[0].operands)) == len(case.steps[0].operands)
    )


def _symbolic_extents(step: Step, shape: Ints) -> list[str]:
    """Write the shape of the step's first operand with names for sizes, such as ["N", "3", "H", "W"]."""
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


class _MainFunction:
    """Holds the parameters and tensors of a Relax `main` function while a Case is translated into it."""

    def __init__(self, case: Case) -> None:
        self.case, self.symbolic = case, _is_symbolic(case)
        self.parameters: dict[str, str] = {}  # name: type
        self.variables: list[str] = []  # the symbolic sizes in those types
        self.tensor_parameters: list[Expr] = []
        self.size_parameters: list[Ints] = []
        self.bases = [self._base(number) for number in range(len(case.buffers))]
        self.tensors = {view.name: self._input(view) for view in case.inputs}

    def _parameter(self, name: str, shape: Ints, dtype: str, *, symbolic: bool = False) -> Expr:
        extents = _symbolic_extents(self.case.steps[0], shape) if symbolic else list(map(str, shape))
        self.variables += filter(str.isalpha, extents)
        self.parameters[name] = f'relax.TensorType([{", ".join(extents)}], "{dtype}")'
        self.tensor_parameters.append(Expr(name, shape, dtype))
        return self.tensor_parameters[-1]

    def _base(self, number: int) -> Mutable:
        case, buffer = self.case, self.case.buffers[number]
        owners = [view for view in case.inputs if view.buffer == number and enters_directly(view)]
        shape = owners[0].shape if owners else (buffer.size,)
        symbolic = self.symbolic and case.input(case.steps[0].operands[0]).buffer == number
        return fresh(self._parameter(f"buffer{number}", shape, buffer.dtype, symbolic=symbolic))

    def _input(self, view: Input) -> Mutable:
        base = self.bases[view.buffer]
        geometry = (view.offset, view.shape, view.strides, view.dtype)
        if enters_directly(view) and view.shape == base.shape:
            return Mutable(base.storage, (), *geometry)
        if 0 in view.shape:
            # As a parameter, so that the program's own operator is the first to meet the empty tensor.
            value = self._parameter(f"empty{len(self.parameters) - len(self.bases)}", view.shape, view.dtype)
            return Mutable(base.storage, (Lens("empty", value),), *geometry)
        return base.storage.view(*geometry)

    def _resolve(self, argument: Any) -> Any:
        if isinstance(argument, tuple):
            return tuple(map(self._resolve, argument))
        return self.tensors[argument.name] if isinstance(argument, Ref) else argument

    def apply(self, step: Step) -> None:
        operands = {name: self._resolve(step[name]) for name in step.operation.signature}
        if self.symbolic and step.op == "fold":
            names = plain_layout("", len(step["output_size"]))
            operands["output_size"] = Source(f"[{', '.join(names)}]")
            self.variables += names
            self.parameters["output_size"] = f"relax.ShapeType({operands['output_size']})"
            self.size_parameters.append(step["output_size"])
        lowering = lowering_of(step.operation)
        results = lowering(step, operands) if step.operation.kind is Kind.FUNCTION else lowering(**operands)
        if step.results:
            listed = results if isinstance(results, list) else [results]
            self.tensors.update(zip(step.results, listed, strict=True))

    def source(self, results: list[Expr]) -> str:
        bindings = graph.CURRENT.get().variables.items()
        lines = [
            *(f'{name} = tvm.tirx.Var("{name}", "int64")' for name in self.variables),
            *(f'{name} = relax.Var("{name}", {kind})' for name, kind in self.parameters.items()),
            "builder = relax.BlockBuilder()",
            f'with builder.function("main", [{", ".join(self.parameters)}]):',
            "    with builder.dataflow():",
            *(f'        {name} = builder.emit({call}, "{name}")' for call, name in bindings),
            f"        results = builder.emit_output(relax.Tuple([{', '.join(x.text for x in results)}]))",
            "    builder.emit_func_output(results)",
            "return builder.get()",
        ]
        return "\n    ".join(["def build_module():", *lines]) + "\n"


def lower(case: Case, *, name_every_value: bool = False) -> Lowered:
    """Write the Case as a Relax module that returns the outputs, then each buffer that was written.

    A view's code is written only once a step reads it. With `name_every_value`, every view gets a variable.
    """
    # The isnan and where that keep NaN would stop ConvertLayout, whose work `name_every_value` is to show.
    graph.CURRENT.set(graph.RelaxGraph(keeps_nan=not name_every_value))
    main, values = _MainFunction(case), {}
    if name_every_value:
        values = {name: tensor.read().text for name, tensor in main.tensors.items()}
    for step in case.steps:
        for plain_step in plain_steps(step, temporary="the result for out="):
            main.apply(plain_step)
        if name_every_value:
            values |= {name: main.tensors[name].read().text for name in step.results}
    results = [main.tensors[name].read() for name in case.outputs]
    final = [base.storage.value for base in main.bases]
    written = [number for number, value in enumerate(final) if value != main.tensor_parameters[number]]
    source = main.source(results + [final[number] for number in written])
    tensors = [(parameter.shape, parameter.dtype) for parameter in main.tensor_parameters]
    signature = MainSignature(tensors, main.size_parameters, written)
    return Lowered(source, signature, desired_layouts(case), main.symbolic, values)


def why_inexpressible(case: Case) -> str | None:
    """Say why the Case cannot be written as a Relax graph with static shapes, or return None if it can."""
    try:
        lower(case)
    except Exception as error:  # any other error comes up again in the build, which reports it
        return str(error) if isinstance(error, Inexpressible) else None
    return None
