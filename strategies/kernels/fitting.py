"""Adapts a drawn convolution, pool, unfold or fold to a domain's layouts, SAME padding and tile sizes."""

import math
from dataclasses import replace

import numpy as np

from stridewise.case import Buffer, Case, Input
from stridewise.case.layouts import plain_layout
from stridewise.case.operations import Trait
from stridewise.strategies.changes.refit import refitted
from stridewise.strategies.domain import (
    Domain,
    channels_last_strides,
    kernel_axes,
    same_padding,
    window_quantities,
)
from stridewise.strategies.draw.choices import Choices, reject
from stridewise.strategies.storage import is_plain, values_of, with_shape, with_values

_MAX_WINDOW_ELEMENTS = 1_000_000  # over all windows. SAME padding can make many more of them.


def drawing_domain(domain: Domain) -> Domain:
    """Return the domain to draw a Case in, such that `fitted` can convert the Case to lie in `domain`."""
    if domain.layout or domain.kernel_layout or domain.memory_format:
        domain = replace(domain, unbatched=False)
    if domain.memory_format:
        domain = replace(domain, memory_format=None, contiguous=True)
    return domain


def _permuted(case: Case, name: str, old: str, new: str) -> Case:
    """Reorder the axes of one input from the layout `old` to `new`. A contiguous input stays so."""
    view, order = case.input(name), [old.index(axis) for axis in new]
    if is_plain(case, view):
        return with_values(case, {name: values_of(case, view).transpose(order)})
    shape, strides = (tuple(numbers[axis] for axis in order) for numbers in view.geometry)
    permuted = replace(view, shape=shape, strides=strides)
    return replace(case, inputs=tuple(permuted if other is view else other for other in case.inputs))


def _in_layouts(case: Case, layout: str | None, kernel_layout: str | None) -> Case:
    """Convert a convolution or a pool to these layouts. None stands for PyTorch's order of axes."""
    step = case.steps[0]
    wanted = [("input", "layout", "NC", layout)]
    if step.has(Trait.CONVOLUTION):
        wanted.append(("weight", "kernel_layout", kernel_axes(step.operation), kernel_layout))
    for tensor, argument, leading, new in wanted:
        old, plain = step.arguments.get(argument), plain_layout(leading, step.rank)
        if old != new:
            case = _permuted(case, step[tensor].name, old or plain, new or plain)
            step = step.with_arguments(**{argument: new})
    return replace(case, steps=(step,))


def _channels_last(case: Case) -> Case:
    buffers: list[Buffer] = []
    inputs: list[Input] = []
    for view in case.inputs:
        values, strides = values_of(case, view), channels_last_strides(view.shape)
        inputs.append(replace(view, buffer=len(buffers), offset=0, strides=strides, owns_storage=True))
        buffers.append(Buffer.of(np.moveaxis(values, 1, -1) if values.ndim > 2 else values))
    return replace(case, buffers=tuple(buffers), inputs=tuple(inputs))


def needs_fitting(domain: Domain) -> bool:
    return bool(domain.layout or domain.kernel_layout or domain.memory_format or domain.padding == "same")


def fitted(case: Case, domain: Domain) -> Case:
    """Convert a valid Case in PyTorch's order of axes to the domain's padding, layouts and memory format."""
    if domain.padding == "same":
        step = case.steps[0].with_arguments(**same_padding(case))
        case = refitted(case, replace(case, steps=(step,)))
    if domain.memory_format:
        return _channels_last(case)
    return _in_layouts(case, domain.layout, domain.kernel_layout)


def unfitted(case: Case, domain: Domain) -> Case:
    """Convert a Case from the domain's layouts or memory format back to PyTorch's default, for shrinking."""
    if domain.memory_format:
        return with_values(case, {view.name: values_of(case, view) for view in case.inputs})
    return _in_layouts(case, None, None)


def ready_for_same_padding(case: Case, domain: Domain) -> Case:
    """Prepare a Case for SAME padding: set a pool's dilation to 1, and reject a Case that is too large."""
    step, found = case.steps[0], window_quantities(case)
    windows = math.prod(
        -(-size // stride) for size, stride in zip(found["size"], found["stride"], strict=True)
    )
    factors = (windows, found["channels"][0], *found["batch"], *found["kernel_size"])
    if math.prod(max(factor, 1) for factor in factors) > _MAX_WINDOW_ELEMENTS:
        reject()
    if not step.has(Trait.POOL):
        return case
    # A pool pads by half of its kernel at most, which is too little for a dilated one.
    if not domain.holds("dilation", 1) and "dilation" in found:
        reject()
    changes: dict[str, object] = {"dilation": (1,) * step.rank} if "dilation" in found else {}
    return replace(case, steps=(step.with_arguments(**changes),))


def with_tiled_output(choices: Choices, case: Case, domain: Domain) -> Case:
    """Cut a transposed convolution's input so that, on most axes, the output has the input's former size."""
    step, found = case.steps[0], window_quantities(case)
    sizes, extras = list(found["size"]), list(found["output_padding"])
    pads = step.padding_pairs()
    for axis, wanted in enumerate(found["size"]):
        stride, dilation = found["stride"][axis], found["dilation"][axis]
        of_one_element = dilation * (found["kernel_size"][axis] - 1) + 1 - sum(pads[axis])
        further, extra = divmod(wanted - of_one_element, stride)
        is_allowed = domain.holds("size", further + 1) and domain.holds("output_padding", extra)
        if is_allowed and further < wanted and choices.chance(80):
            sizes[axis], extras[axis] = further + 1, extra
    image = case.input(step["input"].name)
    changed = replace(case, steps=(step.with_arguments(output_padding=tuple(extras)),))
    return refitted(case, with_shape(changed, image.name, (*image.shape[: -step.rank], *sizes)))
