"""Writes the call of a user's function for one step of a Case.

The tensors at the start of the operation's signature go by position, and all else by keyword. So
`conv_transpose(input, weight, bias, stride=...)` and `gather(input, dim=..., index=...)` are called as
the functions of those names in PyTorch are.
"""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

from stridewise.backends.function.calls import Kernel
from stridewise.case import Case, Input, Ref, Step
from stridewise.case.arguments import Role, refs_in
from stridewise.case.operations import Operation, Trait
from stridewise.case.printing import is_default, literal, tuple_items


def takes(function: Kernel, *positional: object, **keywords: object) -> bool:
    """Does the function's signature have room for these arguments?"""
    try:
        inspect.signature(function).bind_partial(*positional, **keywords)
    except ValueError:  # a built-in without a signature
        return True
    except TypeError:
        return False
    return True


def parameters_of(function: Kernel, follow_wrapped: bool = True) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function, follow_wrapped=follow_wrapped).parameters
    except ValueError:  # a built-in without a signature
        return {}


def required_keywords(function: Kernel) -> list[str]:
    """List the function's keyword-only parameters that have no default."""
    parameters = parameters_of(function, follow_wrapped=False).values()
    return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is p.empty]


def positional_names(operation: Operation) -> list[str]:
    """Name the operation's leading arguments that can be tensors, which are passed by position.

    For an operation that joins tensors, the whole list of them is passed as `input`.
    """
    return list(takewhile(lambda name: operation.signature[name].test(Ref("x")), operation.signature))


def keyword_names(operation: Operation) -> list[str]:
    by_position = [*positional_names(operation), *(["others"] if operation.has(Trait.JOINS) else [])]
    return [name for name in operation.signature if name not in by_position]


def takes_bias(function: Kernel, operation: Operation, keywords: Collection[str], leading: int = 0) -> bool:
    """Can the function take a bias by position after its input and weight, as well as its keywords?"""
    taken = {name: 0 for name in (*keyword_names(operation), *keywords) if takes(function, **{name: 0})}
    return takes(function, *range(leading + 3), **taken)


def _with_roles(step: Step) -> tuple[Step, dict[str, str]]:
    """Rename each tensor of the step after the argument that it is, such as `input` or `weight`.

    Returns the renamed step, and a map from each new name to the Case's own.
    """
    names: dict[str, str] = {}

    def renamed(value: Any, role: str, numbered: bool) -> Any:
        if isinstance(value, tuple):
            return tuple(renamed(item, role, True) for item in value)
        if not isinstance(value, Ref):
            return value
        own = f"{role}{len(names)}" if numbered else role
        names[own] = value.name
        return Ref(own)

    tensors = (name for name in step.operation.signature if any(refs_in(step[name])))
    return step.with_arguments(**{name: renamed(step[name], name, False) for name in tensors}), names


def inputs_by_role(case: Case) -> list[Input]:
    """List the inputs of a one-step Case, each renamed after its argument, as `weight` or `grad_output`.

    The Case's own names would not do, since they can repeat, or hide the name of a function.
    """
    _, names = _with_roles(case.steps[0])
    if case.upstream:
        names["grad_output"] = case.upstream
    return [replace(case.input(name), name=role) for role, name in names.items()]


def _parameter_source(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({tuple_items(map(_parameter_source, value))})"
    return repr(value) if isinstance(value, str) else literal(value)


def _argument_source(step: Step, name: str) -> str:
    value = step[name]
    if name == "input" and step.has(Trait.JOINS):
        return literal([value, *step["others"]])
    return literal(value)


class Caller:
    """Writes source code that calls one of the user's functions, under the name `name`."""

    def __init__(
        self, name: str, function: Kernel, knows: Collection[str], forward: "Caller | None" = None
    ) -> None:
        """Prepare to write calls of `function`, which need not take the arguments named in `knows`.

        For a backward function, `forward` is the Caller of the forward one. A backward function gets the
        upstream gradient first, and its *args and **kwargs get only what the forward function also gets.
        """
        self._name, self._function, self._knows, self._forward = name, function, knows, forward
        self._leading = ("grad_output",) if forward else ()
        self._takes: dict[object, bool] = {}

    def takes(self, keyword: str) -> bool:
        if keyword not in self._takes:
            self._takes[keyword] = takes(self._function, **{keyword: 0})
        return self._takes[keyword]

    def is_passed(self, keyword: str, has_default: bool = False) -> bool:
        """Tell whether calls of the user's function should include this keyword argument."""
        if self._forward and not self._forward.is_passed(keyword, has_default):
            return keyword in parameters_of(self._function)
        if self.takes(keyword):
            return True
        if has_default or keyword in self._knows:
            return False
        if not inspect.isfunction(self._function):
            return False
        own = inspect.signature(self._function, follow_wrapped=False).parameters
        return keyword in own or any(other.kind is other.VAR_KEYWORD for other in own.values())

    def takes_bias(self, operation: Operation, keywords: Collection[str]) -> bool:
        is_left_out = self._forward and not self._forward.takes_bias(operation, keywords)
        if is_left_out and any(p.kind is p.VAR_POSITIONAL for p in parameters_of(self._function).values()):
            return False
        key = (operation.name, *keywords)
        if key not in self._takes:
            self._takes[key] = takes_bias(self._function, operation, keywords, len(self._leading))
        return self._takes[key]

    def source(self, case: Case, *, out: bool = False) -> str:
        """Write the call of the user's function for a Case, without the keywords that it does not take."""
        step, _ = _with_roles(case.steps[0])
        operation = step.operation
        keywords = {name: _parameter_source(value) for name, value in case.tuning.items()}
        if out:
            keywords["out"] = "out"
        positional = positional_names(operation)
        if "bias" in positional and step["bias"] is None and not self.takes_bias(operation, keywords):
            positional.remove("bias")
        # PyTorch's functions would refuse our layouts, and our names for its dtypes and memory formats.
        ours = [
            name
            for role in (Role.LAYOUT, Role.CONSTANT, Role.EXTRA)
            for name in operation.arguments_with(role)
        ]
        passed = [*self._leading, *(_argument_source(step, name) for name in positional)]
        for name in keyword_names(operation):
            has_default = name in operation.defaults and is_default(step, name)
            if self.is_passed(name, has_default) and not (has_default and name in ours):
                passed.append(f"{name}={literal(step[name])}")
        passed += [f"{name}={text}" for name, text in keywords.items() if self.is_passed(name)]
        return f"{self._name}({', '.join(passed)})"
