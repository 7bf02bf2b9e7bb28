"""Draws programs with unfold, fold, Tensor.unfold, pools or convolutions, and Cases of their gradients."""

from dataclasses import replace
from typing import Any

from stridewise.case import Case, Ref
from stridewise.case.arguments import Role
from stridewise.case.dtypes import FLOATS
from stridewise.case.operations import CONVOLUTIONS, POOLS
from stridewise.case.strides import replace_axis
from stridewise.strategies.draw.builder import (
    ANY_DATA,
    ARITHMETIC_DTYPES,
    EXACT_DATA,
    FINITE_DATA,
    CaseBuilder,
)
from stridewise.strategies.draw.choices import Drawing, reject
from stridewise.strategies.draw.data import MOVED, Use
from stridewise.strategies.draw.sizes import SizeDraws
from stridewise.strategies.ops import views
from stridewise.strategies.ops.tables import MAKERS
from stridewise.strategies.ops.windows import RANKS, WindowedImage, adaptive_pool, draw_windows, fold, unfold


def _any_shape(draw: Drawing) -> tuple[int, ...]:
    rank = draw.pick((1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 0))
    sizes = SizeDraws(draw, [str(draw.integer(0, 3))])
    shape = [sizes.of("size", str(axis)) + draw.pick((0, 2, 4)) for axis in range(rank)]
    if shape and draw.chance(5):
        shape[draw.below(rank)] = 0
    return tuple(shape)


def tensor_unfold(draw: Drawing) -> Case:
    """Apply Tensor.unfold once or twice, and return that view. Half of the Cases also write through it."""
    writes = draw.chance(50)
    dtype = draw.pick_dtype(ARITHMETIC_DTYPES if writes else ())
    build = CaseBuilder(draw, FINITE_DATA if writes else ANY_DATA)
    view = build.input("x", _any_shape(draw), dtype, Use(4) if writes else MOVED, writable=writes)
    for _ in range(draw.pick((1, 1, 2))):
        view = views.tensor_unfold(build, view, writable=writes)
    if writes:
        op, name, number = draw.pick((("add_", "other", 10), ("mul_", "other", -2), ("fill_", "value", 9)))
        build.step(op, view, **{name: number})
    return build.case(view)


def gradient(draw: Drawing) -> Case:
    """Draw the gradient of an unfold, a fold or a Tensor.unfold."""
    if make := draw.pick((unfold, fold, None)):
        return make(draw, gradients=True)
    build = CaseBuilder(draw, FINITE_DATA)
    view = views.tensor_unfold(build, build.input("x", _any_shape(draw), draw.pick_dtype(FLOATS)))
    return build.case_with_upstream(view, Use(build.shape(view)[-1]))


def _as_in_models(draw: Drawing) -> Drawing:
    """Return `draw` with its domain limited to floats and symmetric padding, as torch.nn.functional needs."""
    return draw.within(dtypes=draw.dtypes_among(FLOATS) or reject(), asymmetric_padding=False)


def pool(draw: Drawing, *, gradients: bool = False) -> Case:
    """Draw one max or average pool, which may be adaptive. An average may have a `divisor_override`."""
    rank = draw.pick(RANKS)
    draw = _as_in_models(draw)
    op = draw.weighted({"avg_pool": 3, "max_pool": 2, "adaptive": 2})
    if op == "adaptive":
        return adaptive_pool(draw, rank, gradients=gradients)
    arguments: dict[str, Any] = {"ceil_mode": [False, True]}
    if op == "avg_pool" and rank > 1 and draw.chance(30):
        arguments["divisor_override"] = [2, 1, 3, 7, -2]
    return MAKERS[op](draw.within(arguments=arguments), rank, gradients=gradients)


def convolution_gradient(draw: Drawing) -> Case:
    return MAKERS["conv"](_as_in_models(draw), draw.pick(RANKS), gradients=True)


def lists_of_one(draw: Drawing) -> Case:
    """Draw a convolution or a pool for which torch code writes `stride=(2,)` in place of `(2, 2)`."""
    make = MAKERS[draw.pick((*CONVOLUTIONS, *CONVOLUTIONS, *POOLS))]
    case = make(_as_in_models(draw), draw.pick((2, 2, 3)))
    (step,) = case.steps
    even = [name for name in step.operation.arguments_with(Role.PER_AXIS) if len(set(step[name])) == 1]
    chosen = tuple(name for name in even if not draw.chance(30))
    return case.with_options(lists_of_one=chosen) if chosen else reject()


