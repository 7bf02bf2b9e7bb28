"""Copies helper functions into scripts, so that a script runs the very code that the adapter ran."""

import ast
import inspect
from functools import cache
from types import ModuleType


@cache
def _definitions(module: ModuleType) -> dict[str, tuple[str, frozenset[str]]]:
    """Each function's source without annotations, and the names that it uses."""
    definitions = {}
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef):
            for inner in ast.walk(node):
                if isinstance(inner, ast.arg):
                    inner.annotation = None
                elif isinstance(inner, ast.FunctionDef):
                    inner.returns = None
            definitions[node.name] = (ast.unparse(node), _names(node))
    return definitions


def _names(tree: ast.AST) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))


def helpers_for(source: str, *modules: ModuleType) -> list[str]:
    """The definitions of the modules' functions that the source uses, directly or not."""
    definitions = {name: entry for module in modules for name, entry in _definitions(module).items()}
    needed: set[str] = set()
    pending = set(_names(ast.parse(source)))
    while pending := (pending & definitions.keys()) - needed:
        needed |= pending
        pending = {name for function in pending for name in definitions[function][1]}
    return [text for name, (text, _) in definitions.items() if name in needed]
