"""Motifs: short patterns of steps that make an intermediate result, write somewhere, and then read both.

A compiler decides where an intermediate result is stored. It may compute one directly inside the result of a
cat, write into one instead of copying it, or give it other strides. Each motif gives a wrong result if the
compiler does one of these things where it must not.
"""

from stridewise.case import Ref, Step
from stridewise.oracle.strided.overlap import repeats_an_address
from stridewise.strategies.draw.builder import Drawer, ProgramBuilder, Write
from stridewise.strategies.ops import indexing, joins, views, writes
from stridewise.strategies.ops.copies import copy_of, intermediate
from stridewise.strategies.ops.operands import created, cut_to
from stridewise.strategies.programs import writing
from stridewise.strategies.programs.mixes import any_copy, any_view

# These are the copies that a compiler most often tries to avoid.
_OFTEN_AVOIDED: dict[Drawer, int] = {**joins.WEIGHTS_BEFORE_WRITE, writes.scatter_view: 4, copy_of: 5}


def origin(build: ProgramBuilder, fresh_percent: int) -> Ref:
    """Return a tensor to work on: an existing one, or in `fresh_percent` of draws a newly computed one."""
    earlier = build.pick([ref for ref in build.live if build.has_elements(ref)] or build.live)
    if not build.chance(fresh_percent):
        return earlier
    if build.chance(15):
        return created(build, build.shape(earlier), build.dtype_of(earlier))
    make = build.weighted({intermediate: 4, any_copy: 1})
    return make(build, any_view(build, earlier, (0, 0, 0, 1)))


def observe(build: ProgramBuilder, ref: Ref) -> None:
    """Output the tensor, or only a value computed from it, which frees a compiler not to store the tensor."""
    seen = intermediate(build, ref) if build.chance(40) else ref
    if build.changes_width and build.chance(60):
        build.kept.append(views.reinterpret_if_possible(build, seen, "int32", "int64"))
    else:
        build.keep(seen)


def _observe_both(build: ProgramBuilder, first: Ref, second: Ref) -> None:
    """Add outputs that reveal the values of both tensors, usually by adding or comparing the two."""
    if not (build.chance(75) and build.has_elements(first) and build.has_elements(second)):
        observe(build, first)
        observe(build, second)
        return
    part = cut_to(build, second, build.shape(first))
    if build.computes_on(first) and build.computes_on(part):
        build.kept.append(build.step("add", first, other=part))
    elif build.compares:
        build.kept.append(build.step("ne", first, other=part))
    else:
        build.kept.append(build.step("clone", first))
    if build.chance(65):
        observe(build, second)


def _overwrite_an_operand(build: ProgramBuilder, step: Step) -> None:
    """Write to one of the tensors that the step has read, which may be an index tensor or a mask."""
    writable = [ref for ref in map(Ref, step.operands) if not repeats_an_address(build.tensor(ref))]
    if not writable:
        return
    target = build.pick(writable[::-1])
    if build.dtype_of(target) == "int64" and build.chance(60):
        build.step("add_", target, other=1)  # as a cache advances its position
    else:
        writes.overwrite(build, target)


def copy_and_write(build: ProgramBuilder) -> None:
    """Add steps that copy a tensor, write to the copy, the original or both, and then read both."""
    source = origin(build, 70)
    for _ in range(build.pick((1, 1, 1, 2))):
        copy = any_copy(build, any_view(build, source, (0, 0, 0, 0, 1)), _OFTEN_AVOIDED)
        copying = build.steps[-1]
        if build.chance(10):  # a compiler merges equal steps
            source = build.step(copying.op, **copying.arguments)
        for target in build.weighted({(copy,): 6, (source,): 3, (copy, source): 2, (source, copy): 1}):
            writing.any_write(build, any_view(build, target, (0, 0, 0, 1)))
        if build.chance(15):
            _overwrite_an_operand(build, copying)
        _observe_both(build, source, copy)


def write_repeatedly(build: ProgramBuilder) -> None:
    """Write to one tensor two or three times, to test that a compiler tracks its latest value."""
    root = origin(build, 35)
    for number in range(build.pick((2, 2, 3))):
        if build.chance(20):  # this copy must keep the old values
            build.kept.append(any_copy(build, root))
        favoured: dict[Write, int] = {writing.from_itself: 14, writing.shift: 4} if number else {}
        writing.any_write(build, any_view(build, root, (0, 0, 0, 1)), favoured)
    observe(build, root)


