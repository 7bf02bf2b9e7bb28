"""Writes the steps of a Case as a Python function that calls torch."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from stridewise.backends.embedding import helpers_for
from stridewise.case import Case, Input, Step
from stridewise.case.arguments import Role
from stridewise.case.dtypes import numpy_dtype
from stridewise.case.features import steps_after_breaks
from stridewise.case.layouts import Axis, parse_layout, plain_layout
from stridewise.case.operations import Kind, Trait
from stridewise.case.parts import repeated_objects
from stridewise.case.printing import OraclePrinter, block, function_source, is_default, literal, tuple_items
from stridewise.case.strides import format_strides
from stridewise.case.view_steps import view_steps


def _transform_layout(tensor: str, src: str, dst: str, pad_value: float = 0) -> str:
    """Write an expression for a contiguous copy of the tensor in the layout `dst`, such as NCHW4c.

    In NCHW4c the channels are split into C groups of 4. Such splits in `src` are undone first.
    """
    old, new = parse_layout(src), parse_layout(dst)
    names = [axis.name for axis in old if axis.factor is None]

    def grouped(layout: Sequence[Axis]) -> list[Axis]:
        """Sort axes into the order of `src`, with an inner part such as 4c right after its outer part, C."""
        return sorted(layout, key=lambda axis: (names.index(axis.name), axis.factor is not None))

    tensor += f".permute({[old.index(axis) for axis in grouped(old)]})"
    for axis in grouped(old):
        if axis.factor:
            dim = names.index(axis.name)
            tensor += f".flatten({dim}, {dim + 1})"
    for axis in reversed(grouped(new)):
        if axis.factor:
            tensor = f"split_block({tensor}, {names.index(axis.name)}, {axis.factor}, {literal(pad_value)})"
    order = [grouped(new).index(axis) for axis in new]
    return f"{tensor}.permute({order}).clone(memory_format=torch.contiguous_format)"


def _in_layout(tensor: str, src: str | None, dst: str | None) -> str:
    """Write an expression that rearranges the tensor from the layout `src`, such as NHWC, to `dst`.

    The result is a permuted view, so that a convolution can see channels_last strides. It is a copy only if a
    layout splits an axis, as NCHW4c does.
    """
    if not src or not dst or src == dst:
        return tensor
    if (src + dst).isalpha():
        return f"{tensor}.permute({', '.join(str(src.index(name)) for name in dst)})"
    return _transform_layout(tensor, src, dst)


def has_padding_pairs(step: Step) -> bool:
    """Is some axis padded by a pair (before, after), which PyTorch's functions do not take?"""
    return any(isinstance(pad, tuple) for pad in step.per_axis("padding"))


