"""Runs the kernel launches that emulator_against_gpu.py exported on a GPU, and compares the results.

    python replay_on_gpu.py FOLDER                            # each launch that the emulator completed
    compute-sanitizer python replay_on_gpu.py FOLDER C1       # the named cases, faulty launches too
    python replay_on_gpu.py FOLDER --compile-for 80           # only compile for sm_80; needs no GPU

It needs CuPy and NumPy, and no other file of Stridewise. It exits with 1 if a result differs.

A case is three files. NAME.cu is its CUDA source, and NAME.json lists its launches. NAME.npz holds, for
buffer B of launch L, the bytes "L.B.before" and "L.B.after". "L.B.before.written" and "L.B.after.written"
flag the bytes that had a value.
"""

import argparse
import json
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

Launch = dict[str, Any]
# Takes the source, a launch, and each buffer's bytes and whether any has a value. Returns the bytes after.
Runner = Callable[[str, Launch, list[tuple[np.ndarray, bool]]], list[np.ndarray]]

# As Stridewise has TVM compile for a GPU.
OPTIONS = (
    "--ftz=false",
    "--prec-div=true",
    "--fmad=false",
    "-default-device",
    "--device-int128",
    "-lineinfo",
)
# For each floating-point type, the unsigned type of its width and the bits of its infinity.
INFINITIES = {
    "half": ("uint16", 0x7C00),
    "nv_bfloat16": ("uint16", 0x7F80),
    "float": ("uint32", 0x7F80_0000),
    "double": ("uint64", 0x7FF0_0000_0000_0000),
}


@lru_cache(maxsize=1)
def compile_source(source: str, architecture: str) -> bytes:
    """Compile CUDA to a cubin with NVRTC itself, since cupy.RawModule always flushes subnormals to zero."""
    from cupy._core.core import assemble_cupy_compiler_options
    from cupy.cuda import nvrtc

    options = [*assemble_cupy_compiler_options(OPTIONS), f"-arch=sm_{architecture}"]
    program = nvrtc.createProgram(source, "module.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        return nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        raise RuntimeError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


def run_with_cupy(source: str, launch: Launch, buffers: list[tuple[np.ndarray, bool]]) -> list[np.ndarray]:
    import cupy

    # A pool would round sizes up, and hide stray accesses from compute-sanitizer.
    cupy.cuda.set_allocator(None)
    on_device = [cupy.empty(content.size, "uint8") for content, _ in buffers]
    for array, (content, has_values) in zip(on_device, buffers, strict=True):
        if has_values:
            array.set(content)
    arguments = tuple(
        np.uint64(on_device[argument["buffer"]].data.ptr + argument["offset"])
        if "buffer" in argument
        else np.dtype(argument["dtype"]).type(argument["value"])
        for argument in launch["arguments"]
    )
    cupy.cuda.Device().synchronize()  # makes the context that a module needs, even if no buffer has bytes
    module = cupy.cuda.Module()
    module.load(compile_source(source, cupy.cuda.Device().compute_capability))
    kernel = module.get_function(launch["kernel"])
    if launch["shared"] >= 48 * 1024:
        driver = cupy.cuda.driver
        driver.funcSetAttribute(
            kernel.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, launch["shared"]
        )
    kernel(tuple(launch["grid"]), tuple(launch["block"]), arguments, launch["shared"])
    cupy.cuda.Device().synchronize()
    return [array.get() for array in on_device]


def nan_bytes(content: np.ndarray, element: str) -> np.ndarray:
    """Which bytes belong to a NaN, if the buffer holds elements of this C type."""
    flags = np.zeros(content.size, bool)
    if element in INFINITIES:
        unsigned, infinity = INFINITIES[element]
        width = np.dtype(unsigned).itemsize
        whole = content.size // width * width
        magnitudes = content[:whole].view(unsigned) & (np.iinfo(unsigned).max >> 1)
        flags[:whole] = np.repeat(magnitudes > infinity, width)
    return flags


def replay(folder: Path, name: str, run: Runner, *, with_faulty: bool = False) -> list[str]:
    """The outcome of each launch of a case. Each starts from the bytes that the emulator started from.

    Only bytes to which the emulator gave a value are compared, and all NaNs count as alike.
    """
    source = (folder / f"{name}.cu").read_text()
    outcomes = []
    with np.load(folder / f"{name}.npz") as arrays:
        for number, launch in enumerate(json.loads((folder / f"{name}.json").read_text())):
            if launch["fault"] and not with_faulty:
                outcomes.append(f"not run; the emulator found: {launch['fault']}")
                continue
            keys = [f"{number}.{buffer}" for buffer in range(len(launch["elements"]))]
            before = [(arrays[f"{key}.before"], arrays[f"{key}.before.written"].any()) for key in keys]
            results = run(source, launch, before)
            if launch["fault"]:
                outcomes.append(f"ran; the emulator found: {launch['fault']}")
                continue
            same = True
            for key, element, result in zip(keys, launch["elements"], results, strict=True):
                expected = arrays[f"{key}.after"]
                alike = (result == expected) | (nan_bytes(result, element) & nan_bytes(expected, element))
                same &= bool(alike[arrays[f"{key}.after.written"]].all())
            outcomes.append("same bits" if same else "other bits")
    return outcomes


def case_names(folder: Path) -> list[str]:
    if names := sorted(path.stem for path in folder.glob("*.npz")):
        return names
    raise SystemExit(f"{folder} holds no exported case")


def report(folder: Path, chosen: Sequence[str], run: Runner) -> int:
    """Replay the chosen cases, or else all, and print the outcomes. Returns the exit status."""
    available = case_names(folder)
    if unknown := [name for name in chosen if name not in available]:
        raise SystemExit(f"{folder} holds no case {unknown[0]}")
    counts: Counter[str] = Counter()
    for name in chosen or available:
        try:
            outcomes = replay(folder, name, run, with_faulty=bool(chosen))
        except Exception as error:
            # A CUDA error stays with its process, so there is no going on.
            error.add_note(f"in the case {name}")
            raise
        counts.update(outcomes)
        for number, outcome in enumerate(outcomes):
            if outcome != "same bits":
                print(f"{name}, launch {number}: {outcome}", flush=True)
    for outcome, count in counts.most_common():
        print(f"{count:6} launches: {outcome}")
    return 1 if counts["other bits"] else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--compile-for", metavar="ARCHITECTURE")
    arguments = parser.parse_args()
    if not arguments.compile_for:
        return report(arguments.folder, arguments.names, run_with_cupy)
    names = arguments.names or case_names(arguments.folder)
    for name in names:
        compile_source((arguments.folder / f"{name}.cu").read_text(), arguments.compile_for)
    print(f"compiled {len(names)} sources for sm_{arguments.compile_for}")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
