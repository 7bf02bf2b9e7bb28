"""Compiles CUDA source into a library whose kernels run on the CPU, and traces faults to source lines."""

import ctypes
import linecache
import os
import platform
import re
import subprocess
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

from .cache import Loaded, load_cached
from .declarations import Declaration, find_declarations, only_code
from .host_code import without_host_code
from .host_compiler import CompileError, host_compiler
from .runtime import load_emulator
from .translation import kernel_table, prelude, translate

SOURCE_NAME = "module.cu"
# The runtime defines these as __wrap_NAME. Under their own names, another library could receive the calls.
_INTERCEPTED = (
    *("__ubsan_handle_type_mismatch_v1", "__tls_get_addr", "__assert_fail", "memcpy", "memset"),
    *("__tsan_read_range", "__tsan_write_range"),
    *(
        f"__tsan_{access}{size}"
        for access in ("read", "write", "volatile_read", "volatile_write")
        for size in (1, 2, 4, 8, 16)
    ),
)
# These are renamed too, but not defined, so a kernel that calls one fails to load. Some allocate memory that
# would have no checks. The others exist only on the host, and most of them would end the whole process.
_REFUSED = (
    *("malloc", "_Znwm", "_Znam", "rand", "exit", "_exit", "_Exit", "quick_exit", "abort"),
    *("_ZSt24__throw_out_of_range_fmtPKcz", "_ZSt25__throw_bad_function_callv"),
)
LANGUAGE_FLAGS = (
    "-std=c++17",
    "-fno-exceptions",
    # These three give the same results on x86-64 and aarch64.
    "-ffp-contract=off",
    "-fsigned-char",
    "-fwrapv",
)
_KERNEL_FLAGS = (
    # This compiles fastest, and keeps every memory access of the source, in the source's order.
    "-O0",
    # These skip the functions that no kernel calls.
    *("-fwhole-program", "-ftoplevel-reorder", "-ffunction-sections", "-Wl,--gc-sections"),
    # Collecting garbage would take almost half of g++'s time on an unrolled kernel.
    "--param=ggc-min-heapsize=500000",
    *("-w", "-Wno-narrowing", "-pipe", "-shared", "-fPIC", "-nostdlib", "-fno-plt", "-fno-use-linker-plugin"),
    *("-fvisibility=hidden", "-fno-gnu-unique"),
    *("-fno-asynchronous-unwind-tables", "-fno-stack-protector", "-fstack-clash-protection"),
    # library.h needs frames to walk, a call for each shared variable, and to see which have initializers.
    *(
        "-fno-omit-frame-pointer",
        "-fno-zero-initialized-in-bss",
        "-fno-builtin-memcpy",
        "-fno-builtin-memset",
    ),
    "-mtls-dialect=gnu" if platform.machine() == "x86_64" else "-mtls-dialect=trad",
    # This inserts a call before each load and store. memory_calls.h defines the called functions.
    "-fsanitize=thread,alignment",
    *("--param=tsan-instrument-func-entry-exit=0", "--param=tsan-distinguish-volatile=1"),
    *(f"-Wl,--wrap={name}" for name in (*_INTERCEPTED, *_REFUSED)),
)
# Unlike the default script, this drops the constructors of the host's variables, which loading would run.
# The code starts high, because the lines of dropped functions keep addresses from 0 on.
_LINKER_SCRIPT = """SECTIONS {
  . = 0x100000 + SIZEOF_HEADERS;
  .text : { *(.text .text.*) }
  .rodata : { *(.rodata .rodata.*) }
  . = ALIGN(CONSTANT(MAXPAGESIZE));
  .tdata : { *(.tdata .tdata.*) }
  .tbss : { *(.tbss .tbss.*) }
  .data : { *(.data .data.*) }
  .bss : { *(.bss .bss.*) }
  /DISCARD/ : { *(.init_array .init_array.*) }
}"""


