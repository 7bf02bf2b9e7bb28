"""Draws conv_transpose and conv in PyTorch's order of axes, and makes such calls smaller."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from stridewise.case import Case, Ref, Step
from stridewise.case.dtypes import FLOATS, INTEGERS
from stridewise.case.operations import CONVOLUTIONS, Trait
from stridewise.case.strides import Sizes
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import ANY_DATA, FINITE_DATA, Builder, draw_dtype, in_one_buffer
from stridewise.strategies.draw.choices import Choices, reject
from stridewise.strategies.draw.data import Use
from stridewise.strategies.draw.sizes import (
    MAX_HALVINGS,
    Axis,
    SizeDraws,
    lower_sizes,
    lower_values,
    spatial_slots,
    window_arguments,
)
from stridewise.strategies.ops.scale import Resizing
from stridewise.strategies.ops.tables import MAKERS, drops_channels, scales
from stridewise.strategies.storage import with_shape

RANKS = (1, 1, 2, 2, 2, 3)
# The multiplications of a kernel that visits every element of the window for every output element.
_MAX_PRODUCTS = 1_500_000
_MAX_OUTPUT = 60_000


def full_extent(axis: Axis, output_padding: int) -> int:
    """Return the extent of a transposed convolution's output on this axis, before its padding is cut off."""
    return (axis.size - 1) * axis.stride + axis.span + output_padding


