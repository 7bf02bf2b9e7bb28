"""The variables in which code can keep state: a function's closure and globals, and a class's attributes.

Those of installed libraries are left alone, since they hold caches and registries that are not the model's.
"""

import dis
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import torch

_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_UNSET = object()


class Variable(NamedTuple):
    name: str
    value: Any  # as it was when the variable was found
    read: Callable[[], Any]
    assign: Callable[[Any], None]

    def restore(self) -> None:
        if self.read() is not self.value:
            self.assign(self.value)


def _variable(
    name: str, read: Callable[[], Any], write: Callable[[Any], None], delete: Callable[[], Any]
) -> Variable:
    return Variable(name, read(), read, lambda value: delete() if value is _UNSET else write(value))


def _in_cell(name: str, cell: CellType) -> Variable:
    def read() -> Any:
        try:
            return cell.cell_contents
        except ValueError:  # the cell is empty
            return _UNSET

    return _variable(
        name, read, partial(setattr, cell, "cell_contents"), partial(delattr, cell, "cell_contents")
    )


def _in_globals(name: str, namespace: dict[str, Any]) -> Variable:
    read = partial(namespace.get, name, _UNSET)
    return _variable(name, read, partial(namespace.__setitem__, name), partial(namespace.pop, name))


def _in_class(name: str, kind: type) -> Variable:
    read = partial(vars(kind).get, name, _UNSET)
    return _variable(name, read, partial(setattr, kind, name), partial(delattr, kind, name))


def _is_built_in(module_name: object) -> bool:
    """Tell whether a module belongs to Python's standard library, to torch or to Stridewise."""
    package = str(module_name).partition(".")[0]
    return package in sys.stdlib_module_names or package in ("torch", "stridewise")


def is_users(namespace: dict[str, Any]) -> bool:
    """Tell whether these are the globals of the user's own module or notebook, and not of a library."""
    if _is_built_in(namespace.get("__name__")):
        return False
    return not str(namespace.get("__file__")).startswith(_LIBRARIES)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the bytecode instructions of a function, and of the functions that it defines."""
    yield from (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_callers_notes(variable: Variable, code: CodeType) -> bool:
    """Tell whether a variable is a list without tensors that the code only appends to, and never reads."""
    if type(variable.value) is not list or any(isinstance(item, torch.Tensor) for item in variable.value):
        return False
    uses = (pair for pair in pairwise(_instructions(code)) if pair[0].argval == variable.name)
    return all(then.argval == "append" for _, then in uses)


def _globals_of(function: FunctionType) -> Iterator[Variable]:
    """Yield the globals that a function names, also as attributes of the user's own modules."""
    code, namespace = function.__code__, function.__globals__
    for name in dict.fromkeys(each.argval for each in _instructions(code) if each.opname.endswith("_GLOBAL")):
        yield (variable := _in_globals(name, namespace))
        if isinstance(module := variable.value, ModuleType) and is_users(vars(module)):
            yield from (_in_globals(attribute, vars(module)) for attribute in code.co_names)


def variables_of_function(function: FunctionType, *, is_model: bool) -> Iterator[Variable]:
    """Yield a function's closure variables, and its globals if it is the user's or is the model itself."""
    if is_model or not _is_built_in(function.__module__):
        code = function.__code__
        variables = list(map(_in_cell, code.co_freevars, function.__closure__ or ()))
        if is_model or is_users(function.__globals__):
            variables += _globals_of(function)
        yield from (variable for variable in variables if not _is_callers_notes(variable, code))


def variables_of_class(kind: type) -> Iterator[Variable]:
    """Yield the attributes and methods of a user's class, and the attributes that its methods may add."""
    module = sys.modules.get(kind.__module__)
    if is_users(vars(module) if module else {}):
        methods = [member for member in vars(kind).values() if isinstance(member, FunctionType)]
        for name in dict.fromkeys(
            [*vars(kind), *(name for each in methods for name in each.__code__.co_names)]
        ):
            if not name.startswith("__") or name in ("__call__", "__next__", "__getitem__", "__getattr__"):
                yield _in_class(name, kind)
