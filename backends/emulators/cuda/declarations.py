"""Splits preprocessed C++ into the declarations of its namespaces and classes, by their brackets alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# The preprocessor's note of the line and file that follow. The flag 3 marks a system header.
LINE_MARKER = re.compile(r'^# (?P<line>\d+) "(?P<file>.*)"(?P<flags>[ \d]*)$', re.MULTILINE)
_SYSTEM_HEADERS = r'\n# \d+ ".*"[ 12]* 3.*(?:\n(?!# \d+ ".*"[ 12]*\n).*)*+'
_QUOTED = r"""R"(\w*)\((?s:.*?)\)\1"|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.[^'\n]*)'"""
_NOT_CODE = re.compile(rf"{_SYSTEM_HEADERS}|(?:^|\n) *#(?:\\\n|.)*|//.*|/\*(?s:.*?)\*/|{_QUOTED}")
_ATTRIBUTE = r"(?:alignas|__align__|__attribute__|__launch_bounds__)\s*\("
_OPENS_SCOPE = re.compile(
    r"\bextern\s*$|\bnamespace\b[\w:\s]*$"
    rf"|\b(?P<class>struct|class|union)\b(?:\s*{_ATTRIBUTE}(?s:.*)\))?[^()=]*$"
)
_CONTINUES = re.compile(r"\s*[;,{]")
_INNERMOST_BRACKETS = re.compile(r"\([^(){}\[\]]*\)|\{[^(){}\[\]]*\}|\[[^(){}\[\]]*\]")


def only_code(text: str) -> str:
    """Return the text with spaces in the place of system headers, directives, comments and quoted text."""
    return _NOT_CODE.sub(lambda match: " " * len(match[0]), text)


def without_system_headers(text: str) -> str:
    """Prepare preprocessed C++ for NVRTC: drop the system headers, and turn line markers into #line."""
    own = LINE_MARKER.sub(r'#line \g<line> "\g<file>"', re.sub(_SYSTEM_HEADERS, "", text))
    return own.replace("#line 0", "#line 1")


def flattened(code: str) -> str:
    """Return the code with each character of a bracketed part, brackets included, replaced by @."""
    while (flatter := _INNERMOST_BRACKETS.sub(lambda match: "@" * len(match[0]), code)) != code:
        code = flatter
    return code


def place_of(text: str, position: int) -> tuple[str, int]:
    """Return the file and the line that a position of preprocessed text came from."""
    marker = LINE_MARKER.match(text, text.rfind("\n# ", 0, position) + 1)
    assert marker is not None
    return marker["file"], int(marker["line"]) + text.count("\n", marker.end() + 1, position)


@dataclass(frozen=True)
class Declaration:
    """A function, variable or type, given by its positions in the code."""

    start: int
    end: int
    head: str  # the code before its braces, or all of it if it has none

    @property
    def body(self) -> int:
        """The position of the opening brace, or `end` if there is none."""
        return self.start + len(self.head)

    @property
    def is_kernel(self) -> bool:
        return "__global__" in self.head and self.body < self.end

    @property
    def name(self) -> str:
        return self._parts()[0]

    @property
    def parameter_names(self) -> list[str]:
        flat = re.sub(r"<[^<>]*>|=[^,]*", "", flattened(self._parts()[1]))
        return [words[-1] for part in flat.split(",") if (words := re.findall(r"\w+", part))]

    def _parts(self) -> tuple[str, str]:
        """Return the declared name and the text in the brackets after it: "f" and "int n" for `f(int n)`."""
        code = re.sub(r"^\s*template\s*<(?:[^<>]|<[^<>]*>)*>", "", self.head.rpartition("__global__")[2])
        flat = flattened(code).partition("=")[0]
        pattern = rf"\b(?!{_ATTRIBUTE[:-5]}|noexcept)(\w+)\s*(?:<[^@]*>\s*)?(?=[@;]|$)(@*)"
        match = re.search(pattern, flat)
        return (match[1], code[match.start(2) + 1 : match.end(2) - 1]) if match else ("", "")


def find_declarations(code: str) -> Iterator[Declaration]:
    """Yield the declarations in C++ that `only_code` has cleaned. A class comes after its members."""
    scopes: list[tuple[int, int] | None] = []  # the start and the brace of each open class, or a namespace
    start, depth, brace = 0, 0, None
    for token in re.finditer(r"[(){};]|\b(?:public|protected|private)\s*:(?!:)", code):
        sign, ended = token[0], False
        if sign == "{" and not depth and (scope := _OPENS_SCOPE.search(code, start, token.start())):
            scopes.append((start, token.start()) if scope["class"] else None)
            start, brace = token.end(), None
        elif sign in ("(", "{"):
            brace = token.start() if sign == "{" and not depth else brace
            depth += 1
        elif depth:
            depth -= sign in (")", "}")
            ended = sign == "}" and not depth and not _CONTINUES.match(code, token.end())
        elif sign == "}" and scopes:
            start, brace = scopes.pop() or (token.end(), None)
        elif not (ended := sign == ";"):
            start = token.end()
        if ended:
            head = code[start : brace or token.end()]
            yield Declaration(start + len(head) - len(head.lstrip()), token.end(), head.lstrip())
            start, brace = token.end(), None
