"""Cases for grouped conv_transpose."""

import math
from dataclasses import dataclass, replace
from typing import Any

from stridewise.case import Case
from stridewise.case.dtypes import FLOATS, INTEGERS
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import ANY_DATA, FINITE_DATA, Builder, draw_dtype, in_one_buffer
from stridewise.strategies.draw.choices import Choices, reject
from stridewise.strategies.draw.data import Use
from stridewise.strategies.draw.gradients import with_upstream
from stridewise.strategies.draw.sizes import MAX_HALVINGS, Axis, SizeDraws, spatial_slots, window_arguments

RANKS = (1, 1, 2, 2, 2, 3)
# Counted as by a kernel that visits every tap for every output element.
_MAX_PRODUCTS = 1_500_000
_MAX_OUTPUT = 60_000


def full_extent(axis: Axis, output_padding: int) -> int:
    return (axis.size - 1) * axis.stride + axis.span + output_padding


@dataclass
class Transposed:
    """The shapes and attributes of one valid call."""

    batch: tuple[int, ...]
    groups: int
    inputs_per_group: int
    outputs_per_group: int
    axes: list[Axis]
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
        return math.prod(axis.kernel_size for axis in self.axes)

    @property
    def is_cheap(self) -> bool:
        shapes = (self.input_shape, self.weight_shape, self.output_shape)
        inputs, weights, outputs = (math.prod(max(n, 1) for n in shape) for shape in shapes)
        # Padding can crop the output to far less than what a scattering kernel computes.
        products = max(outputs * self.inputs_per_group, inputs * self.outputs_per_group) * self.taps
        return max(inputs, weights, outputs) <= _MAX_OUTPUT and products <= _MAX_PRODUCTS

    @property
    def arguments(self) -> dict[str, Any]:
        window = window_arguments(self.axes, "stride", "padding", "dilation")
        return {**window, "output_padding": tuple(self.output_padding), "groups": self.groups}


def _per_group(sizes: SizeDraws, slot: str, groups: int, single: bool) -> int:
    low, high = sizes.domain.bounds("channels")
    low, high = -(-low // groups), high and high // groups
    if high is not None and low > high:
        reject()
    return low if single and slot not in sizes.large else sizes.between(slot, low, high)


def _fit(sizes: SizeDraws, axis: Axis, wanted: int) -> int:
    """Make the axis valid, and give its output_padding."""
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
    if extra >= max(axis.stride, axis.dilation) or full_extent(axis, extra) <= sum(axis.padding):
        reject()
    return extra


def _crop_heavily(sizes: SizeDraws, axis: Axis) -> None:
    """Make the input short and the padding large, so that the output is below the stride or the kernel."""
    choices, clip = sizes.choices, sizes.domain.clip
    axis.size = clip("size", choices.pick((1, 1, 2, 3)))
    most = (full_extent(axis, 0) - 1) // 2
    padding = clip("padding", choices.pick((most, most, most - 1, axis.span - 1)))
    axis.padding = (padding, padding)


def _with_fewer_channels(sizes: SizeDraws, call: Transposed) -> Transposed:
    """Halve the batch and the channels of a group, as far as the domain allows."""
    fewest = -(-sizes.domain.bounds("channels")[0] // call.groups)
    inputs, outputs = (max(n // 2, fewest) for n in (call.inputs_per_group, call.outputs_per_group))
    batch = sizes.halve_batch(call.batch)
    return replace(call, batch=batch, inputs_per_group=inputs, outputs_per_group=outputs)


def draw_transposed(choices: Choices, domain: Domain, rank: int, *, small: bool = False) -> Transposed:
    slots = ["batch", "batch", "groups", "groups", *["in", "out"] * 4, *spatial_slots(rank)]
    sizes = SizeDraws(choices, domain, [] if small else slots, far=True)
    batch = sizes.batch()
    groups = sizes.of("groups", small=(1, 1, 1, 2, 2, 3, 4))
    groups = domain.clip("groups", min(groups, domain.bounds("channels")[1] or groups))
    depthwise = choices.weighted({"no": 7, "in": 1, "both": 1})
    inputs = _per_group(sizes, "in", groups, depthwise != "no")
    outputs = _per_group(sizes, "out", groups, depthwise == "both")
    if choices.chance(15):  # a square weight fits in either order
        inputs = outputs = max(inputs, outputs)
    axes = sizes.axes(rank)
    if choices.chance(15):
        _crop_heavily(sizes, choices.pick(axes))
    # -1 is the largest valid value, which real layers use to double a size exactly.
    style = choices.weighted({"none": 4, "any": 4, "largest": 2})
    wanted = [choices.integer(0, 11) if style == "any" else {"none": 0, "largest": -1}[style] for _ in axes]
    call = Transposed(batch, groups, inputs, outputs, axes, [])
    for attempt in range(MAX_HALVINGS, -1, -1):
        call.output_padding = [_fit(sizes, axis, extra) for axis, extra in zip(axes, wanted, strict=True)]
        if call.is_cheap or not attempt:
            break
        if not sizes.halve_largest(axes):
            call = _with_fewer_channels(sizes, call)
    return call


def conv_transpose(
    choices: Choices, domain: Domain, rank: int | None = None, *, gradients: bool = False
) -> Case:
    call = draw_transposed(choices, domain, rank or choices.pick(RANKS))
    dtype = draw_dtype(choices, domain, FLOATS if gradients else FLOATS + INTEGERS)
    build = Builder(choices, domain, FINITE_DATA if gradients else ANY_DATA)
    terms = call.inputs_per_group * call.taps + 1
    if gradients:
        per_channel = math.prod(call.output_shape) // call.output_shape[-1 - len(call.axes)]
        terms = max(terms, call.outputs_per_group * call.taps, per_channel)
    use = Use(terms, factors=2)
    finite = replace(use, finite=True)
    image = build.input("x", call.input_shape, dtype, use)
    weight = build.input("w", call.weight_shape, dtype, finite)
    biased = choices.chance(55) if domain.bias is None else domain.bias
    # A special value in the bias covers a whole channel, and so hides the rest.
    bias_use = use if biased and build.data.flavour == "special" and choices.chance(20) else finite
    bias = build.input("b", (call.groups * call.outputs_per_group,), dtype, bias_use) if biased else None
    result = build.step("conv_transpose", image, weight=weight, bias=bias, **call.arguments)
    if gradients:
        return with_upstream(build, result, call.output_shape, use)
    case = build.case(result)
    return in_one_buffer(case) if not build.contiguous and choices.chance(10) else case
