"""An operation is written in few places: "Adding an operation" in docs/development.md says which."""

import ast
import functools
import re

import pytest
from commands import ROOT

MOST_FILES = 6
FRAMEWORKS = {"torch", "F", "functional", "np", "jnp", "topi", "relax", "op"}


def names_in(source):
    """The strings, function names and attributes in a module, but not the attributes of a framework."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.FunctionDef | ast.alias):
            yield node.name
        elif isinstance(node, ast.Attribute) and ast.unparse(node).partition(".")[0] not in FRAMEWORKS:
            yield node.attr


@functools.cache
def sources():
    folders = ("oracle", "strategies", "backends", "src")
    paths = {path.resolve() for folder in folders for path in (ROOT / folder).rglob("*.py")}
    relative = [path.relative_to(ROOT.resolve()) for path in sorted(paths)]
    of_defects = [path for path in relative if path.parts[0] == "backends" and "defects" in path.parts]
    # The emulators know no operations. A name such as "cat" is there that of Triton's own.
    kept = [path for path in relative if path not in of_defects and "emulators" not in path.parts]
    return {str(path): (ROOT / path).read_text("utf-8") for path in kept}


def files_naming(op):
    mentions = {path: text for path, text in sources().items() if re.search(rf"\b{op}(_out)?\b", text)}
    return [path for path, text in mentions.items() if {op, f"{op}_out"} & set(names_in(text))]


@pytest.mark.parametrize("op", ["gather", "cat", "roll", "pad"])
def test_an_operation_is_named_in_few_files(op):
    files = files_naming(op)
    assert "src/stridewise/case/operations.py" in files
    assert len(files) <= MOST_FILES, f"ask the table for a kind, a trait or a role instead: {files}"


def test_each_undefined_call_of_an_operation_has_a_sentence_in_the_specification():
    paths = [path for path in sources() if path.startswith(("oracle/ops/", "oracle/strided/"))]
    with_own_message = [path for path in paths if "UndefinedBehavior(" in sources()[path]]
    assert with_own_message == ["oracle/ops/gradient.py"], "define an UndefinedCall, and raise its error"
