"""Calls that break exactly one numbered rule: a valid call is drawn, and one thing about it is changed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from stridewise.case import Case
from stridewise.oracle.arrays.convolution import ConvTransposeRule
from stridewise.oracle.arrays.windows import FoldRule, UnfoldRule
from stridewise.oracle.errors import Rule
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import EXACT_DATA, Builder
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.draw.sizes import Axis
from stridewise.strategies.ops.convolutions import RANKS, draw_transposed, full_extent
from stridewise.strategies.ops.windows import draw_windows


@dataclass
class _Call:
    """The shapes and arguments of a valid call. A function in `BREAKERS` changes them to break one rule."""

    choices: Choices
    shapes: dict[str, tuple[int, ...]]
    arguments: dict[str, Any]
    axes: list[Axis]
    axis: int  # the spatial axis on which to break the rule
    weight_dtype: str = "float32"

    def set(self, name: str, value: int) -> None:
        values = self.arguments[name]
        self.arguments[name] = (*values[: self.axis], value, *values[self.axis + 1 :])

    def resize(self, name: str, dim: int, extent: int) -> None:
        shape = list(self.shapes[name])
        shape[dim] = extent
        self.shapes[name] = tuple(shape)

    def grow(self, name: str, dim: int) -> None:
        self.resize(name, dim, self.shapes[name][dim] + self.choices.integer(1, 2))

    @property
    def dim(self) -> int:
        return self.axis - len(self.axes)


Breaker = Callable[[_Call], None]


def _not_positive(name: str) -> Breaker:
    return lambda call: call.set(name, call.choices.pick((0, -1)))


def _negative_padding(call: _Call) -> None:
    call.set("padding", -1)


def _too_many_axes(call: _Call) -> None:
    call.shapes["input"] = (1, 1, *call.shapes["input"])


def _too_many_paddings(call: _Call) -> None:
    call.arguments["padding"] += (0, 0)


def _window_too_wide(call: _Call) -> None:
    axis = call.axes[call.axis]
    kernel = -(-(axis.size + sum(axis.padding)) // axis.dilation) + 1
    if "output_size" in call.arguments:
        call.resize("input", -2, call.shapes["input"][-2] // axis.kernel_size * kernel)
    call.set("kernel_size", kernel)


def _ragged_rows(call: _Call) -> None:
    call.resize("input", -2, call.shapes["input"][-2] + 1)


def _groups_do_not_divide(call: _Call) -> None:
    call.shapes.pop("bias", None)
    call.arguments["groups"] = call.choices.pick((call.shapes["weight"][0] + 1, 0))


def _wrong_bias(call: _Call) -> None:
    channels = call.shapes["weight"][1] * call.arguments["groups"]
    call.shapes["bias"] = (channels + call.choices.integer(1, 2),)


def _wrong_output_padding(call: _Call) -> None:
    axis = call.axes[call.axis]
    limit = max(axis.stride, axis.dilation)
    call.set("output_padding", call.choices.pick((limit, limit, limit + 1, -1)))


def _padding_eats_output(call: _Call) -> None:
    extent = full_extent(call.axes[call.axis], call.arguments["output_padding"][call.axis])
    call.set("padding", extent // 2 + call.choices.integer(1, 2))


BREAKERS: dict[str, dict[Rule, Breaker]] = {
    "unfold": {
        UnfoldRule.TYPES: _too_many_paddings,
        UnfoldRule.RANK: _too_many_axes,
        UnfoldRule.EMPTY: lambda call: call.resize("input", -3, 0),
        UnfoldRule.KERNEL: _not_positive("kernel_size"),
        UnfoldRule.STRIDE: _not_positive("stride"),
        UnfoldRule.DILATION: _not_positive("dilation"),
        UnfoldRule.PADDING: _negative_padding,
        UnfoldRule.FITS: _window_too_wide,
    },
    "fold": {
        FoldRule.TYPES: _too_many_paddings,
        FoldRule.RANK: _too_many_axes,
        FoldRule.EMPTY: lambda call: call.resize("input", -2, 0),
        FoldRule.KERNEL: _not_positive("kernel_size"),
        FoldRule.STRIDE: _not_positive("stride"),
        FoldRule.DILATION: _not_positive("dilation"),
        FoldRule.PADDING: _negative_padding,
        FoldRule.FITS: _window_too_wide,
        FoldRule.OUTPUT_SIZE: lambda call: call.set("output_size", -1),
        FoldRule.ROWS: _ragged_rows,
        FoldRule.BLOCKS: lambda call: call.grow("input", -1),
    },
    "conv_transpose": {
        ConvTransposeRule.OUTPUT_PADDING: _wrong_output_padding,
        ConvTransposeRule.TYPES: _too_many_paddings,
        ConvTransposeRule.RANK: _too_many_axes,
        ConvTransposeRule.EMPTY: lambda call: call.resize("input", call.dim, 0),
        ConvTransposeRule.WEIGHT: lambda call: call.resize("weight", call.dim, 0),
        ConvTransposeRule.STRIDE: _not_positive("stride"),
        ConvTransposeRule.DILATION: lambda call: call.set("dilation", -1),
        ConvTransposeRule.PADDING: _negative_padding,
        ConvTransposeRule.GROUPS: _groups_do_not_divide,
        ConvTransposeRule.CHANNELS: lambda call: call.grow("input", -1 - len(call.axes)),
        ConvTransposeRule.BIAS: _wrong_bias,
        ConvTransposeRule.DTYPE: lambda call: setattr(call, "weight_dtype", "float16"),
        ConvTransposeRule.OUTPUT_SIZE: _padding_eats_output,
    },
}


def broken_call(choices: Choices, op: str, rule: Rule) -> Case:
    # Frameworks skip checks on an empty batch. PyTorch has only a 2-D unfold and fold to check.
    domain = Domain(batch=(1, 2), contiguous=True, kernel_size=(2, 4) if rule is FoldRule.ROWS else None)
    if op == "conv_transpose":
        # A rule about one attribute is broken alone only if no other attribute depends on it.
        leaning = rule in (
            ConvTransposeRule.STRIDE,
            ConvTransposeRule.DILATION,
            ConvTransposeRule.OUTPUT_PADDING,
        )
        domain = replace(domain, output_padding=0, padding=0) if leaning else domain
        valid = draw_transposed(choices, domain, choices.pick(RANKS), small=True)
        shapes = {"input": valid.input_shape, "weight": valid.weight_shape}
        arguments, axes = valid.arguments, valid.axes
    else:
        windows = draw_windows(choices, domain, 2, small=True)
        shapes = {"input": windows.columns_shape if op == "fold" else windows.image_shape}
        arguments, axes = windows.fold_arguments if op == "fold" else windows.arguments, windows.axes
    call = _Call(choices, shapes, arguments, axes, choices.integer(0, len(axes) - 1))
    BREAKERS[op][rule](call)
    build = Builder(choices, domain, EXACT_DATA)
    names, dtypes = {"input": "x", "weight": "w", "bias": "b"}, {"weight": call.weight_dtype}
    tensors = {k: build.input(names[k], shape, dtypes.get(k, "float32")) for k, shape in call.shapes.items()}
    return build.case(build.step(op, **tensors, **call.arguments))


def invalid_call(choices: Choices, domain: Domain, ops: tuple[str, ...]) -> Case:
    op = choices.pick(ops)
    return broken_call(choices, op, choices.pick(list(BREAKERS[op])))
