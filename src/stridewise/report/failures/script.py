"""Assembles the standalone script of a failure from the backend's statements and a check of the result."""

import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from stridewise.backends import Backend, Environment
from stridewise.backends.data_source import numpy_source
from stridewise.backends.embedding import helpers_for
from stridewise.backends.reproducer import HowItFailed, Readout, Reproducer, ScriptParts
from stridewise.case import Case
from stridewise.case.dtypes import FLOATS
from stridewise.case.printing import block
from stridewise.engine.verdict import Outcome, Verdict
from stridewise.oracle.errors import InvalidArgument
from stridewise.oracle.interpreter import Expected, evaluate
from stridewise.report.failures.verification import check_lines

WIDTH = 100
# This line comes first, since Python would take "coding: x" in an opening comment for the file's encoding.
_DOCSTRING = '"""Found by Stridewise. Exits with 0 once the result is right."""'
_MODULES = ("ctypes", "faulthandler", "math", "ml_dtypes", "os", "re", "sys")
_IMPORTS = {
    **{name: f"import {name}" for name in _MODULES},
    "inf": "from math import inf",
    "nan": "from math import nan",
    "find_spec": "from importlib.util import find_spec",
    "np": "import numpy as np",
}
_POISON = (
    "# glibc fills new memory with 0xFF from here on, so that an element that nothing wrote shows.",
    'getattr(ctypes.pythonapi, "mallopt", lambda option, value: None)(-6, 0x100)',
)
_STRING_OR_COMMENT = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|#.*"""


@dataclass(frozen=True)
class Script:
    source: str
    companions: dict[str, str] = field(default_factory=dict)  # files that it imports, by file name


