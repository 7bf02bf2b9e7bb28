"""Rewrites `out=` steps and foreach steps, which write to a list of tensors, as ordinary steps."""

from collections.abc import Mapping
from typing import Any

from stridewise.case.arguments import Ref
from stridewise.case.operations import Trait
from stridewise.case.parts import Step


def arguments_without_out(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the arguments of an `out=` operation, such as `add_out`, to those of the plain `add`."""
    rest = {name: value for name, value in arguments.items() if name != "first"}
    return {**rest, "input": arguments["first"]}


def arguments_for_each(arguments: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Split the arguments of a step like `torch._foreach_add_` into those of one `add_` for each tensor."""
    lists = {**arguments, "input": (arguments["input"], *arguments["others"])}
    del lists["others"]
    return [
        {name: value[position] if isinstance(value, tuple) else value for name, value in lists.items()}
        for position in range(len(lists["input"]))
    ]


def without_out(step: Step, *results: str) -> Step:
    """Turn a step like `add(a, b, out=c)` into `r = add(a, b)`, where `results` holds the name `r`."""
    assert step.operation.built_on
    return Step(step.operation.built_on, arguments_without_out(step.arguments), results)


def plain_steps(step: Step, temporary: str = "_result") -> tuple[Step, ...]:
    """Restate a valid `out=` or `torch._foreach_*` step as ordinary steps. Other steps stay as they are.

    For example, `add(a, b, out=c)` becomes `temporary = add(a, b)` and `c.copy_(temporary)`.
    """
    built_on = step.operation.built_on
    if built_on is None:
        return (step,)
    if step.has(Trait.OUT):
        return without_out(step, temporary), Step("copy_", {"input": step["input"], "src": Ref(temporary)})
    return tuple(Step(built_on, arguments) for arguments in arguments_for_each(step.arguments))


def written_names(step: Step) -> tuple[str, ...]:
    """Return the names of the tensors whose elements or shape the step changes."""
    if not step.operation.in_place:
        return ()
    others = step["others"] if step.has(Trait.FOR_EACH) else ()
    return tuple(ref.name for ref in (step["input"], *others))
