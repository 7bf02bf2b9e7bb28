"""The Case: a tensor program with its data."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from stridewise.case.compound_steps import written_names
from stridewise.case.dtypes import FLOATS
from stridewise.case.operations import Kind, Trait
from stridewise.case.parts import Buffer, FrozenMapping, Input, Step, repeated_objects
from stridewise.case.printing import OraclePrinter, buffer_source, function_source, input_lines

# The option that holds a kernel's parameters, as pairs of a name and a value.
PARAMETERS = "parameters"


@dataclass(frozen=True, eq=False)
class Case:
    """A tensor program with its data. docs/cases.md describes each field."""

    buffers: tuple[Buffer, ...]
    inputs: tuple[Input, ...]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    # The name of the input that holds the first output's gradient, for a Case that runs a backward pass.
    # The gradients of the other inputs are then returned after the outputs.
    upstream: str | None = None
    # The inputs of an earlier call of the same compiled program, on its own copy of the buffers.
    first_call: tuple[Input, ...] | None = None
    # How to run the Case. No option changes the right result, and a backend ignores those it does not know.
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "options", FrozenMapping(self.options))

    def input(self, name: str) -> Input:
        return {view.name: view for view in self.inputs}[name]

    def operand(self, argument: str = "input") -> Input:
        """Return the Input that the Case's first step gets for the named argument, such as "weight"."""
        return self.input(self.steps[0][argument].name)

    @property
    def parameters(self) -> tuple[Input, ...]:
        """The inputs that the program takes as arguments: all but the one holding the upstream gradient."""
        return tuple(view for view in self.inputs if view.name != self.upstream)

    @property
    def shares_storage(self) -> bool:
        """Whether two of the inputs are views of the same buffer."""
        return len({view.buffer for view in self.inputs}) < len(self.inputs)

    def has(self, *traits: Trait) -> bool:
        """Tell whether any step's operation is tagged with one of these traits, such as `Trait.POOL`."""
        return any(step.has(*traits) for step in self.steps)

    @property
    def calls(self) -> tuple[tuple[Input, ...], ...]:
        """The inputs of each call of the program. A Case may call it once before the call that is checked."""
        return (self.inputs,) if self.first_call is None else (self.first_call, self.inputs)

    @property
    def mixes_dtypes(self) -> bool:
        """Whether some input views its buffer as another dtype than the buffer's own."""
        return any(view.dtype != self.buffers[view.buffer].dtype for call in self.calls for view in call)

    @property
    def repeats_objects(self) -> bool:
        """Whether the program is ever called with one tensor object as two of its arguments."""
        return any(map(repeated_objects, self.calls))

    @property
    def differentiates_program(self) -> bool:
        """Whether the Case asks for gradients, and its program is not just one call like `conv2d(x, w)`."""
        if self.upstream is None:
            return False
        return not (
            len(self.steps) == 1
            and self.has(Trait.DIFFERENTIABLE)
            and self.outputs == self.steps[0].results
            and self.steps[0].operands == tuple(view.name for view in self.parameters)
        )

    @property
    def differentiated(self) -> tuple[str, ...]:
        """The names of the inputs whose gradients are returned after the outputs."""
        if self.differentiates_program:
            return tuple(view.name for view in self.parameters if view.dtype in FLOATS)
        return self.steps[0].operands if self.upstream else ()

    @property
    def written_inputs(self) -> frozenset[str]:
        """The inputs whose storage the program may write to. A `reshape` is assumed to return a view."""
        reached: set[str] = set()
        for step in reversed(self.steps):
            reached.update(written_names(step))
            if step.operation.kind is Kind.VIEW and not reached.isdisjoint(step.results):
                reached.add(step["input"].name)
        written: set[str] = set()
        for call in self.calls:
            buffers = {view.buffer for view in call if view.name in reached}
            written.update(view.name for view in call if view.buffer in buffers)
        return frozenset(written)

    @property
    def output_names(self) -> tuple[str, ...]:
        return (*self.outputs, *(f"{name}.grad" for name in self.differentiated))

    def with_options(self, **options: Any) -> "Case":
        return replace(self, options={**self.options, **options})

    def with_each_input(self, change: Callable[[Input], Input]) -> "Case":
        """Return the Case with `change` applied to each Input in its fields `inputs` and `first_call`."""
        first_call = tuple(map(change, self.first_call)) if self.first_call else None
        return replace(self, inputs=tuple(map(change, self.inputs)), first_call=first_call)

    def renamed(self, new_names: Mapping[str, str]) -> "Case":
        """Return the Case with its tensors renamed. `new_names` maps some old names to new ones."""

        def name(old: str) -> str:
            return new_names.get(old, old)

        steps = (replace(s.with_operands(new_names), results=tuple(map(name, s.results))) for s in self.steps)
        upstream = self.upstream and name(self.upstream)
        case = replace(self, steps=tuple(steps), outputs=tuple(map(name, self.outputs)), upstream=upstream)
        return case.with_each_input(lambda view: replace(view, name=name(view.name)))

    @property
    def tuning(self) -> dict[str, Any]:
        """The tuning parameters that `check` passes to the user's kernel, such as {"tile": 8}."""
        return dict(self.options.get(PARAMETERS, ()))

    def with_tuning(self, values: Mapping[str, Any]) -> "Case":
        """Return the Case with these kernel parameters, such as a tile size, added or changed."""
        return self.with_options(**{PARAMETERS: tuple({**self.tuning, **values}.items())})

    @cached_property
    def structure(self) -> str:
        """A text that describes the Case without its data. Equal texts mean the same compiled program."""
        sizes = [(buffer.dtype, buffer.size) for buffer in self.buffers]
        program = (self.inputs, self.steps, self.outputs, self.upstream, self.first_call, self.options)
        if self.repeats_objects:
            return repr((sizes, program, list(map(repeated_objects, self.calls))))
        return repr((sizes, program))

    @cached_property
    def digest(self) -> str:
        data = b"".join(buffer.data for buffer in self.buffers)
        return hashlib.sha256(self.structure.encode() + data).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Case) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __str__(self) -> str:
        lines = [buffer_source(number, buffer) for number, buffer in enumerate(self.buffers)]
        lines += input_lines(self.inputs, self.buffers)
        body = [*map(OraclePrinter().statement, self.steps), f"return {', '.join(self.outputs)}".strip()]
        lines += ["", function_source("program", (view.name for view in self.parameters), body)]
        if self.differentiates_program:
            lines.append(f"# and backward from {self.outputs[0]}, with the upstream gradient {self.upstream}")
        elif self.upstream:
            lines.append(f"# and backward, with the upstream gradient {self.upstream}")
        if self.first_call:
            lines.append("# after a first call, on a copy of the buffers, with:")
            lines += [f"#   {line}" for line in input_lines(self.first_call, self.buffers)]
        if self.tuning:
            lines.append(f"# parameters: {', '.join(f'{k}={v!r}' for k, v in self.tuning.items())}")
        if options := {name: value for name, value in self.options.items() if name != PARAMETERS}:
            lines.append(f"# options: {options}")
        return "\n".join(lines)
