"""The parts of a short script that the torch backends share: the inputs, the call and the results."""

import textwrap
from collections.abc import Sequence

from stridewise.backends.embedding import helpers_for
from stridewise.backends.reproducer import Draft, Result, counting_source, numbers_source, unwritable_bits
from stridewise.backends.torch import source
from stridewise.case import Case, Input
from stridewise.case.dtypes import Array
from stridewise.case.operations import Kind
from stridewise.case.printing import literal, tuple_items

IMPORTS = {
    "torch": "import torch",
    "F": "import torch.nn.functional as F",
    "rewrites": "from stridewise import rewrites",
}


def tensor_source(array: Array) -> str:
    """An expression for a contiguous tensor with these contents that is no view."""
    dtype = f"torch.{array.dtype.name}"
    if array.size == 0:
        return f"torch.empty({array.shape}, dtype={dtype})"
    if (bits := unwritable_bits(array)) is not None:
        return f"{tensor_source(bits)}.view({dtype}).clone()"
    if counting := counting_source(array.ravel(), "torch"):
        reshape = f".view({array.shape}).clone()" if array.ndim > 1 else ""
        return f"{counting}.to({dtype}){reshape}"
    return f"torch.tensor({numbers_source(array)}, dtype={dtype})"


def _owner_source(view: Input, flat: Array) -> str:
    if source.is_row_major(view):
        return tensor_source(flat.reshape(view.shape))
    if flat.size == 0:
        return f"torch.empty_strided({view.shape}, {view.strides}, dtype=torch.{view.dtype})"
    # The clone of a dense tensor keeps its strides.
    return f"{tensor_source(flat)}.as_strided({view.shape}, {view.strides}).clone()"


def strided_inputs(case: Case, inputs: Sequence[Input], device: str) -> tuple[list[str], list[str]]:
    """Lines that make the inputs, and an expression for the flat contents of each buffer."""
    move = "" if device == "cpu" else f".to({literal(device)})"
    owners = {view.buffer: view for view in inputs if view.owns_storage}
    keeps_shapes = all(step.operation.kind is not Kind.METADATA for step in case.steps)
    lines, contents = [], []
    for number, buffer in enumerate(case.buffers):
        views = [view for view in inputs if view.buffer == number]
        if not views:  # the program cannot reach it
            contents.append(tensor_source(buffer.array()))
            continue
        owner = owners.get(number)
        base = owner.name if owner else f"buffer{number}"
        if owner:
            lines.append(f"{base} = {_owner_source(owner, buffer.array())}{move}")
        else:
            lines.append(f"{base} = {tensor_source(buffer.array())}{move}")
        lines += source.view_lines(case, views, {number: base})
        if owner is None or (keeps_shapes and owner.strides == (1,)):
            contents.append(base)
        else:
            contents.append(f"{base}.as_strided(({buffer.size},), (1,))")
    return lines, contents


def flat_tensors(case: Case) -> list[str]:
    """An expression for the contiguous tensor that holds each buffer."""
    shaped = zip(case.buffers, source.flat_shapes(case), strict=True)
    return [tensor_source(buffer.array().reshape(shape)) for buffer, shape in shaped]


def flat_inputs(case: Case, move: str = "") -> list[str]:
    """Lines that make the contiguous bases of `source.flat_names`, each followed by the text `move`."""
    bases = zip(source.flat_names(case), flat_tensors(case), strict=True)
    return [f"{name} = {tensor}{move}" for name, tensor in bases]


def _program_gradient_lines(case: Case, call: str) -> list[str]:
    names, written = case.differentiated, case.written_inputs
    leaves = [f"{name}.clone()" if name in written else f"{name}.detach()" for name in names]
    lines = [f"leaves = [tensor.requires_grad_() for tensor in ({tuple_items(leaves)})]"]
    for position, name in enumerate(names):
        if name in written:
            if case.input(name).buffer in (case.input(earlier).buffer for earlier in names[:position]):
                lines.append(f"{name}.grad_fn  # until this is read, the view still counts as a leaf")
            lines.append(f"{name}.copy_(leaves[{position}])  # autograd lets nothing write to a leaf")
        else:
            lines.append(f"{name} = leaves[{position}]")
    gradients = f"torch.autograd.grad(outputs[0], leaves, {case.upstream}, materialize_grads=True)"
    return [*lines, f"outputs = {call}", f"outputs = [*outputs, *{gradients}]"]


def call_lines(case: Case, function: str, arguments: Sequence[str] | None = None) -> list[str]:
    """Statements that leave the Case's outputs, with any gradients, in `outputs`."""
    if arguments is None:
        arguments = [view.name for view in case.parameters]
    if not case.upstream:
        return [f"outputs = {function}({', '.join(arguments)})"]
    if case.differentiates_program:
        return _program_gradient_lines(case, f"{function}({', '.join(arguments)})")
    return [
        f"leaves = [tensor.detach().requires_grad_() for tensor in ({tuple_items(arguments)})]",
        f"outputs = {function}(*leaves)",
        f"outputs = [*outputs, *torch.autograd.grad(outputs, leaves, {case.upstream})]",
    ]


def with_helpers(program: str) -> list[str]:
    """The functions of composed.py that the program calls, and then the program."""
    return [*helpers_for(program, "torch.composed"), program]


def as_module(program: str) -> str:
    """Turn the function `program` into the class `Program`, which torch.export takes."""
    forward = program.replace("def program(", "def forward(self, ", 1)
    return f"class Program(torch.nn.Module):\n{textwrap.indent(forward, '    ')}"


def torch_draft(case: Case, setup: Sequence[str], call: Sequence[str], buffers: Sequence[str]) -> Draft:
    outputs = [f"outputs[{position}]" for position in range(len(case.output_names))]
    results = [Result.of_torch(tensor) for tensor in (*outputs, *buffers)]
    return Draft(imports=IMPORTS, setup=setup, call=call, results=results)
