"""Short programs that write through views.

Each write goes to an input or to a tensor that is returned, so its effect is checked. The programs contain
what reported compiler bugs needed: writes to inputs, reads of other elements of the written tensor, results
that are kept across a write, and inputs that share storage.
"""

from dataclasses import replace
from typing import Any

from stridewise.case import Buffer, Case, Input, Ref
from stridewise.case.operations import Trait
from stridewise.case.pruning import pruned
from stridewise.case.strides import Sizes, format_strides, reach
from stridewise.strategies.draw.builder import CaseBuilder, ProgramBuilder
from stridewise.strategies.draw.choices import Choices, Drawing
from stridewise.strategies.draw.retrying import has_an_answer
from stridewise.strategies.draw.sizes import SizeDraws
from stridewise.strategies.ops import views
from stridewise.strategies.ops.copies import copy_of
from stridewise.strategies.programs import statements
from stridewise.strategies.programs.mixes import READABLE_VIEWS, chain_of_views
from stridewise.strategies.storage import is_shared

_TILED = (8, 9, 16, 17, 33)
# The letters stand for write, read, change of metadata, and the same step again.
STATEMENTS = {
    "w": statements.write,
    "r": statements.read,
    "m": statements.restride,
    "a": statements.recompute,
}
# The sequences of statements. One that is listed twice is drawn twice as often.
_PLANS: tuple[str, ...] = ("w", "w", "wr", "rw", "rw", "ww", "ww", "rwr", "wrw", "rww", "www")
_PLANS += ("mw", "wmw", "rwa", "rwa", "rmw", "rww")


def program_shape(build: CaseBuilder) -> Sizes:
    rank = build.weighted({1: 6, 2: 9, 3: 3, 4: 2})
    sizes = SizeDraws(build, [str(build.integer(0, rank))])
    sizes.small = build.pick(((2, 2, 3, 4, 1), (2, 3, 4, 4, 5, 6, 8))) if rank < 3 else (1, 2, 2, 3, 4)
    if rank == 2 and build.chance(5):  # compilers tile a loop nest only if both loops are long
        return (build.pick(_TILED), build.pick(_TILED))
    shape = [sizes.between(str(axis), min(sizes.small), None) for axis in range(rank)]
    if rank > 1 and build.chance(25):  # a mix-up of two equal axes changes no shape
        shape[-2:] = [min(max(shape[-2:]), max(_TILED))] * 2
    return tuple(shape)


def _twin_cuts(choices: Choices, shape: Sizes) -> list[tuple[slice, ...]]:
    """Draw the indices of two equally large slices of a tensor, which overlap, adjoin or interleave."""
    axis = choices.pick([axis for axis, extent in enumerate(shape) if extent > 1])
    extent, half = shape[axis], shape[axis] // 2
    odd = (extent - 1) // 2
    cuts = choices.pick(
        (
            (slice(-1), slice(1, None)),
            (slice(odd + 1), slice(odd, 2 * odd + 1)),
            (slice(half), slice(half, 2 * half)),
            views.evens_and_odds(extent),
        )
    )
    return [views.index_on(axis, cut) for cut in choices.either_order(cuts, 35)]


def add_sharing_inputs(build: ProgramBuilder) -> None:
    """Add one or two inputs that are views of the first. With two, steps mostly leave the first unused."""
    base = build.inputs[0]

    def any_view() -> tuple[str, dict[str, Any]]:
        kind = build.weighted({"part": 7, "transposed": 2, "whole": 1})
        if kind == "transposed":
            return "permute", {"dims": tuple(range(len(base.shape)))[::-1]}
        return "getitem", {"index": views.draw_index(build, base.shape) if kind == "part" else (...,)}

    kind = build.weighted({"one": 4, "two": 3, "twins": 3 if max(base.shape) > 1 else 0})
    if kind == "twins":
        calls = [("getitem", {"index": index}) for index in _twin_cuts(build, base.shape)]
    else:
        calls = [any_view() for _ in range(2 if kind == "two" else 1)]
    for op, arguments in calls:
        (view,) = build.preview(op, build.first_input, **arguments)
        name = build.input_name()
        build.live.append(build.add_input(Input(name, 0, view.offset, view.shape, view.strides, base.dtype)))
    if len(calls) > 1 and not build.chance(15):
        build.live.remove(Ref(base.name))


