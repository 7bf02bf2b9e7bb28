"""Writes the call of a user's function for one step of a Case.

The tensors at the start of the operation's signature go by position, and all else by keyword. So
`conv_transpose(input, weight, bias, stride=...)` and `gather(input, dim=..., index=...)` are called as
the functions of those names in PyTorch are.
"""

import inspect
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache
from itertools import takewhile
from typing import Any

from stridewise.backends.function.calls import Kernel
from stridewise.case import Case, Input, Ref, Step
from stridewise.case.arguments import Role, refs_in
from stridewise.case.operations import Operation, Trait
from stridewise.case.printing import is_default, literal, tuple_items


def positional_names(operation: Operation) -> list[str]:
    """List the names of the tensor parameters that begin the operation's signature. These go by position."""
    return list(takewhile(lambda name: operation.signature[name].test(Ref("x")), operation.signature))


def keyword_names(operation: Operation) -> list[str]:
    by_position = [*positional_names(operation), *(["others"] if operation.has(Trait.JOINS) else [])]
    return [name for name in operation.signature if name not in by_position]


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


def _signature(function: Kernel, follow_wrapped: bool = True) -> inspect.Signature:
    try:
        return inspect.signature(function, follow_wrapped=follow_wrapped)
    except ValueError:  # a built-in function without a signature is assumed to take anything
        return inspect.signature(lambda *args, **kwargs: None)


def _accepts(signature: inspect.Signature, *positional: object, **keywords: object) -> bool:
    try:
        signature.bind_partial(*positional, **keywords)
    except TypeError:
        return False
    return True


class Caller:
    """Writes source code that calls one of the user's functions, which that code knows as `name`.

    `fixed` names arguments that have one value in all Cases, so the function need not accept them. For a
    backward function, `forward` is the Caller of the matching forward function. A backward function gets
    `grad_output` first, and its *args and **kwargs receive only what the forward function is also passed.
    """

    def __init__(
        self, name: str, function: Kernel, fixed: Collection[str] = (), forward: "Caller | None" = None
    ) -> None:
        self._name, self._fixed, self._forward = name, fixed, forward
        self._signature = _signature(function)
        # A decorator may add keywords to the function that it wraps, or supply some itself.
        self.outer_signature = _signature(function, follow_wrapped=not inspect.isfunction(function))
        self.takes = cache(self._takes)

    def _takes(self, keyword: str, may_omit: bool = True) -> bool:
        """Should this keyword argument be passed to the user's function? Yes, if its signature accepts it.

        If `may_omit` is false, it is also passed when only a decorator around the function accepts it.
        """
        if self._forward and not self._forward.takes(keyword, may_omit):
            return keyword in self._signature.parameters
        if _accepts(self._signature, **{keyword: 0}):
            return True
        return not may_omit and keyword not in self._fixed and _accepts(self.outer_signature, **{keyword: 0})

    def fits(self, tensors: int, keywords: Iterable[str]) -> bool:
        """Does the signature allow `tensors` positional tensors? Unknown `keywords` are left out first."""
        if self._forward and any(p.kind is p.VAR_POSITIONAL for p in self._signature.parameters.values()):
            return self._forward.fits(tensors, keywords)
        positional = range(tensors + 1 if self._forward else tensors)
        return _accepts(self._signature, *positional, **dict.fromkeys(filter(self.takes, keywords)))

    def source(self, case: Case, *, out: bool = False) -> str:
        """Write the call of the user's function for the Case, with only the keywords that it accepts."""
        step, _ = _with_roles(case.steps[0])
        operation = step.operation
        keywords = {name: literal(step[name]) for name in keyword_names(operation)}
        defaults = [name for name in keywords if name in operation.defaults and is_default(step, name)]
        keywords |= {name: _parameter_source(value) for name, value in case.tuning.items()}
        if out:
            keywords["out"] = "out"
        tensors = {name: step[name] for name in positional_names(operation)}
        if step.has(Trait.JOINS):
            tensors["input"] = [step["input"], *step["others"]]
        if "bias" in tensors and step["bias"] is None and not self.fits(3, keywords):
            del tensors["bias"]
        # PyTorch's functions would refuse our layouts, and our names for its dtypes and memory formats.
        for name in defaults:
            if operation.signature[name].role in (Role.LAYOUT, Role.CONSTANT, Role.EXTRA):
                del keywords[name]
        passed = [*(["grad_output"] if self._forward else []), *map(literal, tensors.values())]
        passed += [f"{name}={text}" for name, text in keywords.items() if self.takes(name, name in defaults)]
        return f"{self._name}({', '.join(passed)})"