class Module:
    """CUDA source, compiled for the kernels that `names` lists, such as "copy" or "tiles::copy<float, 8>".

    `source` is the original code, and `text` is that code after any preprocessing, with line markers.
    Set `generated` if a compiler wrote the source: fewer of CUDA's functions are then defined, which
    compiles faster. Raises CompileError if g++ fails, and ValueError if a named kernel is missing.
    """

    def __init__(
        self, source: str, text: str, names: Sequence[str], flags: Sequence[str] = (), generated: bool = False
    ) -> None:
        self.source, self.text, self._flags = source, text, [*LANGUAGE_FLAGS, *flags]
        code = only_code(text)
        declarations = list(find_declarations(code))
        self.kernels = {name: _find_kernel(name, declarations, code) for name in names}
        self._prelude, self._table = prelude(text, code, not generated), kernel_table(self.kernels)
        self._looked_up: dict[str, str] = {}
        self.translated = translate(text, code, declarations)

    def with_library(self, use: Callable[[Path], Loaded]) -> Loaded:
        """Compile the kernels into a shared library, unless one is cached, and return ``use(its path)``."""
        compiler, flags = host_compiler(), [*self._flags, *_KERNEL_FLAGS, "-gdwarf-4", "-g1"]

        def build(output: Path) -> None:
            script = output.with_suffix(".ld")
            script.write_text(_LINKER_SCRIPT, encoding="utf-8")
            arguments = [*flags, "-T", str(script), "-x", "c++", "-", "-o", str(output)]
            try:
                compiler.run(arguments, self._prelude + self.translated + self._table)
            except CompileError:
                device_code = without_host_code(self.translated, self._prelude, self._table, flags)
                compiler.run(arguments, self._prelude + device_code + self._table)

        inputs = [compiler.identity, *flags, self._prelude, self.translated, self._table]
        return load_cached(inputs, ".so", build, use)

    def load(self) -> None:
        """Compile the kernels into a shared library and load it, so that they can be launched."""
        emulator = load_emulator()

        def load_library(path: Path) -> ctypes.c_void_p:
            error = ctypes.c_char_p()
            if library := emulator.stridewise_load(os.fsencode(path), ctypes.byref(error)):
                return ctypes.c_void_p(library)
            reason = os.fsdecode(error.value or b"").rpartition(".so: ")[2]
            raise CompileError(re.sub(r"undefined symbol: (?:__wrap_)?(.*)", r"it cannot call \1", reason))

        self.library = self.with_library(load_library)
        weakref.finalize(self, emulator.stridewise_unload, self.library).atexit = False
        self.entries = {
            name: emulator.stridewise_kernel(self.library, number).contents
            for number, name in enumerate(self.kernels)
        }

    def places(self, sites: Sequence[int]) -> list[tuple[str, int]]:
        """Look up the source file and line of each code address in `sites`, skipping any without one."""
        addresses = "\n".join(hex(4 * site) for site in sites if site)

        def look_up(library: Path) -> str:
            command = [host_compiler().tool("addr2line"), "-e", str(library)]
            return subprocess.run(command, input=addresses, capture_output=True, text=True).stdout

        if addresses not in self._looked_up:  # shrinking meets the same fault many times
            try:
                self._looked_up[addresses] = self.with_library(look_up)
            except (OSError, CompileError):  # the fault still counts
                return []
        found = re.findall(r"^(.+):([1-9]\d*)", self._looked_up[addresses], re.MULTILINE)
        return [(SOURCE_NAME if Path(file).name == SOURCE_NAME else file, int(line)) for file, line in found]

    def quote(self, file: str, line: int) -> str:
        if file != SOURCE_NAME:
            return f"{file}, line {line}: {linecache.getline(file, line).strip()}"
        return f"line {line}: {''.join(self.source.split(chr(10))[line - 1 : line]).strip()}"


def _find_kernel(name: str, declarations: Sequence[Declaration], code: str) -> Declaration:
    kernels = {declaration.name: declaration for declaration in declarations if declaration.is_kernel}
    plain = re.fullmatch(r"\s*(?:\w*\s*::\s*)*(\w+)\s*(?:<[^;{}#]*>\s*)?", name)
    if not plain or plain[1] not in kernels:
        if sum(map(code.count, "({")) > sum(map(code.count, "})")):
            raise ValueError("the source opens a bracket that it never closes")
        raise ValueError(f"the source defines no kernel {name!r}; it defines {', '.join(kernels) or 'none'}")
    return kernels[plain[1]]
