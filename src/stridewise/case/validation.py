"""Checks that a Case is well formed, and that its names and strings are safe to put into source code."""

import keyword
import math
import re

from stridewise.case.arguments import MAX_RANK, is_integer, is_number
from stridewise.case.dtypes import DTYPES, numpy_dtype
from stridewise.case.operations import OPERATIONS, Trait
from stridewise.case.parts import Buffer, Input, Step
from stridewise.case.program import PARAMETERS, Case
from stridewise.case.strides import reach

MAX_ELEMENTS = 1 << 24
MAX_STEPS = 1000

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
# Text that is safe between quotes, in source and in a shell.
_OPTION = re.compile(r"[A-Za-z0-9_.,:=+/ -]{0,64}")
# Names that the generated programs use themselves.
_RESERVED = {"F", "np", "oracle", "torch", "float", "buffers", "bases", "program", "rewrites", "torch_xla"}
_RESERVED.update(keyword.kwlist)


class InvalidCase(ValueError):
    """The Case, or the file that should hold one, is malformed."""


def is_usable_name(name: object) -> bool:
    return isinstance(name, str) and _NAME.fullmatch(name) is not None and name not in _RESERVED


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise InvalidCase(problem)


def _elements_in(buffer: Buffer, view: Input) -> int:
    """Return how many elements of the input's dtype the buffer holds."""
    if view.dtype == buffer.dtype:
        return buffer.size
    problem = f"input {view.name} is {view.dtype!r:.40}, but its buffer is {buffer.dtype}"
    _require(view.dtype in DTYPES and "bool" not in (view.dtype, buffer.dtype), problem)
    _require(not view.owns_storage, f"{problem}, so it cannot own that")
    count, rest = divmod(len(buffer.data), numpy_dtype(view.dtype).itemsize)
    _require(not rest, f"{problem}, with {len(buffer.data)} bytes, which make no whole elements")
    return count


def _validate_input(case: Case, view: Input) -> None:
    _require(is_usable_name(view.name), f"{view.name!r:.80} cannot be the name of an input")
    where = f"input {view.name}"
    numbers = (view.buffer, view.offset, *view.shape, *view.strides)
    _require(all(is_integer(n) and n >= 0 for n in numbers), f"{where} has a negative or non-integer number")
    _require(len(view.shape) == len(view.strides), f"{where} needs one stride for each axis")
    _require(len(view.shape) <= MAX_RANK, f"{where} exceeds the limit of {MAX_RANK} axes")
    _require(view.buffer < len(case.buffers), f"{where} is on buffer {view.buffer}, which does not exist")
    buffer = case.buffers[view.buffer]
    size = _elements_in(buffer, view)
    _require(isinstance(view.same_object, bool), f"same_object of {where} must be true or false")
    _require(not (view.same_object and view.owns_storage), f"{where} repeats an object, and so owns nothing")
    _require(
        max((math.prod(max(n, 1) for n in view.shape), view.offset, *view.strides)) <= MAX_ELEMENTS,
        f"{where} exceeds the limit of {MAX_ELEMENTS} elements",
    )
    last = view.offset + reach(*view.geometry) - 1
    inside = 0 in view.shape or last < size
    _require(inside, f"{where} reaches element {last}, outside its buffer of {size}")
    _require(not view.owns_storage or view.covers(buffer), f"{where} does not cover the storage it owns")


def _validate_step(step: Step, defined: set[str]) -> None:
    _require(isinstance(step.op, str) and step.op in OPERATIONS, f"unknown op {step.op!r:.80}")
    operation = step.operation
    for name in operation.required:
        _require(name in step.arguments, f"{step.op} lacks its argument {name}")
    for name, value in step.arguments.items():
        _require(name in operation.signature, f"{step.op} has no argument {name!r:.80}")
        _require(operation.signature[name].accepts(value), f"{value!r:.80} cannot be the {name} of {step.op}")
    if step.has(Trait.CONVOLUTION):
        _require(isinstance(step["stride"], tuple), f"{step.op} needs one stride for each spatial axis")
    if step.has(Trait.WINDOWED):
        _require(1 <= step.rank <= 3, f"{step.op} must have 1 to 3 spatial axes, not {step.rank}")
    for name in step.operands:
        _require(name in defined, f"{step.op} uses {name!r:.80}, which is not defined")
    if not step.has(Trait.SEVERAL_RESULTS):
        count = 0 if operation.in_place else 1
        _require(len(step.results) == count, f"{step.op} has {count} results, not {len(step.results)}")
    for name in step.results:
        _require(is_usable_name(name) and name not in defined, f"{name!r:.80} cannot name a new result")
        defined.add(name)


def validate(case: Case) -> None:
    """Raise InvalidCase unless the Case is well formed. Its arguments may still break the oracle's rules."""
    _require(len(case.steps) <= MAX_STEPS, f"{len(case.steps)} steps exceed the limit of {MAX_STEPS}")
    for view in (*case.inputs, *(case.first_call or ())):
        _validate_input(case, view)
    names = [view.name for view in case.inputs]
    _require(len(set(names)) == len(names), "two inputs have one name")
    if case.first_call is not None:
        _require([view.name for view in case.first_call] == names, "first_call must name the same inputs")
    defined = {view.name for view in case.parameters}
    for step in case.steps:
        _validate_step(step, defined)
    for name in case.outputs:
        _require(isinstance(name, str) and name in defined, f"output {name!r:.80} is not defined")
    if case.upstream is not None:
        _require(case.upstream in names, f"upstream {case.upstream!r:.80} is no input")
        _require(
            not case.mixes_dtypes and not case.repeats_objects,
            "inputs with gradients must be distinct objects, in the dtypes of their buffers",
        )
    if case.differentiates_program:
        _require(case.outputs, "an upstream gradient needs an output")
        _require(case.upstream not in case.written_inputs, "the program may write to its upstream gradient")
    for name, value in case.options.items():
        validate_option(name, value)


def _is_option_value(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_option_value, value))
    return value is None or is_number(value) or (isinstance(value, str) and bool(_OPTION.fullmatch(value)))


def is_parameter_value(value: object) -> bool:
    """Tell whether a Case can store this value of a kernel's tuning parameter, such as a tile size."""
    if type(value) is tuple:
        return all(map(is_parameter_value, value))
    return value is None or is_number(value) or type(value) is str


def is_parameter_name(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)


def _is_parameter(pair: object) -> bool:
    if not isinstance(pair, tuple) or len(pair) != 2:
        return False
    return is_parameter_name(pair[0]) and is_parameter_value(pair[1])


def validate_option(name: object, value: object) -> None:
    if name == PARAMETERS:
        are_pairs = isinstance(value, tuple) and all(map(_is_parameter, value))
        _require(are_pairs, f"bad parameters {value!r:.80} (they are pairs of a name and a plain value)")
        return
    _require(
        isinstance(name, str) and _is_option_value(name) and _is_option_value(value),
        f"bad option {name!r:.80}: {value!r:.80} (they hold None, numbers, plain text, and tuples of those)",
    )
