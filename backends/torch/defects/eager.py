"""Patches that repair the known defects of PyTorch's CPU kernels, and conditions for meeting them.

The kernels are C++, so the patches change the arguments that they get.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from stridewise.backends.predicates import broken_rules, history
from stridewise.backends.torch.defects.tracing import breaks_the_graph as breaks_the_graph
from stridewise.case import Case, Ref, Step
from stridewise.case.arguments import Role
from stridewise.case.dtypes import Array
from stridewise.case.features import CPU_THREADS
from stridewise.case.operations import Trait
from stridewise.oracle.interpreter import Event, Machine
from stridewise.oracle.strided.storage import Strided

Arguments = dict[str, Any]


@contextmanager
def _before_cpu_kernel(op: str, repair: Callable[[Arguments], None]) -> Iterator[None]:
    """Within the block, lets `repair` edit the dict of arguments before each call of an op's CPU kernel."""
    import torch

    original = torch.library.get_kernel(f"aten::{op}", "CPU")
    name, _, overload = op.partition(".")
    names = [argument.name for argument in torch._C._get_schema(f"aten::{name}", overload).arguments]

    def kernel(keys: Any, *values: Any, **keywords: Any) -> Any:
        arguments = dict(zip(names, values, strict=False))
        repair(arguments)
        return original.call_boxed(keys, *arguments.values(), **keywords)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(op, kernel, "CPU", with_keyset=True)
        yield


@contextmanager
def copy_index_of_narrower_rows() -> Iterator[None]:
    """Keeps scatter_add off its fast path, by copying an expanded index with narrower rows than `self`."""

    def repair(call: Arguments) -> None:
        index = call["index"]
        is_expanded = index.dim() > 1 and 0 in index.stride()[1:] and index.shape[1:].numel() >= 16
        if is_expanded and call["self"].is_floating_point() and index.shape[1:] != call["self"].shape[1:]:
            call["index"] = index.contiguous()

    with (
        _before_cpu_kernel("scatter_add", repair),
        _before_cpu_kernel("scatter_add_", repair),
        _before_cpu_kernel("scatter_reduce_.two", repair),  # which Inductor calls in their place
    ):
        yield


@contextmanager
def restride_grouped_weight() -> Iterator[None]:
    """Gives a grouped convolution's channels_last weight the usual strides on its axes of size 1."""
    import torch
    from torch._prims_common import suggest_memory_format

    def repair(call: Arguments) -> None:
        layout, weight = suggest_memory_format(call["input"]), call["weight"]
        grouped_channels_last = call["groups"] > 1 and layout != torch.contiguous_format
        if grouped_channels_last and weight.is_contiguous(memory_format=layout):
            call["weight"] = weight.clone(memory_format=layout)

    with _before_cpu_kernel("convolution", repair), _before_cpu_kernel("convolution_backward", repair):
        yield


def _pad_gradient(call: Arguments, axis: int, least: int) -> None:
    """In a conv-transpose's backward call, pads `grad_output` with zeros if `axis` is shorter than `least`.

    `padding` and `output_padding` are changed to match, so the operands' gradients stay the same.
    """
    import torch

    gradient, cropped = call["grad_output"], call["padding"][axis]
    if call["transposed"] and gradient.shape[axis] < least:
        extra = max(least - gradient.shape[axis] - 2 * cropped, 0)
        call["grad_output"] = torch.nn.functional.pad(
            gradient, [0, 0] * (-1 - axis) + [cropped, cropped + extra]
        )
        call["padding"][axis] = 0
        call["output_padding"][axis] += extra


@contextmanager
def pad_narrow_gradient() -> Iterator[None]:
    """Zero-pads the output gradient of a bfloat16 conv-transpose if its width is less than the stride."""
    import torch

    def repair(call: Arguments) -> None:
        if call["grad_output"].dtype == torch.bfloat16:
            _pad_gradient(call, -1, call["stride"][-1])

    with _before_cpu_kernel("convolution_backward", repair):
        yield


@contextmanager
def pad_short_gradient() -> Iterator[None]:
    """Zero-pads the output gradient of a 3-D conv-transpose if its depth or height is below the kernel's."""

    def repair(call: Arguments) -> None:
        if call["weight"].dim() == 5:
            for axis in (-3, -2):
                _pad_gradient(call, axis, call["weight"].shape[axis])

    with _before_cpu_kernel("convolution_backward", repair):
        yield


