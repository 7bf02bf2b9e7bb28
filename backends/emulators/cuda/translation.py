"""Turns preprocessed CUDA into C++ that g++ accepts, with each statement still on its line.

Headers and macros do most of the work. This module makes the four changes that they cannot: a local array
gets its storage from the emulator's runtime, an `extern __shared__` array gets a length, a kernel checks its
own `__launch_bounds__`, and inline PTX becomes function calls.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from .async_copies import ptx_as_calls
from .declarations import Declaration, flattened
from .native import native_sources

Edit = tuple[int, int, str]  # the start and the end of a piece of text, and what replaces it

_DYNAMIC_LENGTH = 1000003  # kDynamicLength of library.h
_SHARED_PARTS = re.compile(r"\b(?:extern|alignas)\b|(?<=\[)(?=\s*\])")
# g++ takes no alignas amid a declaration, and the runtime aligns each array anyway.
_SHARED_REPLACEMENTS = {"extern": "", "alignas": "EMU_IGNORE", "": str(_DYNAMIC_LENGTH)}
_NO_PLAIN_TYPE = "return|else|do|delete|typedef|using|static|extern|constexpr|__shared__|__constant__"
_TYPE_WORD = rf"(?!(?:{_NO_PLAIN_TYPE})\b)(?:\w+::)*\w+\b(?:<[^;{{}}=]*>(?:::\w+)?)?"
_TYPE_ATTRIBUTE = r"(?:alignas|__align__|__attribute__|decltype)\s*\([^;{}]*?\)"
_LOCAL_ARRAYS = re.compile(
    r"\b(?:struct|union|class)\b[^;{}]*\{[^}]*\}"  # the members of a local class are not local arrays
    rf"|(?<=[;{{}}])\s*+(?:(?:{_TYPE_ATTRIBUTE}|{_TYPE_WORD})[\s*]++)+"
    r"(?P<declarators>(?:\w+\s*(?:=[^;,(){}<]*)?,[\s*]*)*\w+\s*(?:\[[^;\[\]]*\]\s*)+(?:(?:=(?!=)|[,{]|__attribute__)[^;]*)?);"
)
_OWN_INTEGER_TYPE = re.compile(r"(?:typedef[\w\s]*\s|using\s+)(u?int\d+_t)\s*[;=]")
_VECTOR_ELEMENTS = {
    **{name: name for name in ("short", "int", "long", "float", "double")},
    **{f"u{name}": f"unsigned {name}" for name in ("char", "short", "int", "long")},
    **{"char": "signed char", "longlong": "long long", "ulonglong": "unsigned long long"},
}
_VECTOR_TYPE = re.compile(rf"\b(?=[a-z_]+[234])(?:make_)?({'|'.join(_VECTOR_ELEMENTS)})([234])\b")


def edited(text: str, edits: Sequence[Edit]) -> str:
    pieces, position = [], 0
    for start, end, replacement in sorted(edits):
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]])


def translate(text: str, code: str, declarations: Sequence[Declaration]) -> str:
    """Rewrite preprocessed CUDA `text` as C++ for g++. `code` must be `only_code(text)`."""
    edits = list(_shared_declarations(code))
    for function in declarations:
        if re.search(r"__(?:global|device)__(?s:.*)\)", function.head) and "constexpr" not in function.head:
            edits += [*_local_arrays(code, function), *ptx_as_calls(text, code, function.body, function.end)]
        if function.is_kernel and (bounds := re.search(r"__launch_bounds__\s*", function.head)):
            rest = function.head[bounds.end() :]
            arguments = rest[: len(rest) - len(flattened(rest).lstrip("@"))].replace("\n", " ")
            edits.append((function.body + 1, function.body + 1, f"EMU_REQUIRE_LAUNCH_BOUNDS{arguments}"))
    return edited(text, edits)


def _shared_declarations(code: str) -> Iterator[Edit]:
    """Yield text edits that give each `extern __shared__` array a length which means "set at launch"."""
    for declaration in re.finditer(r"__shared__[^;]*;", code):
        start = 1 + max(code.rfind(sign, 0, declaration.start()) for sign in ";{}")
        for part in _SHARED_PARTS.finditer(code, start, declaration.end()):
            yield *part.span(), _SHARED_REPLACEMENTS[part[0]]


def _local_arrays(code: str, function: Declaration) -> Iterator[Edit]:
    """Yield edits that replace each local array of a function by a copy that the emulator can check."""
    for statement in _LOCAL_ARRAYS.finditer(code, function.body, function.end):
        declarators = flattened(statement["declarators"] or "")
        for array in re.finditer(r"(?:^|,)[\s*]*(\w+)\s*@([^,]*)", declarators):
            name, position = array[1], statement.start("declarators") + array.start(1)
            if not re.fullmatch(rf"{name}\s*\[(?:(?!\b{name}\b)[^;])*;", code[position : statement.end()]):
                continue  # it is no array, or the statement goes on to use it
            has_initializer = "=" in array[2] or code[position + len(array[0].strip(",* \n")) - 1] == "}"
            copy = f"EMU_LOCAL_ARRAY({name}, {int(has_initializer)})"
            yield from [(position, position, "emu_own_"), (statement.end(), statement.end(), copy)]


def prelude(text: str, code: str, is_handwritten: bool) -> str:
    """Return the emulator's replacements for those parts of CUDA that the code needs."""
    vectors = sorted(set(_VECTOR_TYPE.findall(code)))
    has_float16 = any(sign in text for sign in ("cuda_fp16.h", "cuda_bf16.h", "__half"))
    wanted = {"vectors": vectors or has_float16, "half": has_float16, "extras": is_handwritten}
    wanted["groups"] = "cooperative_groups" in code
    names = ["macros", "builtins", "entry", "math", *(name for name in wanted if wanted[name])]
    parts = [native_sources()[f"cuda_{name}.h"] for name in names]
    parts += [f"EMU_VECTOR({name}{lanes}, {_VECTOR_ELEMENTS[name]}, {lanes})" for name, lanes in vectors]
    # The runtime knows these functions by their namespace, and blames a fault in one on its caller.
    whole = "\n".join(["inline namespace emu {", *parts, "}\n"])
    # NVRTC has no <stdint.h>, so a source for it often defines these types itself, and in another way.
    # Generated source is left out: it is not preprocessed, and defines them in a branch that is not taken.
    for name in _OWN_INTEGER_TYPE.findall(code) if is_handwritten else ():
        whole = whole.replace(f"using {name} =", f"using emu_unused_{name} =")
    return whole


def kernel_table(kernels: Mapping[str, Declaration]) -> str:
    """Write the C++ array through which the emulator finds these kernels, given by their C++ names."""
    rows = (
        f'emu_describe<{name}>("{" ".join(kernel.parameter_names)}"),' for name, kernel in kernels.items()
    )
    table = f'extern "C" EMU_VISIBLE const emu_kernel emu_kernels[] = {{{"".join(rows)}}};'
    return f'\n# 1 "the name of the kernel"\n{table}\n'