def _rearranged(build: CaseBuilder, shape: tuple[int, ...], dtype: str, use: Use) -> Ref:
    """Add an input, and a permute, a reshape or a slice that turns it into a tensor of this shape."""
    kind = build.pick(("permute", "permute and reshape", "slice"))
    if kind == "slice":
        axis = build.below(len(shape))
        start, step = build.integer(0, 2), build.integer(1, 2)
        wider = replace_axis(shape, axis, start + shape[axis] * step)
        return views.along(build, build.input("x", wider, dtype, use), axis, slice(start, None, step))
    split = shape
    if kind == "permute and reshape":
        factor = build.pick([n for n in range(1, 9) if shape[-2] % n == 0][::-1])
        split = (*shape[:-2], shape[-2] // factor, factor, shape[-1])
    dims = build.permutation(len(split))
    unpermuted = tuple(split[dims.index(axis)] for axis in range(len(split)))
    permuted = build.step("permute", build.input("x", unpermuted, dtype, use), dims=dims)
    return permuted if split == shape else build.step("reshape", permuted, shape=shape)


def pipeline(draw: Drawing) -> Case:
    """Rearrange an input and apply unfold, fold or both to it, so that a compiler can fuse the steps."""
    windows = draw_windows(draw, draw.pick(RANKS), small=True)
    dtype, use = draw.pick_dtype(FLOATS), Use(windows.taps)
    build = CaseBuilder(draw, FINITE_DATA)
    order = draw.pick((("fold",), ("unfold",), ("unfold", "fold"), ("fold", "unfold")))
    value = _rearranged(build, windows.input_shape(order[0]), dtype, use)
    for op in order:
        value = build.step(op, value, **windows.arguments(op))
    return build.case(build.step("transpose", value, dim0=-1, dim1=-2) if draw.chance(30) else value)


def _as_columns(build: CaseBuilder, windows: WindowedImage, positions_then_taps: Ref) -> Ref:
    lead, rank = len(windows.batch) + 1, len(windows.axes)
    dims = (*range(lead), *range(lead + rank, lead + 2 * rank), *range(lead, lead + rank))
    taps_first = build.step("permute", positions_then_taps, dims=dims)
    return build.step("reshape", taps_first, shape=windows.columns_shape)


def image_as_kernel(draw: Drawing) -> Case:
    """Compute an unfold directly, and by a second unfold in which kernel and positions trade places.

    Element k of window p is element k * dilation + p * stride of the image. With stride and dilation
    exchanged, the second unfold therefore holds the same elements, transposed, and perhaps a few more.
    """
    windows = draw_windows(draw, draw.pick(RANKS), small=True)
    build = CaseBuilder(draw)
    image = build.input("x", windows.image_shape, draw.pick_dtype(FLOATS))
    direct = build.step("unfold", image, **windows.arguments("unfold"))
    exchanged = [
        replace(a, kernel_size=a.positions, stride=a.dilation, dilation=a.stride) for a in windows.axes
    ]
    columns = build.step("unfold", image, **replace(windows, axes=exchanged).arguments("unfold"))
    grid = (*(axis.kernel_size for axis in exchanged), *(axis.positions for axis in exchanged))
    spread = build.step("reshape", columns, shape=(*windows.batch, windows.channels, *grid))
    trimmed = build.step("getitem", spread, index=(..., *(slice(axis.kernel_size) for axis in windows.axes)))
    return build.case(direct, _as_columns(build, windows, trimmed))


def views_as_unfold(draw: Drawing) -> Case:
    """Draw a program that unfolds an image both as a copy and as a view, and then writes to the image."""
    windows = draw_windows(draw.within(padding=0), draw.pick(RANKS), small=True)
    build = CaseBuilder(draw, EXACT_DATA)
    image = build.input("x", windows.image_shape, draw.pick_dtype(FLOATS), Use(2), writable=True)
    direct = build.step("unfold", image, **windows.arguments("unfold"))
    view = image
    for dim, axis in enumerate(windows.axes, len(windows.batch) + 1):
        view = build.step("tensor_unfold", view, dimension=dim, size=axis.span, step=axis.stride)
        if axis.dilation > 1:
            view = build.step("getitem", view, index=(..., slice(None, None, axis.dilation)))
    rearranged = build.step("clone", _as_columns(build, windows, view))
    build.step("add_", image, other=1)
    return build.case(direct, rearranged, view)


def identity(draw: Drawing) -> Case:
    """Draw a program that computes one unfold in two ways, and returns both."""
    return draw.pick((image_as_kernel, views_as_unfold))(draw)
