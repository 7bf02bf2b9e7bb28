"""Draws a view or a copy of a tensor by a randomly chosen operation, with the odds listed here."""

from collections.abc import Mapping
from functools import partial

from stridewise.case import Ref
from stridewise.case.strides import Sizes
from stridewise.strategies.draw.builder import Drawer, ProgramBuilder
from stridewise.strategies.ops import copies, indexing, joins, layouts, masks, pads, views, writes

# A tensor beyond these limits is not made any larger.
_MAX_RANK = 5
_MAX_ELEMENTS = 2000

_disjoint_windows = partial(views.tensor_unfold, writable=True)

# The views that ordinary programs use. Their results can be written.
_COMMON_VIEWS: dict[Drawer, int] = {views.subscript: 9, views.permute: 5, views.reshape: 3, views.squeeze: 1}
_COMMON_VIEWS |= {views.select_or_narrow: 2, views.diagonal: 2, _disjoint_windows: 2, views.part: 3}
_COMMON_VIEWS |= {views.change_format: 2}
WRITABLE_VIEWS = _COMMON_VIEWS | {views.as_strided: 2}
READABLE_VIEWS = WRITABLE_VIEWS | {views.expand: 2, views.tensor_unfold: 1}
_VARIED_VIEWS = _COMMON_VIEWS | {views.unflatten: 2, views.movedim: 2, views.unbind: 1, views.unchanged: 2}

_COPIES: dict[Drawer, int] = {**joins.WEIGHTS, **pads.WEIGHTS, **copies.WEIGHTS, masks.triangle: 2}
_COPIES |= {masks.chosen_by_mask: 2, copies.copy_of: 1, copies.expanded_copy: 1}
_COPIES_OF_ELEMENTS = _COPIES | indexing.WEIGHTS | {writes.scatter_view: 1, layouts.channel_shuffle: 2}


def chain_of_views(build: ProgramBuilder, source: Ref, weights: Mapping[Drawer, int], counts: Sizes) -> Ref:
    """Apply a number of views, drawn from `counts`, to `source`. `weights` gives the odds of each kind."""
    for _ in range(build.pick(counts)):
        if build.reinterprets and build.chance(60):
            source = views.reinterpret(build, source)
        elif build.rank(source) <= _MAX_RANK:
            source = build.weighted(weights)(build, source)
    return source


def any_view(build: ProgramBuilder, source: Ref, counts: Sizes = (0, 0, 0, 1, 1, 2)) -> Ref:
    """Return a writable view of `source`, made by a number of random steps that is drawn from `counts`."""
    if build.changes_width and build.chance(35):
        source = views.reinterpret_if_possible(build, source, "int64", "int32")
    return chain_of_views(build, source, _VARIED_VIEWS, counts)


def any_copy(build: ProgramBuilder, source: Ref, favoured: dict[Drawer, int] | None = None) -> Ref:
    """Add a random step that copies `source`. `favoured` overrides the odds of some kinds of copy."""
    tensor = build.tensor(source)
    if not tensor.rank:
        source = build.step("unsqueeze", source, dim=0)
    if tensor.count > _MAX_ELEMENTS or tensor.rank > _MAX_RANK:
        return copies.copy_of(build, source)
    weights = _COPIES_OF_ELEMENTS | (favoured or {}) if tensor.count else _COPIES
    return build.weighted(weights)(build, source)
