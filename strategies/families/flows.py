"""Programs in which data flow through intermediate results.

Most are one pattern of steps from `programs/motifs.py`, sometimes with a read or a write before or after.
"""

from stridewise.case import Case, Ref
from stridewise.case.strides import Sizes
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.builder import ANY_DATA
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.draw.placement import draw_placement
from stridewise.strategies.draw.program_builder import Drawer, ProgramBuilder, Statement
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
        shape[choices.integer(0, len(shape) - 1)] = choices.pick(_LONG)
    if len(shape) > 1 and choices.chance(15):  # a mix-up of two equal axes changes no shape
        shape[-2] = shape[-1] = min(shape[-1], 17)
    return tuple(shape)


_FURTHER: dict[Statement, int] = {
    statements.write_any: 5,
    statements.copy_any: 3,
    statements.read: 1,
    statements.recompute: 1,
}


def _with_first_input(choices: Choices, domain: Domain) -> ProgramBuilder:
    build = ProgramBuilder(choices, domain, varied_dtypes=True)
    shape = _shape(choices, {1: 5, 2: 8, 3: 4, 4: 3})
    build.live.append(build.new_input(shape, build.dtype, writable=True))
    return build


def _program(choices: Choices, domain: Domain, weights: dict[Statement, int]) -> Case:
    build = _with_first_input(choices, domain)
    if choices.chance(20):
        build.attempt(choices.weighted(_FURTHER))
    build.attempt(choices.weighted(weights))
    if choices.chance(30):
        build.attempt(choices.weighted(_FURTHER))
    return build.finished()


def written_copies(choices: Choices, domain: Domain) -> Case:
    """Draw a program that copies a tensor and writes to one of the two. The other must not change."""
    return _program(choices, domain, {motifs.copy_and_write: 9, motifs.write_back_scatter: 1})


def indexed(choices: Choices, domain: Domain) -> Case:
    """Draw a program that scatters, in place or into a copy, at given or computed indices that may repeat."""
    return _program(choices, domain, {motifs.write_at_positions: 1, motifs.scatter_into_view: 1})


def odd_views(choices: Choices, domain: Domain) -> Case:
    """Draw a program that writes through a view made by expand, as_strided or Tensor.unfold."""
    return _program(
        choices,
        domain,
        {motifs.write_through_expand: 3, motifs.see_storage: 4, motifs.write_through_windows: 3},
    )


def destinations(choices: Choices, domain: Domain) -> Case:
    """Write through `out=`, or to a list of tensors in one foreach step."""
    return _program(choices, domain, {motifs.write_out: 1, motifs.write_list: 1})


def sequences(choices: Choices, domain: Domain) -> Case:
    """Write one tensor repeatedly, or run several statements. The inputs sometimes share storage."""
    build = _with_first_input(choices, domain)
    if choices.chance(20):
        aliasing.add_sharing_inputs(build)
    inputs = list(build.live)
    if choices.chance(55):
        build.attempt(motifs.write_repeatedly)
    else:
        for _ in range(choices.pick((2, 3, 3, 4))):
            build.attempt(choices.weighted({**_FURTHER, statements.restride: 1}))
    if len(inputs) > 1:  # each must see the writes to the others
        build.kept += [intermediate(build, ref) for ref in inputs]
    return build.finished()


def _rearrange(build: ProgramBuilder, source: Ref) -> None:
    choices = build.choices
    result = any_copy(build, source)
    if choices.chance(25):
        result = any_copy(build, any_view(build, result))
    # A compiler may compute only the part that a view shows.
    view = choices.weighted({views.merged_axes: 11, None: 6, views.subscript: 2, views.part: 1})
    build.kept.append(view(build, result) if view else result)


def rearrangements(choices: Choices, domain: Domain) -> Case:
    """Draw a program that copies an oddly strided tensor in several ways, and often views the copies."""
    build = ProgramBuilder(choices, domain, ANY_DATA, varied_dtypes=True)
    shape = _shape(choices, {2: 4, 1: 1, 3: 4, 4: 9, 5: 2})
    if choices.chance(5):
        shape = (*shape[:-1], 0)
    if len(shape) > 3 and choices.chance(50):  # kernels treat this format apart from all other orders
        placement = draw_placement(choices, shape, kind="channels_last")
        source = build.input_holding("x", build.data.values(shape, build.dtype), placement)
    else:
        source = build.new_input(shape, build.dtype)
        viewers: list[Drawer] = [any_view, views.permute, views.movedim]
        source = choices.pick(viewers)(build, source)
    build.live.append(source)
    for _ in range(choices.pick((1, 2, 3, 3))):
        build.attempt(lambda build: _rearrange(build, source))
    return build.finished()