def _comment(text: str, max_lines: int) -> list[str]:
    """Wrap the text into comment lines. Control characters become spaces, so none of it can run as code."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.wrap(
        printable, WIDTH, initial_indent="# ", subsequent_indent="# ", max_lines=max_lines, placeholder=" ..."
    )


def heading(failure: str) -> list[str]:
    """Write the first lines of a script, which say what it shows."""
    return [_DOCSTRING, *_comment(failure, 2)]


def wrap_line(line: str) -> str:
    """Break a long line of code inside its brackets, after a comma or before a keyword."""
    breaks, depth = [], 0
    for token in re.finditer(rf"{_STRING_OR_COMMENT}|[][(){{}}]|(?<=,) | (?=for |if |and |or )", line):
        if token[0] in "([{":
            depth += 1
        elif token[0] in ")]}":
            depth -= 1
        elif token[0] == " " and depth > 0:
            breaks.append(token.start())
    indent = " " * (len(line) - len(line.lstrip()) + (8 if line.endswith(":") else 4))
    first, *pieces = (line[start:end] for start, end in pairwise([0, *breaks, len(line)]))
    lines = [first]
    for piece in pieces:
        if len(lines[-1] + piece) > WIDTH:
            lines.append(indent + piece.lstrip())
        else:
            lines[-1] += piece
    return "\n".join(lines)


def _parts_around_run(case: Case, expected: Expected | InvalidArgument) -> ScriptParts:
    """Write the lines of a script that set up the Case's data and call the backend's `run(buffers)`.

    `Backend.script` defines `run`. It gets bfloat16 data as float32, and may return such data as float32.
    """
    arrays = [buffer.array() for buffer in case.buffers]
    with np.errstate(invalid="ignore"):
        arrays = [array.astype(np.float32) if array.dtype.name == "bfloat16" else array for array in arrays]
    results = []
    for position, output in enumerate(expected.outputs if isinstance(expected, Expected) else ()):
        array = f"np.asarray(outputs[{position}])"
        dtype = f"{array}.dtype.name"
        if output.dtype == "bfloat16":
            dtype += '.replace("float32", "bfloat16")'
        dtype = f'(observed["dtypes"][{position}] if "dtypes" in observed else {dtype})'
        storage = f'observed["storages"][{len(arrays) + position}]'
        results.append(Readout(array, dtype, f'tuple(observed["strides"][{position}])', storage))
    for number in range(len(arrays)):
        buffer = Readout.of_numpy(f'np.asarray(observed["buffers"][{number}])')
        results.append(buffer._replace(storage=f'observed["storages"][{number}]'))
    return ScriptParts(
        setup=["\n".join(["buffers = [", *(f"    {numpy_source(array)}," for array in arrays), "]"])],
        call=["observed = run(buffers)", 'outputs = observed["outputs"]'],
        results=results,
        share_storage="{} == {}",
        fallbacks='observed.get("fallbacks", ())',
        poisons_heap=False,  # the backend's `run` poisons the heap itself, if that is wanted
    )


def _may_come_from_poison(verdict: Verdict) -> bool:
    """Tell whether reading unwritten memory could explain the failure: a crash, NaNs or 0xFF bytes."""
    if verdict.difference is None:
        return verdict.outcome is Outcome.CRASH and verdict.stage == "run"
    wrong = verdict.difference.got[verdict.difference.wrong]
    if wrong.dtype.name in FLOATS:
        return bool(np.isnan(wrong).any())
    return bool((wrong.view(np.uint8) == 0xFF).reshape(wrong.size, -1).all(axis=1).any())


def _call_and_check(
    case: Case, verdict: Verdict, expected: Expected | InvalidArgument, parts: ScriptParts
) -> list[str]:
    if isinstance(expected, Expected):
        return [*parts.call, *check_lines(case, verdict, expected, parts), 'print("OK")']
    rule = [] if verdict.symptom == "accepted" else _comment(f"It must be refused: {expected}", 2)
    return [
        *rule,
        block("try:", parts.call),
        block("except Exception as error:", ['print("OK: refused with", repr(error))']),
        block("else:", ['raise SystemExit("MISMATCH: an invalid call was accepted")']),
    ]


def _print_versions(recorded: Mapping[str, str], imports: Mapping[str, str]) -> str:
    """Write a statement that prints the package versions a failure was found with, and those now in use."""
    modules = [name.replace("-", "_") for name in recorded]
    running = [f"{module}.__version__" for module in modules if module in imports]
    if not running:  # a user's backend does not say which of the packages are importable modules
        running = [f'*(getattr(sys.modules.get(name), "__version__", "?") for name in {modules!r})']
    text = ", ".join(f"{name} {version}" for name, version in recorded.items())
    return f"print({f'recorded with {text}; now'!r}, {', '.join(running)}, flush=True)"


def _used_imports(imports: Mapping[str, str], code: str) -> list[str]:
    """Select the import statements that the code needs, and merge those that import from one module."""
    words = set(re.findall(r"(?<![\w.])\w+", re.sub(_STRING_OR_COMMENT, "", code)))
    lines: dict[str, str] = {}
    for name, statement in imports.items():
        if name in words:
            module = statement.partition(" import ")[0]
            lines[module] = f"{lines[module]}, {name}" if module in lines else statement
    return list(lines.values())


def standalone_script(
    case: Case,
    verdict: Verdict,
    backend: Backend,
    environment: Environment,
    own_part: Reproducer | str,
    located: str | None = None,
) -> Script:
    """Write a script that needs only the framework, and fails as the Case did until the fault is fixed.

    `own_part` is the backend's code that runs the Case. `located` names the compiler stage at fault.
    """
    try:
        expected: Expected | InvalidArgument = evaluate(case)
    except InvalidArgument as broken:
        expected = broken
    failure = HowItFailed(
        verdict.symptom, verdict.message, verdict.stage, verdict.origin, located, verdict.by_emulator
    )
    parts = own_part if isinstance(own_part, str) else own_part.parts_for(failure)
    runner = ""
    if isinstance(parts, str):
        runner, parts = parts.strip(), _parts_around_run(case, expected)

    ending = _call_and_check(case, verdict, expected, parts)
    if parts.poisons_heap and _may_come_from_poison(verdict):
        ending = [*_POISON, *ending]
    if verdict.outcome is Outcome.TIMEOUT:
        ending = [f"faulthandler.dump_traceback_later({backend.timeout}, exit=True)", *ending]
    versions = _print_versions(environment.versions or {"numpy": np.__version__}, parts.imports)
    own = "\n\n".join(parts.setup) + "\n" + "\n".join(ending)
    code = "\n\n".join([versions, *helpers_for(own, *parts.helper_modules), own.replace("\n\n\n", "\n\n")])

    imports = _used_imports({**_IMPORTS, **parts.imports}, f"np\n{code}" if runner else code)
    lines = [*heading(f"{backend.name} on {environment.device}: {verdict}"), *imports]
    if runner:
        lines.append(f"\n{runner}\n")
    lines += map(wrap_line, code.split("\n"))
    return Script("\n".join(lines) + "\n", dict(parts.companions))
