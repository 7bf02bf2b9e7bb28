"""Renames a Case's tensors where they would hide something that the generated code needs."""

import builtins
import re
from dataclasses import replace
from functools import cache

from stridewise.backends.embedding import definitions_in
from stridewise.case import Case, Input, Step

# What a standalone script imports or assigns.
_USED_BY_SCRIPTS = (
    "Program bound compile_module compiled ctypes device error expected exported faulthandler got inf leaves "
    "metrics nan os outputs results self sys"
)


@cache
def _taken_names() -> frozenset[str]:
    helpers = {*definitions_in("torch.composed"), *definitions_in("torch.runtime")}
    # PyTorch itself calls a first operand `input`, and no generated code reads from the terminal.
    return frozenset({*helpers, *_USED_BY_SCRIPTS.split(), *dir(builtins)} - {"input"})


def with_free_names(case: Case) -> Case:
    """Return the Case with underscores appended to each tensor name that the generated code uses itself."""
    names = {view.name for view in case.inputs} | {name for step in case.steps for name in step.results}
    new_names = {}
    for name in sorted(names):
        if name in _taken_names() or re.fullmatch(r"buffer\d+", name):
            new_names[name] = f"{name}_"
            while new_names[name] in names:
                new_names[name] += "_"
    return _renamed(case, new_names) if new_names else case


def _renamed(case: Case, new_names: dict[str, str]) -> Case:
    def name(old: str) -> str:
        return new_names.get(old, old)

    def step(old: Step) -> Step:
        return replace(old.with_operands(new_names), results=tuple(map(name, old.results)))

    def views(old: tuple[Input, ...]) -> tuple[Input, ...]:
        return tuple(replace(view, name=name(view.name)) for view in old)

    return replace(
        case,
        inputs=views(case.inputs),
        steps=tuple(map(step, case.steps)),
        outputs=tuple(map(name, case.outputs)),
        upstream=case.upstream and name(case.upstream),
        first_call=case.first_call and views(case.first_call),
    )
