"""Suggests rewrites of one statement of a model that may avoid a bug of torch.compile."""

import ast
import textwrap
from collections.abc import Iterator, Sequence

from stridewise.models.events import Place
from stridewise.models.whole.rewriting import Rewrite, statements_at

_BREAK = "torch._dynamo.graph_break()"


def _forms(statement: ast.stmt) -> Iterator[str]:
    """Yield versions of a statement with a graph break or an uncompiled part, the least invasive first."""
    own = ast.unparse(statement)
    if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[-1], ast.Subscript):
        if len(statement.targets) == 1:
            yield f"_new = {ast.unparse(statement.value)}\n{_BREAK}\n{ast.unparse(target)} = _new"
        yield f"@torch.compiler.disable\ndef _write():\n    {own}\n_write()"
    yield f"{_BREAK}\n{own}"
    if not isinstance(statement, ast.Return):
        yield f"{own}\n{_BREAK}"
    if isinstance(statement, ast.Assign | ast.Expr | ast.Return) and statement.value:
        value = ast.unparse(statement.value)
        yield f"{own.removesuffix(value)}torch.compiler.disable(lambda: {value})()"


def _writes(statement: ast.stmt) -> bool:
    """Tell whether a statement looks like a write to a tensor: `x[i] = y`, `x += y` or a bare call."""
    if isinstance(statement, ast.Assign):
        return any(isinstance(target, ast.Subscript) for target in statement.targets)
    return isinstance(statement, ast.AugAssign | ast.Expr)


def rewrites(places: Sequence[Place]) -> Iterator[tuple[Place, Rewrite, str]]:
    """Yield rewrites of the statements at `places`: those that write tensors, last first, then the last.

    Each rewrite comes with its place, and a message that shows the old statement and the new ones.
    """
    found = [(each, statement) for each in places[::-1] for statement in statements_at(each.file, each.line)]
    suspects = [pair for pair in found if _writes(pair[1])]
    suspects += [pair for pair in found if pair[0] is places[-1] and pair not in suspects]
    for place, old in suspects:
        heading = f"The whole model passes with this change at {place.file}:{old.lineno}:"
        for new in _forms(old):
            change = [textwrap.indent(ast.unparse(old), "  - "), textwrap.indent(new, "  + ")]
            yield place, Rewrite(place.file, old.lineno, old.col_offset, new), "\n".join([heading, *change])
