"""The variables in which code can keep state: a function's closure and globals, and a class's attributes.

Variables of installed libraries are skipped, since they hold caches and registries, not a model's state.
"""

import dis
import site
import sys
import sysconfig
from collections.abc import Iterator
from itertools import pairwise
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import torch

_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_UNSET, _EMPTY_CELL = object(), CellType()


class Variable:
    """A name in a closure's cell, in a module's globals or in a class. It need not be set."""

    def __init__(self, name: str, holder: CellType | dict[str, Any] | type) -> None:
        self.name, self._holder = name, holder
        self.value = self._read()  # as it was when the variable was found

    def _read(self) -> Any:
        if isinstance(self._holder, CellType):
            return _UNSET if self._holder == _EMPTY_CELL else self._holder.cell_contents
        namespace = self._holder if isinstance(self._holder, dict) else vars(self._holder)
        return namespace.get(self.name, _UNSET)

    def assign(self, value: Any) -> None:
        name = "cell_contents" if isinstance(self._holder, CellType) else self.name
        if isinstance(self._holder, dict) and value is _UNSET:
            del self._holder[name]
        elif isinstance(self._holder, dict):
            self._holder[name] = value
        elif value is _UNSET:
            delattr(self._holder, name)
        else:
            setattr(self._holder, name, value)

    def restore(self) -> None:
        if self._read() is not self.value:
            self.assign(self.value)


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
    pairs = pairwise(_instructions(code))
    return all(then.argval == "append" for first, then in pairs if first.argval == variable.name)


def _globals_of(function: FunctionType) -> Iterator[Variable]:
    """Yield the globals that a function names, also as attributes of the user's own modules."""
    code, namespace = function.__code__, function.__globals__
    names = [each.argval for each in _instructions(code) if each.opname.endswith("_GLOBAL")]
    for name in dict.fromkeys(names):
        variable = Variable(name, namespace)
        yield variable
        if isinstance(variable.value, ModuleType) and is_users(vars(variable.value)):
            yield from (Variable(attribute, vars(variable.value)) for attribute in code.co_names)


def variables_of_function(function: FunctionType, *, is_model: bool) -> Iterator[Variable]:
    """Yield a function's closure variables, and its globals if it is the user's or is the model itself."""
    if is_model or not _is_built_in(function.__module__):
        code = function.__code__
        variables = list(map(Variable, code.co_freevars, function.__closure__ or ()))
        if is_model or is_users(function.__globals__):
            variables += _globals_of(function)
        yield from (variable for variable in variables if not _is_callers_notes(variable, code))


def variables_of_class(kind: type) -> Iterator[Variable]:
    """Yield the attributes and methods of a user's class, and the attributes that its methods may add."""
    module = sys.modules.get(kind.__module__)
    if is_users(vars(module) if module else {}):
        methods = [member for member in vars(kind).values() if isinstance(member, FunctionType)]
        named_by_methods = [name for method in methods for name in method.__code__.co_names]
        for name in dict.fromkeys([*vars(kind), *named_by_methods]):
            if not name.startswith("__") or name in ("__call__", "__next__", "__getitem__", "__getattr__"):
                yield Variable(name, kind)
