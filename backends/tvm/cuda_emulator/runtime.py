"""Builds and loads device.cc, which makes the emulator a device of TVM."""

import functools
from pathlib import Path
from typing import Any

from stridewise.backends.emulators.cuda.runtime import load_emulator, load_native

DEVICE_SOURCE = Path(__file__).with_name("device.cc").read_text(encoding="utf-8")


@functools.cache
def load_runtime() -> Any:
    """Compile device.cc, the emulated GPU's interface to TVM, unless it is cached, and load it."""
    import tvm
    import tvm_ffi

    load_emulator()
    include_folders = _tvm_include_folders()
    libraries = [tvm.base._LOADED_LIBS["tvm_runtime"]._name, tvm_ffi.libinfo.find_libtvm_ffi()]
    # Little time is spent in it, and optimising TVM's headers would take seconds.
    arguments = ["-O0", *(f"-I{folder}" for folder in include_folders), *map(str, libraries)]
    # The cache key holds the text of TVM's headers, since editing TVM does not change its version number.
    tvm_headers = [
        header.read_text(encoding="utf-8", errors="replace")
        for folder in include_folders
        for part in ("dlpack", "tvm/ffi", "tvm/runtime")
        for header in sorted((folder / part).rglob("*.h"))
    ]
    return load_native({"device.cc": DEVICE_SOURCE}, arguments, tvm_headers, tvm_ffi.load_module)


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
