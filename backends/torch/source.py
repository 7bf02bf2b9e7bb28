"""A Case as torch source. The adapters run this text, and reproducers print it."""

from collections.abc import Iterable, Sequence

from stridewise.backends.embedding import helpers_for
from stridewise.case import Case, Input, Step
from stridewise.case.layouts import parse_layout
from stridewise.case.operations import CONVOLUTIONS, POOLS, Kind
from stridewise.case.printing import Printer, function_source, is_default, literal, tuple_items
from stridewise.case.view_steps import view_steps


def _axes(layout: str) -> list[str]:
    return [
        f"{axis.factor}{axis.name.lower()}" if axis.factor else axis.name for axis in parse_layout(layout)
    ]


def _in_layout(tensor: str, src: str | None, dst: str | None) -> str:
    """A plain permute stays a view, which is how a convolution comes to see channels_last."""
    if not src or not dst or src == dst:
        return tensor
    if (src + dst).isalpha():
        return f"{tensor}.permute({', '.join(str(src.index(name)) for name in dst)})"
    return f"transform_layout({tensor}, {literal(_axes(src))}, {literal(_axes(dst))})"


def _keywords(step: Step, *omitted: str) -> list[str]:
    names = (name for name in step.operation.defaults if name not in ("layout", "kernel_layout", *omitted))
    return [f"{name}={literal(step[name])}" for name in names if not is_default(step, name)]


def has_padding_pairs(step: Step) -> bool:
    return any(isinstance(pad, tuple) for pad in step.per_axis("padding"))


class TorchPrinter(Printer):
    def __init__(self, windows_from: str = "F") -> None:
        self.windows_from = windows_from

    def constant(self, name: str) -> str:
        return f"torch.{name}"

    def zeros_like(self, tensor: str) -> str:
        return f"torch.zeros_like({tensor})"

    def function(self, step: Step) -> str:
        tensor = step["input"].name
        if step.op == "layout_transform":
            layouts = f"{literal(_axes(step['src']))}, {literal(_axes(step['dst']))}"
            return f"transform_layout({tensor}, {layouts}, {literal(step['pad_value'])})"
        if step.op not in (*CONVOLUTIONS, *POOLS):
            return self._windows(step)
        plain = "NC" + "DHW"[-step.rank :]
        image = _in_layout(tensor, step["layout"], plain)
        if step.op in POOLS:
            arguments = [image, literal(step["kernel_size"]), *_keywords(step)]
            call = f"F.{step.op}{step.rank}d({', '.join(arguments)})"
        else:
            call = self._convolution(step, image)
        return _in_layout(call, plain, step["layout"])

    def _windows(self, step: Step) -> str:
        if step.rank == 2 and not has_padding_pairs(step):
            return f"{self.windows_from}.{step.op}({', '.join(self.arguments(step))})"
        window = (step.per_axis("dilation"), step.padding_pairs(), step.per_axis("stride"))
        arguments = (*(step[name] for name in step.operation.required), *window)
        return f"{step.op}_nd({', '.join(map(literal, arguments))})"

    def _convolution(self, step: Step, image: str) -> str:
        plain = ("OI" if step.op == "conv" else "IO") + "DHW"[-step.rank :]
        weight = _in_layout(step["weight"].name, step["kernel_layout"], plain)
        surplus = None
        if has_padding_pairs(step):
            pairs = step.padding_pairs()
            surplus = tuple(
                (before - min(before, after), after - min(before, after)) for before, after in pairs
            )
            step = step.with_arguments(padding=tuple(map(min, pairs)))
        if surplus and step.op == "conv":
            image, surplus = f"pad_sides({image}, {surplus})", None
        call = f"F.{step.op}{step.rank}d({', '.join([image, weight, *_keywords(step)])})"
        return f"crop_sides({call}, {surplus})" if surplus else call


def _body(case: Case, returned: Iterable[str], after_each_step: Sequence[str] = ()) -> list[str]:
    printer = TorchPrinter("rewrites" if case.options.get("rewrites") else "F")
    lines = [line for step in case.steps for line in (printer.statement(step), *after_each_step)]
    return [*lines, f"return ({tuple_items(returned)})"]


def program_source(case: Case, after_each_step: Sequence[str] = ()) -> str:
    return function_source(
        "program", (view.name for view in case.parameters), _body(case, case.outputs, after_each_step)
    )


def shares_storage(case: Case) -> bool:
    return len({view.buffer for view in case.inputs}) < len(case.inputs)


def _base_names(case: Case) -> list[str]:
    return [f"_base{number}" for number in range(len(case.buffers))]


def _is_row_major(view: Input) -> bool:
    span = 1
    for extent, stride in zip(view.shape[::-1], view.strides[::-1], strict=True):
        if stride != span:
            return False
        span *= max(extent, 1)
    return True