def write_at_positions(build: ProgramBuilder) -> None:
    """Add a write, usually at positions that an index tensor gives, and an output that shows its effect."""
    root = origin(build, 30)
    target = any_view(build, root, (0, 0, 0, 1))
    favoured: dict[Write, int] = {indexing.update_at_positions: 40, indexing.scatter_in_place: 14}
    writing.any_write(build, target, favoured)
    if build.chance(15):
        _overwrite_an_operand(build, build.steps[-1])
    observe(build, root if build.share_storage(target, root) else target)


def scatter_into_view(build: ProgramBuilder) -> None:
    """Apply an out-of-place scatter to a view, to test that a compiler does not wrongly do it in place."""
    root = origin(build, 80)
    viewers: dict[Drawer, int] = {views.expand: 4, views.permute: 2, any_view: 3}
    view = build.weighted(viewers)(build, root)
    result = any_copy(build, view, {indexing.scattered: 90, writes.scatter_view: 20})
    if build.chance(20):
        writing.any_write(build, result)
    if build.chance(25):
        _observe_both(build, root, result)
    else:
        observe(build, result)


def write_back_scatter(build: ProgramBuilder) -> None:
    """Add `y = f(view); view.copy_(y)`, with an f such as slice_scatter. Output `y` and the view's base."""
    root = origin(build, 60)
    view = any_view(build, root, (1, 1, 0))
    makers = {writes.scatter_view: 2, indexing.scattered: 1} if build.has_elements(view) else {}
    result = build.weighted({**makers, intermediate: 1})(build, view)
    build.step("copy_", view, src=result)
    build.keep(root)
    build.keep(result)


def write_through_expand(build: ProgramBuilder) -> None:
    root = origin(build, 40)
    writing.through_expand(build, any_view(build, root, (0, 0, 1)))
    observe(build, root)


def write_through_windows(build: ProgramBuilder) -> None:
    """Write through a Tensor.unfold view, often from other windows of the same view."""
    root = origin(build, 25)
    windows = views.tensor_unfold(build, any_view(build, root, (0, 0, 0, 1)), writable=True)
    writing.any_write(build, windows, {writing.from_itself: 40})
    observe(build, root)


def see_storage(build: ProgramBuilder) -> None:
    """Apply as_strided, as_strided_ or resize_ to a view of a tensor, and sometimes write afterwards."""
    root = origin(build, 50)
    viewers: dict[Drawer, int] = {any_view: 3, views.subscript: 2}
    part = build.weighted(viewers)(build, root)
    tensor = build.tensor(part)
    if not views.has_promised_strides(build, part) or not tensor.count:
        return write_through_expand(build)
    op = build.weighted({"as_strided": 8, "as_strided_": 2, "resize_": 1})
    if op != "as_strided" and part == root:  # later statements rely on the root's shape
        part = build.step("detach", root)
    if op == "resize_":
        room = tensor.capacity - tensor.offset
        shape = views.draw_new_shape(build, build.integer(1, min(room, 2 * tensor.count)))
        view = build.step(op, part, shape=tuple(abs(extent) for extent in shape))
    else:
        view = build.step(op, part, **views.anywhere_in_storage(build, part))
    written = build.pick((None, None, view, root))
    if written:
        writing.any_write(build, written)
    observe(build, view)
    inputs = [Ref(given.name) for given in build.inputs]
    if (written or op != "as_strided") and not any(build.share_storage(ref, root) for ref in inputs):
        observe(build, root)


def write_out(build: ProgramBuilder) -> None:
    """Write through `out=`, and sometimes write again to the destination or to the source."""
    source = any_view(build, origin(build, 40), (0, 0, 1))
    if not build.has_elements(source):
        return write_list(build)
    written = writes.through_out(build, source)
    if build.chance(30):
        writing.any_write(build, build.pick((written, source)))
    observe(build, written)


def write_list(build: ProgramBuilder) -> None:
    """Add a foreach step that writes a list of tensors, which may be separate, parts of one, or overlap."""
    root = origin(build, 25)
    tensor, targets = build.tensor(root), [root]
    if tensor.rank and tensor.shape[0] > 1 and build.chance(25):
        targets = list(build.parts("chunk", root, chunks=2))
    for _ in range(build.pick((0, 1, 1, 2))):
        if build.chance(20):
            targets.append(any_view(build, root))
        else:
            shape = build.pick((tensor.shape, tensor.shape, (3,)))
            targets.append(build.new_input(shape, tensor.dtype, writable=True))
    if build.chance(30):  # this copy must keep the old values
        build.keep(intermediate(build, root))
    writes.write_each(build, targets)
    observe(build, root)
