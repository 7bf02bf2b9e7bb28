"""Finds an operation's lowering: the function of the same name in ops/, which writes it in Relax.

A lowering takes the operation's arguments by name, each tensor as a Mutable, and returns its results.
For an operation of Kind.FUNCTION, such as conv, it takes the Step and a dict of those arguments instead.
The lowering of add_ is derived from that of add, and so on. Steps such as add_out and foreach_add_ have
none, since they are first restated as ordinary steps.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from stridewise.backends.tvm.lowering import ops
from stridewise.backends.tvm.lowering.tensors import Mutable
from stridewise.case.operations import OPERATIONS, Kind, Operation

Lowering = Callable[..., Any]

_FUNCTIONS: dict[str, Lowering] = {
    name: function
    for module in iter_modules(ops.__path__)
    for name, function in vars(import_module(f"{ops.__name__}.{module.name}")).items()
    if name in OPERATIONS
}


def _become(compute: Lowering, /, input: Mutable, **arguments: Any) -> None:
    vars(input).update(vars(compute(input, **arguments)))


def _write_back(compute: Lowering, /, input: Mutable, **arguments: Any) -> None:
    if input.size:
        input.write(compute(input, **arguments).read(), partly=True)


def lowering_of(operation: Operation) -> Lowering:
    if not operation.out_of_place:
        return _FUNCTIONS[operation.name]
    derive = _become if operation.kind is Kind.METADATA else _write_back
    return partial(derive, _FUNCTIONS[operation.out_of_place])
