"""Programs whose arguments share a storage or are one object, and programs that span several graphs."""

from dataclasses import replace
from functools import partial
from typing import Any

from stridewise.case import Case, Input, Ref, Step, numpy_dtype
from stridewise.case.dtypes import INTEGERS
from stridewise.case.features import EACH_WRITE, FIRST_WRITE, LAST_WRITE, steps_after_breaks
from stridewise.case.operations import Kind
from stridewise.case.pruning import pruned
from stridewise.oracle.analysis.shared_bits import shares_uncertain_bits
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.ops import views as strided_views
from stridewise.oracle.ops.indexing import getitem
from stridewise.strategies.domain import Domain
from stridewise.strategies.draw.choices import Choices
from stridewise.strategies.draw.program_builder import ProgramBuilder
from stridewise.strategies.draw.retrying import first_with_an_answer
from stridewise.strategies.families import aliasing, flows, layouts
from stridewise.strategies.ops import convolutions, views
from stridewise.strategies.ops.copies import intermediate
from stridewise.strategies.programs import statements

# The letters stand for write and read.
_PLANS = ("w", "w", "wr", "rw", "ww", "wrw")
_STATEMENTS = {"w": statements.write, "r": statements.read}


def any_program(choices: Choices, domain: Domain) -> Case:
    """Draw a program that writes in place, with one of several generators of the aliasing family."""
    makers = {aliasing.program: 6, flows.written_copies: 2, flows.indexed: 1}
    makers |= {flows.odd_views: 1, flows.destinations: 1}
    return choices.weighted(makers)(choices, domain)


def _add_reinterpreting_input(build: ProgramBuilder) -> None:
    """Add an input that shows the bytes of the first input, or of a part of it, as an integer dtype."""
    choices, first = build.choices, build.inputs[0]
    part = build.tensor(Ref(first.name))
    if choices.chance(35):
        part = getitem(part, views.draw_index(choices, part.shape))
    others = [dtype for dtype in INTEGERS if dtype != first.dtype and dtype in build.domain.dtypes]
    if not others:
        raise UndefinedBehavior("the backend has no other dtype as which the bytes could be shown")
    same_width = [dtype for dtype in others if numpy_dtype(dtype).itemsize == part.itemsize]
    view = strided_views.view_dtype(part, choices.pick(same_width * 6 + others))
    if view.storage.data.size % view.itemsize:
        raise UndefinedBehavior("the storage holds no whole number of elements")
    second = Input(build.input_name(), first.buffer, view.offset, *view.geometry, view.dtype)
    build.live.append(build.add_input(second))


def _add_with_certain_bits(build: ProgramBuilder, letter: str) -> None:
    """Add a write ("w") or a read ("r"). Raise if correct backends could leave different bits in an input."""
    _STATEMENTS[letter](build)
    if shares_uncertain_bits(build.case()):
        raise UndefinedBehavior("right backends may leave other bits")


def _draw_mixed_dtypes(choices: Choices, domain: Domain) -> Case | None:
    numeric = replace(domain, dtypes=[dtype for dtype in domain.dtypes if dtype != "bool"])
    build = ProgramBuilder(choices, numeric, varied_dtypes=True)
    build.reinterprets = False
    build.live.append(build.new_input(aliasing.program_shape(build), build.dtype, writable=True))
    try:
        _add_reinterpreting_input(build)
    except (InvalidArgument, UndefinedBehavior):
        return None
    both = list(build.live)
    for letter in choices.pick(_PLANS):
        build.attempt(partial(_add_with_certain_bits, letter=letter))
    for ref in both:  # each must see the writes to the other
        build.kept.append(intermediate(build, ref) if choices.chance(70) else ref)
    case = build.finished()
    if choices.chance(30):
        case = replace(case, inputs=case.inputs[::-1])
    return None if shares_uncertain_bits(case) else case


def mixed_dtypes(choices: Choices, domain: Domain) -> Case:
    """Draw a program whose two inputs view one storage as different dtypes, and that writes through them."""
    return first_with_an_answer(lambda: _draw_mixed_dtypes(choices, domain))


def _with_second_name(choices: Choices, step: Step, name: str, second: str) -> Step:
    """Make about half of the step's uses of the tensor `name` use the tensor `second` instead."""

    def renamed(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(renamed, value))
        return Ref(second) if value == Ref(name) and choices.chance(50) else value

    return step.with_arguments(**{key: renamed(value) for key, value in step.arguments.items()})


def _draw_same_object(choices: Choices, domain: Domain) -> Case | None:
    case = any_program(choices, domain)
    first = case.inputs[0]
    twin = replace(first, name=f"{first.name}_again", owns_storage=False, same_object=True)
    steps = [_with_second_name(choices, step, first.name, twin.name) for step in case.steps]
    outputs = list(case.outputs)
    for name in (first.name, twin.name):  # each must see the writes to the other
        if choices.chance(70):
            steps.append(Step("clone", {"input": Ref(name)}, (f"{name}_copy",)))
            outputs.append(f"{name}_copy")
        elif name not in outputs:
            outputs.append(name)
    case = replace(case, inputs=(*case.inputs, twin), steps=tuple(steps), outputs=tuple(outputs))
    if not choices.chance(40):
        return case
    # A compiled program must notice whether its two arguments are still one object.
    other = replace(twin, same_object=False)
    if choices.chance(65):
        other = replace(other, buffer=len(case.buffers), owns_storage=first.owns_storage)
    calls = (case.inputs, (*case.inputs[:-1], other))
    earlier, later = calls[::-1] if choices.chance(50) else calls
    buffers = (*case.buffers, case.buffers[first.buffer])
    return pruned(replace(case, buffers=buffers, inputs=later, first_call=earlier))


def same_object(choices: Choices, domain: Domain) -> Case:
    """Draw a program that gets one tensor object as two arguments, in its only call or in one of two."""
    return first_with_an_answer(lambda: _draw_same_object(choices, domain))


def _draw_graph_breaks(choices: Choices, domain: Domain) -> Case | None:
    where = choices.pick((EACH_WRITE, FIRST_WRITE, LAST_WRITE))
    case = any_program(choices, domain).with_options(graph_breaks=where)
    before_last_break = case.steps[: max(steps_after_breaks(case), default=0)]
    return case if any(step.operation.kind is Kind.VIEW for step in before_last_break) else None


def graph_breaks(choices: Choices, domain: Domain) -> Case:
    """Draw a program with graph breaks, in which views are made before a break and writes follow it."""
    return first_with_an_answer(lambda: _draw_graph_breaks(choices, domain))


def compiled_strides(choices: Choices, domain: Domain) -> Case:
    """Draw copies, changes of format and convolutions whose results must have eager PyTorch's strides."""
    makers = {flows.rearrangements: 6, layouts.memory_formats: 2, flows.written_copies: 1, _convolution: 1}
    return choices.weighted(makers)(choices, domain).with_options(compiled_strides=True)


def _convolution(choices: Choices, domain: Domain) -> Case:
    small = replace(domain, size=(1, 6), batch=(1, 3), channels=(1, 8), asymmetric_padding=False)
    return convolutions.conv_transpose(choices, small, 2)
