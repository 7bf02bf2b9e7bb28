"""Draws unfold, fold and the pools in PyTorch's order of axes, and makes such calls smaller."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from stridewise.case import Case, Step
from stridewise.case.dtypes import FLOATS, INTEGERS
from stridewise.case.operations import LOWEST, OPERATIONS, POOLS, Operation, Trait
from stridewise.case.strides import Sizes
from stridewise.oracle.arrays.sliding import Window
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import ANY_DATA, FINITE_DATA, Builder, draw_dtype
from stridewise.strategies.draw.choices import Choices, reject
from stridewise.strategies.draw.data import MOVED, Use
from stridewise.strategies.draw.retrying import has_an_answer
from stridewise.strategies.draw.sizes import (
    MAX_HALVINGS,
    Axis,
    SizeDraws,
    lower_sizes,
    lower_values,
    spatial_slots,
    window_arguments,
)
from stridewise.strategies.ops.scale import Resizing, Scale
from stridewise.strategies.ops.tables import MAKERS, drops_channels, scales
from stridewise.strategies.storage import with_shape

RANKS = (1, 2, 2, 2, 3)
ADAPTIVE_POOLS = ("adaptive_avg_pool", "adaptive_max_pool")
_MAX_COLUMNS = 60_000


@dataclass
class Windows:
    """The sizes of an image and of a sliding window that fits in it."""

    batch: tuple[int, ...]
    channels: int
    axes: list[Axis]

    @property
    def image_shape(self) -> tuple[int, ...]:
        return (*self.batch, self.channels, *(axis.size for axis in self.axes))

    @property
    def taps(self) -> int:
        """The number of elements in one window."""
        return math.prod(axis.kernel_size for axis in self.axes)

    @property
    def columns_shape(self) -> tuple[int, ...]:
        return (*self.batch, self.channels * self.taps, math.prod(axis.positions for axis in self.axes))

    @property
    def cost(self) -> int:
        """The number of elements of the image or of its unfold, whichever is larger."""
        return max(math.prod(max(n, 1) for n in shape) for shape in (self.columns_shape, self.image_shape))

    @property
    def arguments(self) -> dict[str, Any]:
        return window_arguments(self.axes, "kernel_size", "stride", "dilation", "padding")

    @property
    def fold_arguments(self) -> dict[str, Any]:
        return {**self.arguments, "output_size": tuple(axis.size for axis in self.axes)}

    def lower(self, choices: Choices, domain: Domain) -> None:
        """Let Hypothesis shrink each size. Reject the Case if it then is invalid or much larger."""
        limit = max(self.cost, _MAX_COLUMNS)
        self.batch = lower_sizes(choices, domain, self.batch, self.axes)
        self.channels = choices.lowered(self.channels, domain.bounds("channels")[0])
        if any(axis.positions < 1 for axis in self.axes) or self.cost > limit:
            reject()


def draw_windows(choices: Choices, domain: Domain, rank: int, *, small: bool = False) -> Windows:
    """Draw an image with `rank` spatial axes and a window for it. With `small`, no size is large."""
    slots = ["batch", "batch", *["channels"] * 4, *spatial_slots(rank)]
    sizes = SizeDraws(choices, domain, [] if small else slots, far=True)
    windows = Windows(sizes.batch(), sizes.of("channels"), sizes.axes(rank))
    if not small and choices.chance(35):
        sizes.count_positions(windows.axes)
    for attempt in range(MAX_HALVINGS, -1, -1):
        for axis in windows.axes:
            sizes.fit_window(axis)
        if windows.cost <= _MAX_COLUMNS or not attempt:
            break
        if not sizes.halve_largest(windows.axes):
            windows.batch = sizes.halve_batch(windows.batch)
            windows.channels = domain.clip("channels", windows.channels // 2)
    return windows


def unfold(choices: Choices, domain: Domain, rank: int | None = None, *, gradients: bool = False) -> Case:
    windows = draw_windows(choices, domain, rank or choices.pick(RANKS))
    windows.lower(choices, domain)
    dtype = draw_dtype(choices, domain, FLOATS if gradients else None)
    build = Builder(choices, domain, FINITE_DATA if gradients else ANY_DATA)
    result = build.step("unfold", build.input("x", windows.image_shape, dtype), **windows.arguments)
    if gradients:
        return build.case_with_upstream(result, Use(windows.taps), windows.columns_shape)
    return build.case(result)


def fold(choices: Choices, domain: Domain, rank: int | None = None, *, gradients: bool = False) -> Case:
    windows = draw_windows(choices, domain, rank or choices.pick(RANKS))
    windows.lower(choices, domain)
    dtype = draw_dtype(choices, domain, FLOATS if gradients else FLOATS + INTEGERS)
    build = Builder(choices, domain, FINITE_DATA if gradients else ANY_DATA)
    columns = build.input("x", windows.columns_shape, dtype, Use(windows.taps))
    result = build.step("fold", columns, **windows.fold_arguments)
    return build.case_with_upstream(result, MOVED, windows.image_shape) if gradients else build.case(result)


def _fit_pool(domain: Domain, axis: Axis, *, within_image: bool) -> bool:
    """Change a pool's axis so that padding is at most half the kernel and a window fits, as PyTorch demands.

    Return whether the axis needed no change. Reject the Case if the domain allows no axis that fits.
    """
    drawn = replace(axis)
    axis.kernel_size = domain.clip("kernel_size", max(axis.kernel_size, 2 * domain.bounds("padding")[0]))
    before, after = (domain.clip("padding", min(amount, axis.kernel_size // 2)) for amount in axis.padding)
    axis.padding = (before, after)
    needed = axis.span if within_image else axis.span - before - after
    axis.size = domain.clip("size", max(axis.size, needed))
    if axis.size < needed or max(axis.padding) > axis.kernel_size // 2:
        reject()
    return axis == drawn


def _pooling(
    choices: Choices, domain: Domain, op: str, windows: Windows, gradients: bool, **arguments: Any
) -> Case:
    """Return a Case that applies the pool `op` to an input of the shape `windows.image_shape`."""
    build = Builder(choices, domain, FINITE_DATA if gradients else ANY_DATA)
    dtype = draw_dtype(choices, domain, FLOATS if gradients else FLOATS + INTEGERS)
    use = Use(windows.taps) if OPERATIONS[op].has(Trait.SUMS) else Use(distinct=gradients)
    result = build.step(
        op, build.input("x", windows.image_shape, dtype, use, writable=use.distinct), **arguments
    )
    if not gradients:
        return build.case(result)
    case = build.case_with_upstream(result, Use(windows.taps))
    return case if not use.distinct or has_an_answer(case) else reject()


def draw_output_size(choices: Choices, extents: Sizes) -> Sizes:
    """Draw the size of an adaptive pool's result: 1, a fraction of the image, or any small one."""
    if choices.chance(20):
        return (1,) * len(extents)
    return tuple(choices.pick((2, -(-extent // 2), extent, 1, 3, 4, 5, 7)) for extent in extents)


def adaptive_pool(choices: Choices, domain: Domain, rank: int, *, gradients: bool = False) -> Case:
    windows = draw_windows(choices, domain, rank)
    sizes = draw_output_size(choices, windows.image_shape[-rank:])
    for axis, size in zip(windows.axes, sizes, strict=True):
        axis.kernel_size = axis.size // size + 2
    if math.prod((*windows.image_shape[:-rank], *sizes)) > _MAX_COLUMNS:
        reject()
    return _pooling(choices, domain, choices.pick(ADAPTIVE_POOLS), windows, gradients, output_size=sizes)


def pool(
    choices: Choices, domain: Domain, rank: int, operation: Operation, *, gradients: bool = False
) -> Case:
    is_dilated = "dilation" in operation.signature
    windows = draw_windows(choices, domain if is_dilated else replace(domain, dilation=1), rank)
    fit = partial(_fit_pool, domain, within_image=rank == 3 and operation.has(Trait.SUMS))
    for axis in windows.axes:
        fit(axis)
    windows.lower(choices, domain)
    if not all(map(fit, windows.axes)):
        reject()
    arguments = {name: value for name, value in windows.arguments.items() if name in operation.signature}
    for name, default in operation.defaults.items():
        if isinstance(default, bool):
            arguments[name] = choices.pick(domain.allowed(name) or (default, default, not default))
        elif name in domain.arguments:
            arguments[name] = choices.pick(domain.allowed(name))
    for axis in windows.axes if arguments["ceil_mode"] and not domain.tiles else ():
        # The flag changes nothing where the last window ends with the padding.
        if (axis.size + sum(axis.padding) - axis.span) % axis.stride == 0 and choices.chance(70):
            axis.size = domain.clip("size", axis.size + 1)
    return _pooling(choices, domain, operation.name, windows, gradients, **arguments)


MAKERS |= {"unfold": unfold, "fold": fold}
MAKERS |= {name: partial(pool, operation=OPERATIONS[name]) for name in POOLS}


def with_lower_attributes(step: Step) -> Iterator[Step]:
    """Yield copies of the step that each lower one window attribute, such as the stride, on one axis."""
    for name, lowest in LOWEST.items():
        values = step[name] if isinstance(step.arguments.get(name), tuple) else ()
        for axis, value in enumerate(values):
            if isinstance(value, tuple):
                yield step.with_arguments(**{name: tuple(map(min, step.padding_pairs()))})
                lower: list[object] = [(n, value[1]) for n in lower_values(value[0], 0)]
                lower += [(value[0], n) for n in lower_values(value[1], 0)]
            else:
                lower = list(lower_values(value, lowest))
            for entry in lower:
                yield step.with_arguments(**{name: (*values[:axis], entry, *values[axis + 1 :])})


@drops_channels("fold")
def _with_fewer_channels(case: Case) -> Iterator[tuple[str, Case]]:
    columns, taps = case.input(case.steps[0]["input"].name), max(math.prod(case.steps[0]["kernel_size"]), 1)
    for count in lower_values(columns.shape[-2] // taps, 1):
        yield "", with_shape(case, columns.name, (*columns.shape[:-2], count * taps, columns.shape[-1]))


def _window_of(step: Step) -> Window:
    kernel, stride, dilation = map(step.per_axis, ("kernel_size", "stride", "dilation"))
    return Window(kernel, stride, dilation, step.padding_pairs())


def with_matching_columns(before: Case, case: Case) -> Case:
    """If `case`, a changed copy of `before`, is one fold, resize its input to fit the new arguments."""
    old, step = before.steps[0], case.steps[0]
    if step.op != "fold":
        return case
    view = case.input(step["input"].name)
    blocks = math.prod(max(count, 1) for count in _window_of(step).positions(step["output_size"]))
    rows = view.shape[-2] // math.prod(old["kernel_size"]) * math.prod(step["kernel_size"])
    return with_shape(case, view.name, (*view.shape[:-2], max(rows, 1), blocks))


def stated_image(step: Step) -> tuple[int, ...]:
    """Return the `output_size` of a fold, or () for any other step."""
    return tuple(step["output_size"]) if step.op == "fold" else ()


def learn_column_count(step: Step, scale: Scale) -> None:
    """For a fold whose image is made smaller, note the new number of windows, which its input must match."""
    if old := stated_image(step):
        before, after = (math.prod(_window_of(step).positions(n)) for n in (old, tuple(map(scale, old))))
        scale.learned[before] = after


@scales("fold")
def _scale_image(step: Step, resizing: Resizing) -> dict[str, Any]:
    return {"output_size": tuple(map(resizing.scale, step["output_size"]))}
