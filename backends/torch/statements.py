"""The statements that run a Case on torch. An adapter executes them, and a failure's script prints them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stridewise.backends.data_source import data_call, data_function, tensor_source, with_data_written_out
from stridewise.backends.lazy import torch_runtime
from stridewise.backends.poison import with_poisoned_heap
from stridewise.backends.reproducer import Readout, ScriptParts
from stridewise.backends.torch import source
from stridewise.case import Case, Input
from stridewise.case.printing import tuple_items

HELPER_MODULES = ("torch.composed", "torch.runtime")
IMPORTS = {
    "torch": "import torch",
    "F": "import torch.nn.functional as F",
    "rewrites": "from stridewise import rewrites",
    "torch_xla": "import torch_xla",
    "metrics": "from torch_xla.debug import metrics",
}
Namespace = dict[str, Any]


@dataclass(frozen=True)
class Inputs:
    """Holds source code: statements that make a Case's inputs, and an expression that reads each buffer."""

    lines: Sequence[str]
    buffers: Sequence[str]
    owners: Mapping[str, str] = field(default_factory=dict)  # a shorter name for a tensor on the same storage


def _owner_source(number: int, view: Input, size: int) -> str:
    """Write an expression that makes an input as a tensor with its own storage, not as a view of another."""
    if source.is_row_major(view):
        return data_call(number, view.shape)
    if size == 0:
        return f"torch.empty_strided({view.shape}, {view.strides}, dtype=torch.{view.dtype})"
    # The clone of a dense tensor keeps its strides.
    return f"{data_call(number, (size,))}.as_strided({view.shape}, {view.strides}).clone()"


def strided_inputs(case: Case, inputs: Sequence[Input], device: str = "cpu") -> Inputs:
    """Write statements that make the inputs with their exact strides, offsets and shared storages."""
    move = "" if device == "cpu" else f'.to("{device}")'
    lines, buffers, owners = [], [], {}
    for number, buffer in enumerate(case.buffers):
        views = [view for view in inputs if view.buffer == number]
        owner = next((view for view in views if view.owns_storage), None)
        base = owner.name if owner else f"buffer{number}"
        tensor = _owner_source(number, owner, buffer.size) if owner else data_call(number, (buffer.size,))
        if not views:  # the program cannot reach it
            buffers.append(f"{tensor}{move}")
            continue
        lines += [f"{base} = {tensor}{move}", *source.view_lines(case, views, base)]
        # This shows the whole storage, whatever the program has done to the tensor's shape.
        buffers.append(f"{base}.new_empty(0).set_({base}.untyped_storage())")
        owners[buffers[-1]] = base
    return Inputs(lines, buffers, owners)


def flat_inputs(case: Case, move: str = "") -> Inputs:
    """Write statements that make a contiguous tensor per buffer. `move` is a suffix such as '.to("cuda")'."""
    bases = list(zip(source.flat_names(case), source.flat_shapes(case), strict=True))
    lines = [f"{name} = {data_call(number, shape)}{move}" for number, (name, shape) in enumerate(bases)]
    return Inputs(lines, [f"{name}.flatten()" for name, _ in bases])


def call_lines(case: Case, function: str, arguments: Sequence[str] | None = None) -> list[str]:
    """Write statements that call `function`, and leave its results and any gradients in `outputs`."""
    if arguments is None:
        arguments = [view.name for view in case.parameters]
    if not case.upstream:
        return [f"outputs = {function}({', '.join(arguments)})"]
    if not case.differentiates_program:
        return [
            f"leaves = [tensor.detach().requires_grad_() for tensor in ({tuple_items(arguments)})]",
            f"outputs = {function}(*leaves)",
            f"outputs = [*outputs, *torch.autograd.grad(outputs, leaves, {case.upstream})]",
        ]
    names, written, passed = case.differentiated, case.written_inputs, list(arguments)
    leaves = [f"{name}.clone()" if name in written else f"{name}.detach()" for name in names]
    lines = [f"leaves = [tensor.requires_grad_() for tensor in ({tuple_items(leaves)})]"]
    for position, name in enumerate(names):
        if name not in written:
            passed[passed.index(name)] = f"leaves[{position}]"
            continue
        if case.input(name).buffer in (case.input(earlier).buffer for earlier in names[:position]):
            lines.append(f"{name}.grad_fn  # until this is read, the view still counts as a leaf")
        lines.append(f"{name}.copy_(leaves[{position}])  # autograd lets nothing write to a leaf")
    gradients = f"torch.autograd.grad(outputs[0], leaves, {case.upstream}, materialize_grads=True)"
    return [*lines, f"outputs = {function}({', '.join(passed)})", f"outputs = [*outputs, *{gradients}]"]


