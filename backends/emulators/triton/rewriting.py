"""Turns a kernel into a Python function that means what Triton's compiler takes the kernel to mean.

The interpreter's own rewriting fills the user's module with its globals, and leaves `and`, `or`, `not`,
`min`, `max` and the variable of a loop with Python's meaning, which gives wrong values without any error.
"""

import ast
import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

from stridewise.backends.emulators.triton.faults import HOOKS


def _hook(name: str, node: ast.AST, *arguments: ast.expr) -> ast.Call:
    function = ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load())
    return ast.copy_location(ast.Call(function, list(arguments), []), node)


class _Rewriter(ast.NodeTransformer):
    """Replaces each Python construct that means something else in Triton by a call to `language.Hooks`."""

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            links = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
            chain = [copy.deepcopy(ast.Compare(left, [op], [right])) for left, op, right in links]
            node = ast.BoolOp(ast.And(), list(chain))
        self.generic_visit(node)
        match node:
            case ast.If() | ast.IfExp() | ast.While():
                node.test = _hook("holds", node.test, node.test)
            case ast.Assign():
                node.value = _hook("assigned", node, node.value)
            case ast.Call():
                node.func = _hook("callee", node, node.func)
            case ast.BinOp() | ast.Compare():
                return _hook("unwrapped", node, node)
            case ast.UnaryOp(op=ast.Not()):
                return _hook("negated", node, node.operand)
            case ast.BoolOp():
                nothing = ast.arguments([], [], None, [], [], None, [])
                operands = (ast.Lambda(nothing, value) for value in node.values)
                return _hook("joined", node, ast.Constant(isinstance(node.op, ast.And)), *operands)
            case ast.Assert():
                return ast.Expr(_hook("asserted", node, node.test, node.msg or ast.Constant("")))
        return node


@functools.lru_cache(maxsize=1024)
def rewritten(function: Any, source: str, hooks: object) -> Callable[..., Any]:
    """Turn a `triton.jit` function into a Python one with Triton's semantics and the same line numbers."""
    definition: Any = ast.parse(source).body[0]
    definition.body = [_Rewriter().visit(statement) for statement in definition.body]
    definition.name, definition.returns, definition.args.defaults = "_kernel", None, []
    definition.args.kw_defaults = [None] * len(definition.args.kwonlyargs)
    for node in ast.walk(definition.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    lines, first = inspect.getsourcelines(function)
    decorators = next(number for number, line in enumerate(lines) if line.lstrip().startswith("def "))
    ast.increment_lineno(ast.fix_missing_locations(definition), first + decorators - 1)
    # An enclosing function supplies the hooks and the closure, so that the module's globals stay as they are.
    closure = inspect.getclosurevars(function).nonlocals
    module: Any = ast.parse(f"def enclose({', '.join([HOOKS, *closure])}): return _kernel")
    module.body[0].body.insert(0, definition)
    made: dict[str, Any] = {}
    exec(compile(module, function.__code__.co_filename, "exec"), function.__globals__, made)
    result: Callable[..., Any] = made["enclose"](hooks, **closure)
    result.__defaults__, result.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return result
