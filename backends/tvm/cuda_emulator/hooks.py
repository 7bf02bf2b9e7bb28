"""Replaces TVM's CUDA backend by the emulator, and raises the faults that the emulator finds."""

import contextlib
import functools
import os
import subprocess
import tempfile
from collections.abc import Iterator
from typing import Any
from unittest import mock

from stridewise.backends.emulators.cuda.errors import InvalidCuda, KernelFault, UnsupportedConstruct
from stridewise.backends.emulators.cuda.host_compiler import host_compiler, require_compiler

from .kernels import kernel_fault, load_kernels
from .runtime import load_runtime


@functools.cache
def install() -> None:
    """Make ``tvm.cuda(0)`` an emulated device, for the rest of this process."""
    require_compiler()
    import tvm
    import tvm_ffi

    load_runtime().install()
    if tvm.cuda(0).device_name != "emulated":
        raise RuntimeError("the CUDA emulator must be installed before TVM first touches a real GPU")
    for error in (InvalidCuda, UnsupportedConstruct):
        tvm_ffi.register_error(error.__name__, error)
    for name, build in {"target.build.cuda": _build_emulated, "target.build.llvm": _build_host}.items():
        tvm.register_global_func(name, functools.partial(build, tvm.get_global_func(name)), override=True)


def _build_emulated(build_cuda: Any, module: Any, target: Any) -> Any:
    # This makes TVM generate CUDA source without compiling it, even on a machine with a CUDA driver.
    with mock.patch.dict(os.environ, TVM_COMPILE_FORCE_FALLBACK="1"):
        cuda = str(build_cuda(module, target).inspect_source())
    launch_tags = {}
    for function in module.functions.values():
        if function.attrs.get("tirx.is_global_func", False):
            tags = function.attrs.get("tirx.kernel_launch_params", ())
            launch_tags[str(function.attrs["global_symbol"])] = list(map(str, tags))
    try:
        return load_kernels(cuda, launch_tags)
    except (InvalidCuda, UnsupportedConstruct):
        raise
    except Exception as error:
        # TVM has already generated its code, so a problem such as a full disk must not be blamed on it.
        raise UnsupportedConstruct(f"the CUDA emulator failed: {type(error).__name__}: {error}") from error


def _build_host(build_llvm: Any, module: Any, target: Any) -> Any:
    """Compile a TVM module's CPU code. At opt-level 0, link it as a shared library, which loads faster."""
    import tvm_ffi

    built = build_llvm(module, target)
    if target.attrs.get("opt-level") == 0:
        # The folder may be full, or mounted without the right to execute.
        failures = contextlib.suppress(OSError, RuntimeError, subprocess.CalledProcessError)
        with failures, tempfile.TemporaryDirectory(prefix="stridewise-") as scratch:
            code, library = f"{scratch}/host.o", f"{scratch}/host.so"
            built.write_to_file(code)
            link = [host_compiler().tool("ld"), "-shared", code, "-o", library]
            subprocess.run(link, check=True, capture_output=True)
            return tvm_ffi.load_module(library, keep_module_alive=False)
    return built


@contextlib.contextmanager
def checked() -> Iterator[None]:
    """Raise ``KernelFault`` at the end of the block if emulated code did wrong in it, such as a bad read.

    The launches that follow a fault in the block are skipped. Outside any such block, the call that
    faults raises a plain ``RuntimeError``.
    """
    install()
    runtime = load_runtime()
    nested = runtime.defer_faults(True)
    if not nested:
        runtime.take_fault()
    try:
        yield
    except Exception:
        # The fault came first, and probably caused the exception.
        _raise_pending_fault()
        raise
    else:
        _raise_pending_fault()
    finally:
        runtime.take_fault()
        runtime.defer_faults(nested)


def _raise_pending_fault() -> None:
    fields = list(load_runtime().take_fault())
    if not fields:
        return
    kind, detail, name = map(str, fields[:3])
    if kind == "unsupported":
        raise UnsupportedConstruct(f"the CUDA emulator cannot run {name}: {detail}")
    if not name:
        raise KernelFault(kind, detail)
    raise kernel_fault(kind, detail, name, fields[3], tuple(fields[4:7]), tuple(fields[7:10]), fields[10:])
