"""Calls that break exactly one numbered rule: a valid call is drawn, and one thing about it is changed."""

from typing import Any

from stridewise.case import Case
from stridewise.case.strides import replace_axis
from stridewise.oracle.arrays.convolution import ConvTransposeRule
from stridewise.oracle.arrays.windows import FoldRule, UnfoldRule
from stridewise.oracle.errors import Rule
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import EXACT_DATA, CaseBuilder
from stridewise.strategies.draw.choices import Choices, Drawing
from stridewise.strategies.draw.sizes import WindowAxis
from stridewise.strategies.ops.convolutions import RANKS, draw_transposed
from stridewise.strategies.ops.windows import draw_windows


def _break(
    draw: Choices, rule: Rule, shapes: dict[str, list[int]], arguments: dict[str, Any], axes: list[WindowAxis]
) -> None:
    """Change the shapes of a valid call's tensors, or its arguments, so that the call breaks this rule."""
    dim = draw.integer(-len(axes), -1)  # the spatial axis on which to break it, counted from the end
    axis, image = axes[dim], shapes["input"]

    def set_on_axis(name: str, value: int) -> None:
        arguments[name] = replace_axis(arguments[name], dim, value)

    match rule:
        case UnfoldRule.TYPES | FoldRule.TYPES | ConvTransposeRule.TYPES:
            arguments["padding"] += (0, 0)
        case UnfoldRule.RANK | FoldRule.RANK | ConvTransposeRule.RANK:
            shapes["input"] = [1, 1, *image]
        case UnfoldRule.EMPTY | FoldRule.EMPTY:
            image[-2 if rule is FoldRule.EMPTY else -3] = 0
        case ConvTransposeRule.EMPTY:
            image[dim] = 0
        case ConvTransposeRule.WEIGHT:
            shapes["weight"][dim] = 0
        case UnfoldRule.KERNEL | FoldRule.KERNEL:
            set_on_axis("kernel_size", draw.pick((0, -1)))
        case UnfoldRule.STRIDE | FoldRule.STRIDE | ConvTransposeRule.STRIDE:
            set_on_axis("stride", draw.pick((0, -1)))
        case UnfoldRule.DILATION | FoldRule.DILATION:
            set_on_axis("dilation", draw.pick((0, -1)))
        case ConvTransposeRule.DILATION:
            set_on_axis("dilation", -1)
        case UnfoldRule.PADDING | FoldRule.PADDING | ConvTransposeRule.PADDING:
            set_on_axis("padding", -1)
        case UnfoldRule.FITS | FoldRule.FITS:
            too_wide = -(-(axis.size + sum(axis.padding)) // axis.dilation) + 1
            set_on_axis("kernel_size", too_wide)
            if rule is FoldRule.FITS:
                image[-2] = image[-2] // axis.kernel_size * too_wide
        case FoldRule.OUTPUT_SIZE:
            set_on_axis("output_size", -1)
        case FoldRule.ROWS:
            image[-2] += 1
        case FoldRule.BLOCKS:
            image[-1] += draw.integer(1, 2)
        case ConvTransposeRule.CHANNELS:
            image[-1 - len(axes)] += draw.integer(1, 2)
        case ConvTransposeRule.GROUPS:
            arguments["groups"] = draw.pick((shapes["weight"][0] + 1, 0))
        case ConvTransposeRule.BIAS:
            shapes["bias"] = [shapes["weight"][1] * arguments["groups"] + draw.integer(1, 2)]
        case ConvTransposeRule.OUTPUT_PADDING:
            limit = max(axis.stride, axis.dilation)
            set_on_axis("output_padding", draw.pick((limit, limit, limit + 1, -1)))
        case ConvTransposeRule.OUTPUT_SIZE:
            set_on_axis("padding", axis.full_extent // 2 + draw.integer(1, 2))


def broken_call(choices: Choices, op: str, rule: Rule) -> Case:
    # Frameworks skip checks on an empty batch. PyTorch has only a 2-D unfold and fold to check.
    domain = Domain(batch=(1, 2), contiguous=True, kernel_size=(2, 4) if rule is FoldRule.ROWS else None)
    draw = Drawing(choices, domain)
    # A rule about one attribute is broken alone only if no other attribute depends on it.
    if rule in (ConvTransposeRule.STRIDE, ConvTransposeRule.DILATION, ConvTransposeRule.OUTPUT_PADDING):
        draw = draw.within(output_padding=0, padding=0)
    if op == "conv_transpose":
        valid = draw_transposed(draw, draw.pick(RANKS), small=True)
        shapes = {"input": [*valid.image_shape], "weight": [*valid.weight_shape]}
        arguments, axes = valid.arguments(op), valid.axes
    else:
        windows = draw_windows(draw, 2, small=True)
        shapes = {"input": [*windows.input_shape(op)]}
        arguments, axes = windows.arguments(op), windows.axes
    _break(draw, rule, shapes, arguments, axes)
    build = CaseBuilder(draw, EXACT_DATA)
    names = {"input": "x", "weight": "w", "bias": "b"}
    for role, shape in shapes.items():
        dtype = "float16" if (role, rule) == ("weight", ConvTransposeRule.DTYPE) else "float32"
        arguments[role] = build.input(names[role], tuple(shape), dtype)
    return build.case(build.step(op, **arguments))


def window(draw: Drawing) -> Case:
    op = draw.pick(("unfold", "fold"))
    return broken_call(draw, op, draw.pick([*UnfoldRule] if op == "unfold" else [*FoldRule]))


def conv_transpose(draw: Drawing) -> Case:
    rules = dict.fromkeys((ConvTransposeRule.OUTPUT_PADDING, *ConvTransposeRule))  # the first is the simplest
    return broken_call(draw, "conv_transpose", draw.pick([*rules]))