def _with_displaced_call(choices: Choices, case: Case) -> Case:
    """If possible, make the Case call its program once beforehand, with one input at another offset."""
    movable = [view for view in case.inputs if view.buffer == 0 and not view.owns_storage and all(view.shape)]
    if not movable or case.has(Trait.SEES_STORAGE):
        return case
    view = choices.pick(movable)
    offsets = sorted({0, case.buffers[0].size - reach(*view.geometry)} - {view.offset})
    if not offsets:
        return case
    moved = replace(view, offset=choices.pick(offsets))
    twice = replace(case, first_call=tuple(moved if v is view else v for v in case.inputs))
    return twice if has_an_answer(twice) else case


def with_separate_call(choices: Choices, case: Case) -> Case:
    """Make the Case call its program twice: with its own inputs, and with copies that share no storage."""
    buffers, separate = list(case.buffers), []
    for view in case.inputs:
        if is_shared(case, view):
            # A compiler rebuilds for other strides, but may not notice other offsets or owners.
            dense = view.strides == format_strides(view.shape)
            flat = case.buffers[view.buffer].array()
            buffers.append(Buffer.of(view.on(flat) if dense else flat))
            offset = 0 if dense else view.offset
            view = replace(view, buffer=len(buffers) - 1, offset=offset, owns_storage=dense)
        separate.append(view)
    second, first = choices.either_order((case.inputs, tuple(separate)), 25)
    twice = replace(case, buffers=tuple(buffers), inputs=second, first_call=first)
    return twice if has_an_answer(twice) else case  # an as_strided offset may suit only one of the calls


def program(draw: Drawing, *, shared: bool = False) -> Case:
    build = ProgramBuilder(draw)
    build.start(program_shape(build))
    if shared:
        add_sharing_inputs(build)
    inputs = list(build.live)
    for statement in draw.pick(_PLANS):
        STATEMENTS[statement](build)
    if draw.chance(30):  # a compiler optimizes more around a value that is no output
        build.kept = [copy_of(build, ref) for ref in build.kept]
    if not shared:
        return pruned(build.case(*dict.fromkeys(build.kept or inputs)))
    for ref in inputs:  # each input must see the writes to the others
        view = chain_of_views(build, ref, READABLE_VIEWS, (0, 0, 1))
        build.kept.append(copy_of(build, view) if draw.chance(50) else view)
    case = build.finished()
    earlier = draw.weighted({None: 11, with_separate_call: 7, _with_displaced_call: 2})
    return earlier(draw, case) if earlier else case


def overlapping_write(draw: Drawing) -> Case:
    """Draw a write that PyTorch must refuse: into an expanded tensor, or between views that overlap."""
    build = ProgramBuilder(draw.within(contiguous=True, dtypes=("float32",)))
    rows, columns = draw.integer(3, 6), draw.integer(2, 4)
    base = build.new_input((rows, columns), build.dtype)
    kind = draw.pick(("expanded", "shifted", "row of itself"))
    if kind == "expanded":
        target = build.step("expand", build.step("getitem", base, index=(slice(1),)), shape=(rows, columns))
        source = build.new_input((columns,), build.dtype)
    elif kind == "shifted":
        by = draw.integer(1, (rows - 1) // 2)
        cuts = draw.pick(((slice(by, None), slice(-by)), (slice(-by), slice(by, None))))
        target, source = (build.step("getitem", base, index=(cut,)) for cut in cuts)
    else:
        target, source = base, build.step("getitem", base, index=(draw.below(rows),))
    op = draw.pick(("copy_", "add_", "sub_", "mul_"))
    return build.case(build.step(op, target, **{"src" if op == "copy_" else "other": source}))
