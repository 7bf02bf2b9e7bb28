"""Cases as Python source: for people to read, and for the torch backends to run."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from stridewise.case.dtypes import FLOATS, Array
from stridewise.case.operations import MULTIPLE_RESULTS, Kind
from stridewise.case.program import Case, Input, Ref, Step

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_OPERATORS |= {"gt": ">", "ge": ">=", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_METHODS = {"view_dtype": "view", "tensor_unfold": "unfold"}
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
    return ", ".join(listed) + "," * (len(listed) == 1)


def python_numbers(array: Array) -> Any:
    """Nested lists of Python numbers; bfloat16 has no tolist of its own that gives them."""
    return (array.astype(np.float64) if array.dtype.name in FLOATS else array).tolist()


def _index_item(item: Any) -> str:
    if isinstance(item, slice):
        start, stop, step = ("" if part is None else part for part in (item.start, item.stop, item.step))
        return f"{start}:{stop}" if step == "" else f"{start}:{stop}:{step}"
    if isinstance(item, tuple):
        return f"[{', '.join(map(_index_item, item))}]"
    return "..." if item is ... else literal(item)


def _subscript(step: Step) -> str:
    index = step["index"]
    # PyTorch reads a bare nested list as a tuple of indices; the comma keeps it one index.
    nested = len(index) == 1 and isinstance(index[0], tuple) and any(isinstance(i, tuple) for i in index[0])
    return f"{step['input'].name}[{', '.join(map(_index_item, index)) or '()'}{',' * nested}]"


def is_default(step: Step, name: str) -> bool:
    value, default = step[name], step.operation.defaults[name]
    per_axis = step.operation.kind is Kind.FUNCTION and isinstance(value, tuple) and len(value) == step.rank
    return all(type(item) is type(default) and item == default for item in (value if per_axis else [value]))


class Printer:
    """Writes steps against oracle.Tensor. A subclass respells constants and functions."""

    def constant(self, name: str) -> str:
        """A dtype or a memory format."""
        return literal(name)

    def function(self, step: Step) -> str:
        return f"oracle.{step.op}({', '.join(self.arguments(step))})"

    def zeros_like(self, tensor: str) -> str:
        return f"oracle.zeros_like({tensor})"

    def arguments(self, step: Step) -> list[str]:
        def spell(name: str) -> str:
            is_constant = name in ("dtype", "memory_format")
            return self.constant(step[name]) if is_constant else literal(step[name])

        optional = [name for name in step.operation.defaults if not is_default(step, name)]
        return [*map(spell, step.operation.required), *(f"{name}={spell(name)}" for name in optional)]

    def expression(self, step: Step) -> str:
        if step.operation.kind is Kind.FUNCTION:
            return self.function(step)
        if step.op in ("getitem", "index"):
            return _subscript(step)
        if step.op == "setitem":
            return f"{_subscript(step)} = {literal(step['value'])}"
        tensor, *rest = self.arguments(step)
        if step.op == "zeros_like":
            return self.zeros_like(tensor)
        if step.op == "rsub":
            return f"{rest[0]} - {tensor}"
        if step.op in _OPERATORS and len(rest) == 1:
            return f"{tensor} {_OPERATORS[step.op]} {rest[0]}"
        if step.op == "to" and not rest:
            rest = [f"memory_format={self.constant('preserve_format')}"]
        return f"{tensor}.{_METHODS.get(step.op, step.op)}({', '.join(rest)})"

    def statement(self, step: Step) -> str:
        if not step.results:
            return self.expression(step)
        names = tuple_items(step.results) if step.op in MULTIPLE_RESULTS else step.results[0]
        return f"{names} = {self.expression(step)}"


def function_source(name: str, parameters: Iterable[str], body: Iterable[str]) -> str:
    return "\n    ".join([f"def {name}({', '.join(parameters)}):", *body])


def _values(array: Array) -> str:
    numbers = python_numbers(array[:_VALUES_SHOWN])
    whole = [int(n) if isinstance(n, float) and n and n.is_integer() else n for n in numbers]
    more = f", ... {array.size - _VALUES_SHOWN} more" if array.size > _VALUES_SHOWN else ""
    return f"[{', '.join(map(literal, whole))}{more}]"


def _view(view: Input) -> str:
    owner = "  # owns the storage" if view.owns_storage else ""
    return f"{view.name} = buffer{view.buffer}.as_strided({view.shape}, {view.strides}, {view.offset}){owner}"


def describe(case: Case) -> str:
    lines = [
        f'buffer{number} = oracle.tensor({_values(buffer.array())}, "{buffer.dtype}")'
        for number, buffer in enumerate(case.buffers)
    ]
    lines += map(_view, case.inputs)
    body = [*map(Printer().statement, case.steps), f"return {', '.join(case.outputs)}".strip()]
    lines += ["", function_source("program", (view.name for view in case.parameters), body)]
    if case.upstream:
        lines.append(f"# and backward, with the upstream gradient {case.upstream}")
    if case.first_call:
        lines.append("# after a first call, on a copy of the buffers, with:")
        lines += [f"#   {_view(view)}" for view in case.first_call]
    if case.options:
        lines.append(f"# options: {case.options}")
    return "\n".join(lines)
