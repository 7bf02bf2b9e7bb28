"""Programs in which views and writes meet a neighbour: a reduction, a matrix product or a custom operator.

A compiler must store the inputs of such a step, or fix their strides. That exposes bugs that fusion hides.
"""

from functools import partial

from stridewise.case import Case, Ref
from stridewise.case.operations import Trait
from stridewise.oracle.analysis.rounding import rounds_before
from stridewise.strategies.draw.builder import Drawer, ProgramBuilder, Statement, Write
from stridewise.strategies.draw.choices import Drawing, reject
from stridewise.strategies.draw.data import Use
from stridewise.strategies.families import aliasing, chains
from stridewise.strategies.ops import indexing, neighbours, pads, views
from stridewise.strategies.ops.copies import intermediate
from stridewise.strategies.ops.operands import cut_to
from stridewise.strategies.programs import motifs, statements, writing
from stridewise.strategies.programs.mixes import any_copy, any_view

_READERS: dict[Drawer, int] = {neighbours.reduced: 4, neighbours.normalized: 3, neighbours.product: 3}
# A compiler unrolls a reduction of fewer than 8 elements, and vectorizes a longer one.
_EXTENTS = (2, 3, 4, 6, 2, 3, 1)
_LAST_EXTENTS = (3, 8, 2, 4, 9, 12, 16, 17, 33, 8, 1)


def _read(build: ProgramBuilder, source: Ref, readers: dict[Drawer, int] = _READERS) -> Ref:
    """Apply a neighbour, such as a sum, to `source`, and sometimes another to a view of the result."""
    if not build.tensor(source).count:
        return intermediate(build, source)
    result = build.weighted(readers)(build, source)
    if build.has_elements(result) and build.chance(35):
        return _read(build, any_view(build, result, (0, 0, 0, 1)))
    return result


def _rearranged(build: ProgramBuilder, source: Ref) -> Ref:
    """View or copy `source`, often so that the result's elements are not in row-major order in memory."""
    ways: dict[Drawer, int] = {views.permute: 5, any_view: 3, views.expand: 1, views.tensor_unfold: 1}
    view = build.weighted(ways | {any_copy: 2})(build, source)
    return intermediate(build, view) if build.chance(40) else view


def _write_then_read(build: ProgramBuilder) -> None:
    root = motifs.origin(build, 85)
    favoured: dict[Write, int] = {indexing.assign_at_positions: 90} if build.chance(60) else {}
    writing.any_write(build, any_view(build, root, (0, 0, 0, 0, 1)), favoured)
    source = _rearranged(build, root) if build.chance(20) else root
    build.keep(_read(build, source, _READERS | {neighbours.normalized: 9}))


def _read_then_write(build: ProgramBuilder, readers: dict[Drawer, int] = _READERS) -> None:
    """Apply a neighbour to a view of a tensor. Then often write to the result or to that tensor."""
    root = motifs.origin(build, 40)
    result = _read(build, _rearranged(build, root), readers)
    written = {"nothing": 3, "result": 3 if build.has_elements(result) else 0, "root": 3, "back": 2}
    kind = build.weighted(written)
    if kind == "back" and build.tensor(result).count:
        target = any_view(build, root)
        writing.add_or_copy(build, target, cut_to(build, result, build.shape(target)), add_percent=50)
    elif kind != "nothing":
        writing.any_write(build, any_view(build, result if kind == "result" else root))
    build.keep(result)
    if kind in ("root", "back"):
        motifs.observe(build, root)


def _write_opaquely(build: ProgramBuilder) -> None:
    """Write to a view of a tensor with a custom operator. Sometimes also return a copy made beforehand."""
    root = motifs.origin(build, 40)
    if build.chance(25):
        build.kept.append(any_copy(build, root))
    for _ in range(build.pick((1, 1, 1, 2))):
        neighbours.custom_write(build, any_view(build, root))
    motifs.observe(build, root)


def _finished(build: ProgramBuilder) -> Case:
    """Return the Case. Reject it if it has no neighbour, or rounding could change a comparison or argmax."""
    case = build.finished()
    is_certain = not rounds_before(case, Trait.COMPARISON, Trait.LOCATES)
    return case if case.has(Trait.NEIGHBOUR) and is_certain else reject()


def _program(draw: Drawing, weights: dict[Statement, int]) -> Case:
    build = ProgramBuilder(draw, reinterprets=False)
    build.use = Use(terms=64, factors=2)  # the inputs are so small that sums of their products are exact
    leading = (draw.pick(_EXTENTS) for _ in range(draw.weighted({1: 10, 2: 4, 0: 1, 3: 1})))
    build.start((*leading, draw.pick(_LAST_EXTENTS)))
    if draw.chance(10):
        aliasing.add_sharing_inputs(build)
    for _ in range(draw.pick((1, 1, 2))):
        build.attempt(draw.weighted(weights))
    if draw.chance(20):
        build.attempt(draw.pick((statements.write_any, statements.recompute)))
    return _finished(build)


# These programs write to a tensor, and then reduce it or use it in a matrix product.
after_writes = partial(_program, weights={_write_then_read: 1})
# These pass a view to a reduction or matmul, and then often write to its base or to the result.
of_views = partial(_program, weights={_read_then_write: 1})
# These call a custom operator that writes to a view, or one that copies a view which is written later.
_copy_opaquely = partial(_read_then_write, readers={neighbours.custom_copy: 1})
custom_operators = partial(_program, weights={_write_opaquely: 2, _copy_opaquely: 1})


def heads(draw: Drawing) -> Case:
    """Draw the end of an image classifier: convolutions, then usually a flatten, a crop or pad, a matmul.

    A compiler picks its own memory layout for convolutions, and must convert back for the later steps.
    """
    if draw.chance(65):  # as most models' images and weights are
        draw = draw.within(contiguous=True)
    build = chains.plain_chain(draw, (*["cb", "b"] * 4, "c", "cp", "cbp", "pcb"))
    if draw.chance(75):
        value = build.step("flatten", build.value, start_dim=2 if draw.chance(10) else 1)
    else:
        viewers: list[Drawer] = [views.merged_axes, any_view]
        value = draw.pick(viewers)(build, build.value)
    if draw.chance(80):
        value = any_copy(build, value, pads.WEIGHTS_AFTER_FLATTENING)
    build.kept.append(_read(build, value, _READERS | {neighbours.product: 30}))
    return _finished(build)
