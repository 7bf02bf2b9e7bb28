"""Draws unfold, fold and the pools in PyTorch's order of axes, and helps to resize a fold."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from stridewise.case import Case, Step
from stridewise.case.dtypes import FLOATS, INTEGERS
from stridewise.case.operations import OPERATIONS, POOLS, Trait
from stridewise.case.strides import Sizes
from stridewise.oracle.arrays.sliding import Window
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import ANY_DATA, FINITE_DATA, CaseBuilder
from stridewise.strategies.draw.choices import Choices, Drawing, reject
from stridewise.strategies.draw.data import MOVED, Use
from stridewise.strategies.draw.retrying import has_an_answer
from stridewise.strategies.draw.sizes import SizeDraws, WindowAxis, spatial_slots, window_arguments
from stridewise.strategies.ops.scale import Scale
from stridewise.strategies.ops.tables import MAKERS

RANKS = (1, 2, 2, 2, 3)
ADAPTIVE_POOLS = ("adaptive_avg_pool", "adaptive_max_pool")
_MAX_COLUMNS = 60_000
# How often a size is halved to make a Case cheap. There is a limit because a domain may allow no cheap Case.
_MAX_HALVINGS = 60


@dataclass
class WindowedImage:
    """The sizes of an image and of a sliding window that fits in it."""

    batch: tuple[int, ...]
    channels: int
    axes: list[WindowAxis]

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
    def cost(self) -> float:
        """The size of the image or its unfold, as a share of the most allowed. Above 1, one is too big."""
        shapes = (self.columns_shape, self.image_shape)
        return max(math.prod(max(n, 1) for n in shape) for shape in shapes) / _MAX_COLUMNS

    def arguments(self, op: str) -> dict[str, Any]:
        """Return the keyword arguments for the operation `op`, such as `kernel_size` and `stride`."""
        known = window_arguments(self.axes, "kernel_size", "stride", "dilation", "padding", "output_padding")
        known["output_size"] = tuple(axis.size for axis in self.axes)
        return {name: value for name, value in known.items() if name in OPERATIONS[op].signature}

    def input_shape(self, op: str) -> tuple[int, ...]:
        return self.columns_shape if op == "fold" else self.image_shape

    def fit(self, sizes: SizeDraws) -> None:
        """Adjust the image size, window or padding so that at least one window fits on each axis."""
        for axis in self.axes:
            sizes.fit_window(axis)

    def halve_channels(self, domain: Domain) -> None:
        self.channels = domain.clip("channels", self.channels // 2)

    def make_valid_and_cheap(self, sizes: SizeDraws) -> None:
        """Adjust the sizes so the window fits, and halve them while the image or its unfold is too big."""
        self.fit(sizes)
        for _ in range(_MAX_HALVINGS):
            if self.cost <= 1:
                break
            if not sizes.halve_largest(self.axes):
                self.batch = tuple(sizes.domain.clip("batch", -(-extent // 2)) for extent in self.batch)
                self.halve_channels(sizes.domain)
            self.fit(sizes)
        limit = max(self.cost, 1)
        sizes.lower(self.axes)
        self.fit(sizes)
        if self.cost > limit:  # a lower stride gives more windows
            reject()


def draw_windows(draw: Drawing, rank: int, *, small: bool = False) -> WindowedImage:
    """Draw an image with `rank` spatial axes and a window for it. With `small`, no size is large."""
    slots = ["batch", "batch", *["channels"] * 4, *spatial_slots(rank)]
    sizes = SizeDraws(draw, [] if small else slots, far=True)
    batch = sizes.batch()
    channels = draw.lowered(sizes.of("channels"), draw.domain.bounds("channels")[0])
    windows = WindowedImage(batch, channels, sizes.axes(rank))
    if not small and draw.chance(35):
        sizes.count_positions(windows.axes)
    windows.make_valid_and_cheap(sizes)
    return windows


def unfold(draw: Drawing, rank: int | None = None, *, gradients: bool = False) -> Case:
    windows = draw_windows(draw, rank or draw.pick(RANKS))
    dtype = draw.pick_dtype(FLOATS if gradients else ())
    build = CaseBuilder(draw, FINITE_DATA if gradients else ANY_DATA)
    result = build.step("unfold", build.input("x", windows.image_shape, dtype), **windows.arguments("unfold"))
    if gradients:
        return build.case_with_upstream(result, Use(windows.taps), windows.columns_shape)
    return build.case(result)


def fold(draw: Drawing, rank: int | None = None, *, gradients: bool = False) -> Case:
    windows = draw_windows(draw, rank or draw.pick(RANKS))
    dtype = draw.pick_dtype(FLOATS if gradients else FLOATS + INTEGERS)
    build = CaseBuilder(draw, FINITE_DATA if gradients else ANY_DATA)
    columns = build.input("x", windows.columns_shape, dtype, Use(windows.taps))
    result = build.step("fold", columns, **windows.arguments("fold"))
    return build.case_with_upstream(result, MOVED, windows.image_shape) if gradients else build.case(result)


def _pooling(draw: Drawing, op: str, windows: WindowedImage, gradients: bool, **arguments: Any) -> Case:
    """Return a Case that applies the pool `op` to an input of the shape `windows.image_shape`."""
    build = CaseBuilder(draw, FINITE_DATA if gradients else ANY_DATA)
    dtype = draw.pick_dtype(FLOATS if gradients else FLOATS + INTEGERS)
    use = Use(windows.taps) if OPERATIONS[op].has(Trait.SUMS) else Use(distinct=gradients)
    image = build.input("x", windows.image_shape, dtype, use, writable=use.distinct)
    result = build.step(op, image, **arguments)
    if not gradients:
        return build.case(result)
    case = build.case_with_upstream(result, Use(windows.taps))
    return case if not use.distinct or has_an_answer(case) else reject()


def draw_output_size(choices: Choices, extents: Sizes) -> Sizes:
    """Draw the size of an adaptive pool's result: 1, a fraction of the image, or any small one."""
    if choices.chance(20):
        return (1,) * len(extents)
    return tuple(choices.pick((2, -(-extent // 2), extent, 1, 3, 4, 5, 7)) for extent in extents)


def adaptive_pool(draw: Drawing, rank: int, *, gradients: bool = False) -> Case:
    windows = draw_windows(draw, rank)
    sizes = draw_output_size(draw, windows.image_shape[-rank:])
    for axis, size in zip(windows.axes, sizes, strict=True):
        axis.kernel_size = axis.size // size + 2
    if math.prod((*windows.image_shape[:-rank], *sizes)) > _MAX_COLUMNS:
        reject()
    return _pooling(draw, draw.pick(ADAPTIVE_POOLS), windows, gradients, output_size=sizes)


def pool(draw: Drawing, rank: int, op: str, *, gradients: bool = False) -> Case:
    domain, operation = draw.domain, OPERATIONS[op]
    windows = draw_windows(draw if "dilation" in operation.signature else draw.within(dilation=1), rank)
    # PyTorch pads by at most half the kernel, and the window of a 3-D average must fit without padding.
    for axis in windows.axes:
        axis.kernel_size = domain.clip("kernel_size", max(axis.kernel_size, 2 * domain.bounds("padding")[0]))
        before, after = (domain.clip("padding", min(n, axis.kernel_size // 2)) for n in axis.padding)
        axis.padding = (before, after)
        needed = axis.span if rank == 3 and operation.has(Trait.SUMS) else axis.span - before - after
        axis.size = domain.clip("size", max(axis.size, needed))
        if axis.size < needed or max(axis.padding) > axis.kernel_size // 2:
            reject()
    arguments = windows.arguments(op)
    for name, default in operation.defaults.items():
        if isinstance(default, bool) or name in domain.arguments:
            arguments[name] = draw.pick(domain.allowed(name) or (default, default, not default))
    if arguments["ceil_mode"] and not domain.tiles:
        for axis in windows.axes:
            # The flag changes nothing where the last window ends with the padding.
            if (axis.size + sum(axis.padding) - axis.span) % axis.stride == 0 and draw.chance(70):
                axis.size = domain.clip("size", axis.size + 1)
    return _pooling(draw, op, windows, gradients, **arguments)


MAKERS |= {"unfold": unfold, "fold": fold} | {name: partial(pool, op=name) for name in POOLS}


def column_count(fold: Step, image: Sizes) -> int:
    """Count the window positions of this fold on an image of these sizes. Its input has a column for each."""
    kernel, stride, dilation = map(fold.per_axis, ("kernel_size", "stride", "dilation"))
    positions = Window(kernel, stride, dilation, fold.padding_pairs()).positions(image)
    return math.prod(max(count, 1) for count in positions)


def stated_image(step: Step) -> tuple[int, ...]:
    """Return the `output_size` of a fold, or () for any other step."""
    return tuple(step["output_size"]) if step.op == "fold" else ()


def learn_column_count(step: Step, scale: Scale) -> None:
    """For a fold, make `scale` map its old number of windows to the number that fit its shrunken image."""
    if old := stated_image(step):
        scale.learned[column_count(step, old)] = column_count(step, tuple(map(scale, old)))
