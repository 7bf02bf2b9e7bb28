"""From an operation's name to the function of the same name."""

from collections.abc import Callable, Mapping
from typing import Any

from stridewise.case.operations import OPERATIONS
from stridewise.oracle.strided import copies, elementwise, functions, indexing, views, writes
from stridewise.oracle.strided.storage import Strided

_MODULES = (views, indexing, copies, elementwise, writes, functions)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(module, name)
    for name in (*OPERATIONS, "backward")
    for module in _MODULES
    if hasattr(module, name)
}
_FUNCTIONS["index"] = indexing.getitem


def dispatch(op: str, arguments: Mapping[str, Any]) -> tuple[Strided, ...]:
    """Apply the operation to all its arguments, defaults included, and give its results."""
    result = _FUNCTIONS[op](**arguments)
    return () if result is None else result if isinstance(result, tuple) else (result,)
