"""Builds and loads the CUDA emulator's C++ runtime, and declares the runtime's structs for ctypes."""

import ctypes
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .cache import Loaded, load_cached
from .errors import UnsupportedConstruct
from .host_compiler import host_compiler
from .native import native_sources

RUNTIME_FLAGS = (
    "-std=c++17",
    "-O2",
    "-shared",
    "-fPIC",
    "-fvisibility=hidden",
    # The fortified longjmp refuses to jump between stacks, and so would a hardware shadow stack.
    "-U_FORTIFY_SOURCE",
    "-fcf-protection=none",
)


class Parameter(ctypes.Structure):
    _fields_ = (("dtype", ctypes.c_char_p), ("size", ctypes.c_size_t), ("is_pointer", ctypes.c_bool))


class KernelEntry(ctypes.Structure):
    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("parameters", ctypes.POINTER(Parameter)),
        ("count", ctypes.c_size_t),
    )


class NativeFault(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_char_p), ("detail", ctypes.c_char * 512), ("sites", ctypes.c_uint * 2))


def load_native(
    sources: Mapping[str, str], arguments: Sequence[str], key: Sequence[str], load: Callable[[Path], Loaded]
) -> Loaded:
    """Build a shared library, or find it in the cache, and return ``load(path of the library)``.

    `sources` maps file names to C++ text. The last file is compiled, and can include the others and the
    emulator's headers. `key` holds further strings whose change must cause a new build.
    """
    compiler = host_compiler()
    files = {name: text for name, text in native_sources().items() if re.match(r"(?!cuda_).*\.h$", name)}
    files |= sources

    def build(output: Path) -> None:
        for name, text in files.items():
            output.with_name(name).write_text(text, encoding="utf-8")
        main = output.with_name(list(sources)[-1])
        compiler.run([*RUNTIME_FLAGS, str(main), *arguments, "-ldl", "-pthread", "-o", str(output)])

    inputs = [compiler.identity, *RUNTIME_FLAGS, *sources, *files.values(), *key]
    return load_cached(inputs, ".so", build, load)


@functools.cache
def load_emulator() -> ctypes.CDLL:
    """Build and load the emulator's C++ runtime with global symbols, so that kernels can call into it."""
    main = {"emulator.cc": native_sources()["emulator.cc"]}
    emulator = load_native(main, (), (), lambda path: ctypes.CDLL(str(path), mode=ctypes.RTLD_GLOBAL))
    emulator.stridewise_start.restype = ctypes.c_bool
    emulator.stridewise_load.restype = ctypes.c_void_p
    emulator.stridewise_kernel.restype = ctypes.POINTER(KernelEntry)
    if not emulator.stridewise_start():
        raise UnsupportedConstruct("the CUDA emulator cannot reserve 1 GiB of address space")
    return emulator
