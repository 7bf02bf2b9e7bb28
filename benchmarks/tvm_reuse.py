"""Conv-transposes checked per CPU second on TVM: one static compile a case, against reusing a compile.

Run as `python benchmarks/tvm_reuse.py llvm` or `... cuda`. CPU time includes the emulator's calls of
g++, and cases that TVM fails to build or run count as checked, since they get a verdict too.
"""

import argparse
import os
from collections.abc import Iterator

import numpy as np

from stridewise import oracle, trace
from stridewise.backends.tvm.backend import RelaxBackend
from stridewise.case import Case
from stridewise.oracle.machine import evaluate


def draw_group(rng: np.random.Generator, size: int, vary_shapes: bool) -> Iterator[Case]:
    """Cases of one operator: they differ in data and, if asked, in batch and spatial extents."""
    channels, features, stride = (int(n) for n in rng.integers(1, 5, 3))
    kernel, extents = rng.integers(1, 4, 2), rng.integers(1, 9, 3)
    for _ in range(size):
        batch, *spatial = rng.integers(1, 9, 3) if vary_shapes else extents
        shapes = ((batch, channels, *spatial), (channels, features, *kernel))
        x, w = (oracle.tensor(rng.integers(-9, 10, shape).astype(np.float32)) for shape in shapes)
        case = trace(lambda x, w: oracle.conv_transpose(x, w, stride=stride), x, w)
        yield case.with_options(symbolic=vary_shapes)


def measure(backend: RelaxBackend, cases: list[Case]) -> tuple[float, int]:
    """Cases per CPU second, and how many of them matched the oracle."""
    started, matched, key, program = sum(os.times()[:4]), 0, None, None
    for case in cases:
        try:
            if backend.build_key(case) != key:
                program, key = backend.build(case), backend.build_key(case)
            got = backend.run(program, case).outputs[0]
        except Exception:
            continue
        matched += np.array_equal(got, evaluate(case).outputs[0].array)
    return len(cases) / (sum(os.times()[:4]) - started), matched


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["llvm", "cuda"])
    parser.add_argument("--compiles", type=int, default=12, help="for each tier")
    parser.add_argument("--reuse", type=int, default=20, help="cases for each reused compile")
    options = parser.parse_args()
    backend = RelaxBackend(options.target)
    print(f"{backend.name} on {backend.start()}")
    # Fresh programs each time, or the emulator's cache of compiled kernels would flatter a second run.
    rng = np.random.default_rng()
    measure(backend, list(draw_group(rng, 1, vary_shapes=False)))
    tiers = {"static": (1, False), "data fills": (options.reuse, False), "symbolic": (options.reuse, True)}
    baseline = None
    for name, (size, vary_shapes) in tiers.items():
        cases = [case for _ in range(options.compiles) for case in draw_group(rng, size, vary_shapes)]
        rate, matched = measure(backend, cases)
        baseline = baseline or rate
        print(f"{name:12}{rate:7.1f} cases/s {rate / baseline:5.1f}x   {matched} of {len(cases)} matched")


if __name__ == "__main__":
    main()
