"""Finds the function that implements an operation, and the operation's gradient, and runs the function."""

import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

from stridewise.case.dtypes import Array
from stridewise.case.operations import OPERATIONS, Kind, Operation, Trait
from stridewise.oracle import arrays, ops
from stridewise.oracle.ops import elementwise, indexing, scatters, views, windows, writes
from stridewise.oracle.ops.gradient import Arguments, Gradient, check_upstream
from stridewise.oracle.strided.storage import Strided

_MODULES = [import_module(module.name) for module in pkgutil.iter_modules(ops.__path__, f"{ops.__name__}.")]
GRADIENTS: dict[str, Gradient] = {
    name: gradient for module in _MODULES for name, gradient in getattr(module, "GRADIENTS", {}).items()
}
_MOVES_ELEMENTS = Gradient()


def gradient_of(operation: Operation) -> Gradient:
    return GRADIENTS.get(operation.out_of_place or operation.name, _MOVES_ELEMENTS)


def _reference(operation: Operation) -> Callable[..., Any]:
    """Return the function that implements an operation. For `add_`, say, it wraps the one for `add`."""
    found = [getattr(module, operation.name) for module in _MODULES if hasattr(module, operation.name)]
    if found:
        assert len(found) == 1, f"several modules of oracle/ops have something called {operation.name}"
        return found[0]  # type: ignore[no-any-return]
    if operation.name in arrays.FUNCTIONS:
        return partial(windows.on_elements, arrays.FUNCTIONS[operation.name])
    name = operation.built_on or operation.out_of_place
    if name is None:
        raise NotImplementedError(f"{operation.name} needs a function in oracle/ops or oracle/arrays")
    plain = _reference(OPERATIONS[name])
    if operation.has(Trait.OUT):
        return partial(writes.into_out, OPERATIONS[name], plain)
    if operation.has(Trait.FOR_EACH):
        return partial(writes.for_each, plain)
    return partial(views.restride if operation.kind is Kind.METADATA else elementwise.update, plain)


def _backward(forward: str, output: Strided, upstream: Strided, **arguments: Any) -> tuple[Strided, ...]:
    """Return the gradient of each tensor in `forward(**arguments)`, if `upstream` is that of its `output`."""
    check_upstream(upstream, output)
    backward = GRADIENTS[forward].backward
    assert backward, "only operations with the trait DIFFERENTIABLE get here"
    return tuple(map(Strided.unpromised, backward(upstream.array, **arguments)))


REFERENCES = {"backward": _backward} | {name: _reference(each) for name, each in OPERATIONS.items()}


def chosen_by_index(operation: Operation, arguments: Arguments, numbers: Array) -> Array:
    """Return the entries of `numbers` at the places that a step such as `scatter_` or `x[i] = v` writes to.

    `numbers` is an array with one label, such as an address, for each element of the tensor that is written.
    """
    tensor = Strided.holding(numbers)
    if operation.has(Trait.ALONG_AXIS):
        return scatters.chosen(tensor, arguments)
    return indexing.getitem(tensor, arguments["index" if "index" in arguments else "indices"]).array


def dispatch(op: str, arguments: Mapping[str, Any]) -> tuple[Strided, ...]:
    """Apply the operation to its arguments, which must include the defaults, and return its results."""
    result = REFERENCES[op](**arguments)
    if result is None:
        return ()
    return result if isinstance(result, tuple) else (result,)
