"""Programs that compute one unfold in two ways, and return both."""

from dataclasses import replace

from stridewise.case import Case, Ref
from stridewise.case.dtypes import FLOATS
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import EXACT_DATA, Builder, draw_dtype
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.draw.data import Use
from stridewise.strategies.draw.sizes import window_arguments
from stridewise.strategies.ops.windows import RANKS, Windows, draw_windows


def _as_columns(build: Builder, windows: Windows, positions_then_taps: Ref) -> Ref:
    lead, rank = len(windows.batch) + 1, len(windows.axes)
    dims = (*range(lead), *range(lead + rank, lead + 2 * rank), *range(lead, lead + rank))
    taps_first = build.step("permute", positions_then_taps, dims=dims)
    return build.step("reshape", taps_first, shape=windows.columns_shape)


def image_as_kernel(choices: Choices, domain: Domain) -> Case:
    """Compute an unfold directly, and by a second unfold in which kernel and positions trade places.

    Element k of window p is element k * dilation + p * stride of the image. With stride and dilation
    exchanged, the second unfold therefore holds the same elements, transposed, and perhaps a few more.
    """
    windows = draw_windows(choices, domain, choices.pick(RANKS), small=True)
    build = Builder(choices, domain)
    image = build.input("x", windows.image_shape, draw_dtype(choices, domain, FLOATS))
    direct = build.step("unfold", image, **windows.arguments)
    exchanged = [
        replace(a, kernel_size=a.positions, stride=a.dilation, dilation=a.stride) for a in windows.axes
    ]
    window = window_arguments(exchanged, "kernel_size", "stride", "dilation", "padding")
    columns = build.step("unfold", image, **window)
    grid = (*(axis.kernel_size for axis in exchanged), *(axis.positions for axis in exchanged))
    spread = build.step("reshape", columns, shape=(*windows.batch, windows.channels, *grid))
    trimmed = build.step("getitem", spread, index=(..., *(slice(axis.kernel_size) for axis in windows.axes)))
    return build.case(direct, _as_columns(build, windows, trimmed))


def views_as_unfold(choices: Choices, domain: Domain) -> Case:
    """Compute an unfold directly and by Tensor.unfold views, then write the input. Only views may change."""
    windows = draw_windows(choices, replace(domain, padding=0), choices.pick(RANKS), small=True)
    build = Builder(choices, domain, EXACT_DATA)
    image = build.input("x", windows.image_shape, draw_dtype(choices, domain, FLOATS), Use(2), writable=True)
    direct = build.step("unfold", image, **windows.arguments)
    view = image
    for dim, axis in enumerate(windows.axes, len(windows.batch) + 1):
        view = build.step("tensor_unfold", view, dimension=dim, size=axis.span, step=axis.stride)
        if axis.dilation > 1:
            view = build.step("getitem", view, index=(..., slice(None, None, axis.dilation)))
    rearranged = build.step("clone", _as_columns(build, windows, view))
    build.step("add_", image, other=1)
    return build.case(direct, rearranged, view)


def identity(choices: Choices, domain: Domain) -> Case:
    return choices.pick((image_as_kernel, views_as_unfold))(choices, domain)
