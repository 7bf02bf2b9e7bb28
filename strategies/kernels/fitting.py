"""Adapts a drawn convolution, pool, unfold or fold to a domain's layouts, SAME padding and tile sizes."""

import math
from collections.abc import Iterator
from dataclasses import replace

from stridewise.case import Case
from stridewise.case.layouts import plain_layout
from stridewise.case.operations import Trait
from stridewise.case.pruning import pruned
from stridewise.strategies import storage
from stridewise.strategies.changes.resizing import refitted
from stridewise.strategies.changes.simplify import single_changes
from stridewise.strategies.domain import (
    Domain,
    channels_last_strides,
    kernel_axes,
    same_padding,
    window_quantities,
)
from stridewise.strategies.draw.choices import Drawing, reject

_MAX_WINDOW_ELEMENTS = 1_000_000  # over all windows


def _permuted(case: Case, name: str, old: str, new: str) -> Case:
    """Reorder the axes of one input from the layout `old` to `new`. A contiguous input stays so."""
    view, order = case.input(name), [old.index(axis) for axis in new]
    if storage.is_plain(case, view):
        return storage.with_values(case, {name: storage.values_of(case, view).transpose(order)})
    shape, strides = (tuple(numbers[axis] for axis in order) for numbers in view.geometry)
    return storage.with_input(case, replace(view, shape=shape, strides=strides))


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


def fitted(case: Case, domain: Domain) -> Case:
    """Convert a valid Case in PyTorch's order of axes to the domain's padding, layouts and memory format."""
    if domain.padding == "same":
        case = refitted(case, storage.with_arguments(case, **same_padding(case)))
    if domain.memory_format:
        for view in case.inputs:
            packed = replace(view, strides=channels_last_strides(view.shape), owns_storage=True)
            case = storage.stored_anew(case, packed, storage.values_of(case, view))
    return _in_layouts(pruned(case), domain.layout, domain.kernel_layout)


def further_changes(case: Case, domain: Domain) -> Iterator[Case]:
    """If the domain asks for SAME padding or an order of axes, yield simpler Cases that still have these."""
    if domain.padding == "same" or domain.fixes_order:
        if domain.memory_format:
            values = {view.name: storage.values_of(case, view) for view in case.inputs}
            case = storage.with_values(case, values)
        for _, changed in single_changes(_in_layouts(case, None, None)):
            yield fitted(changed, domain)


def ready_for_same_padding(case: Case) -> Case:
    """Reject the Case if SAME padding would make it too big. Else return it, with a max pool undilated."""
    step, found = case.steps[0], window_quantities(case)
    windows = (-(-size // stride) for size, stride in zip(found["size"], found["stride"], strict=True))
    factors = (*windows, found["channels"][0], *found["batch"], *found["kernel_size"])
    if math.prod(max(factor, 1) for factor in factors) > _MAX_WINDOW_ELEMENTS:
        reject()
    # A pool pads by at most half its kernel, which is too little for a dilated one.
    return storage.with_arguments(case, dilation=(1,) * step.rank) if step.has(Trait.MAXIMUM) else case


def with_tiled_output(draw: Drawing, case: Case) -> Case:
    """Shorten a transposed convolution's input, so that the output gets the size that the input had before.

    That size is often near a multiple of a tile size, which tests how a kernel tiles its output.
    """
    step, found, domain = case.steps[0], window_quantities(case), draw.domain
    sizes, extras = list(found["size"]), list(found["output_padding"])
    pads = step.padding_pairs()
    for axis, wanted in enumerate(found["size"]):
        stride, dilation = found["stride"][axis], found["dilation"][axis]
        of_one_element = dilation * (found["kernel_size"][axis] - 1) + 1 - sum(pads[axis])
        further, extra = divmod(wanted - of_one_element, stride)
        is_allowed = domain.holds("size", further + 1) and domain.holds("output_padding", extra)
        if is_allowed and further < wanted and draw.chance(80):
            sizes[axis], extras[axis] = further + 1, extra
    image = case.operand()
    changed = storage.with_arguments(case, output_padding=tuple(extras))
    return refitted(case, storage.with_shape(changed, image.name, (*image.shape[: -step.rank], *sizes)))
