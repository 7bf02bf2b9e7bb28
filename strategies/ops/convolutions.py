"""Draws conv_transpose and conv in PyTorch's order of axes."""

import math
from dataclasses import dataclass, replace
from typing import Any

from stridewise.case import Case
from stridewise.case.dtypes import FLOATS, INTEGERS
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import ANY_DATA, FINITE_DATA, CaseBuilder
from stridewise.strategies.draw.choices import Drawing, reject
from stridewise.strategies.draw.data import Use
from stridewise.strategies.draw.sizes import SizeDraws, spatial_slots
from stridewise.strategies.ops.tables import MAKERS
from stridewise.strategies.ops.windows import WindowedImage
from stridewise.strategies.storage import in_one_buffer

RANKS = (1, 1, 2, 2, 2, 3)
# The multiplications of a kernel that visits every element of the window for every output element.
_MAX_PRODUCTS = 1_500_000
_MAX_OUTPUT = 60_000


@dataclass
class Transposed(WindowedImage):
    """The shapes and attributes of one call of conv_transpose. `channels` are those of its input."""

    groups: int
    outputs_per_group: int
    wanted_output_padding: list[int]  # for each axis. It is taken modulo the number of valid values

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (self.channels, self.outputs_per_group, *(axis.kernel_size for axis in self.axes))

    @property
    def output_shape(self) -> tuple[int, ...]:
        extents = (axis.output_extent for axis in self.axes)
        return (*self.batch, self.groups * self.outputs_per_group, *extents)

    @property
    def cost(self) -> float:
        """How expensive the call is. Above 1, a tensor is too large or there are too many multiplications."""
        shapes = (self.image_shape, self.weight_shape, self.output_shape)
        inputs, weights, outputs = (math.prod(max(n, 1) for n in shape) for shape in shapes)
        # Padding can crop the output to far less than what a scattering kernel computes.
        products = max(outputs * self.channels // self.groups, inputs * self.outputs_per_group) * self.taps
        return max(max(inputs, weights, outputs) / _MAX_OUTPUT, products / _MAX_PRODUCTS)

    def arguments(self, op: str) -> dict[str, Any]:
        return {**super().arguments(op), "groups": self.groups}

    def fit(self, sizes: SizeDraws) -> None:
        clip, holds = sizes.domain.clip, sizes.domain.holds
        for axis, wanted in zip(self.axes, self.wanted_output_padding, strict=True):
            extra = clip("output_padding", wanted % max(axis.stride, axis.dilation))
            axis.output_padding = extra
            if extra >= max(axis.stride, axis.dilation):
                axis.stride = clip("stride", extra + 1)
                if extra >= axis.stride:
                    axis.dilation = clip("dilation", extra + 1)
            if axis.output_extent < 1:
                axis.size = clip("size", axis.size + math.ceil((1 - axis.output_extent) / axis.stride))
            while axis.output_extent < 1 and holds("padding", max(axis.padding) - 1):
                axis.padding = (clip("padding", axis.padding[0] - 1), clip("padding", axis.padding[1] - 1))
            if axis.output_extent < 1 or extra >= max(axis.stride, axis.dilation):
                reject()

    def halve_channels(self, domain: Domain) -> None:
        fewest = -(-domain.bounds("channels")[0] // self.groups)
        self.channels = max(self.channels // self.groups // 2, fewest) * self.groups
        self.outputs_per_group = max(self.outputs_per_group // 2, fewest)


def _per_group(sizes: SizeDraws, slot: str, groups: int, single: bool) -> int:
    """Draw the channels per group. With `single`, take the fewest, unless the size `slot` is to be large."""
    low, high = sizes.domain.bounds("channels")
    low, high = -(-low // groups), high and high // groups
    if high is not None and low > high:
        reject()
    return low if single and slot not in sizes.large else sizes.lowered(sizes.between(slot, low, high), low)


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
    if draw.chance(15):  # a short input and large padding make the output shorter than the window
        axis = draw.pick(axes)
        axis.size = draw.domain.clip("size", draw.pick((1, 1, 2, 3)))
        most = (axis.full_extent - 1) // 2
        padding = draw.domain.clip("padding", draw.pick((most, most, most - 1, axis.span - 1)))
        axis.padding = (padding, padding)
    # -1 is the largest valid value, which real layers use to double a size exactly.
    style = draw.weighted({"none": 4, "any": 4, "largest": 2})
    candidates = {"none": [0], "any": range(12), "largest": [-1]}[style]
    wanted = [draw.pick(candidates) for _ in axes]
    call = Transposed(batch, groups * inputs, axes, groups, outputs, wanted)
    call.make_valid_and_cheap(sizes)
    return call


def _case(draw: Drawing, op: str, call: Transposed, *, gradients: bool) -> Case:
    """Return a Case of the convolution `op`, transposed or not, with the sizes and attributes of `call`."""
    inputs = call.channels // call.groups
    outputs = call.groups * call.outputs_per_group
    if op == "conv":
        weight_shape = (outputs, inputs, *call.weight_shape[2:])
        extents = [axis.positions for axis in call.axes]
    else:
        weight_shape = call.weight_shape
        extents = [axis.output_extent for axis in call.axes]
    dtype = draw.pick_dtype(FLOATS if gradients else FLOATS + INTEGERS)
    build = CaseBuilder(draw, FINITE_DATA if gradients else ANY_DATA)
    terms = inputs * call.taps + 1
    if gradients:
        terms = max(terms, call.outputs_per_group * call.taps, math.prod((*call.batch, *extents)))
    use = Use(terms, factors=2)
    finite = replace(use, finite=True)
    image = build.input("x", call.image_shape, dtype, use)
    weight = build.input("w", weight_shape, dtype, finite)
    biased = draw.chance(55) if draw.domain.bias is None else draw.domain.bias
    # An inf or a NaN in the bias covers a whole channel and hides the rest, so it is rare.
    bias_use = use if biased and build.data.flavour == "special" and draw.chance(20) else finite
    bias = build.input("b", (outputs,), dtype, bias_use) if biased else None
    result = build.step(op, image, weight=weight, bias=bias, **call.arguments(op))
    if gradients:
        return build.case_with_upstream(result, use, (*call.batch, outputs, *extents))
    case = build.case(result)
    return in_one_buffer(case) if not build.contiguous and draw.chance(10) else case


def conv_transpose(draw: Drawing, rank: int | None = None, *, gradients: bool = False) -> Case:
    return _case(draw, "conv_transpose", draw_transposed(draw, rank or draw.pick(RANKS)), gradients=gradients)


def conv(draw: Drawing, rank: int, *, gradients: bool = False) -> Case:
    """Draw a Case of one ordinary convolution with `rank` spatial axes."""
    call = draw_transposed(draw.within(output_padding=None), rank)
    sizes = SizeDraws(draw, [])
    if draw.chance(50):
        sizes.count_positions(call.axes)
    for axis in call.axes:
        sizes.fit_window(axis)
    sizes.lower(call.axes)
    fits = all(axis.positions > 0 for axis in call.axes)
    return _case(draw, "conv", call, gradients=gradients) if fits else reject()


MAKERS |= {"conv": conv, "conv_transpose": conv_transpose}
