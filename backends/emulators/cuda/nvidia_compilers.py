"""Asks an installed NVIDIA compiler, NVRTC or nvcc, whether source code is valid CUDA."""

import contextlib
import ctypes
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .cache import load_cached
from .declarations import without_system_headers
from .errors import InvalidCuda
from .host_compiler import first_error

_CHOICE_VARIABLE = "STRIDEWISE_CUDA_COMPILER"
_NVRTC_OPTIONS = ("--gpu-architecture=compute_80", "-default-device", "--device-int128", "-w")
# NVRTC lacks GNU's spellings, which cp.async is written in. TVM defines them too before it compiles.
_GNU_SPELLINGS = ("-D__asm__=asm", "-D__volatile__=volatile")
_NVRTC_ERROR_OUT_OF_MEMORY = 1
_EMPTY_KERNEL = 'extern "C" __global__ void empty() {}\n'

# TVM's prelude takes the integer types from libcu++, which is slow to parse and not in pip's NVRTC.
_LIBCUDACXX_BLOCK = re.compile(r"#ifdef __CUDACC_RTC__\n\s*#include <cuda/std/.*?\n#endif\n", re.DOTALL)
_INTEGER_TYPES = (
    "using int8_t = signed char; using int16_t = short; using int32_t = int; using int64_t = long; "
    "using uint8_t = unsigned char; using uint16_t = unsigned short; using uint32_t = unsigned; "
    "using uint64_t = unsigned long;"
)


@dataclass(frozen=True)
class NvidiaCompiler:
    name: str
    identity: str
    diagnose: Callable[[str], str]  # returns the errors in a source, or "" if there are none
    checks_every_module: bool


def cuda_compiler() -> str | None:
    """Return the name of the NVIDIA compiler that checks the generated CUDA, or None if there is none."""
    compiler = _chosen_compiler()
    if compiler is None:
        return None
    return compiler.name if compiler.checks_every_module else f"{compiler.name}, only where g++ fails"


def check_cuda(cuda: str, *, even_if_slow: bool = False) -> str | None:
    """Have NVRTC or nvcc check CUDA source, and raise ``InvalidCuda`` if it is rejected.

    Return the name of the compiler that accepted it, or None if no compiler was asked.
    """
    compiler = _chosen_compiler()
    if compiler is None or not (compiler.checks_every_module or even_if_slow):
        return None
    # A compiler that fails on the headers alone is badly installed, which is not the source's fault.
    headers = "".join(re.findall(r"^#include <.*\n", cuda, re.MULTILINE))
    if not _compiles_headers(compiler, headers):
        return None

    def record_acceptance(marker: Path) -> None:
        if errors := compiler.diagnose(cuda):
            # The compiler may have broken since it last passed this test, as it does on a full disk.
            if own_errors := compiler.diagnose(headers + _EMPTY_KERNEL):
                raise RuntimeError(f"{compiler.name} no longer works: {first_error(own_errors)}")
            raise InvalidCuda(f"{compiler.name} rejects the generated CUDA: {first_error(errors)}")
        marker.touch()

    load_cached([compiler.identity, cuda], ".accepted", record_acceptance, Path.stat)
    return compiler.name


def verdict_on_line(preprocessed: str, kernel: str, error: str) -> tuple[bool, str]:
    """Return whether NVRTC or nvcc also rejects the line of g++'s `error`, and a message that says so.

    Errors on other lines are ignored, because NVRTC rejects host code and has no standard library.
    """
    compiler, place = _chosen_compiler(), re.match(r"(.+?):(\d+):", error)
    included = dict.fromkeys(re.findall(r'^# 1 "(\w+\.h)" 1$', preprocessed, re.MULTILINE))
    headers = "".join(f"#include <{name}>\n" for name in included if re.match("cuda_[fbp]|mma|coop", name))
    if compiler is None or place is None or not _compiles_headers(compiler, headers):
        return False, "that is a mistake or a limit of the emulator; no CUDA compiler could tell which"
    use = f"__global__ void emu_use(void** place) {{ *place = (void*){kernel}; }}"
    source = f'{headers}{_INTEGER_TYPES}\n{without_system_headers(preprocessed)}\n#line 1 "use"\n{use}\n'
    for line in compiler.diagnose(source).splitlines():
        needs_library = re.search('"std"|class or namespace', line)
        if line.startswith(f"{place[1]}({place[2]}): error") and not needs_library:
            return True, f"{compiler.name} rejects the source: {line}"
    return False, f"{compiler.name} finds no mistake there"


@functools.cache
def _compiles_headers(compiler: NvidiaCompiler, headers: str) -> bool:
    return not compiler.diagnose(headers + _EMPTY_KERNEL)


def _chosen_compiler() -> NvidiaCompiler | None:
    return _find_compiler(os.environ.get(_CHOICE_VARIABLE) or "auto")


