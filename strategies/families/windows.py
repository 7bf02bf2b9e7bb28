"""Cases for unfold, fold and Tensor.unfold."""

import math
from dataclasses import dataclass
from typing import Any

from stridewise.case import Case, Ref
from stridewise.case.dtypes import FLOATS, INTEGERS
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import ANY_DATA, FINITE_DATA, Builder, draw_dtype
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.draw.data import MOVED, Use
from stridewise.strategies.draw.gradients import with_upstream
from stridewise.strategies.draw.sizes import MAX_HALVINGS, Axis, SizeDraws, spatial_slots, window_arguments
from stridewise.strategies.draw.view_steps import unfold_view

RANKS = (1, 2, 2, 2, 3)
_MAX_COLUMNS = 60_000


@dataclass
class Windows:
    """An image and a window that fits it."""

    batch: tuple[int, ...]
    channels: int
    axes: list[Axis]

    @property
    def image_shape(self) -> tuple[int, ...]:
        return (*self.batch, self.channels, *(axis.size for axis in self.axes))

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel_size for axis in self.axes)

    @property
    def columns_shape(self) -> tuple[int, ...]:
        return (*self.batch, self.channels * self.taps, math.prod(axis.positions for axis in self.axes))

    @property
    def arguments(self) -> dict[str, Any]:
        return window_arguments(self.axes, "kernel_size", "stride", "dilation", "padding")

    @property
    def fold_arguments(self) -> dict[str, Any]:
        return {**self.arguments, "output_size": tuple(axis.size for axis in self.axes)}


def draw_windows(choices: Choices, domain: Domain, rank: int, *, small: bool = False) -> Windows:
    slots = ["batch", "batch", *["channels"] * 4, *spatial_slots(rank)]
    sizes = SizeDraws(choices, domain, [] if small else slots, far=True)
    windows = Windows(sizes.batch(), sizes.of("channels"), sizes.axes(rank))
    if not small and choices.chance(35):
        sizes.count_positions(windows.axes)
    for attempt in range(MAX_HALVINGS, -1, -1):
        for axis in windows.axes:
            sizes.fit_window(axis)
        shapes = (windows.columns_shape, windows.image_shape)
        largest = max(math.prod(max(n, 1) for n in shape) for shape in shapes)
        if largest <= _MAX_COLUMNS or not attempt:
            break
        if not sizes.halve_largest(windows.axes):
            windows.batch = sizes.halve_batch(windows.batch)
            windows.channels = domain.clip("channels", windows.channels // 2)
    return windows


def unfold(choices: Choices, domain: Domain, rank: int | None = None, *, gradients: bool = False) -> Case:
    windows = draw_windows(choices, domain, rank or choices.pick(RANKS))
    dtype = draw_dtype(choices, domain, FLOATS if gradients else None)
    build = Builder(choices, domain, FINITE_DATA if gradients else ANY_DATA)
    result = build.step("unfold", build.input("x", windows.image_shape, dtype), **windows.arguments)
    if gradients:
        return with_upstream(build, result, windows.columns_shape, Use(windows.taps))
    return build.case(result)


def fold(choices: Choices, domain: Domain, rank: int | None = None, *, gradients: bool = False) -> Case:
    windows = draw_windows(choices, domain, rank or choices.pick(RANKS))
    dtype = draw_dtype(choices, domain, FLOATS if gradients else FLOATS + INTEGERS)
    build = Builder(choices, domain, FINITE_DATA if gradients else ANY_DATA)
    columns = build.input("x", windows.columns_shape, dtype, Use(windows.taps))
    result = build.step("fold", columns, **windows.fold_arguments)
    return with_upstream(build, result, windows.image_shape, MOVED) if gradients else build.case(result)


def _any_shape(choices: Choices, domain: Domain) -> tuple[int, ...]:
    rank = choices.pick((1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 0))
    sizes = SizeDraws(choices, domain, [str(choices.integer(0, 3))])
    shape = [sizes.of("size", str(axis)) + choices.pick((0, 2, 4)) for axis in range(rank)]
    if shape and choices.chance(5):
        shape[choices.integer(0, rank - 1)] = 0
    return tuple(shape)


def tensor_unfold(choices: Choices, domain: Domain) -> Case:
    """One or two Tensor.unfolds, read or written through."""
    writes = choices.chance(50)
    dtype = draw_dtype(choices, domain, (*FLOATS, "int32", "int64") if writes else None)
    build = Builder(choices, domain, FINITE_DATA if writes else ANY_DATA)
    view = build.input("x", _any_shape(choices, domain), dtype, Use(4) if writes else MOVED, writable=writes)
    for _ in range(choices.pick((1, 1, 2))):
        view = unfold_view(build, view, writable=writes)
    if writes:
        op, name, number = choices.pick((("add_", "other", 10), ("mul_", "other", -2), ("fill_", "value", 9)))
        build.step(op, view, **{name: number})
    return build.case(view)


def tensor_unfold_gradient(choices: Choices, domain: Domain) -> Case:
    build = Builder(choices, domain, FINITE_DATA)
    source = build.input("x", _any_shape(choices, domain), draw_dtype(choices, domain, FLOATS))
    view = unfold_view(build, source, writable=False)
    shape = build.tensor(view).shape
    return with_upstream(build, view, shape, Use(shape[-1]))


def gradient(choices: Choices, domain: Domain) -> Case:
    make = choices.pick((unfold, fold, None))
    return make(choices, domain, gradients=True) if make else tensor_unfold_gradient(choices, domain)


def _rearranged(build: Builder, shape: tuple[int, ...], dtype: str, use: Use) -> Ref:
    """A tensor of this shape that comes out of a permute, a reshape or a slice inside the program."""
    choices = build.choices
    kind = choices.pick(("permute", "permute and reshape", "slice"))
    if kind == "slice":
        axis = choices.integer(0, len(shape) - 1)
        start, step = choices.integer(0, 2), choices.integer(1, 2)
        wider = (*shape[:axis], start + shape[axis] * step, *shape[axis + 1 :])
        index = (*(slice(None),) * axis, slice(start, None, step))
        return build.step("getitem", build.input("x", wider, dtype, use), index=index)
    split = shape
    if kind == "permute and reshape":
        factor = choices.pick([n for n in range(1, 9) if shape[-2] % n == 0][::-1])
        split = (*shape[:-2], shape[-2] // factor, factor, shape[-1])
    dims = choices.permutation(len(split))
    source = build.input("x", tuple(split[dims.index(axis)] for axis in range(len(split))), dtype, use)
    permuted = build.step("permute", source, dims=dims)
    return permuted if split == shape else build.step("reshape", permuted, shape=shape)


def pipeline(choices: Choices, domain: Domain) -> Case:
    """Layout steps feed unfold or fold inside one graph, and the one may feed the other."""
    windows = draw_windows(choices, domain, choices.pick(RANKS), small=True)
    dtype, use = draw_dtype(choices, domain, FLOATS), Use(windows.taps)
    build = Builder(choices, domain, FINITE_DATA)
    order = choices.pick((("fold",), ("unfold",), ("unfold", "fold"), ("fold", "unfold")))
    shape = windows.columns_shape if order[0] == "fold" else windows.image_shape
    value = _rearranged(build, shape, dtype, use)
    for op in order:
        value = build.step(op, value, **(windows.fold_arguments if op == "fold" else windows.arguments))
    return build.case(build.step("transpose", value, dim0=-1, dim1=-2) if choices.chance(30) else value)
