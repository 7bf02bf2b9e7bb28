"""Walks the objects that a model can reach: its attributes, containers, closures, globals and classes."""

import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any, NamedTuple

import torch

from stridewise.case.arguments import flattened
from stridewise.models.recording.memory import Tensor
from stridewise.models.recording.variables import Variable, variables_of_class, variables_of_function

_PLAIN_VALUES = (type(None), int, float, str, bytes, ModuleType)
_SEQUENCES = (list, tuple, deque)
_CONTAINERS = (dict, *_SEQUENCES)
_METHODS = (MethodType, BuiltinMethodType, MethodWrapperType, staticmethod, classmethod)
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_MODULE_PLUMBING = frozenset(vars(torch.nn.Module()))
_LONGEST_TABLE_OF_COUNTERS = 100  # a longer container of numbers is data, such as a vocabulary


class Held(NamedTuple):
    """An object that a model refers to, with the path of attributes and items that leads to it."""

    value: Any
    path: str = ""  # such as "model.layers[0].cache"
    name: str = ""  # the last attribute, variable or string key on that path, such as "cache"
    variable: Variable | None = None  # the closure cell, global or class attribute that holds it, if any

    def attribute(self, name: str, value: Any) -> "Held":
        return Held(value, f"{self.path}.{name}", name)

    def item(self, key: Any, value: Any) -> "Held":
        shown = "tensor" if isinstance(key, torch.Tensor) else repr(key)
        return Held(value, f"{self.path}[{shown}]", key if isinstance(key, str) else self.name)

    def part(self, value: Any) -> "Held":
        """Return `value`, such as this object's class, labelled with this object's path and name."""
        return Held(value, self.path, self.name)


def holds_data(value: Any) -> bool:
    """Tell whether an object's attributes may be a model's state. Those of a logger or a lock are not."""
    package = str(type(value).__module__).partition(".")[0]
    is_data = package in ("types", "argparse") or package not in sys.stdlib_module_names
    return is_data and not isinstance(value, type | ModuleType)


def slots_of(holder: Any) -> dict[str, Any]:
    """Return the attributes that an object keeps in `__slots__`."""
    if not hasattr(type(holder), "__slots__"):
        return {}
    names = [name for name, _ in inspect.getmembers(type(holder), inspect.ismemberdescriptor)]
    return {name: getattr(holder, name) for name in names if name[:2] != "__" and hasattr(holder, name)}


def members(held: Held) -> list[Held]:
    """Return the items of a container, or the attributes of another object. A module's hooks are left out."""
    value = held.value
    if isinstance(value, dict):
        return [held.item(key, item) for key, item in value.items()]
    if isinstance(value, _SEQUENCES):
        return [held.item(number, item) for number, item in enumerate(value)]
    if not holds_data(value):
        return []
    attributes = {**getattr(value, "__dict__", {}), **slots_of(value)}
    if isinstance(value, torch.nn.Module):
        registered: dict[str, Any] = {}
        for table in _MODULE_TABLES:
            registered |= dict(attributes.get(table, {}).items())
        own = {name: item for name, item in attributes.items() if name not in _MODULE_PLUMBING}
        attributes = registered | own
    return [held.attribute(name, item) for name, item in attributes.items()]


def used_by_code(held: Held, *, is_model: bool) -> Iterator[Held]:
    """Yield what a function, class or instance refers to, such as its globals, defaults or methods."""
    value = held.value
    if isinstance(value, FunctionType):
        for variable in variables_of_function(value, is_model=is_model):
            yield Held(variable.value, variable.name, variable.name, variable)
        defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        for each in (*defaults, getattr(value, "__wrapped__", None)):
            items = each if isinstance(each, tuple) else (each,)
            if not all(isinstance(item, _PLAIN_VALUES) for item in items):
                yield held.part(each)
    elif isinstance(value, type):
        for each in variables_of_class(value):
            yield Held(each.value, f"{value.__name__}.{each.name}", each.name, each)
        yield from map(held.part, value.__bases__)
    elif isinstance(value, _METHODS):
        yield held.part(getattr(value, "__self__", None))
        yield held.part(getattr(value, "__func__", None))
    elif isinstance(value, partial):
        yield held.part(value.func)
        yield Held(value.args, f"{held.path}.args", held.name)
        yield Held(value.keywords, f"{held.path}.keywords", held.name)
    else:
        yield held.part(value.fget if isinstance(value, property) else type(value))


