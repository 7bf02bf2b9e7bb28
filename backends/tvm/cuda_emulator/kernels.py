"""Compiles CUDA source into a TVM module whose kernels run on the CPU."""

import ctypes
import re
from collections.abc import Mapping, Sequence
from typing import Any

from stridewise.backends.emulators.cuda.declarations import place_of
from stridewise.backends.emulators.cuda.errors import KernelFault, UnsupportedConstruct
from stridewise.backends.emulators.cuda.host_compiler import CompileError, first_error
from stridewise.backends.emulators.cuda.module import SOURCE_NAME, Module
from stridewise.backends.emulators.cuda.nvidia_compilers import check_cuda

from .runtime import load_runtime

# TVM's names for the sizes of a launch, in the order that launch() in device.cc expects.
LAUNCH_TAGS = (
    *(f"{index}.{axis}" for index in ("blockIdx", "threadIdx") for axis in "xyz"),
    "tirx.use_dyn_shared_memory",
)

# The runtime checks the alignment of TVM's scalars, and g++ that of its vectors inside their copy functions.
_OPENING = f'#define __global__ __attribute__((no_sanitize("alignment")))\n# 1 "{SOURCE_NAME}"\n'
# An unrolled kernel has thousands of temporary vectors. As plain structs, whose accesses are not
# instrumented, they compile much faster. The loads that fill them are still checked.
_TEMPORARY = r" ((?:int|longlong|float|double)([24])) (v?__\d*)"
_PLAIN_TEMPORARIES = {
    rf"{_TEMPORARY};": r" emu_plain\2<\1> \3;",
    rf"{_TEMPORARY} = make_\1(\(.*\));": r" emu_plain\2<\1> \3 = EMU_BRACES\4;",
    rf"{_TEMPORARY} = (\*\(\1\*\).*);": r" auto \3 = emu_plain(\4);",
}


def module_of(cuda: str, names: Sequence[str]) -> Module:
    """Prepare the kernels `names` of TVM's CUDA source for the emulator, without running a preprocessor."""
    text = cuda.replace("#include <", "// <")
    for temporary, plain in _PLAIN_TEMPORARIES.items():
        text = re.sub(temporary, plain, text)
    return Module(cuda, _OPENING + text, names, generated=True)


def load_kernels(cuda: str, launch_tags: Mapping[str, Sequence[str]]) -> Any:
    """Compile CUDA source into a TVM module whose kernels run on the CPU.

    ``launch_tags`` maps a kernel's name to the launch sizes that follow its arguments, such as "threadIdx.x".
    """
    runtime = load_runtime()
    try:
        compiled = module_of(cuda, list(launch_tags))
        compiled.load()
    except CompileError as error:
        accepted_by = check_cuda(cuda, even_if_slow=True)
        opinion = f"{accepted_by} accepts it" if accepted_by else "no CUDA compiler could check it"
        raise UnsupportedConstruct(
            f"the CUDA emulator cannot compile this module ({opinion}): {first_error(str(error))}"
        ) from error
    check_cuda(cuda)

    module = runtime.make_module(cuda)
    for name, tags in launch_tags.items():
        if unknown := [tag for tag in tags if tag not in LAUNCH_TAGS]:
            raise UnsupportedConstruct(f"the CUDA emulator cannot launch {name} with {', '.join(unknown)}")
        entry = ctypes.c_void_p(ctypes.addressof(compiled.entries[name]))
        numbers = [LAUNCH_TAGS.index(tag) for tag in tags]
        runtime.add_kernel(module, name, compiled.library, entry, numbers, compiled)
    return module


def kernel_fault(
    kind: str,
    detail: str,
    name: str,
    compiled: Module,
    grid: tuple[int, ...],
    block: tuple[int, ...],
    sites: Sequence[int],
) -> KernelFault:
    """Make the KernelFault for an error in an emulated kernel, quoting the CUDA of that kernel alone."""
    kernel = compiled.kernels[name]
    (_, first), (_, last) = (place_of(compiled.text, end) for end in (kernel.start, kernel.end))
    source = compiled.source.split("\n")[first - 1 : last]
    lines = tuple(line - first + 1 for _, line in compiled.places(sites) if first <= line <= last)
    quoted = [f"line {line}: {source[line - 1].strip()}" for line in lines]
    evidence = "\n".join([*quoted, f"{name} is launched with grid {grid}, block {block}", *source])
    return KernelFault(kind, detail, name, "\n".join(source), grid, block, lines, evidence)
