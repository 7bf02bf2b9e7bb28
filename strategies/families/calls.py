"""Programs whose arguments share a storage or are one object, and programs that span several graphs."""

from dataclasses import replace
from functools import partial

from stridewise.case import Case, Input, Ref, Step, numpy_dtype
from stridewise.case.arguments import replaced
from stridewise.case.dtypes import INTEGERS
from stridewise.case.features import EACH_WRITE, FIRST_WRITE, LAST_WRITE, steps_after_breaks
from stridewise.case.operations import Kind
from stridewise.case.pruning import pruned
from stridewise.oracle.analysis.shared_bits import shares_uncertain_bits
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.ops import views as strided_views
from stridewise.oracle.ops.indexing import getitem
from stridewise.strategies.draw.builder import ProgramBuilder
from stridewise.strategies.draw.choices import Drawing, Maker
from stridewise.strategies.draw.retrying import retried
from stridewise.strategies.families import aliasing, flows, layouts
from stridewise.strategies.ops import convolutions, views
from stridewise.strategies.ops.copies import intermediate


def any_program(draw: Drawing) -> Case:
    """Draw a program that writes in place, of a randomly chosen kind: through views, `out=` and so on."""
    makers: dict[Maker, int] = {aliasing.program: 6, flows.written_copies: 2, flows.indexed: 1}
    makers |= {flows.odd_views: 1, flows.destinations: 1}
    return draw.weighted(makers)(draw)


def _add_reinterpreting_input(build: ProgramBuilder) -> None:
    """Add an input that shows the bytes of the first input, or of a part of it, as an integer dtype."""
    first, part = build.inputs[0], build.tensor(build.first_input)
    if build.chance(35):
        part = getitem(part, views.draw_index(build, part.shape))
    others = [dtype for dtype in INTEGERS if dtype != first.dtype and dtype in build.domain.dtypes]
    if not others:
        raise UndefinedBehavior("the backend has no other dtype as which the bytes could be shown")
    same_width = [dtype for dtype in others if numpy_dtype(dtype).itemsize == part.itemsize]
    view = strided_views.view_dtype(part, build.pick(same_width * 6 + others))
    if view.storage.data.size % view.itemsize:
        raise UndefinedBehavior("the storage holds no whole number of elements")
    second = Input(build.input_name(), first.buffer, view.offset, *view.geometry, view.dtype)
    build.live.append(build.add_input(second))


def _add_with_certain_bits(build: ProgramBuilder, letter: str) -> None:
    """Add a write (`letter` is "w") or a read ("r") to a program that views one storage as two dtypes.

    Raise UndefinedBehavior if two correct backends could then leave different bits in that storage.
    """
    aliasing.STATEMENTS[letter](build)
    if shares_uncertain_bits(build.case()):
        raise UndefinedBehavior("right backends may leave other bits")


@retried
def mixed_dtypes(draw: Drawing) -> Case | None:
    """Draw a program whose two inputs view one storage as different dtypes, and that writes through them."""
    numeric = draw.within(dtypes=[dtype for dtype in draw.domain.dtypes if dtype != "bool"])
    build = ProgramBuilder(numeric, varied_dtypes=True)
    build.reinterprets = False
    build.start(aliasing.program_shape(build))
    try:
        _add_reinterpreting_input(build)
    except (InvalidArgument, UndefinedBehavior):
        return None
    both = list(build.live)
    for letter in draw.pick(("w", "w", "wr", "rw", "ww", "wrw")):
        build.attempt(partial(_add_with_certain_bits, letter=letter))
    for ref in both:  # each must see the writes to the other
        build.kept.append(intermediate(build, ref) if draw.chance(70) else ref)
    case = build.finished()
    if draw.chance(30):
        case = replace(case, inputs=case.inputs[::-1])
    return None if shares_uncertain_bits(case) else case


@retried
def same_object(draw: Drawing) -> Case | None:
    """Draw a program that gets one tensor object as two arguments, in its only call or in one of two."""
    case = any_program(draw)
    first = case.inputs[0]
    twin = replace(first, name=f"{first.name}_again", owns_storage=False, same_object=True)

    def either_name(ref: Ref) -> Ref:
        return Ref(twin.name) if ref.name == first.name and draw.chance(50) else ref

    steps = []
    for step in case.steps:
        arguments = {name: replaced(value, Ref, either_name) for name, value in step.arguments.items()}
        steps.append(step.with_arguments(**arguments))
    outputs = list(case.outputs)
    for name in (first.name, twin.name):  # each must see the writes to the other
        if draw.chance(70):
            steps.append(Step("clone", {"input": Ref(name)}, (f"{name}_copy",)))
            outputs.append(f"{name}_copy")
        elif name not in outputs:
            outputs.append(name)
    case = replace(case, inputs=(*case.inputs, twin), steps=tuple(steps), outputs=tuple(outputs))
    if not draw.chance(40):
        return case
    # A compiled program must notice whether its two arguments are still one object.
    other = replace(twin, same_object=False)
    if draw.chance(65):
        other = replace(other, buffer=len(case.buffers), owns_storage=first.owns_storage)
    earlier, later = draw.either_order((case.inputs, (*case.inputs[:-1], other)), 50)
    buffers = (*case.buffers, case.buffers[first.buffer])
    return pruned(replace(case, buffers=buffers, inputs=later, first_call=earlier))


@retried
def graph_breaks(draw: Drawing) -> Case | None:
    """Draw a program with graph breaks, in which views are made before a break and writes follow it."""
    where = draw.pick((EACH_WRITE, FIRST_WRITE, LAST_WRITE))
    case = any_program(draw).with_options(graph_breaks=where)
    before_last_break = case.steps[: max(steps_after_breaks(case), default=0)]
    return case if any(step.operation.kind is Kind.VIEW for step in before_last_break) else None


def compiled_strides(draw: Drawing) -> Case:
    """Draw copies or a convolution, in a Case that also compares the results' strides with eager mode's."""
    makers: dict[Maker, int] = {flows.rearrangements: 6, layouts.memory_formats: 2, flows.written_copies: 1}
    make = draw.weighted(makers | {_convolution: 1})
    return make(draw).with_options(compiled_strides=True)


def _convolution(draw: Drawing) -> Case:
    small = draw.within(size=(1, 6), batch=(1, 3), channels=(1, 8), asymmetric_padding=False)
    return convolutions.conv_transpose(small, 2)