def walk(roots: Iterable[Held], seen: dict[int, Any], visit: Callable[[Held], Iterable[Held]]) -> None:
    """Call `visit` on the roots and then on each object that it returns, breadth first and once each.

    Numbers and strings are not visited. `seen` holds the visited objects by id, which keeps their ids taken.
    """
    pending = deque(roots)
    while pending:
        held = pending.popleft()
        if not isinstance(held.value, _PLAIN_VALUES) and id(held.value) not in seen:
            seen[id(held.value)] = held.value
            pending.extend(visit(held))


def tensors_within(root: Any) -> list[Tensor]:
    """Return each tensor that can be reached from an object through items and attributes."""
    seen: dict[int, Any] = {}
    walk([Held(root)], seen, members)
    return [value for value in seen.values() if isinstance(value, torch.Tensor)]


def state_of(model: Any, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return the tensors, numbers and modules that a model can reach, each under its shortest path.

    `given` maps paths to further objects to search: the model's arguments that all its calls share.
    """
    found: dict[str, Any] = {}

    def visit(held: Held) -> list[Held]:
        if isinstance(held.value, torch.Tensor | torch.nn.Module):
            while held.path in found:  # two functions may each have a variable of this name
                held = held._replace(path=f"{held.path}'")
            found[held.path] = held.value
        if isinstance(held.value, torch.Tensor):
            return []
        inner = members(held)
        is_data = isinstance(held.value, _CONTAINERS) and len(inner) > _LONGEST_TABLE_OF_COUNTERS
        inner += used_by_code(held, is_model=held.value is model)
        for each in inner:
            # A private flag is usually a library's note that it has warned, or has set something up.
            is_flag = type(each.value) is bool and not each.name.startswith("_")
            if (is_flag or type(each.value) in (int, float)) and not is_data:
                found.setdefault(each.path, each.value)
        return inner

    others = [Held(value, path) for path, value in (given or {}).items()]
    walk([Held(model, "model"), *others], {}, visit)
    return found


def leaves(path: str, value: Any, _within: tuple[int, ...] = ()) -> Iterator[Held]:
    """Yield the tensors and plain values in a result or an argument, in the order that an exporter uses."""
    if id(value) in _within or isinstance(value, torch.nn.Module):
        return
    inner = [] if isinstance(value, torch.Tensor | Enum) else members(Held(value, path))
    if not inner and not isinstance(value, _CONTAINERS):
        yield Held(value, path)
    for member in inner:
        yield from leaves(member.path, member.value, (*_within, id(value)))


def tensors_with_paths(path: str, value: Any) -> list[tuple[str, Tensor]]:
    return [(leaf.path, leaf.value) for leaf in leaves(path, value) if isinstance(leaf.value, torch.Tensor)]


def outputs_in(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield (path, value) for each tensor in a model's result, and each number that is not an attribute."""
    if isinstance(value, int | float):
        yield path, value
    elif isinstance(value, dict | list | tuple):
        for member in members(Held(value, path)):
            yield from outputs_in(member.path, member.value)
    else:
        yield from tensors_with_paths(path, value)


def modules_in(value: Any) -> list[Any]:
    """Return the modules among a call's arguments, also those inside dicts, lists and tuples."""
    return [leaf for leaf in flattened(value) if isinstance(leaf, torch.nn.Module)]