class TorchPrinter(OraclePrinter):
    """Writes steps with torch.nn.functional as F, and with the functions of composed.py."""

    module = "torch"
    functional = "F"

    def __init__(self, options: Mapping[str, Any] = {}) -> None:
        # The module whose 2-D unfold and fold are called.
        self.windows_from = "rewrites" if options.get("rewrites") else "F"
        # The arguments of convolutions and pools that are written as (n,) where they are n on every axis.
        self.lists_of_one = options.get("lists_of_one") or ()

    def constant(self, name: str) -> str:
        return f"torch.{name}"

    def expression(self, step: Step) -> str:
        if step.has(Trait.OPAQUE):
            return f"{step.op}({', '.join(self.arguments(step))})"
        return super().expression(step)

    def _attribute(self, step: Step, name: str) -> str:
        is_short = name in self.lists_of_one and step[name] is not None and len(set(step.per_axis(name))) == 1
        return literal(step.per_axis(name)[:1] if is_short else step[name])

    def _functional_call(self, step: Step, *positional: str) -> str:
        """Write the step as a call such as `F.conv2d(...)`, omitting layout arguments such as "NHWC"."""
        layouts = step.operation.arguments_with(Role.LAYOUT)
        keywords = [
            f"{name}={self._attribute(step, name)}"
            for name in step.operation.defaults
            if name not in layouts and (name in self.lists_of_one or not is_default(step, name))
        ]
        return f"F.{step.op}{step.rank}d({', '.join([*positional, *keywords])})"

    def function(self, step: Step) -> str:
        tensor = step["input"].name
        if step.op == "layout_transform":
            return _transform_layout(tensor, step["src"], step["dst"], step["pad_value"])
        if step.has(Trait.NEIGHBOUR):  # an adaptive pool
            return f"F.{step.op}{len(step['output_size'])}d({tensor}, {step['output_size']})"
        if not step.has(Trait.WINDOWED):
            return super().function(step)
        if not step.has(Trait.CONVOLUTION, Trait.POOL):
            return self._unfold_or_fold(step)
        plain = plain_layout("NC", step.rank)
        image = _in_layout(tensor, step["layout"], plain)
        if step.has(Trait.POOL):
            call = self._functional_call(step, image, self._attribute(step, "kernel_size"))
        else:
            call = self._convolution(step, image)
        return _in_layout(call, plain, step["layout"])

    def _unfold_or_fold(self, step: Step) -> str:
        if step.rank == 2 and not has_padding_pairs(step):
            return f"{self.windows_from}.{step.op}({', '.join(self.arguments(step))})"
        window = (step.per_axis("dilation"), step.padding_pairs(), step.per_axis("stride"))
        arguments = (*(step[name] for name in step.operation.required), *window)
        return f"{step.op}_{step.rank}d({', '.join(map(literal, arguments))})"

    def _convolution(self, step: Step, image: str) -> str:
        transposed = step.has(Trait.SPREADS)
        plain = plain_layout("IO" if transposed else "OI", step.rank)
        weight = _in_layout(step["weight"].name, step["kernel_layout"], plain)
        if not has_padding_pairs(step):
            return self._functional_call(step, image, weight)
        # The convolution pads both sides by the smaller amount. The rest is padded before, or cropped after.
        pairs = step.padding_pairs()
        symmetric = step.with_arguments(padding=tuple(map(min, pairs)))
        rest = tuple((before - min(before, after), after - min(before, after)) for before, after in pairs)
        if transposed:
            return f"crop_sides({self._functional_call(symmetric, image, weight)}, {rest})"
        return self._functional_call(symmetric, f"pad_sides({image}, {rest})", weight)


def _body(case: Case, returned: Iterable[str], after_each_step: Sequence[str] = ()) -> list[str]:
    printer = TorchPrinter(case.options)
    breaks, lines = steps_after_breaks(case), []
    for number, step in enumerate(case.steps):
        if number in breaks:
            lines.append("torch._dynamo.graph_break()")
        lines += [printer.statement(step), *after_each_step]
    return [*lines, f"return ({tuple_items(returned)})"]


def program_source(case: Case, after_each_step: Sequence[str] = ()) -> str:
    """Write a function `program` that takes the Case's inputs and returns the tuple of its outputs."""
    parameters = [view.name for view in case.parameters]
    return function_source("program", parameters, _body(case, case.outputs, after_each_step))


def is_row_major(view: Input) -> bool:
    """Does the input have exactly the strides of a new tensor, even along axes of size 1?"""
    return view.strides == format_strides(view.shape)


def _plain_owners(case: Case) -> dict[int, Input]:
    """Map each buffer's number to the row-major input that owns it, if no step changes a shape in place."""
    if any(step.operation.kind is Kind.METADATA for step in case.steps):
        return {}
    return {view.buffer: view for view in case.inputs if view.owns_storage and is_row_major(view)}


def flat_shapes(case: Case) -> list[tuple[int, ...]]:
    """Return a shape for each buffer, in which it can be passed to a framework that has no strides.

    If the buffer is simply the storage of a row-major input, this is that input's shape. Otherwise it is 1-D.
    """
    owners = _plain_owners(case)
    return [owners[n].shape if n in owners else (buffer.size,) for n, buffer in enumerate(case.buffers)]


