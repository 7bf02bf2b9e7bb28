"""Changes one statement of a running model, without touching its file."""

import ast
import gc
import linecache
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import CodeType, FunctionType
from unittest import mock


def parsed(file: str) -> ast.Module:
    return ast.parse("".join(linecache.getlines(file)), file)


def statements_at(file: str, line: int) -> list[ast.stmt]:
    """Return the simple statements on a line of a file. A file that cannot be parsed has none."""
    try:
        nodes = ast.walk(parsed(file))
    except SyntaxError:
        return []
    simple = (node for node in nodes if isinstance(node, ast.stmt) and not hasattr(node, "body"))
    return [node for node in simple if node.lineno <= line <= (node.end_lineno or line)]


def lines_of(code: CodeType) -> range:
    return range(code.co_firstlineno, max(end or 0 for _, end, _, _ in code.co_positions()) + 1)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _codes_in(constant)


@dataclass(frozen=True)
class Rewrite:
    """A Patch that puts `source` in the place of the statement that begins at this line and column."""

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