@dataclass(frozen=True, kw_only=True)
class TorchStatements:
    """The Python statements that compile and run a Case. Its input data are supplied separately.

    The method `build` makes sample inputs and executes the statements in `compiling`, and also those in
    `call` if `calls_in_build` is set. The method `run` makes the real inputs and executes those in `call`.
    """

    definitions: Sequence[str]  # functions and classes
    inputs: Inputs
    example_inputs: Sequence[str] = ()  # statements, if the build needs other inputs than `inputs`
    compiling: Sequence[str] = ()  # they leave a callable in `compiled`
    calls_in_build: bool = False  # the framework compiles at the first call, which is thus part of the build
    # After that call the build resets Dynamo, and compiles again for `inputs` with what the caches then hold.
    warms_caches: bool = False
    call: Sequence[str]  # they leave the results in `outputs`
    only_for: Mapping[str, str] = field(default_factory=dict)  # see `ScriptParts`
    fallbacks: str = "[]"
    poisons_heap: bool = True

    def _building(self) -> list[str]:
        steps = [*self.compiling, *(self.call if self.calls_in_build else ())]
        lines = [*(self.example_inputs or self.inputs.lines), *steps] if steps else []
        if not self.warms_caches:
            return lines
        lines += ["torch._dynamo.reset()  # as in a new process", *self.inputs.lines, *self.call]
        return ["with temporary_compile_caches():", *(f"    {line}" for line in lines)]

    def build(self, namespace: Namespace, example: Case) -> Any:
        """Execute the statements that compile, on `example`'s data. Return their variable `compiled`."""
        scope = namespace | data_function(example, torch_runtime.to_tensor)
        exec("\n".join(self._building()), scope)
        return scope.get("compiled")

    def run(self, namespace: Namespace, case: Case) -> Namespace:
        """Make the Case's inputs and call the program. Return the variables of that code, as a dict."""
        scope = namespace | data_function(case, torch_runtime.to_tensor)
        exec("\n".join(self.inputs.lines), scope)
        if self.poisons_heap:
            with_poisoned_heap(exec, "\n".join(self.call), scope)
        else:
            exec("\n".join(self.call), scope)
        return scope

    def script_parts(self, case: Case, example: Case | None, settings: Sequence[str] = ()) -> ScriptParts:
        """Return the parts of a script that runs `settings` and then these statements, with the Case's data.

        `example` holds the data to compile with. If it is None, the Case's own data serve for that too.
        """

        def written(statements: Sequence[str], data: Case) -> list[str]:
            return with_data_written_out(statements, data, tensor_source)

        inputs: list[str] = []
        if self.warms_caches and not example:
            call = written(self._building(), case)
        elif example or (self.calls_in_build and self.example_inputs):
            building = written(self._building(), example or case)
            call = [*building, *written(self.inputs.lines, case), *self.call]
        else:
            inputs = written(self.example_inputs or self.inputs.lines, case)
            call = [*self.compiling, *self.call]
        outputs = [f"outputs[{position}]" for position in range(len(case.output_names))]
        buffers = written(self.inputs.buffers, case)
        return ScriptParts(
            imports=IMPORTS,
            helper_modules=HELPER_MODULES,
            setup=[*self.definitions, "\n".join([*settings, *inputs])],
            call=call,
            only_for={indent + line: only for line, only in self.only_for.items() for indent in ("", "    ")},
            results=[Readout.of_torch(t, self.inputs.owners.get(t, t)) for t in (*outputs, *buffers)],
            fallbacks=self.fallbacks,
            poisons_heap=self.poisons_heap,
        )
