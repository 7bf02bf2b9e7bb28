"""Copies functions into scripts, so that a script runs the very code that the adapter ran.

Modules are named relative to stridewise.backends, as in "torch.runtime".
"""

import ast
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any


def public_names(*modules: str) -> dict[str, Any]:
    """Import the modules and merge their public globals, so that generated source can call them."""
    imported = [import_module(f"stridewise.backends.{module}") for module in modules]
    return {name: value for module in imported for name, value in vars(module).items() if name[0] != "_"}


def module_source(module: str) -> str:
    """Read the module's source, without importing it or its framework."""
    return Path(__file__).parent.joinpath(*module.split(".")).with_suffix(".py").read_text(encoding="utf-8")


@cache
def definitions_in(module: str) -> dict[str, ast.stmt]:
    """Map the names of a module's functions and classes to their ASTs, without docstrings or type hints."""
    tree = ast.parse(module_source(module))
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
            if ast.get_docstring(node):
                del node.body[0]
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def helpers_for(source: str, *modules: str) -> list[str]:
    """Return the source of each function or class of the modules that `source` uses, directly or not."""
    definitions = {name: node for module in modules for name, node in definitions_in(module).items()}
    needed: set[str] = set()
    pending = _names(ast.parse(source))
    while pending:
        name = pending.pop()
        if name in definitions and name not in needed:
            needed.add(name)
            pending |= _names(definitions[name])
    return [ast.unparse(node).replace("\n\n", "\n") for name, node in definitions.items() if name in needed]
