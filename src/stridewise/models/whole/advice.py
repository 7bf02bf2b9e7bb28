"""Rewrites of one statement that may keep torch.compile from a fault. Each is tried before it is offered."""

import ast
import textwrap
from collections.abc import Iterator, Sequence

from stridewise.models.events import Place
from stridewise.models.whole.rewriting import Rewrite, statements_at

_BREAK = "torch._dynamo.graph_break()"


def _outside_the_compiler(expression: ast.expr) -> str:
    return f"torch.compiler.disable(lambda: {ast.unparse(expression)})()"


def _forms(statement: ast.stmt) -> Iterator[str]:
    """Yield other ways to write the statement, beginning with those that leave most to the compiler."""
    own = ast.unparse(statement)
    if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[-1], ast.Subscript):
        if len(statement.targets) == 1:
            yield f"_new = {ast.unparse(statement.value)}\n{_BREAK}\n{ast.unparse(target)} = _new"
        yield f"@torch.compiler.disable\ndef _write():\n    {own}\n_write()"
    yield f"{_BREAK}\n{own}"
    if not isinstance(statement, ast.Return):
        yield f"{own}\n{_BREAK}"
    if isinstance(statement, ast.Assign | ast.Expr | ast.Return) and statement.value:
        yield own.removesuffix(ast.unparse(statement.value)) + _outside_the_compiler(statement.value)


def _writes(statement: ast.stmt) -> bool:
    """Does it look like a write to a tensor? A call whose result is dropped is likely to be one."""
    if isinstance(statement, ast.Assign):
        return any(isinstance(target, ast.Subscript) for target in statement.targets)
    return isinstance(statement, ast.AugAssign | ast.Expr)


def rewrites(place: Place, earlier: Sequence[Place]) -> Iterator[tuple[Place, Rewrite]]:
    """Yield rewrites of the line at which a result goes wrong and of the writes before it, writes first."""
    found = [
        (each, statement)
        for each in (place, *reversed(earlier))
        for statement in statements_at(each.file, each.line)
    ]
    suspects = [pair for pair in found if _writes(pair[1])]
    suspects += [pair for pair in found if pair[0] is place and pair not in suspects]
    for each, statement in suspects:
        for source in _forms(statement):
            yield each, Rewrite(each.file, statement.lineno, statement.col_offset, source)


def described(rewrite: Rewrite) -> str:
    """Word a rewrite as advice that shows the old statement and the new ones."""
    (old,) = (each for each in statements_at(rewrite.file, rewrite.line) if each.col_offset == rewrite.column)
    return "\n".join(
        [
            f"The whole model passes with this change at {rewrite.file}:{rewrite.line}:",
            textwrap.indent(ast.unparse(old), "  - "),
            textwrap.indent(rewrite.source, "  + "),
        ]
    )
