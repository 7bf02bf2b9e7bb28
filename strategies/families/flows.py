"""Programs in which data flow through intermediate results.

Most are one pattern of steps from `programs/motifs.py`, sometimes with a read or a write before or after.
"""

from functools import partial

from stridewise.case import Case, Ref
from stridewise.case.strides import Sizes
from stridewise.strategies.draw.builder import ANY_DATA, Drawer, ProgramBuilder, Statement
from stridewise.strategies.draw.choices import Choices, Drawing
from stridewise.strategies.draw.placement import draw_placement
from stridewise.strategies.families import aliasing
from stridewise.strategies.ops import views
from stridewise.strategies.ops.copies import intermediate
from stridewise.strategies.programs import motifs, statements
from stridewise.strategies.programs.mixes import any_copy, any_view

# An axis that fits in one vector register is read whole before it is written, which hides a wrong order.
_LONG = (5, 6, 8, 9, 16, 17, 33)


def _shape(choices: Choices, ranks: dict[int, int]) -> Sizes:
    shape = [choices.pick((2, 3, 2, 3, 4, 1)) for _ in range(choices.weighted(ranks))]
    if choices.chance(35):
        shape[choices.below(len(shape))] = choices.pick(_LONG)
    if len(shape) > 1 and choices.chance(15):  # a mix-up of two equal axes changes no shape
        shape[-2] = shape[-1] = min(shape[-1], 17)
    return tuple(shape)


_FURTHER: dict[Statement, int] = {
    statements.write_any: 5,
    statements.copy_any: 3,
    statements.read: 1,
    statements.recompute: 1,
}


def _with_first_input(draw: Drawing) -> ProgramBuilder:
    build = ProgramBuilder(draw, varied_dtypes=True)
    build.start(_shape(draw, {1: 5, 2: 8, 3: 4, 4: 3}))
    return build


def _program(draw: Drawing, weights: dict[Statement, int]) -> Case:
    build = _with_first_input(draw)
    if draw.chance(20):
        build.attempt(draw.weighted(_FURTHER))
    build.attempt(draw.weighted(weights))
    if draw.chance(30):
        build.attempt(draw.weighted(_FURTHER))
    return build.finished()


# These programs copy a tensor and write to one of the two. The other must not change.
written_copies = partial(_program, weights={motifs.copy_and_write: 9, motifs.write_back_scatter: 1})
# These scatter, in place or into a copy, at given or computed indices that may repeat.
indexed = partial(_program, weights={motifs.write_at_positions: 1, motifs.scatter_into_view: 1})
# These write through a view made by expand, as_strided or Tensor.unfold.
odd_views = partial(
    _program, weights={motifs.write_through_expand: 3, motifs.see_storage: 4, motifs.write_through_windows: 3}
)
# These write through `out=`, or to a list of tensors in one foreach step.
destinations = partial(_program, weights={motifs.write_out: 1, motifs.write_list: 1})


def sequences(draw: Drawing) -> Case:
    """Draw a program with repeated writes to one tensor, or a mix of reads and writes. Inputs may alias."""
    build = _with_first_input(draw)
    if draw.chance(20):
        aliasing.add_sharing_inputs(build)
    inputs = list(build.live)
    if draw.chance(55):
        build.attempt(motifs.write_repeatedly)
    else:
        for _ in range(draw.pick((2, 3, 3, 4))):
            build.attempt(draw.weighted({**_FURTHER, statements.restride: 1}))
    if len(inputs) > 1:  # each must see the writes to the others
        build.kept += [intermediate(build, ref) for ref in inputs]
    return build.finished()


def _rearrange(build: ProgramBuilder, source: Ref) -> None:
    result = any_copy(build, source)
    if build.chance(25):
        result = any_copy(build, any_view(build, result))
    # A compiler may compute only the part that a view shows.
    view = build.weighted({views.merged_axes: 11, None: 6, views.subscript: 2, views.part: 1})
    build.kept.append(view(build, result) if view else result)


def rearrangements(draw: Drawing) -> Case:
    """Draw a program that makes copies of a tensor, mostly a non-contiguous one, and often views them."""
    build = ProgramBuilder(draw, ANY_DATA, varied_dtypes=True)
    shape = _shape(draw, {2: 4, 1: 1, 3: 4, 4: 9, 5: 2})
    if draw.chance(5):
        shape = (*shape[:-1], 0)
    if len(shape) > 3 and draw.chance(50):  # kernels treat this format apart from all other orders
        placement = draw_placement(draw, shape, kind="channels_last")
        source = build.input_holding("x", build.data.values(shape, build.dtype), placement)
    else:
        source = build.new_input(shape, build.dtype)
        viewers: list[Drawer] = [any_view, views.permute, views.movedim]
        source = draw.pick(viewers)(build, source)
    build.live.append(source)
    for _ in range(draw.pick((1, 2, 3, 3))):
        build.attempt(lambda build: _rearrange(build, source))
    return build.finished()
