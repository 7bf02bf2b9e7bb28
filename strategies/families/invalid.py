"""Calls that break exactly one numbered rule: a valid call is drawn, and one thing about it is changed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from stridewise.case import Case
from stridewise.oracle.arrays import array_rules as rules
from stridewise.oracle.errors import Rule
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import EXACT_DATA, Builder
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.draw.sizes import Axis
from stridewise.strategies.families.convolution import RANKS, draw_transposed, full_extent
from stridewise.strategies.families.windows import draw_windows


@dataclass
class _Call:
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
        rules.UNFOLD_TYPES: _too_many_paddings,
        rules.UNFOLD_RANK: _too_many_axes,
        rules.UNFOLD_EMPTY: lambda call: call.resize("input", -3, 0),
        rules.UNFOLD_KERNEL: _not_positive("kernel_size"),
        rules.UNFOLD_STRIDE: _not_positive("stride"),
        rules.UNFOLD_DILATION: _not_positive("dilation"),
        rules.UNFOLD_PADDING: _negative_padding,
        rules.UNFOLD_FITS: _window_too_wide,
    },
    "fold": {
        rules.FOLD_TYPES: _too_many_paddings,
        rules.FOLD_RANK: _too_many_axes,
        rules.FOLD_EMPTY: lambda call: call.resize("input", -2, 0),
        rules.FOLD_KERNEL: _not_positive("kernel_size"),
        rules.FOLD_STRIDE: _not_positive("stride"),
        rules.FOLD_DILATION: _not_positive("dilation"),
        rules.FOLD_PADDING: _negative_padding,
        rules.FOLD_FITS: _window_too_wide,
        rules.FOLD_OUTPUT_SIZE: lambda call: call.set("output_size", -1),
        rules.FOLD_ROWS: _ragged_rows,
        rules.FOLD_BLOCKS: lambda call: call.grow("input", -1),
    },
    "conv_transpose": {
        rules.CONVT_OUTPUT_PADDING: _wrong_output_padding,
        rules.CONVT_TYPES: _too_many_paddings,
        rules.CONVT_RANK: _too_many_axes,
        rules.CONVT_EMPTY: lambda call: call.resize("input", call.dim, 0),
        rules.CONVT_WEIGHT: lambda call: call.resize("weight", call.dim, 0),
        rules.CONVT_STRIDE: _not_positive("stride"),
        rules.CONVT_DILATION: lambda call: call.set("dilation", -1),
        rules.CONVT_PADDING: _negative_padding,
        rules.CONVT_GROUPS: _groups_do_not_divide,
        rules.CONVT_CHANNELS: lambda call: call.grow("input", -1 - len(call.axes)),
        rules.CONVT_BIAS: _wrong_bias,
        rules.CONVT_DTYPE: lambda call: setattr(call, "weight_dtype", "float16"),
        rules.CONVT_OUTPUT_SIZE: _padding_eats_output,
    },
}


def broken_call(choices: Choices, op: str, rule: Rule) -> Case:
    # Frameworks skip checks on an empty batch. Only 2-D unfold and fold are theirs to check.
    domain = Domain(batch=(1, 2), contiguous=True, kernel_size=(2, 4) if rule is rules.FOLD_ROWS else None)
    if op == "conv_transpose":
        # A rule about one attribute is broken alone only if no other attribute leans on it.
        leaning = rule in (rules.CONVT_STRIDE, rules.CONVT_DILATION, rules.CONVT_OUTPUT_PADDING)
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
    tensors = {
        name: build.input(
            name[0].replace("i", "x"), shape, call.weight_dtype if name == "weight" else "float32"
        )
        for name, shape in call.shapes.items()
    }
    return build.case(build.step(op, **tensors, **call.arguments))


def invalid_call(choices: Choices, domain: Domain, ops: tuple[str, ...]) -> Case:
    op = choices.pick(ops)
    return broken_call(choices, op, choices.pick(list(BREAKERS[op])))
