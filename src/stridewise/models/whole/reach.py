"""Finds the tensors and counters that an object holds, and names each by its path from that object."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch

from stridewise.models.recording.state import holds_data, slots_of
from stridewise.models.recording.variables import variables_of_class, variables_of_function

Tensor = Any
Named = Iterator[tuple[str, Any]]
_NUMBERS = (bool, int, float)
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_MODULE_PLUMBING = frozenset(vars(torch.nn.Module()))
_LONGEST_TABLE_OF_COUNTERS = 100  # a longer container of numbers is data, such as a vocabulary


def _members(path: str, value: Any) -> Named:
    """What a container or another object holds directly."""
    if isinstance(value, dict):
        yield from ((f"{path}[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple | deque):
        yield from ((f"{path}[{number}]", item) for number, item in enumerate(value))
    elif isinstance(value, torch.nn.Module):
        attributes = vars(value)
        for table in _MODULE_TABLES:
            yield from ((f"{path}.{name}", item) for name, item in attributes[table].items())
        yield from (
            (f"{path}.{name}", item) for name, item in attributes.items() if name not in _MODULE_PLUMBING
        )
    elif holds_data(value) and not isinstance(value, type | ModuleType):
        attributes = {**getattr(value, "__dict__", {}), **dict(slots_of(value))}
        yield from ((f"{path}.{name}", item) for name, item in attributes.items())


def leaves(path: str, value: Any, _within: tuple[int, ...] = ()) -> Named:
    """The tensors in a result or an argument, in the order in which an exporter would flatten them."""
    if isinstance(value, torch.Tensor):
        yield path, value
    elif id(value) not in _within and not isinstance(value, torch.nn.Module):
        for member in _members(path, value):
            yield from leaves(*member, (*_within, id(value)))


def result_leaves(path: str, value: Any) -> Named:
    """Like `leaves`, with the numbers that stand alone or in plain containers."""
    if isinstance(value, _NUMBERS):
        yield path, value
    elif isinstance(value, dict | list | tuple):
        for member in _members(path, value):
            yield from result_leaves(*member)
    else:
        yield from leaves(path, value)


def _used_by_code(path: str, value: Any, model: Any) -> Named:
    """What a callable can reach without being given it: its closure, its globals and its class."""
    if isinstance(value, FunctionType):
        yield from ((each.name, each.value) for each in variables_of_function(value, is_model=value is model))
        yield path, getattr(value, "__wrapped__", None)
    elif isinstance(value, MethodType):
        yield from ((path, value.__self__), (path, value.__func__))
    elif isinstance(value, partial):
        yield from ((path, value.func), (f"{path}.args", value.args), (f"{path}.keywords", value.keywords))
    elif isinstance(value, type):
        yield from ((f"{value.__name__}.{each.name}", each.value) for each in variables_of_class(value))
        yield from ((path, base) for base in value.__bases__)
    else:
        yield path, type(value)


def state_of(model: Any, given: Any = ()) -> dict[str, Any]:
    """The tensors, whole numbers and modules that a model can reach, each under its shortest path.

    `given` holds modules that it gets as arguments.
    """
    found: dict[str, Any] = {}
    seen: dict[int, Any] = {}
    pending = deque([("model", model), ("given", given)])
    while pending:
        path, value = pending.popleft()
        if value is None or isinstance(value, (*_NUMBERS, str, bytes)):
            if type(value) is int:
                found.setdefault(path, value)
            continue
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, torch.Tensor | torch.nn.Module):
            while path in found:  # two functions may each have a variable of this name
                path += "'"
            found[path] = value
        if isinstance(value, torch.Tensor):
            continue
        members = list(_members(path, value))
        if len(members) > _LONGEST_TABLE_OF_COUNTERS and isinstance(value, dict | list | tuple | deque):
            members = [member for member in members if not isinstance(member[1], _NUMBERS)]
        pending.extend([*members, *_used_by_code(path, value, model)])
    return found


def modules_in(value: Any) -> list[Any]:
    """The modules among a call's arguments."""
    if isinstance(value, torch.nn.Module):
        return [value]
    is_container = isinstance(value, dict | list | tuple)
    return [module for _, item in _members("", value) for module in modules_in(item)] if is_container else []
