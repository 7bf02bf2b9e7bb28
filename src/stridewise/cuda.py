"""Runs your own CUDA kernel on NumPy arrays without a GPU, and checks each of its accesses to memory."""

import ctypes
import functools
import os
import re
import threading
import time
import warnings
from collections.abc import Sequence
from concurrent import futures
from pathlib import Path
from typing import Any

from stridewise.backends.emulators.cuda.arguments import HostBuffer, LaunchArguments, launch_sizes, lay_out
from stridewise.backends.emulators.cuda.errors import (
    InvalidCuda,
    KernelFault,
    MissingCompiler,
    UnsupportedConstruct,
)
from stridewise.backends.emulators.cuda.host_compiler import CompileError, first_error, host_compiler
from stridewise.backends.emulators.cuda.module import SOURCE_NAME, Module
from stridewise.backends.emulators.cuda.nvidia_compilers import verdict_on_line
from stridewise.backends.emulators.cuda.preprocessing import compiler_flags, has_own_headers, preprocess
from stridewise.backends.emulators.cuda.runtime import NativeFault, load_emulator

__all__ = ["InvalidCuda", "Kernel", "KernelFault", "MissingCompiler", "UnsupportedConstruct"]

_one_launch_at_a_time = threading.Lock()


class Kernel:
    """A `__global__` function of CUDA source, compiled for the emulator. Call it as CuPy's RawKernel.

    `source` is text, or the Path of a file. `name` is as in C++, such as "copy" or "ops::copy<float, 8>".
    `options` are as for NVRTC, such as "-DTILE=8". Host code in the source is ignored.
    """

    block_time_limit = 10.0  # the CPU seconds that one block may take before the launch is stopped

    def __init__(self, source: str | os.PathLike[str], name: str, options: Sequence[str] = ()) -> None:
        self._arguments = source, name, options
        flags = compiler_flags(options)
        if isinstance(source, os.PathLike):
            flags += ["-iquote", str(Path(source).absolute().parent)]
            source = Path(source).read_text(encoding="utf-8", errors="replace")
        if not isinstance(source, str) or not isinstance(name, str):
            raise TypeError("a Kernel needs its source as a str or a Path, and its name as a str")
        if re.fullmatch(r".*\.cuh?", source):
            raise ValueError(f"a str is taken as the source itself; to read a file, pass Path({source!r})")
        if "\0" in source:
            raise ValueError("the source holds NUL characters, as UTF-16 does; save it as UTF-8")
        self.name = name
        source = re.sub(r"\r\n?", "\n", source.removeprefix("\ufeff"))
        # A header of the user's own may have been edited since the last time.
        compile_ = _compile.__wrapped__ if has_own_headers(source, flags) else _compile
        self._module = compile_(source, name, tuple(flags))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments, {"block_time_limit": self.block_time_limit}

    def __call__(
        self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], shared_mem: int = 0
    ) -> None:
        """Launch the kernel, which changes the arrays in `args` only if it has no fault.

        Raises KernelFault for what is illegal or undefined on a GPU, UnsupportedConstruct for a limit of the
        emulator, and TimeoutError if a block does not end.
        """
        sizes = launch_sizes(grid, block, shared_mem)
        entry, names = self._module.entries[self.name], self._module.kernels[self.name].parameter_names
        if len(names) != entry.count:
            names = [f"argument {position}" for position in range(entry.count)]
        arguments = lay_out(args, entry.parameters[: entry.count], names)
        fault = self._launch(sizes, arguments)
        if not fault.kind:
            return
        kind, detail = fault.kind.decode(), fault.detail.decode(errors="replace")
        if kind == "read-only":
            raise ValueError(
                f"{self.name} writes to {arguments.owners[int(detail)]}, which is a read-only array"
            )
        places = self._module.places(fault.sites)
        quoted = [self._module.quote(*place) for place in places]
        detail += f", at {quoted[0]}" if quoted else ""
        if kind == "unsupported":
            raise UnsupportedConstruct(f"the CUDA emulator cannot run {self.name}: {detail}")
        if kind == "timeout":
            raise TimeoutError(
                f"a block of {self.name} was stopped after {self.block_time_limit:g} s (block_time_limit). "
                f"It never ends, waits for another thread in a loop, or is too slow in the emulator: {detail}"
            )
        grid, block = tuple(sizes[:3]), tuple(sizes[3:6])
        evidence = "\n".join([*quoted, f"{self.name} is launched with grid {grid}, block {block}"])
        lines = tuple(line for file, line in places if file == SOURCE_NAME)
        error = KernelFault(kind, detail, self.name, self._module.source, grid, block, lines, evidence)
        error.args = (f"emulated kernel {self.name}, {kind}: {detail}",)
        raise error

    def _launch(self, sizes: list[int], arguments: LaunchArguments) -> NativeFault:
        """Run the kernel in a second thread, so that the caller can stop it on a timeout or Ctrl-C."""
        emulator, fault = load_emulator(), NativeFault()
        with _one_launch_at_a_time, futures.ThreadPoolExecutor(1) as pool:
            launch = pool.submit(
                emulator.stridewise_launch_on_host,
                self._module.library,
                ctypes.byref(self._module.entries[self.name]),
                (ctypes.c_long * len(sizes))(*sizes),
                (ctypes.c_char_p * len(arguments.values))(*arguments.values),
                (HostBuffer * len(arguments.buffers))(*arguments.buffers),
                ctypes.c_size_t(len(arguments.buffers)),
                ctypes.byref(fault),
            )
            try:
                blocks_run, deadline = None, time.process_time() + self.block_time_limit
                while futures.wait([launch], 0.05).not_done and time.process_time() < deadline:
                    if (count := emulator.stridewise_blocks_run()) != blocks_run:
                        blocks_run, deadline = count, time.process_time() + self.block_time_limit
            finally:
                while futures.wait([launch], 0.001).not_done:
                    emulator.stridewise_interrupt()
        launch.result()
        return fault


@functools.lru_cache(maxsize=256)
def _compile(source: str, name: str, flags: tuple[str, ...]) -> Module:
    """Compile and load one kernel, or raise an error that blames either the source or the emulator."""
    # nvcc includes these by itself. They are slow to parse, and most kernels need none of them.
    implied = ("-include", "cmath", "-include", "algorithm") if "std::" in source else ()
    try:
        text, missing = preprocess(source, [*flags, *implied])
    except CompileError as error:
        raise InvalidCuda(f"the source cannot be preprocessed: {first_error(str(error))}") from None
    language = [flag for flag in flags if flag.startswith("-std=")]
    # This option of g++ 12 fills variables that are never set, so that using one spoils the result.
    if "__GNUC__ 11" not in host_compiler().identity:
        language.append("-ftrivial-auto-var-init=pattern")
    module = Module(source, text, [name], language)
    absence = f"these headers were not found, and count as empty: {', '.join(missing)}; -I names a folder"
    try:
        module.load()
    except CompileError as error:
        message = first_error(str(error))
        if message.startswith("the name of the kernel"):
            reason = message.partition("error: ")[2]
            raise ValueError(
                f"{name!r} does not name one kernel; check its namespace and template arguments ({reason})"
            ) from None
        is_wrong, opinion = (False, absence) if missing else verdict_on_line(text, name, message)
        if is_wrong:
            raise InvalidCuda(f"{opinion} ({message})") from None
        raise UnsupportedConstruct(
            f"the CUDA emulator cannot compile {name}: {message} ({opinion})"
        ) from None
    # If the kernel compiles without a missing header, the header can matter only through an #if.
    if missing and re.search(r"#\s*if", source):
        warnings.warn(absence, stacklevel=3)
    return module
