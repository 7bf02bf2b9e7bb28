"""Draws conv_transpose and conv in PyTorch's order of axes."""

import math
from dataclasses import dataclass, replace
from typing import Any

from stridewise.case import Case
from stridewise.case.dtypes import FLOATS, INTEGERS
from stridewise.case.operations import OPERATIONS
from stridewise.case.strides import Sizes
from stridewise.strategies.draw.builder import ANY_DATA, FINITE_DATA, CaseBuilder
from stridewise.strategies.draw.choices import Drawing, reject
from stridewise.strategies.draw.data import Use
from stridewise.strategies.draw.sizes import (
    MAX_HALVINGS,
    SizeDraws,
    WindowAxis,
    spatial_slots,
    window_arguments,
)
from stridewise.strategies.ops.tables import MAKERS
from stridewise.strategies.storage import in_one_buffer

RANKS = (1, 1, 2, 2, 2, 3)
# The multiplications of a kernel that visits every element of the window for every output element.
_MAX_PRODUCTS = 1_500_000
_MAX_OUTPUT = 60_000


def full_extent(axis: WindowAxis, output_padding: int) -> int:
    """Return the extent of a transposed convolution's output on this axis, before its padding is cut off."""
    return (axis.size - 1) * axis.stride + axis.span + output_padding


@dataclass
class Transposed:
    """The shapes and attributes of one valid call of conv_transpose."""

    batch: tuple[int, ...]
    groups: int
    inputs_per_group: int
    outputs_per_group: int
    axes: list[WindowAxis]
    output_padding: list[int]

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (*self.batch, self.groups * self.inputs_per_group, *(axis.size for axis in self.axes))

    @property
    def weight_shape(self) -> tuple[int, ...]:
        kernel = (axis.kernel_size for axis in self.axes)
        return (self.groups * self.inputs_per_group, self.outputs_per_group, *kernel)

    @property
    def output_shape(self) -> tuple[int, ...]:
        pairs = zip(self.axes, self.output_padding, strict=True)
        extents = (full_extent(axis, extra) - sum(axis.padding) for axis, extra in pairs)
        return (*self.batch, self.groups * self.outputs_per_group, *extents)

    @property
    def taps(self) -> int:
        """The number of elements in one window."""
        return math.prod(axis.kernel_size for axis in self.axes)

    @property
    def cost(self) -> float:
        """The size or arithmetic work of this convolution, as a fraction of the most that a Case may have."""
        shapes = (self.input_shape, self.weight_shape, self.output_shape)
        inputs, weights, outputs = (math.prod(max(n, 1) for n in shape) for shape in shapes)
        # Padding can crop the output to far less than what a scattering kernel computes.
        products = max(outputs * self.inputs_per_group, inputs * self.outputs_per_group) * self.taps
        return max(max(inputs, weights, outputs) / _MAX_OUTPUT, products / _MAX_PRODUCTS)

    @property
    def arguments(self) -> dict[str, Any]:
        window = window_arguments(self.axes, "stride", "padding", "dilation")
        return {**window, "output_padding": tuple(self.output_padding), "groups": self.groups}


