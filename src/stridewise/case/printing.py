"""Writes the parts of a Case as Python source, for people to read and for the torch backends to run."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from stridewise.case.arguments import BASIC_INDEX, INDEX, Ref, Role
from stridewise.case.compound_steps import without_out
from stridewise.case.dtypes import FLOATS, Array
from stridewise.case.operations import Kind, Trait
from stridewise.case.parts import Buffer, Input, Step, repeated_objects

_VALUES_SHOWN = 40


def literal(value: Any) -> str:
    if isinstance(value, Ref):
        return value.name
    if isinstance(value, tuple):
        return f"({tuple_items(map(literal, value))})"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return f'"{value}"' if isinstance(value, str) else repr(value)


def tuple_items(items: Iterable[str]) -> str:
    listed = list(items)
    return f"{listed[0]}," if len(listed) == 1 else ", ".join(listed)


def python_numbers(array: Array) -> Any:
    """Convert an array to nested lists of Python numbers, which `tolist` does not do for bfloat16."""
    with np.errstate(invalid="ignore"):  # converting a signalling NaN would warn
        return (array.astype(np.float64) if array.dtype.name in FLOATS else array).tolist()


def _index_item(item: Any) -> str:
    if isinstance(item, slice):
        start, stop, step = ("" if part is None else part for part in (item.start, item.stop, item.step))
        return f"{start}:{stop}" if step == "" else f"{start}:{stop}:{step}"
    if isinstance(item, tuple):
        return f"[{', '.join(map(_index_item, item))}]"
    return "..." if item is ... else literal(item)


def _index_source(index: tuple[Any, ...]) -> str:
    """Return the source text that stands between the square brackets of an indexing expression."""
    text = ", ".join(map(_index_item, index)) or "()"
    # PyTorch reads a bare nested list as a tuple of indices; the comma keeps it one index.
    nested = len(index) == 1 and isinstance(index[0], tuple) and any(isinstance(i, tuple) for i in index[0])
    return f"{text}," if nested else text


def is_default(step: Step, name: str) -> bool:
    value, default = step[name], step.operation.defaults[name]
    entries = value if step.is_spelled_per_axis(name) and len(value) == step.rank else [value]
    return all(type(entry) is type(default) and entry == default for entry in entries)


class OraclePrinter:
    """Writes a Case's steps as Python code that calls the oracle. This is how a Case is shown to people.

    That code is nearly PyTorch's, so a subclass writes the programs of the torch backends.
    """

    module = functional = "oracle"

    def constant(self, name: str) -> str:
        """Return the source text for a dtype or a memory format."""
        return literal(name)

    def function(self, step: Step) -> str:
        return self._call_in_module(step)

    def _call_in_module(self, step: Step, *more: str) -> str:
        operation, arguments = step.operation, self.arguments(step)
        if operation.has(Trait.JOINS, Trait.FOR_EACH):
            arguments = [literal([step["input"], *step["others"]]), *arguments[2:]]
        elif operation.has(Trait.CREATES) and step.op != "full_like":
            arguments = [*arguments[1:], f"device={arguments[0]}.device"]
        module = self.functional if operation.in_functional else self.module
        return f"{module}.{operation.torch_name}({', '.join([*arguments, *more])})"

    def _argument(self, step: Step, name: str) -> str:
        if step.operation.signature[name].role is Role.CONSTANT:
            return self.constant(step[name])
        if step.operation.signature[name] in (BASIC_INDEX, INDEX):
            return _index_source(step[name])
        if step.has(Trait.FOR_EACH) and isinstance(step[name], tuple):
            return literal(list(step[name]))
        return literal(step[name])

    def arguments(self, step: Step) -> list[str]:
        """Return a step's arguments as code: required ones by position, other non-default ones by name."""
        changed = [name for name in step.operation.defaults if not is_default(step, name)]
        keywords = [f"{name}={self._argument(step, name)}" for name in changed]
        return [self._argument(step, name) for name in step.operation.required] + keywords

    def expression(self, step: Step) -> str:
        operation = step.operation
        if operation.kind is Kind.FUNCTION:
            return self.function(step)
        if operation.has(Trait.OUT):
            return self._call_in_module(without_out(step), f"out={step['input'].name}")
        if operation.has(Trait.NO_METHOD):
            return self._call_in_module(step)
        arguments = self.arguments(step)
        tensor, *rest = arguments
        if operation.syntax and len(arguments) == len(operation.required):
            return operation.syntax.format_map(dict(zip(operation.required, arguments, strict=True)))
        if step.op == "to" and not rest:  # without an argument, PyTorch cannot choose an overload
            rest = [f"memory_format={self.constant('preserve_format')}"]
        if step.op == "sum" and step["dim"] is None and step["keepdim"]:  # PyTorch needs `dim` here
            rest = ["None", *rest]
        return f"{tensor}.{operation.torch_name}({', '.join(rest)})"

    def statement(self, step: Step) -> str:
        if not step.results:
            return self.expression(step)
        names = tuple_items(step.results) if step.has(Trait.SEVERAL_RESULTS) else step.results[0]
        return f"{names} = {self.expression(step)}"


def block(heading: str, statements: Iterable[str]) -> str:
    """Write a compound statement: a heading such as "try:", and the statements indented below it."""
    return "\n".join([heading, *statements]).replace("\n", "\n    ")


def function_source(name: str, parameters: Iterable[str], body: Iterable[str]) -> str:
    return block(f"def {name}({', '.join(parameters)}):", body)


def buffer_source(number: int, buffer: Buffer) -> str:
    array = buffer.array()
    numbers = python_numbers(array[:_VALUES_SHOWN])
    whole = [int(n) if isinstance(n, float) and n and n.is_integer() else n for n in numbers]
    more = f", ... {array.size - _VALUES_SHOWN} more" if array.size > _VALUES_SHOWN else ""
    return f'buffer{number} = oracle.tensor([{", ".join(map(literal, whole))}{more}], "{buffer.dtype}")'


def input_lines(views: Sequence[Input], buffers: Sequence[Buffer]) -> Iterator[str]:
    """Yield a line of source for each input, such as `x = buffer0.as_strided((2, 3), (3, 1), 0)`."""
    repeated = repeated_objects(views)
    for view in views:
        cast = "" if view.dtype == buffers[view.buffer].dtype else f'.view("{view.dtype}")'
        owner = "  # owns the storage" if view.owns_storage else ""
        source = f"buffer{view.buffer}{cast}.as_strided({view.shape}, {view.strides}, {view.offset}){owner}"
        yield f"{view.name} = {repeated.get(view.name, source)}"