@contextmanager
def drop_stride_of_single_column() -> Iterator[None]:
    """Crops the input of a depthwise convolution with one output column, and runs it with stride 1."""
    import torch
    from torch._prims_common import suggest_memory_format

    def repair(call: Arguments) -> None:
        x, weight = call["input"], call["weight"]
        # A list of one number, as a stride or a padding, stands for every axis.
        if call["transposed"] or weight.dim() < 4 or weight.shape[1] != 1 or call["stride"][-2:][0] != 1:
            return
        if suggest_memory_format(x) == suggest_memory_format(weight) == torch.contiguous_format:
            return
        padding, span = call["padding"][-1], call["dilation"][-1] * (weight.shape[-1] - 1) + 1
        if call["stride"][-1] > 1 and 0 <= x.shape[-1] + 2 * padding - span < call["stride"][-1]:
            call["input"] = torch.nn.functional.pad(x, [padding, span - x.shape[-1] - padding])
            call["padding"], call["stride"][-1] = [*(call["padding"] * 2)[: weight.dim() - 3], 0], 1

    with _before_cpu_kernel("convolution", repair):
        yield


@contextmanager
def reshape_empty_unshuffle() -> Iterator[None]:
    """Gives an empty operand of pixel_unshuffle the result's shape, since the kernel only clones it."""

    def repair(call: Arguments) -> None:
        x, factor = call["self"], call["downscale_factor"]
        if (
            x.dim() >= 3
            and not x.numel()
            and factor > 0
            and x.shape[-2] % factor == x.shape[-1] % factor == 0
        ):
            *batch, channels, height, width = x.shape
            call["self"] = x.reshape(*batch, channels * factor**2, height // factor, width // factor)
            call["downscale_factor"] = 1

    with _before_cpu_kernel("pixel_unshuffle", repair):
        yield


@contextmanager
def take_triangle_then_copy() -> Iterator[None]:
    """Computes tril and triu into a new tensor first, if the batch axes of `out` cannot be viewed as one."""
    import torch

    def in_front_of(op: str) -> Callable[..., Any]:
        original = torch.library.get_kernel(f"aten::{op}.out", "CPU")

        def kernel(keys: Any, input: Any, diagonal: int = 0, *, out: Any) -> Any:
            batch = range(out.dim() - 3)
            merge = all(out.stride(axis) == out.size(axis + 1) * out.stride(axis + 1) for axis in batch)
            if merge or out.shape != input.shape or out is input:
                return original.call_boxed(keys, input, diagonal, out=out)
            return out.copy_(original.call_boxed(keys, input, diagonal, out=out.new_empty(out.shape)))

        return kernel

    with torch.library._scoped_library("aten", "IMPL") as library:
        for op in ("tril", "triu"):
            library.impl(f"{op}.out", in_front_of(op), "CPU", with_keyset=True)
        yield


def is_grouped(case: Case) -> bool:
    return any(step.arguments.get("groups", 1) != 1 for step in case.steps)


def has_gradients(case: Case) -> bool:
    return case.upstream is not None


def has_bfloat16_gradients(case: Case) -> bool:
    return case.upstream is not None and case.input(case.upstream).dtype == "bfloat16"


def has_an_empty_kernel(case: Case) -> bool:
    weights = [step["weight"].name for step in case.steps if step.op == "conv_transpose"]
    is_empty = any(view.name in weights and 0 in view.shape[2:] for view in case.inputs)
    return is_empty and broken_rules(case) == ("CONVT-4",)


def _may_overflow_on_the_way(event: Event) -> bool:
    """Is the step a float16 convolution in which a partial sum may overflow before other terms cancel it?"""
    step = event.step
    if not step.has(Trait.CONVOLUTION) or event.input.dtype != "float16":
        return False

    def run_on(transform: Callable[[Array], Array]) -> Array:
        machine = Machine()
        for name, operand in event.operands.items():
            machine.values[name] = Strided.holding(transform(operand.array.astype(np.float64)))
        return np.abs(machine.execute(step)[0].array)

    magnitudes = run_on(np.abs)
    return bool(((magnitudes > np.finfo(np.float16).max) & (run_on(np.positive) < magnitudes)).any())


def convolve_in_float32(case: Case) -> Case | None:
    """Rewrite the Case to compute in float32 each float16 convolution whose partial sums may overflow."""
    steps: list[Step] = []
    for event in history(case):
        step = event.step
        if not _may_overflow_on_the_way(event):
            steps.append(step)
            continue
        wide = f"{step.results[0]}_wide"
        operands = {name: step[name] for name in step.operation.arguments_with(Role.DATA) if step[name]}
        for name, operand in operands.items():
            steps.append(Step("to", {"input": operand, "dtype": "float32"}, (f"{wide}_{name}",)))
        widened = step.with_arguments(**{name: Ref(f"{wide}_{name}") for name in operands})
        steps.append(replace(widened, results=(wide,)))
        steps.append(Step("to", {"input": Ref(wide), "dtype": "float16"}, step.results))
    return None if len(steps) <= len(case.steps) else replace(case, steps=tuple(steps))


def may_run_eager_scatters(case: Case) -> bool:
    return (case.options.get(CPU_THREADS) or 1) > 1 or breaks_the_graph(case)
