"""Turns a user's method into a function that a standalone script can hold."""

import ast
import builtins
import inspect
import symtable
import sys
import textwrap
from collections.abc import Callable
from types import ModuleType
from typing import Any


def _global_names(scope: symtable.SymbolTable) -> set[str]:
    names = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global()}
    return names.union(*map(_global_names, scope.get_children()))


def _imports_of(name: str, module: ModuleType, function: ast.FunctionDef) -> list[str]:
    """Write statements that import `module` as `name`, and any of its submodules that `function` uses."""
    if name != module.__name__:
        return [f"import {module.__name__} as {name}"]
    paths = {ast.unparse(node) for node in ast.walk(function) if isinstance(node, ast.Attribute)}
    used = {name} | {path for path in paths if path.startswith(f"{name}.") and path in sys.modules}
    return [f"import {path}" for path in sorted(used) if not any(o.startswith(f"{path}.") for o in used)]


def method_as_function(method: Callable[..., Any], name: str) -> str | None:
    """Write the method's source as a plain function, or return None if it uses self or non-module globals."""
    try:
        (function,) = ast.parse(textwrap.dedent(inspect.getsource(method))).body
    except (OSError, SyntaxError, TypeError):
        return None
    if not isinstance(function, ast.FunctionDef) or function.decorator_list or method.__closure__:
        return None
    function.name, function.returns = name, None
    del function.args.args[0]  # any use of self now shows as a global that is no module
    for argument in function.args.args:
        argument.annotation = None
    imports = []
    for used in sorted(_global_names(symtable.symtable(ast.unparse(function), name, "exec")) - {name}):
        value = method.__globals__.get(used)
        if isinstance(value, ModuleType):
            imports += _imports_of(used, value, function)
        elif used in method.__globals__ or not hasattr(builtins, used):
            return None
    return "\n".join([*imports, ast.unparse(function)])
