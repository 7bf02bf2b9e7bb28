"""Programs that compute one unfold in two ways, and return both."""

from dataclasses import replace

from stridewise.case import Case, Ref
from stridewise.case.dtypes import FLOATS
from stridewise.strategies.draw.builder import EXACT_DATA, CaseBuilder
from stridewise.strategies.draw.choices import Drawing
from stridewise.strategies.draw.data import Use
from stridewise.strategies.ops.windows import RANKS, WindowedImage, draw_windows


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
    """Compute an unfold directly and by Tensor.unfold views, then write the input. Only views may change."""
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
    return draw.pick((image_as_kernel, views_as_unfold))(draw)
