"""Changes one statement of a running model without touching its file, and suggests such changes."""

import ast
import gc
import linecache
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import CodeType, FunctionType
from unittest import mock

from stridewise.models.events import Place

_BREAK = "torch._dynamo.graph_break()"


def parsed(file: str) -> ast.Module:
    """Parse a source file. One that cannot be read or parsed counts as empty."""
    try:
        return ast.parse("".join(linecache.getlines(file)), file)
    except SyntaxError:
        return ast.parse("")


def lines_of(code: CodeType) -> range:
    return range(code.co_firstlineno, max(end or 0 for _, end, _, _ in code.co_positions()) + 1)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _codes_in(constant)


@dataclass(frozen=True)
class Rewrite:
    """A patch that makes Python run `source` instead of the statement at this file, line and column."""

    file: str
    line: int
    column: int
    source: str

    def _changed_module(self) -> CodeType:
        module, new = parsed(self.file), ast.parse(self.source)
        fields = [value for node in ast.walk(module) for value in vars(node).values()]
        for block in (each for each in fields if isinstance(each, list)):
            for position, old in enumerate(block):
                if isinstance(old, ast.stmt) and (old.lineno, old.col_offset) == (self.line, self.column):
                    for part in ast.walk(new):
                        ast.copy_location(part, old)
                    block[position : position + 1] = new.body
                    break
        return compile(module, self.file, "exec", dont_inherit=True)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        changed = {(code.co_name, code.co_firstlineno): code for code in _codes_in(self._changed_module())}
        gc.unfreeze()  # or the functions that were defined before the fork would not be listed
        functions = [each for each in gc.get_objects() if type(each) is FunctionType]
        gc.freeze()
        with ExitStack() as undo:
            for function in functions:
                old = function.__code__
                # Python may keep a function for a script's own top level, which has no counterpart.
                if old.co_filename == self.file and old.co_name != "<module>" and self.line in lines_of(old):
                    undo.callback(setattr, function, "__code__", old)
                    function.__code__ = changed[old.co_name, old.co_firstlineno]
                    if "torch" not in function.__globals__:
                        undo.enter_context(mock.patch.dict(function.__globals__, torch=sys.modules["torch"]))
            yield


def _forms(statement: ast.stmt) -> Iterator[str]:
    """Yield rewrites of a statement that split the compiled graph or run a part eagerly, mildest first."""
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


def advice_for(places: Sequence[Place]) -> Iterator[tuple[Place, Rewrite, str]]:
    """Yield rewrites that may avoid a bug of torch.compile, each with its source line and a message.

    The statements at `places` that write tensors are tried first, from the last one back, then `places[-1]`.
    """
    found = []
    for place in reversed(places):
        for node in ast.walk(parsed(place.file)):
            if isinstance(node, ast.stmt) and not hasattr(node, "body"):
                is_on_the_line = node.lineno <= place.line <= (node.end_lineno or 0)
                if is_on_the_line:
                    found.append((place, node))
    suspects = [pair for pair in found if _writes(pair[1])]
    suspects += [pair for pair in found if pair[0] is places[-1] and pair not in suspects]
    for place, old in suspects:
        heading = f"The whole model passes with this change at {place.file}:{old.lineno}:"
        for new in _forms(old):
            change = [textwrap.indent(ast.unparse(old), "  - "), textwrap.indent(new, "  + ")]
            yield place, Rewrite(place.file, old.lineno, old.col_offset, new), "\n".join([heading, *change])
