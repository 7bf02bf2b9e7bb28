"""Programs that compute from views and copies, to test how a compiler fuses them into its loops.

A view that a program only returns is rebuilt outside the compiled graph, so it never reaches those loops.
Each program has several independent results, since a further one costs far less than a further compile.
"""

from functools import partial

from stridewise.case import Case, Ref
from stridewise.strategies.draw.builder import ARITHMETIC_DTYPES, Drawer, ProgramBuilder
from stridewise.strategies.draw.choices import Drawing
from stridewise.strategies.families.aliasing import program_shape
from stridewise.strategies.ops import pads, views
from stridewise.strategies.ops.copies import copy_of, intermediate
from stridewise.strategies.programs.mixes import any_copy, any_view


def _several_results(draw: Drawing, draw_result: Drawer) -> Case:
    """Draw a program with two to four outputs, by calling `draw_result` repeatedly on the same tensor."""
    build = ProgramBuilder(draw, dtypes=ARITHMETIC_DTYPES, reinterprets=False)
    source = build.new_input(program_shape(build), build.dtype)
    build.live.append(source)
    if draw.chance(40):
        source = intermediate(build, source)
    for _ in range(draw.integer(2, 4)):
        build.attempt(lambda build: build.kept.append(draw_result(build, source)))
    return build.finished()


def _from_windows(build: ProgramBuilder, source: Ref) -> Ref:
    """Apply Tensor.unfold, and then compute a new tensor from the windows."""
    return intermediate(build, views.tensor_unfold(build, any_view(build, source, (0, 0, 1))))


def _from_rearranged(build: ProgramBuilder, source: Ref) -> Ref:
    """Compute a tensor from one or two views or copies in a row. The copies are often pads."""
    favoured = pads.WEIGHTS_BEFORE_ARITHMETIC
    for _ in range(build.pick((1, 1, 2))):
        source = any_view(build, source, (1, 2)) if build.chance(35) else any_copy(build, source, favoured)
    return intermediate(build, source)


def _equal_to_another(build: ProgramBuilder, source: Ref) -> Ref:
    """Copy or view `source` or an earlier output, to test that a compiler does not merge equal outputs."""
    source = build.pick([source, *build.kept, *build.kept])
    for _ in range(build.pick((1, 1, 2))):
        source = any_view(build, source, (1,)) if build.chance(35) else copy_of(build, source)
    return source


windows = partial(_several_results, draw_result=_from_windows)
rearrangements = partial(_several_results, draw_result=_from_rearranged)
equal_results = partial(_several_results, draw_result=_equal_to_another)