@dataclass
class Transposed:
    """The shapes and attributes of one valid call of conv_transpose."""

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

    def use(self, output_pixels: int, gradients: bool) -> Use:
        """Return a `Use` with the length of the convolution's longest sum, with `gradients` also backward."""
        backward = (self.outputs_per_group * self.taps, math.prod(self.batch) * output_pixels)
        return Use(max([self.inputs_per_group * self.taps + 1, *(backward if gradients else ())]), factors=2)

    def lower(self, choices: Choices, domain: Domain) -> None:
        """Let Hypothesis shrink each size. The caller must check that the axes are still valid."""
        self.batch = lower_sizes(choices, domain, self.batch, self.axes)
        self.groups = choices.lowered(self.groups, domain.bounds("groups")[0])
        fewest = -(-domain.bounds("channels")[0] // self.groups)
        self.inputs_per_group = choices.lowered(self.inputs_per_group, fewest)
        self.outputs_per_group = choices.lowered(self.outputs_per_group, fewest)
        if min(self.inputs_per_group, self.outputs_per_group) < fewest:
            reject()


def _per_group(sizes: SizeDraws, slot: str, groups: int, single: bool) -> int:
    """Draw a group's number of channels. With `single`, take the fewest unless `slot` is to be large."""
    low, high = sizes.domain.bounds("channels")
    low, high = -(-low // groups), high and high // groups
    if high is not None and low > high:
        reject()
    return low if single and slot not in sizes.large else sizes.between(slot, low, high)


def _is_valid(axis: Axis, output_padding: int) -> bool:
    has_output = full_extent(axis, output_padding) > sum(axis.padding)
    return has_output and output_padding < max(axis.stride, axis.dilation)


def _fit(sizes: SizeDraws, axis: Axis, wanted: int) -> int:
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
    return extra if _is_valid(axis, extra) else reject()


def _crop_heavily(sizes: SizeDraws, axis: Axis) -> None:
    """Make the input short and the padding large, so that the output is shorter than the window."""
    choices, clip = sizes.choices, sizes.domain.clip
    axis.size = clip("size", choices.pick((1, 1, 2, 3)))
    most = (full_extent(axis, 0) - 1) // 2
    padding = clip("padding", choices.pick((most, most, most - 1, axis.span - 1)))
    axis.padding = (padding, padding)


def _with_half_the_channels(sizes: SizeDraws, call: Transposed) -> Transposed:
    """Halve the batch and the channels of a group, as far as the domain allows."""
    fewest = -(-sizes.domain.bounds("channels")[0] // call.groups)
    inputs, outputs = (max(n // 2, fewest) for n in (call.inputs_per_group, call.outputs_per_group))
    batch = sizes.halve_batch(call.batch)
    return replace(call, batch=batch, inputs_per_group=inputs, outputs_per_group=outputs)


def draw_transposed(choices: Choices, domain: Domain, rank: int, *, small: bool = False) -> Transposed:
    """Draw the sizes of a valid conv_transpose with `rank` spatial axes. With `small`, no size is large."""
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
        if call.cost <= 1 or not attempt:
            break
        if not sizes.halve_largest(axes):
            call = _with_half_the_channels(sizes, call)
    return call


def _add_step(build: Builder, op: str, shapes: list[Sizes], dtype: str, use: Use, **arguments: Any) -> Ref:
    """Add a convolution and its inputs. `shapes` are those of the image, the weight and the optional bias."""
    choices, finite = build.choices, replace(use, finite=True)
    image, weight = build.input("x", shapes[0], dtype, use), build.input("w", shapes[1], dtype, finite)
    biased = choices.chance(55) if build.domain.bias is None else build.domain.bias
    # An inf or a NaN in the bias covers a whole channel and hides the rest, so it is rare.
    bias_use = use if biased and build.data.flavour == "special" and choices.chance(20) else finite
    bias = build.input("b", shapes[2], dtype, bias_use) if biased else None
    return build.step(op, image, weight=weight, bias=bias, **arguments)


def _sometimes_in_one_buffer(build: Builder, result: Ref) -> Case:
    case = build.case(result)
    return in_one_buffer(case) if not build.contiguous and build.choices.chance(10) else case


def conv_transpose(
    choices: Choices, domain: Domain, rank: int | None = None, *, gradients: bool = False
) -> Case:
    call = draw_transposed(choices, domain, rank or choices.pick(RANKS))
    limit, fewest = max(call.cost, 1), domain.bounds("output_padding")[0]
    call.lower(choices, domain)
    call.output_padding = [choices.lowered(extra, fewest) for extra in call.output_padding]
    if not all(map(_is_valid, call.axes, call.output_padding)) or call.cost > limit:
        reject()
    dtype = draw_dtype(choices, domain, FLOATS if gradients else FLOATS + INTEGERS)
    build = Builder(choices, domain, FINITE_DATA if gradients else ANY_DATA)
    use = call.use(math.prod(call.output_shape[-len(call.axes) :]), gradients)
    shapes = [call.input_shape, call.weight_shape, (call.groups * call.outputs_per_group,)]
    result = _add_step(build, "conv_transpose", shapes, dtype, use, **call.arguments)
    if gradients:
        return build.case_with_upstream(result, use, call.output_shape)
    return _sometimes_in_one_buffer(build, result)


def conv(choices: Choices, domain: Domain, rank: int, *, gradients: bool = False) -> Case:
    """Draw a Case of one convolution, starting from the sizes that are drawn for a transposed one."""
    call = draw_transposed(choices, replace(domain, output_padding=None), rank)
    sizes = SizeDraws(choices, domain, [])
    if choices.chance(50):
        sizes.count_positions(call.axes)
    for axis in call.axes:
        sizes.fit_window(axis)
    call.lower(choices, domain)
    if any(axis.positions < 1 for axis in call.axes):
        reject()
    dtype = draw_dtype(choices, domain, FLOATS if gradients else FLOATS + INTEGERS)
    build = Builder(choices, domain, FINITE_DATA if gradients else ANY_DATA)
    use = call.use(math.prod(axis.positions for axis in call.axes), gradients)
    outputs = call.groups * call.outputs_per_group
    shapes = [call.input_shape, (outputs, call.inputs_per_group, *call.weight_shape[2:]), (outputs,)]
    window = window_arguments(call.axes, "stride", "padding", "dilation")
    result = _add_step(build, "conv", shapes, dtype, use, groups=call.groups, **window)
    return build.case_with_upstream(result, use) if gradients else _sometimes_in_one_buffer(build, result)


MAKERS |= {"conv": conv, "conv_transpose": conv_transpose}


@drops_channels(*CONVOLUTIONS)
def _with_fewer_channels(case: Case) -> Iterator[tuple[str, Case]]:
    """Yield the convolution with fewer channels or groups, and with all its operands resized to match."""
    step = case.steps[0]
    if step["layout"] or step["kernel_layout"] or step["groups"] < 1:
        return
    image, weight, groups = case.input(step["input"].name), case.input(step["weight"].name), step["groups"]
    first, second = weight.shape[0] // groups, weight.shape[1]
    options = [(n, first, second) for n in lower_values(groups, 1)]
    options += [(groups, n, second) for n in lower_values(first, 1)]
    options += [(groups, first, n) for n in lower_values(second, 1)]
    for count, first, second in options:
        inputs, outputs = (first, second) if step.has(Trait.SPREADS) else (second, first)
        changed = replace(case, steps=(step.with_arguments(groups=count),))
        changed = with_shape(changed, weight.name, (count * first, second, *weight.shape[2:]))
        shape = (*image.shape[: -step.rank - 1], count * inputs, *image.shape[-step.rank :])
        changed = with_shape(changed, image.name, shape)
        if step["bias"]:
            changed = with_shape(changed, step["bias"].name, (count * outputs,))
        yield "with groups=1" if count == 1 < groups else "", changed


@scales(*CONVOLUTIONS)
def _scale_groups(step: Step, resizing: Resizing) -> dict[str, Any]:
    return {"groups": resizing.scale(step["groups"])} if "groups" in step.arguments else {}
