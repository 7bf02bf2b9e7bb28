"""Removes from a CUDA source the host (CPU) code that g++ cannot compile, going by g++'s errors."""

import re

from .declarations import LINE_MARKER, Declaration, find_declarations, only_code, place_of
from .host_compiler import CompileError, first_error, host_compiler
from .translation import edited

_FOR_DEVICE = re.compile(r"__(?:global|device|shared|constant)__|\bconstexpr\b")
# The piece of text that an error is in. `_name_pieces` puts its position after the name of the file.
_ERROR = re.compile(r"^(.*)@(\d+):(\d+):\d+: +((?:fatal )?error: .*|required from here)", re.MULTILINE)


def without_host_code(text: str, prelude: str, ending: str, flags: list[str]) -> str:
    """Remove from C++ text each declaration in which g++ finds an error, unless a kernel may need it.

    The text is compiled between `prelude` and `ending`, which is code that names the wanted kernels.
    Raises CompileError if an error is left that cannot be removed.
    """
    removed: dict[str, str] = {}  # the first error in each removed declaration, by its name
    while True:
        code = only_code(text)
        declarations = list(find_declarations(code))
        try:
            source = prelude + _name_pieces(text, code, declarations) + ending
            host_compiler().run([*flags, "-fsyntax-only", "-x", "c++", "-"], source)
            return text
        except CompileError as error:
            log = str(error)
        faulty = {}
        for file, position, line, message in _ERROR.findall(log):
            owner = next((d for d in declarations if d.start <= int(position) < d.end), None)
            if owner and not _is_needed(owner, code + ending):
                faulty[owner] = removed.setdefault(owner.name, f"{file}:{line}: {message}")
        if not faulty:
            # If a name is unknown only because its declaration was removed, that error is the cause.
            first = re.sub(r"@\d+:", ":", first_error(log))
            causes = [cause for name, cause in removed.items() if f"'{name}'" in first and "error" in cause]
            raise CompileError("\n".join([*causes, first]))
        outermost = [d for d in faulty if not any(o.start < d.start < o.end for o in faulty)]
        text = edited(text, [(d.start, d.end, _only_lines(text[d.start : d.end])) for d in outermost])


def _is_needed(declaration: Declaration, code: str) -> bool:
    """Tell whether a kernel may depend on this declaration, in which case it must not be removed."""
    head = declaration.head
    if re.search(r"^static_assert|__device__.*\boperator\b", head):
        return True
    if not _FOR_DEVICE.search(head) or ("__global__" in head and not declaration.is_kernel):
        return False
    return bool(re.search(rf"\b{declaration.name}\b", code[: declaration.start] + code[declaration.end :]))


def _only_lines(text: str) -> str:
    """Blank out the text, but keep its line breaks and line markers."""
    return re.sub(r"(?m)^(?!# \d).+", "", text)


def _name_pieces(text: str, code: str, declarations: list[Declaration]) -> str:
    """Add line markers to C++ text, so that g++ reports `file@position` of the declaration with an error."""

    def marker(file: str, line: int | str, position: int) -> str:
        return f'\n# {line} "{file}@{position}"\n'

    ends = {position for declaration in declarations for position in (declaration.start, declaration.end)}
    edits = [(position, position, marker(*place_of(text, position), position)) for position in ends]
    for old in LINE_MARKER.finditer(text):
        if not old["flags"]:
            edits.append((*old.span(), marker(old["file"], old["line"], old.start()).strip()))
    return edited(text, edits)
