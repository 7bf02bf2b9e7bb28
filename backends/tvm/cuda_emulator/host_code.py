"""Loads a module's host code without TVM's JIT, whose optimising takes longer than the kernels run."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

from stridewise.backends.emulators.cuda.host_compiler import host_compiler


def build_host(build_llvm: Any, module: Any, target: Any) -> Any:
    """Build a module's CPU code with TVM. At opt-level 0, load it as a shared library to avoid the JIT."""
    import tvm_ffi

    built = build_llvm(module, target)
    if target.attrs.get("opt-level") != 0:
        return built
    try:
        with tempfile.TemporaryDirectory(prefix="stridewise-") as scratch:
            code, library = str(Path(scratch, "host.o")), str(Path(scratch, "host.so"))
            built.write_to_file(code)
            subprocess.run(
                [host_compiler().tool("ld"), "-shared", code, "-o", library], check=True, capture_output=True
            )
            return tvm_ffi.load_module(library, keep_module_alive=False)
    except (
        OSError,
        RuntimeError,
        subprocess.CalledProcessError,
    ):  # the folder may be full, or mounted without the right to execute
        return built
