"""Translates the CUDA that TVM generates into C++ that g++ accepts.

Statements stay as they are. Headers are swapped, and array declarations get their storage from the
runtime, which can then check every access to them. The runtime is also told which line is running.
"""

import enum
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass

from .async_copies import without_async_ptx
from .errors import UnsupportedConstruct

_KERNEL = re.compile(
    r'^extern "C" __global__ void (?:__launch_bounds__\((?P<bound>\d+)[^)]*\) )?(?P<name>\w+)'
    r"\((?P<parameters>[^)]*)\) \{\n.*?^\}",
    re.MULTILINE | re.DOTALL,
)
_ARRAY_DECLARATION = re.compile(
    r"^(?P<indent> *)(?!return |else )(?:extern )?(?P<shared>__shared__ )?(?:(?:alignas|__align__)\(\d+\) )?"
    r"(?P<type>\w[\w ]*?) (?P<name>\w+)\[(?P<length>\d*)\];",
    re.MULTILINE,
)
_SYSTEM_INCLUDE = re.compile(r"^[ \t]*#include <.*$", re.MULTILINE)
# Matches a line that can fault, because it indexes an array, follows a pointer or calls a function.
_RISKY_STATEMENT = re.compile(r"(?!\s*(?:[}#]|else\b|case\b))(?:\s*\*|.*(?:\[|\*\)|\w\())")

_VECTOR_ELEMENTS = {
    "char": "signed char",
    "uchar": "unsigned char",
    "short": "short",
    "ushort": "unsigned short",
    "int": "int",
    "uint": "unsigned",
    "long": "long",
    "ulong": "unsigned long",
    "longlong": "long long",
    "ulonglong": "unsigned long long",
    "float": "float",
    "double": "double",
}
_VECTOR_TYPE = re.compile(rf"\b(?:make_)?({'|'.join(_VECTOR_ELEMENTS)})([234])\b")


class ParameterKind(enum.IntEnum):
    """How a kernel's argument is passed. The numbers are those of ``Parameter::Kind`` in launch.h."""

    POINTER = 0
    INTEGER = 1
    REAL = 2


@dataclass(frozen=True)
class KernelParameter:
    type: str
    name: str

    @property
    def kind(self) -> ParameterKind:
        if "*" in self.type:
            return ParameterKind.POINTER
        return ParameterKind.REAL if self.type in ("float", "double") else ParameterKind.INTEGER


@dataclass(frozen=True)
class KernelDefinition:
    name: str
    source: str
    parameters: tuple[KernelParameter, ...]
    max_threads: int


def find_kernels(cuda: str) -> dict[str, KernelDefinition]:
    return {
        match["name"]: KernelDefinition(
            match["name"], match[0], _parse_parameters(match["parameters"]), int(match["bound"] or 1024)
        )
        for match in _KERNEL.finditer(cuda)
    }


def _parse_parameters(text: str) -> tuple[KernelParameter, ...]:
    declarations = [part.replace("__restrict__", "").rsplit(maxsplit=1) for part in text.split(",") if part]
    if any(len(declaration) != 2 or not declaration[1].isidentifier() for declaration in declarations):
        raise UnsupportedConstruct(f"the CUDA emulator cannot parse the kernel parameters ({text})")
    return tuple(KernelParameter(type_name.strip(), name) for type_name, name in declarations)


def translate(cuda: str, headers: Mapping[str, str]) -> str:
    """Translate CUDA into one C++ source, in which the function ``emu_entry_<name>`` calls each kernel."""
    vectors = sorted(set(_VECTOR_TYPE.findall(cuda)))
    has_float16 = "<cuda_fp16.h>" in cuda or "<cuda_bf16.h>" in cuda
    parts = [headers["cuda_builtins.h"], headers["cuda_math.h"]]
    if vectors or has_float16:
        parts.append(headers["cuda_vectors.h"])
    parts += [f"EMU_VECTOR({name}{lanes}, {_VECTOR_ELEMENTS[name]}, {lanes})" for name, lanes in vectors]
    if has_float16:
        parts.append(headers["cuda_half.h"])
    parts.append('#line 1 "module.cu"')
    plain = without_async_ptx(_SYSTEM_INCLUDE.sub("", cuda))
    parts.append(_KERNEL.sub(lambda kernel: _announce_lines(_redirect_arrays(kernel[0])), plain))
    parts += [_entry_point(kernel) for kernel in find_kernels(cuda).values()]
    return "\n".join(parts)


def _announce_lines(kernel_source: str) -> str:
    """Before each statement that can fault, insert a call that tells the runtime its line number."""
    lines = kernel_source.split("\n")
    announced = lines[:1]
    for number, (previous, line) in enumerate(itertools.pairwise(lines), start=2):
        starts_statement = previous.rstrip().endswith((";", "{", "}"))
        if starts_statement and _RISKY_STATEMENT.match(line):
            announced.append(f"stridewise_at_line({number});{line}")
        else:
            announced.append(line)
    return "\n".join(announced)


def _redirect_arrays(kernel_source: str) -> str:
    numbers = itertools.count()

    def redirect(declaration: re.Match[str]) -> str:
        element, name, length = declaration["type"], declaration["name"], declaration["length"]
        if length:
            space = "shared" if declaration["shared"] else "local"
            storage = f'stridewise_{space}_array({next(numbers)}, "{name}", {length} * sizeof({element}))'
        else:
            storage = f'stridewise_dynamic_shared_array("{name}")'
        return f"{declaration['indent']}{element}* const {name} = ({element}*){storage};"

    return _ARRAY_DECLARATION.sub(redirect, kernel_source)


def _entry_point(kernel: KernelDefinition) -> str:
    arguments = ", ".join(
        f"({parameter.type})emu_arguments[{position}].{parameter.kind.name.lower()}"
        for position, parameter in enumerate(kernel.parameters)
    )
    return (
        'extern "C" __attribute__((externally_visible, no_sanitize("thread"))) '
        f"void emu_entry_{kernel.name}(const emu_argument* emu_arguments) {{ {kernel.name}({arguments}); }}"
    )
