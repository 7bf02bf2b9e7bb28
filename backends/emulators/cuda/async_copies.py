"""Rewrites the inline PTX of asynchronous copies (cp.async) as calls to the emulator's runtime."""

import re

_STRING = r'"(?:[^"\\]|\\.)*"'
# Neither the statement nor its operands hold a semicolon outside their strings.
_ASM = re.compile(
    rf"\b(?:asm|__asm__)(?:\s+(?:volatile|__volatile__))?\s*\((?P<template>(?:\s*{_STRING})+)"
    rf'(?P<operands>(?:{_STRING}|[^";])*)\);'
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


def without_async_ptx(cuda: str) -> str:
    """Replace each cp.async statement by a runtime call. Other inline PTX stays, and g++ will reject it."""
    return _ASM.sub(_as_call, cuda) if "cp.async" in cuda else cuda


def _as_call(statement: re.Match[str]) -> str:
    text = "".join(piece[1:-1] for piece in re.findall(_STRING, statement["template"]))
    ptx = " ".join(text.replace(r"\n", " ").replace(r"\t", " ").split())
    operands = [" ".join(operand.split()) for operand in _OPERAND.findall(statement["operands"].strip())]
    for pattern, call in _CALLS.items():
        if match := re.fullmatch(pattern, ptx):
            filled = re.sub(r"%(\d)", lambda number: f"({operands[int(number[1])]})", match.expand(call))
            return filled + "\n" * statement[0].count("\n")  # later lines keep their numbers
    return statement[0]
