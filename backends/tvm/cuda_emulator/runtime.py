"""Builds and loads the emulator's C++ runtime."""

import ctypes
import functools
from pathlib import Path
from typing import Any

from stridewise.backends.emulators.cuda.cache import load_cached
from stridewise.backends.emulators.cuda.host_compiler import host_compiler
from stridewise.backends.emulators.cuda.native import native_sources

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


@functools.cache
def load_runtime() -> Any:
    """Compile the emulator's C++ runtime unless it is cached, and load it as a TVM module."""
    import tvm
    import tvm_ffi

    compiler = host_compiler()
    sources = {name: text for name, text in native_sources().items() if not name.startswith("cuda_")}
    include_folders = _tvm_include_folders()
    libraries = [tvm.base._LOADED_LIBS["tvm_runtime"]._name, tvm_ffi.libinfo.find_libtvm_ffi()]

    def build(output: Path) -> None:
        for name, text in sources.items():
            output.with_name(name).write_text(text, encoding="utf-8")
        includes = [f"-I{folder}" for folder in include_folders]
        main = str(output.with_name("runtime.cc"))
        compiler.run([*RUNTIME_FLAGS, *includes, main, *map(str, libraries), "-ldl", "-o", str(output)])

    def load(path: Path) -> Any:
        # The symbols are made global, so that kernel libraries find the functions that they call.
        ctypes.CDLL(str(path), mode=ctypes.RTLD_GLOBAL)
        return tvm_ffi.load_module(str(path))

    # The cache key holds the text of TVM's headers, since editing TVM does not change its version number.
    tvm_headers = [
        header.read_text(encoding="utf-8", errors="replace")
        for folder in include_folders
        for part in ("dlpack", "tvm/ffi", "tvm/runtime")
        for header in sorted((folder / part).rglob("*.h"))
    ]
    inputs = [compiler.identity, *RUNTIME_FLAGS, *sources.values(), *tvm_headers]
    return load_cached(inputs, ".so", build, load)


def _tvm_include_folders() -> list[Path]:
    import tvm
    import tvm_ffi

    package = Path(tvm.__file__).resolve().parent
    # A wheel has the headers inside the package, and a source tree has them beside python/.
    for folder in (package / "include", package.parent.parent / "include"):
        if (folder / "tvm/runtime/device_api.h").is_file():
            ffi_folders = (tvm_ffi.libinfo.find_include_path(), tvm_ffi.libinfo.find_dlpack_include_path())
            return [folder, *map(Path, dict.fromkeys(ffi_folders))]
    raise RuntimeError(f"the CUDA emulator needs TVM's C++ headers, and found none in or beside {package}")