def flat_names(case: Case) -> list[str]:
    """Name a variable for each buffer: after the row-major input that owns it, or else `_baseN`."""
    owners = _plain_owners(case)
    return [owners[n].name if n in owners else f"_base{n}" for n in range(len(case.buffers))]


def _as_strided_source(view: Input, base: str) -> str:
    return f"{view.name} = {base}.as_strided({view.shape}, {view.strides}, {view.offset})"


def view_lines(case: Case, views: Sequence[Input], base: str) -> list[str]:
    """Write statements that make the inputs `views` as views of `base`, a tensor of their whole buffer."""
    repeated, lines = repeated_objects(views), []
    owner = next((view for view in views if view.owns_storage), None)
    for view in views:
        if view.name == base:
            continue
        buffer = case.buffers[view.buffer]
        same_width = numpy_dtype(view.dtype).itemsize == numpy_dtype(buffer.dtype).itemsize
        if view.name in repeated:
            lines.append(f"{view.name} = {repeated[view.name]}")
        elif view.dtype == buffer.dtype:
            lines.append(_as_strided_source(view, base))
        elif same_width and owner and owner.geometry == view.geometry:
            lines.append(f"{view.name} = {base}.view(torch.{view.dtype})")
        else:
            flat = f"{base}.as_strided(({buffer.size},), (1,))" if owner else base
            lines.append(_as_strided_source(view, f"{flat}.view(torch.{view.dtype})"))
    return lines


def views_of_flat_bases(case: Case) -> list[str]:
    """Write statements that make the Case's inputs as views of one contiguous tensor for each buffer."""
    names, shapes = flat_names(case), flat_shapes(case)
    # Whether `to` copies depends on the strides of axes of size 1, which slices and permutes do not keep.
    needs_exact_strides = any(
        step.op == "to" and step["memory_format"] != "preserve_format" for step in case.steps
    )
    repeated, lines = repeated_objects(case.inputs), []
    for view in case.inputs:
        base = names[view.buffer]
        if view.name == base:
            continue
        if view.name in repeated:
            lines.append(f"{view.name} = {repeated[view.name]}")
            continue
        buffer = case.buffers[view.buffer]
        flat = base if len(shapes[view.buffer]) == 1 else f"{base}.view(-1)"
        if view.dtype != buffer.dtype:
            base = flat = f"{flat}.view(torch.{view.dtype})"
        if needs_exact_strides and 1 in view.shape:
            lines.append(_as_strided_source(view, base))
        else:
            size = len(buffer.data) // numpy_dtype(view.dtype).itemsize
            lines += map(TorchPrinter().statement, view_steps(view, size, flat))
    return lines


def cuts_with_as_strided(case: Case) -> bool:
    """Is as_strided needed to make some input as a view of the contiguous tensor that holds its buffer?"""
    return any(".as_strided(" in line for line in views_of_flat_bases(case))


def flat_program_source(case: Case, return_buffers: bool) -> str:
    """Write a function `program` that takes a contiguous tensor per buffer, and views them as the inputs."""
    bases = flat_names(case)
    returned = [*case.outputs, *bases] if return_buffers else case.outputs
    return function_source("program", bases, [*views_of_flat_bases(case), *_body(case, returned)])


def as_module(program: str) -> str:
    """Turn the source of the function `program` into that of the class `Program`, which exporters take."""
    forward = program.replace("def program(", "def forward(self, ", 1)
    return block("class Program(torch.nn.Module):", [forward])


def module_file(definition: str) -> str:
    """Write a whole Python file around the definition of `Program`, with the imports and helpers it needs."""
    imports = "import torch\nimport torch.nn.functional as F"
    if "rewrites." in definition:
        imports += "\n\nfrom stridewise import rewrites"
    return "\n\n\n".join([imports, *helpers_for(definition, "torch.composed"), definition]) + "\n"