def _per_group(sizes: SizeDraws, slot: str, groups: int, single: bool) -> int:
    """Draw a group's number of channels. With `single`, take the fewest unless `slot` is to be large."""
    low, high = sizes.domain.bounds("channels")
    low, high = -(-low // groups), high and high // groups
    if high is not None and low > high:
        reject()
    return low if single and slot not in sizes.large else sizes.lowered(sizes.between(slot, low, high), low)


def _fit(sizes: SizeDraws, axis: WindowAxis, wanted: int) -> int:
    """Make the axis valid for a transposed convolution. Return an output_padding derived from `wanted`."""
    domain = sizes.domain
    extra = domain.clip("output_padding", wanted % max(axis.stride, axis.dilation))
    if extra >= max(axis.stride, axis.dilation):
        axis.stride = domain.clip("stride", extra + 1)
        axis.dilation = axis.dilation if axis.stride > extra else domain.clip("dilation", extra + 1)
    if (missing := sum(axis.padding) + 1 - full_extent(axis, extra)) > 0:
        axis.size = domain.clip("size", axis.size + -(-missing // axis.stride))
    while full_extent(axis, extra) <= sum(axis.padding) and domain.holds("padding", max(axis.padding) - 1):
        before, after = (domain.clip("padding", amount - 1) for amount in axis.padding)
        axis.padding = (before, after)
    has_output = full_extent(axis, extra) > sum(axis.padding)
    return extra if has_output and extra < max(axis.stride, axis.dilation) else reject()


def _crop_heavily(sizes: SizeDraws, axis: WindowAxis) -> None:
    """Make the input short and the padding large, so that the output is shorter than the window."""
    clip = sizes.domain.clip
    axis.size = clip("size", sizes.pick((1, 1, 2, 3)))
    most = (full_extent(axis, 0) - 1) // 2
    padding = clip("padding", sizes.pick((most, most, most - 1, axis.span - 1)))
    axis.padding = (padding, padding)


def draw_transposed(draw: Drawing, rank: int, *, small: bool = False) -> Transposed:
    """Draw the sizes of a valid conv_transpose with `rank` spatial axes. With `small`, no size is large."""
    slots = ["batch", "batch", "groups", "groups", *["in", "out"] * 4, *spatial_slots(rank)]
    sizes = SizeDraws(draw, [] if small else slots, far=True)
    batch = sizes.batch()
    groups = draw.lowered(sizes.of("groups", small=(1, 1, 1, 2, 2, 3, 4)), 1)
    groups = draw.domain.clip("groups", min(groups, draw.domain.bounds("channels")[1] or groups))
    depthwise = draw.weighted({"no": 7, "in": 1, "both": 1})
    inputs = _per_group(sizes, "in", groups, depthwise != "no")
    outputs = _per_group(sizes, "out", groups, depthwise == "both")
    if draw.chance(15):  # a square weight fits in either order
        inputs = outputs = max(inputs, outputs)
    axes = sizes.axes(rank)
    if draw.chance(15):
        _crop_heavily(sizes, draw.pick(axes))
    # -1 is the largest valid value, which real layers use to double a size exactly.
    style = draw.weighted({"none": 4, "any": 4, "largest": 2})
    wanted = [draw.integer(0, 11) if style == "any" else {"none": 0, "largest": -1}[style] for _ in axes]
    call = Transposed(batch, groups, inputs, outputs, axes, [])
    for attempt in range(MAX_HALVINGS, -1, -1):
        call.output_padding = [_fit(sizes, axis, extra) for axis, extra in zip(axes, wanted, strict=True)]
        if call.cost <= 1 or not attempt:
            break
        if not sizes.halve_largest(axes):
            fewest = -(-draw.domain.bounds("channels")[0] // groups)
            call.inputs_per_group = max(call.inputs_per_group // 2, fewest)
            call.outputs_per_group = max(call.outputs_per_group // 2, fewest)
            call.batch = sizes.halve_batch(call.batch)
    limit = max(call.cost, 1)
    sizes.lower(axes)
    call.output_padding = [_fit(sizes, axis, n) for axis, n in zip(axes, call.output_padding, strict=True)]
    return call if call.cost <= limit else reject()


def _case(
    draw: Drawing, op: str, call: Transposed, weight_shape: Sizes, extents: Sizes, gradients: bool
) -> Case:
    """Return a Case of the convolution `op` with the sizes of `call`. The output image has `extents`."""
    dtype = draw.pick_dtype(FLOATS if gradients else FLOATS + INTEGERS)
    build = CaseBuilder(draw, FINITE_DATA if gradients else ANY_DATA)
    backward = (call.outputs_per_group * call.taps, math.prod((*call.batch, *extents))) if gradients else ()
    use = Use(terms=max([call.inputs_per_group * call.taps + 1, *backward]), factors=2)
    finite, channels = replace(use, finite=True), call.groups * call.outputs_per_group
    image, weight = (
        build.input("x", call.input_shape, dtype, use),
        build.input("w", weight_shape, dtype, finite),
    )
    biased = draw.chance(55) if draw.domain.bias is None else draw.domain.bias
    # An inf or a NaN in the bias covers a whole channel and hides the rest, so it is rare.
    bias_use = use if biased and build.data.flavour == "special" and draw.chance(20) else finite
    bias = build.input("b", (channels,), dtype, bias_use) if biased else None
    arguments = {name: value for name, value in call.arguments.items() if name in OPERATIONS[op].signature}
    result = build.step(op, image, weight=weight, bias=bias, **arguments)
    if gradients:
        return build.case_with_upstream(result, use, (*call.batch, channels, *extents))
    case = build.case(result)
    return in_one_buffer(case) if not build.contiguous and draw.chance(10) else case


def conv_transpose(draw: Drawing, rank: int | None = None, *, gradients: bool = False) -> Case:
    call = draw_transposed(draw, rank or draw.pick(RANKS))
    return _case(
        draw, "conv_transpose", call, call.weight_shape, call.output_shape[-len(call.axes) :], gradients
    )


def conv(draw: Drawing, rank: int, *, gradients: bool = False) -> Case:
    """Draw a Case of one convolution, starting from the sizes that are drawn for a transposed one."""
    call = draw_transposed(draw.within(output_padding=None), rank)
    sizes = SizeDraws(draw, [])
    if draw.chance(50):
        sizes.count_positions(call.axes)
    for axis in call.axes:
        sizes.fit_window(axis)
    sizes.lower(call.axes)
    weight_shape = (call.groups * call.outputs_per_group, call.inputs_per_group, *call.weight_shape[2:])
    extents = tuple(axis.positions for axis in call.axes)
    return _case(draw, "conv", call, weight_shape, extents, gradients) if min(extents) > 0 else reject()


MAKERS |= {"conv": conv, "conv_transpose": conv_transpose}
