"""Renames a Case's tensors where they would hide something that the generated code needs."""

import builtins
import re
from functools import cache

from stridewise.backends.embedding import definitions_in
from stridewise.case import Case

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
    """Return the Case with `_` appended to each tensor name that scripts need, such as `outputs`."""
    names = {view.name for view in case.inputs} | {name for step in case.steps for name in step.results}
    new_names = {}
    for name in sorted(names):
        if name in _taken_names() or re.fullmatch(r"buffer\d+", name):
            new_names[name] = f"{name}_"
            while new_names[name] in names:
                new_names[name] += "_"
    return case.renamed(new_names) if new_names else case