@functools.cache
def _find_compiler(choice: str) -> NvidiaCompiler | None:
    if choice == "auto":
        return _find_nvrtc() or _find_nvcc(checks_every_module=False)
    if choice == "none":
        return None
    if choice != "nvcc":
        raise ValueError(f"{_CHOICE_VARIABLE} must be auto, nvcc or none, not {choice!r}")
    if compiler := _find_nvcc(checks_every_module=True):
        return compiler
    raise ValueError(f"{_CHOICE_VARIABLE} is nvcc, but there is no working nvcc on PATH")


def _find_nvcc(*, checks_every_module: bool) -> NvidiaCompiler | None:
    nvcc = shutil.which("nvcc")
    version = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout if nvcc else ""
    release = re.search(r"release ([\d.]+)", version)
    if nvcc is None or release is None:
        return None
    diagnose = functools.partial(_run_nvcc, nvcc)
    return NvidiaCompiler(f"nvcc {release[1]}", version, diagnose, checks_every_module)


def _run_nvcc(nvcc: str, cuda: str) -> str:
    with tempfile.TemporaryDirectory(prefix="stridewise-") as scratch:
        Path(scratch, "module.cu").write_text(cuda, encoding="utf-8")
        command = [nvcc, "--cubin", "-arch=sm_80", "-w", "module.cu"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace")
    if done.returncode < 0 or "died due to signal" in done.stderr:
        raise RuntimeError(f"nvcc, or a program that it runs, was killed: {done.stderr.strip()}")
    return (done.stderr + done.stdout or "error") if done.returncode else ""


def _find_nvrtc() -> NvidiaCompiler | None:
    for path, include_folders in _nvrtc_candidates():
        with contextlib.suppress(OSError):
            library = ctypes.CDLL(path)
            # NVRTC opens this by its bare name, which works only if it is on the loader path or loaded.
            if os.path.isabs(path):
                for builtins in Path(path).parent.glob("libnvrtc-builtins.so.*"):
                    ctypes.CDLL(str(builtins))
            major, minor = ctypes.c_int(), ctypes.c_int()
            library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
            name = f"NVRTC {major.value}.{minor.value}"
            includes = (f"-I{folder}" for folder in include_folders if folder.is_dir())
            options = (*_NVRTC_OPTIONS, *_GNU_SPELLINGS, *includes)
            # These skip the optimiser and the declarations for textures, but older releases lack them.
            for attempt in ((*options, "-fdevice-syntax-only", "-minimal"), options):
                identity = " ".join([name, *attempt, _INTEGER_TYPES])
                diagnose = functools.partial(_run_nvrtc, library, attempt)
                compiler = NvidiaCompiler(name, identity, diagnose, checks_every_module=True)
                if _compiles_headers(compiler, ""):
                    return compiler
    return None


def _nvrtc_candidates() -> Iterator[tuple[str, list[Path]]]:
    """Yield each NVRTC library and its header folders: from pip, then CUDA toolkits, then the system."""
    for entry in sys.path:
        packages = Path(entry, "nvidia").absolute()
        for library in sorted(packages.glob("*/lib/libnvrtc.so.*"), reverse=True):
            yield str(library), [library.parent.parent / "include", packages / "cuda_runtime/include"]
    nvcc = shutil.which("nvcc")
    roots = (os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parent.parent, "/usr/local/cuda")
    toolkits = [Path(root).absolute() for root in roots if root]
    for toolkit in toolkits:
        for library in sorted(toolkit.glob("lib*/libnvrtc.so.*")):
            yield str(library), [toolkit / "include"]
    for name in ("libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"):
        yield name, [toolkit / "include" for toolkit in toolkits]


def _run_nvrtc(library: ctypes.CDLL, options: tuple[str, ...], cuda: str) -> str:
    source = _LIBCUDACXX_BLOCK.sub(lambda block: _INTEGER_TYPES + "\n" * block[0].count("\n"), cuda)
    program = ctypes.c_void_p()
    if library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"module.cu", 0, None, None):
        raise RuntimeError("NVRTC cannot create a program")
    try:
        encoded = (ctypes.c_char_p * len(options))(*map(os.fsencode, options))
        status = library.nvrtcCompileProgram(program, len(options), encoded)
        if status == 0:
            return ""
        if status == _NVRTC_ERROR_OUT_OF_MEMORY:
            raise MemoryError("NVRTC ran out of memory")
        size = ctypes.c_size_t()
        library.nvrtcGetProgramLogSize(program, ctypes.byref(size))
        log = ctypes.create_string_buffer(size.value + 1)
        library.nvrtcGetProgramLog(program, log)
        return log.value.decode(errors="replace").strip() or f"error {status}"
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))
