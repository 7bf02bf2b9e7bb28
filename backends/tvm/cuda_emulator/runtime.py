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
    ffi_folders = (tvm_ffi.libinfo.find_include_path(), tvm_ffi.libinfo.find_dlpack_include_path())
    include_folders = dict.fromkeys(map(Path, (tvm.libinfo.find_include_path(), *ffi_folders)))
    libraries = [tvm.base._LOADED_LIBS["tvm_runtime"]._name, tvm_ffi.libinfo.find_libtvm_ffi()]
    # Little time is spent in device.cc, and optimising TVM's headers would take seconds.
    arguments = ["-O0", *(f"-I{folder}" for folder in include_folders), *map(str, libraries)]
    # The cache key holds the text of TVM's headers, since editing TVM does not change its version number.
    tvm_headers = [
        header.read_text(encoding="utf-8", errors="replace")
        for folder in include_folders
        for part in ("dlpack", "tvm/ffi", "tvm/runtime")
        for header in sorted((folder / part).rglob("*.h"))
    ]
    return load_native({"device.cc": DEVICE_SOURCE}, arguments, tvm_headers, tvm_ffi.load_module)
