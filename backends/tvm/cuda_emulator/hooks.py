"""Replaces TVM's CUDA backend by the emulator, and raises the faults that the emulator finds."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

from stridewise.backends.emulators.cuda.errors import InvalidCuda, KernelFault, UnsupportedConstruct
from stridewise.backends.emulators.cuda.host_compiler import require_compiler

from .host_code import build_host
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
    build = functools.partial(_build_emulated, tvm.get_global_func("target.build.cuda"))
    tvm.register_global_func("target.build.cuda", build, override=True)
    build = functools.partial(build_host, tvm.get_global_func("target.build.llvm"))
    tvm.register_global_func("target.build.llvm", build, override=True)


def _build_emulated(build_cuda: Any, module: Any, target: Any) -> Any:
    with _source_only():
        cuda = str(build_cuda(module, target).inspect_source())
    launch_tags = {
        str(function.attrs["global_symbol"]): [
            str(tag) for tag in function.attrs.get("tirx.kernel_launch_params", ())
        ]
        for function in module.functions.values()
        if function.attrs.get("tirx.is_global_func", False)
    }
    try:
        return load_kernels(cuda, launch_tags)
    except (InvalidCuda, UnsupportedConstruct):
        raise
    except Exception as error:
        # TVM has already generated its code, so a problem such as a full disk must not be blamed on it.
        raise UnsupportedConstruct(f"the CUDA emulator failed: {type(error).__name__}: {error}") from error


@contextlib.contextmanager
def _source_only() -> Iterator[None]:
    """Make TVM generate CUDA source without compiling it, even on a machine with a CUDA driver."""
    variable = "TVM_COMPILE_FORCE_FALLBACK"
    previous = os.environ.get(variable)
    os.environ[variable] = "1"
    try:
        yield
    finally:
        if previous is None:
            del os.environ[variable]
        else:
            os.environ[variable] = previous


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


def launch_count() -> int:
    """Return how many kernel launches this process has asked for so far."""
    install()
    return int(load_runtime().launch_count())
