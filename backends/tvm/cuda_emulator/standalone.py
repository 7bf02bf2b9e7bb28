"""Packs the whole emulator into one Python source text, so that a bug report can run without Stridewise."""

import ast
import functools
import importlib
import inspect
import re
import textwrap

from stridewise.backends.emulators.cuda.native import native_sources
from stridewise.backends.protocol import AdapterLimit, Fault

from .runtime import DEVICE_SOURCE

# Each module comes after those that it imports.
_EMULATOR_MODULES = (
    *("errors", "cache", "host_compiler", "declarations", "nvidia_compilers"),
    *("async_copies", "translation", "host_code", "runtime", "module"),
)
_MODULES = (
    *(f"emulators.cuda.{name}" for name in _EMULATOR_MODULES),
    *(f"tvm.cuda_emulator.{name}" for name in ("runtime", "kernels", "hooks")),
)
_ERRORS = ("KernelFault", "InvalidCuda", "MissingCompiler", "UnsupportedConstruct")


@functools.cache
def standalone_source() -> str:
    """Return Python source of the whole CUDA emulator, to paste at the top level of a script.

    It defines only ``install``, ``checked`` and the emulator's exceptions, and needs only TVM and g++.
    """
    sources = native_sources() | {"device.cc": DEVICE_SOURCE}
    files = "".join(f"    {name!r}: {_literal(text)},\n" for name, text in sources.items())
    base_errors = map(inspect.getsource, (AdapterLimit, Fault))
    modules = "\n\n".join([*base_errors, *map(_without_own_imports, _MODULES)])
    modules = re.sub("(?m)^DEVICE_SOURCE = .*", 'DEVICE_SOURCE = _CUDA_EMULATOR_FILES["device.cc"]', modules)
    public = ", ".join(["install", "checked", *_ERRORS])
    return (
        "# A CUDA emulator: it runs the kernels that TVM generates on the CPU, and checks their accesses.\n"
        f"_CUDA_EMULATOR_FILES = {{\n{files}}}\n\n\n"
        "def _define_cuda_emulator():\n"
        "    native_sources = _CUDA_EMULATOR_FILES.copy\n\n"
        f"{textwrap.indent(modules, '    ')}\n\n"
        f"    for error in ({', '.join(_ERRORS)}):\n"
        "        error.__qualname__ = error.__name__\n"
        f"    return {public}\n\n\n"
        f"{public} = _define_cuda_emulator()\n"
    )


def _literal(text: str) -> str:
    """Return the text as a Python string literal: a raw one if possible, since that is easier to read."""
    return f"r'''{text}'''" if "'''" not in text and text.endswith("\n") else repr(text)


def _without_own_imports(module: str) -> str:
    source = inspect.getsource(importlib.import_module(f"stridewise.backends.{module}"))
    lines = source.splitlines()
    for statement in reversed(ast.parse(source).body):
        if isinstance(statement, ast.ImportFrom) and (
            statement.level or "stridewise" in str(statement.module)
        ):
            del lines[statement.lineno - 1 : statement.end_lineno]
    return "\n".join(lines)
