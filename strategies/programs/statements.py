"""Functions that pick a tensor of the program so far, and add steps that write, read or reshape it."""

from stridewise.case import Ref
from stridewise.case.operations import Kind
from stridewise.strategies.draw.builder import Drawer, ProgramBuilder, Write
from stridewise.strategies.draw.data import Use
from stridewise.strategies.ops import indexing, masks, views, writes
from stridewise.strategies.ops.copies import copy_of
from stridewise.strategies.programs import writing
from stridewise.strategies.programs.mixes import (
    READABLE_VIEWS,
    WRITABLE_VIEWS,
    any_copy,
    any_view,
    chain_of_views,
)


def write(build: ProgramBuilder) -> None:
    """Write an earlier tensor, often through views, with the operations that ordinary programs use."""
    root = build.pick(build.live)
    kinds: dict[Write, int] = {writes.update: 7 if build.computes else 0, writes.overwrite: 3}
    kinds |= {writes.assign: 5, writing.shift: 2, masks.fill_by_mask: 2, indexing.assign_at_positions: 3}
    kind = build.weighted(kinds | {writing.write_siblings: 2, writing.write_back: 2})
    takes_a_part = kind in (writes.assign, writing.shift, writing.write_siblings)
    target = chain_of_views(build, root, WRITABLE_VIEWS, (0, 0, 1) if takes_a_part else (0, 1, 1, 1, 2, 2, 3))
    if kind is indexing.assign_at_positions and not build.has_elements(target):
        kind = masks.fill_by_mask
    kind(build, target)
    if build.computes and build.chance(30):  # a compiler fuses a run of writes to one tensor
        writes.update(build, target)
    # contiguous() and reshape() may have copied; then only the copy shows the write.
    if not build.share_storage(target, root) or build.chance(20):
        build.keep(target)


def write_any(build: ProgramBuilder) -> None:
    """Write an earlier tensor, often through views, with any operation that writes one tensor."""
    root = build.pick(build.live)
    target = any_view(build, root)
    writing.any_write(build, target)
    if not build.share_storage(target, root):
        build.keep(target)


def _windowed(build: ProgramBuilder, source: Ref) -> Ref:
    """View the source as an image with one channel, and apply an unfold, a fold or a conv_transpose."""
    shape = build.shape(source)
    as_image = (None, None, *(0,) * (len(shape) - 2), *(None,) * (2 - len(shape)))
    rows = build.step("getitem", source, index=as_image)
    kernel = (1, min(shape[-1], build.integer(1, 2)))
    op = build.pick(("unfold", "fold", "conv_transpose"))
    if op == "conv_transpose":
        weight = build.input(build.input_name(), (1, 1, *kernel), build.dtype, Use(64, factors=4))
        return build.step(op, rows, weight=weight, stride=(1, 1))
    columns = build.step("unfold", rows, kernel_size=kernel)
    size = build.shape(rows)[2:]
    return columns if op == "unfold" else build.step("fold", columns, output_size=size, kernel_size=kernel)


def read(build: ProgramBuilder) -> None:
    """Add an output that is a view of an earlier tensor, or a new tensor computed from it."""
    source = chain_of_views(build, build.pick(build.live), READABLE_VIEWS, (0, 0, 1, 1, 2))
    kinds: dict[Drawer | None, int] = {None: 5, copy_of: 8}
    if build.computes:
        kinds[writes.arithmetic] = 2
    if build.has_elements(source):
        kinds |= {writes.scatter_view: 3, indexing.subscripted: 1, indexing.selected_by_mask: 1}
        if build.computes and build.dtype_of(source) in ("float32", "float64"):
            kinds[_windowed] = 1
    make = build.weighted(kinds)
    build.keep(make(build, source) if make else source)


def copy_any(build: ProgramBuilder) -> None:
    """Apply a drawn copying operation to an earlier tensor, and make the result an output of the program."""
    build.keep(any_copy(build, any_view(build, build.pick(build.live))))


def recompute(build: ProgramBuilder) -> None:
    """Repeat an earlier step and output both results, which differ if its input was written in between."""
    earlier = [step for step in build.steps if step.operation.kind in (Kind.COPY, Kind.FUNCTION)]
    if not earlier:
        return read(build)
    step = earlier[0]
    build.kept += [Ref(step.results[0]), build.step(step.op, **step.arguments)]


def restride(build: ProgramBuilder) -> None:
    """Change the shape and the strides of a tensor in place, by `transpose_`, `squeeze_` or `unsqueeze_`."""
    target = chain_of_views(build, build.pick(build.live), WRITABLE_VIEWS, (1, 0))
    shape = build.shape(target)
    if len(shape) >= 2 and build.chance(60):
        dim0, dim1 = views.two_dims(build, len(shape))
        build.step("transpose_", target, dim0=dim0, dim1=dim1)
    else:
        op, dim = views.draw_squeeze(build, shape)
        build.step(f"{op}_", target, dim=dim)
    build.keep(target)