def _plain_owners(case: Case) -> dict[int, Input]:
    """Inputs that can stand for their buffer as they are. One that the program reshapes in place cannot."""
    if any(step.operation.kind is Kind.METADATA for step in case.steps):
        return {}
    return {view.buffer: view for view in case.inputs if view.owns_storage and _is_row_major(view)}


def flat_shapes(case: Case) -> list[tuple[int, ...]]:
    """The shape of the contiguous tensor that holds each buffer, for frameworks without strides."""
    owners = _plain_owners(case)
    return [owners[n].shape if n in owners else (buffer.size,) for n, buffer in enumerate(case.buffers)]


def _as_strided(view: Input) -> str:
    return f"{view.name} = _base{view.buffer}.as_strided({view.shape}, {view.strides}, {view.offset})"


def _views_of_flat_bases(case: Case) -> list[str]:
    owners, shapes = _plain_owners(case), flat_shapes(case)
    # Whether `to` copies depends on the strides of axes of size 1, which slices and permutes do not keep.
    sensitive = any(step.op == "to" and step["memory_format"] != "preserve_format" for step in case.steps)
    lines = []
    for view in case.inputs:
        base = f"_base{view.buffer}"
        if owners.get(view.buffer) is view:
            lines.append(f"{view.name} = {base}")
        elif sensitive and 1 in view.shape:
            lines.append(_as_strided(view))
        else:
            flat = base if len(shapes[view.buffer]) == 1 else f"{base}.view(-1)"
            lines += map(TorchPrinter().statement, view_steps(view, case.buffers[view.buffer].size, flat))
    return lines


def cuts_with_as_strided(case: Case) -> bool:
    """Does the flat program need as_strided to build an input?"""
    return any(".as_strided(" in line for line in _views_of_flat_bases(case))


def flat_program_source(case: Case, return_buffers: bool) -> str:
    """`program(*bases)`, which builds the input views itself from tensors shaped as `flat_shapes` says."""
    returned = [*case.outputs, *(_base_names(case) if return_buffers else ())]
    return function_source(
        "program", _base_names(case), [*_views_of_flat_bases(case), *_body(case, returned)]
    )


def _new_base(case: Case, number: int, device: str, *geometry: tuple[int, ...]) -> str:
    arguments = ", ".join(
        [f"buffers[{number}]", f"torch.{case.buffers[number].dtype}", device, *map(str, geometry)]
    )
    return f"_base{number} = new_base({arguments})"


def _inputs_function(name: str, case: Case, lines: list[str], passed: Iterable[str]) -> str:
    returned = f"return [{', '.join(_base_names(case))}], [{', '.join(passed)}]"
    return function_source(name, ["buffers"], [*lines, returned])


def _passed(case: Case) -> list[str]:
    return [view.name for view in case.parameters] + ([case.upstream] if case.upstream else [])


def strided_inputs_source(
    case: Case, device: str, name: str = "make_inputs", inputs: Sequence[Input] = ()
) -> str:
    """`make_inputs(buffers)` gives the bases, and the strided inputs with the upstream gradient last."""
    inputs = inputs or case.inputs
    owners = {view.buffer: view for view in inputs if view.owns_storage}
    lines = [
        _new_base(
            case, n, device, *((owners[n].shape, owners[n].strides) if n in owners else ((buffer.size,),))
        )
        for n, buffer in enumerate(case.buffers)
    ]
    lines += [f"{v.name} = _base{v.buffer}" if owners.get(v.buffer) is v else _as_strided(v) for v in inputs]
    return _inputs_function(name, case, lines, _passed(case))


def flat_inputs_source(case: Case, device: str, *, with_views: bool) -> str:
    """`make_inputs(buffers)` on contiguous bases. Without the views, the bases are the inputs."""
    lines = [_new_base(case, number, device, shape) for number, shape in enumerate(flat_shapes(case))]
    if with_views:
        return _inputs_function("make_inputs", case, lines + _views_of_flat_bases(case), _passed(case))
    return _inputs_function("make_inputs", case, lines, _base_names(case))


def call_source(case: Case, program: str) -> str:
    return f"with_gradients({program}, inputs[:-1], inputs[-1])" if case.upstream else f"{program}(*inputs)"


def imports_source(case: Case) -> str:
    rewrites = "\n\nfrom stridewise import rewrites" if case.options.get("rewrites") else ""
    return f"import math\n\nimport torch\nimport torch.nn.functional as F{rewrites}"


def program_imports(case: Case) -> str:
    """The imports and helper functions that the Case's program needs."""
    from stridewise.backends.torch import composed

    return "\n\n\n".join([imports_source(case), *helpers_for(program_source(case), composed)])
