"""Is a Case well formed? Backends turn Cases into source text, so one from a file must pass this."""

import keyword
import math
import re
from collections.abc import Callable
from typing import Any

from stridewise.case.dtypes import DTYPES
from stridewise.case.operations import (
    CONVOLUTIONS,
    DIFFERENTIABLE,
    MEMORY_FORMATS,
    MULTIPLE_RESULTS,
    OPERATIONS,
    Kind,
)
from stridewise.case.program import Case, Input, Ref, Step

MAX_ELEMENTS = 1 << 24
MAX_STEPS = 1000
MAX_RANK = 16

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_WORD = re.compile(r"[A-Za-z0-9_]{0,64}")
# Names that the generated programs use themselves.
_RESERVED = {"F", "np", "oracle", "torch", "float", "buffers", "bases", "program", "rewrites", "torch_xla"}


class InvalidCase(ValueError):
    """The Case, or the file that should hold one, is malformed."""


def is_usable_name(name: object) -> bool:
    return (
        isinstance(name, str)
        and _NAME.fullmatch(name) is not None
        and not keyword.iskeyword(name)
        and name not in _RESERVED
    )


Test = Callable[[Any], bool]


def _integer(value: Any) -> bool:
    return type(value) is int and abs(value) <= 1 << 63


def _number(value: Any) -> bool:
    return _integer(value) or type(value) in (float, bool)


def _tensor(value: Any) -> bool:
    return isinstance(value, Ref)


def _word(value: Any) -> bool:
    return isinstance(value, str) and _WORD.fullmatch(value) is not None


def _bounds(value: Any) -> bool:
    return isinstance(value, slice) and all(
        part is None or _integer(part) for part in (value.start, value.stop, value.step)
    )


def _list_shape(value: Any) -> tuple[int, ...] | None:
    """Of nested lists of positions; None if they are ragged or hold anything else."""
    if not isinstance(value, tuple):
        return () if type(value) is bool or (type(value) is int and abs(value) < 1 << 63) else None
    inner, *others = {*map(_list_shape, value)} or {()}
    return None if others or inner is None else (len(value), *inner)


def _positions(value: Any) -> bool:
    return 0 < len(_list_shape(value) or ()) <= MAX_RANK


def _either(*tests: Test) -> Test:
    return lambda value: any(test(value) for test in tests)


def _tuple_of(test: Test) -> Test:
    return lambda value: isinstance(value, tuple) and all(map(test, value))


_integers = _tuple_of(_integer)
_basic_index = _either(_integer, _bounds, lambda value: value is None or value is ...)
_TYPES: dict[str, Test] = {
    name: test
    for names, test in {
        "input weight bias src mask values": _tensor,
        "other value": _either(_tensor, _number),
        "alpha min max pad_value": _number,
        "shape strides dims kernel_size output_size": _integers,
        "stride dilation output_padding split_size": _either(_integer, _integers),
        "padding": _either(_integer, _tuple_of(_either(_integer, _integers))),
        "index": _tuple_of(_either(_basic_index, _tensor, _positions)),
        "indices": _tuple_of(_tensor),
        "dtype": lambda value: value in DTYPES,
        "memory_format": lambda value: value in MEMORY_FORMATS,
        "copy accumulate ceil_mode count_include_pad": lambda value: isinstance(value, bool),
        "layout kernel_layout dst layout_transform.src": _word,
        "squeeze.dim squeeze_.dim": _either(_integer, _integers),
        "getitem.index": _tuple_of(_basic_index),
    }.items()
    for name in names.split()
}


def accepts(op: str, name: str, value: Any) -> bool:
    """Is the value of a type that this argument takes?"""
    omitted = value is None and OPERATIONS[op].defaults.get(name, ...) is None
    return omitted or (_TYPES.get(f"{op}.{name}") or _TYPES.get(name, _integer))(value)


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise InvalidCase(problem)


def _validate_input(case: Case, view: Input) -> None:
    _require(is_usable_name(view.name), f"{view.name!r:.80} cannot be the name of an input")
    where = f"input {view.name}"
    numbers = (view.buffer, view.offset, *view.shape, *view.strides)
    _require(all(_integer(n) and n >= 0 for n in numbers), f"{where} has a negative or non-integer number")
    _require(len(view.shape) == len(view.strides), f"{where} needs one stride for each axis")
    _require(len(view.shape) <= MAX_RANK, f"{where} exceeds the limit of {MAX_RANK} axes")
    _require(view.buffer < len(case.buffers), f"{where} is on buffer {view.buffer}, which does not exist")
    buffer = case.buffers[view.buffer]
    _require(view.dtype == buffer.dtype, f"{where} is {view.dtype!r:.40}, but its buffer is {buffer.dtype}")
    _require(
        max((math.prod(max(n, 1) for n in view.shape), view.offset, *view.strides)) <= MAX_ELEMENTS,
        f"{where} exceeds the limit of {MAX_ELEMENTS} elements",
    )
    last = view.offset + sum((n - 1) * stride for n, stride in zip(view.shape, view.strides, strict=True))
    _require(
        0 in view.shape or last < buffer.size,
        f"{where} reaches element {last}, outside its buffer of {buffer.size}",
    )
    if view.owns_storage:
        _require(
            view.offset == 0 and covers(view, buffer.size), f"{where} does not cover the storage it owns"
        )


def covers(view: Input, buffer_size: int) -> bool:
    """Does the view hold each element of its buffer exactly once?"""
    if 0 in view.shape:
        return buffer_size == 0
    span = 1
    for stride, extent in sorted(zip(view.strides, view.shape, strict=True)):
        if extent > 1 and stride != span:
            return False
        span *= extent
    return span == buffer_size


def _validate_step(step: Step, defined: set[str]) -> None:
    _require(isinstance(step.op, str) and step.op in OPERATIONS, f"unknown op {step.op!r:.80}")
    operation = step.operation
    for name in operation.required:
        _require(name in step.arguments, f"{step.op} lacks its argument {name}")
    for name, value in step.arguments.items():
        _require(
            name in (*operation.required, *operation.defaults), f"{step.op} has no argument {name!r:.80}"
        )
        _require(accepts(step.op, name, value), f"{value!r:.80} cannot be the {name} of {step.op}")
    if step.op in CONVOLUTIONS:
        _require(isinstance(step["stride"], tuple), f"{step.op} needs one stride for each spatial axis")
    if operation.kind is Kind.FUNCTION and step.op != "layout_transform":
        _require(1 <= step.rank <= 3, f"{step.op} must have 1 to 3 spatial axes, not {step.rank}")
    for name in step.operands:
        _require(
            isinstance(name, str) and name in defined, f"{step.op} uses {name!r:.80}, which is not defined"
        )
    if step.op not in MULTIPLE_RESULTS:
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
            len(case.steps) == 1
            and case.steps[0].op in DIFFERENTIABLE
            and case.outputs == case.steps[0].results
            and case.steps[0].operands == tuple(view.name for view in case.parameters),
            f"a Case with an upstream gradient is one step on its inputs: {', '.join(DIFFERENTIABLE)}",
        )
    plain = _either(_number, _word, _tuple_of(_either(_word, _tuple_of(_word))))
    for name, value in case.options.items():
        _require(_word(name) and plain(value), f"bad option {name!r:.80}: {value!r:.80}")
