"""Rewrites inline PTX as calls to the emulator's runtime, which knows asynchronous copies (cp.async)."""

import re
from collections.abc import Iterator

_STRING = r'"(?:[^"\\]|\\.)*"'
# Neither the statement nor its operands hold a semicolon outside their strings.
_ASM = re.compile(
    rf"\b(?:asm|__asm__)(?:\s+(?:volatile|__volatile__))?\s*\((?P<template>(?:\s*{_STRING})+)"
    rf'(?P<operands>(?:{_STRING}|[^";])*)\)\s*;'
)
_OPERAND = re.compile(r'"[rln]"\s*\((.*?)\)\s*(?=,\s*"|:|$)', re.DOTALL)

_NUMBER = r"(%\d|\d+)"
_COPY = (
    r"cp\.async\.c[ag]\.shared(?:::cta)?\.global(?:\.L2::\d+B)? "
    rf"\[(%\d(?:\+-?\d+)?)\], \[(%\d(?:\+-?\d+)?)\], {_NUMBER}"
)
# TVM pads in this way: it copies where a condition holds, and elsewhere stores zeros at once.
_COPY_OR_ZEROS = (
    rf"{{ \.reg \.pred p; setp\.eq\.u32 p, (%\d), 1; @p {_COPY}; "
    r"@!p st\.shared(?:\.v[24])?\.u32 \[\2\], {(%\d)(?:, \5)*}; }"
)
_CALLS = {
    r"cp\.async\.commit_group;": "stridewise_commit_copies();",
    rf"cp\.async\.wait_group {_NUMBER};": r"stridewise_wait_for_copies(\1);",
    r"cp\.async\.wait_all;": "{ stridewise_commit_copies(); stridewise_wait_for_copies(0); }",
    rf"{_COPY};": r"stridewise_start_copy(\1, (size_t)\2, \3, \3);",
    rf"{_COPY}, {_NUMBER};": r"stridewise_start_copy(\1, (size_t)\2, \3, \4);",
    _COPY_OR_ZEROS: (
        r"{ if (\1 == 1) stridewise_start_copy(\2, (size_t)\3, \4, \4); "
        r"else stridewise_fill_shared(\2, \4, \5); }"
    ),
}


def ptx_as_calls(text: str, code: str, start: int, end: int) -> Iterator[tuple[int, int, str]]:
    """Yield the start, the end and a C++ replacement of each asm statement in `text[start:end]`.

    `code` is the same text with its comments and strings blanked out by `only_code`.
    """
    for keyword in re.compile(r"asm").finditer(code, start, end):
        if statement := _ASM.match(text, keyword.start()) or _ASM.match(text, keyword.start() - 2):
            yield *statement.span(), _as_call(statement) + "\n" * statement[0].count("\n")


def _as_call(statement: re.Match[str]) -> str:
    text = "".join(piece[1:-1] for piece in re.findall(_STRING, statement["template"]))
    ptx = " ".join(text.replace(r"\n", " ").replace(r"\t", " ").split())
    operands = [" ".join(operand.split()) for operand in _OPERAND.findall(statement["operands"].strip())]
    for pattern, call in _CALLS.items():
        if match := re.fullmatch(pattern, ptx):
            return re.sub(r"%(\d)", lambda number: f"({operands[int(number[1])]})", match.expand(call))
    return 'stridewise_unsupported("inline PTX other than cp.async");' if ptx else ";"
