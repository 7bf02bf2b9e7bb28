"""Compiles CUDA source into a TVM module whose kernels run on the CPU."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from stridewise.backends.emulators.cuda.cache import Loaded, load_cached
from stridewise.backends.emulators.cuda.errors import UnsupportedConstruct
from stridewise.backends.emulators.cuda.host_compiler import CompileError, host_compiler
from stridewise.backends.emulators.cuda.native import native_sources
from stridewise.backends.emulators.cuda.nvidia_compilers import check_cuda, first_error
from stridewise.backends.emulators.cuda.translation import find_kernels, translate

from .runtime import load_runtime

_SANITIZER_CALLS = (
    "__tsan_init",
    "__ubsan_handle_type_mismatch_v1",
    *(
        f"__tsan_{access}{size}"
        for access in ("read", "write", "volatile_read", "volatile_write")
        for size in (1, 2, 4, 8, 16)
    ),
)
_KERNEL_FLAGS = (
    "-std=c++17",
    # This compiles fastest, and keeps every memory access of the source, in the source's order.
    "-O0",
    # Together, these skip the helpers of TVM's prelude that no kernel calls.
    "-fwhole-program",
    "-ftoplevel-reorder",
    # Collecting garbage would take almost half of g++'s time on an unrolled kernel.
    "--param=ggc-min-heapsize=500000",
    "-fno-use-linker-plugin",
    "-w",
    "-pipe",
    "-shared",
    "-s",
    "-fPIC",
    "-fno-plt",
    "-nostdinc",
    "-nostdlib",
    "-fno-exceptions",
    "-fno-asynchronous-unwind-tables",
    "-fno-stack-protector",
    # These three give the same results on x86-64 and aarch64.
    "-ffp-contract=off",
    "-fsigned-char",
    "-fwrapv",
    # This inserts a call before each load and store. memory_calls.h defines the called functions.
    "-fsanitize=thread,alignment",
    "--param=tsan-instrument-func-entry-exit=0",
    "--param=tsan-distinguish-volatile=1",
    # Under their own names, a library that was loaded earlier could receive these calls in our place.
    *(f"-Wl,--wrap={name}" for name in _SANITIZER_CALLS),
)

# TVM's names for the sizes of a launch, in the order that launch() in runtime.cc expects.
LAUNCH_TAGS = (
    *(f"{index}.{axis}" for index in ("blockIdx", "threadIdx") for axis in "xyz"),
    "tirx.use_dyn_shared_memory",
)


def load_kernels(cuda: str, launch_tags: Mapping[str, Sequence[str]]) -> Any:
    """Return a module with a function for each kernel in ``launch_tags``.

    A function takes the kernel's arguments, and then one launch size for each of the kernel's tags.
    """
    runtime = load_runtime()
    try:
        module = _compile_kernels(cuda)
    except CompileError as error:
        accepted_by = check_cuda(cuda, even_if_slow=True)
        opinion = f"{accepted_by} accepts it" if accepted_by else "no CUDA compiler could check it"
        raise UnsupportedConstruct(
            f"the CUDA emulator cannot compile this module ({opinion}): {first_error(str(error))}"
        ) from error
    check_cuda(cuda)

    kernels = find_kernels(cuda)
    for name, tags in launch_tags.items():
        if name not in kernels:
            raise UnsupportedConstruct(f"the CUDA emulator cannot parse the definition of {name}")
        if unknown := [tag for tag in tags if tag not in LAUNCH_TAGS]:
            raise UnsupportedConstruct(f"the CUDA emulator cannot launch {name} with {', '.join(unknown)}")
        kernel = kernels[name]
        runtime.add_kernel(
            module,
            name,
            kernel.source,
            kernel.max_threads,
            [parameter.name for parameter in kernel.parameters],
            [int(parameter.kind) for parameter in kernel.parameters],
            [LAUNCH_TAGS.index(tag) for tag in tags],
        )
    return module


def build_library(cuda: str, load: Callable[[Path], Loaded]) -> Loaded:
    """Compile the kernels into a shared library for the CPU, and return ``load(path)``."""
    compiler = host_compiler()
    source = translate(cuda, native_sources())

    def build(output: Path) -> None:
        compiler.run([*_KERNEL_FLAGS, "-x", "c++", "-", "-o", str(output)], source)

    return load_cached([compiler.identity, *_KERNEL_FLAGS, source], ".so", build, load)


def _compile_kernels(cuda: str) -> Any:
    def load(path: Path) -> Any:
        try:
            return load_runtime().load_module(str(path), cuda)
        except RuntimeError as error:
            # The kernel calls a function that the runtime lacks.
            raise CompileError(str(error)) from error

    return build_library(cuda, load)
