"""Times the oracle's array functions against PyTorch and TVM's NumPy reference, on one thread.

Usage: python -m benchmarks oracle_speed [--repeat N]
"""

import os

# These must be set before NumPy or PyTorch loads its BLAS.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import functools
import time
import tracemalloc
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from stridewise import oracle
from stridewise.oracle.arrays.accumulation import Array
from stridewise.oracle.arrays.convolution import conv, conv_transpose, conv_transpose_backward
from stridewise.oracle.arrays.layout import layout_transform
from stridewise.oracle.arrays.pooling import avg_pool, max_pool
from stridewise.oracle.arrays.windows import fold, unfold

RANDOM = np.random.default_rng(0)


class Workload(NamedTuple):
    name: str
    shapes: tuple[tuple[int, ...], ...]
    dtype: str
    oracle: Callable[..., Array]
    torch: Callable[..., torch.Tensor]
    arguments: dict[str, int]

    def inputs(self, scaled_axis: int = 0, scale: int = 1) -> list[Array]:
        first = list(self.shapes[0])
        first[scaled_axis] *= scale
        return [RANDOM.standard_normal(shape).astype(self.dtype) for shape in (first, *self.shapes[1:])]

    def call(self, inputs: list[Array]) -> Callable[[], Array]:
        return functools.partial(self.oracle, *inputs, **self.arguments)


def transposed(name: str, input: tuple[int, ...], weight: tuple[int, ...], groups: int) -> Workload:
    arguments = {"stride": 2, "padding": 1, "groups": groups}
    return Workload(name, (input, weight), "float64", conv_transpose, F.conv_transpose2d, arguments)


GROUPED = transposed("conv_transpose, 4 groups", (1, 32, 32, 32), (32, 8, 4, 4), 4)
DENSE = transposed("conv_transpose, dense", (8, 256, 16, 16), (256, 128, 4, 4), 1)
DEPTHWISE = transposed("conv_transpose, depthwise", (1, 64, 32, 32), (64, 1, 4, 4), 64)
UNFOLD = Workload(
    "unfold", ((64, 16, 30, 32),), "float32", unfold, F.unfold, {"kernel_size": 3, "padding": 1}
)
WORKLOADS = (GROUPED, DENSE, DEPTHWISE, UNFOLD)


def best_times(repeat: int, *calls: Callable[[], object]) -> list[float]:
    """The least CPU time of each call. They take turns, so that other load affects all alike."""
    best = [float("inf")] * len(calls)
    for _ in range(repeat):
        for index, call in enumerate(calls):
            start = time.process_time()
            call()
            best[index] = min(best[index], time.process_time() - start)
    return best


def peak_bytes(call: Callable[[], Array]) -> tuple[int, int]:
    """The most memory that the call holds at once, its result included, and the size of that result."""
    tracemalloc.start()
    result = call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, result.nbytes


def against_torch(repeat: int) -> None:
    print(f"{'against PyTorch':28}{'oracle ms':>10}{'torch ms':>10}{'ratio':>8}")
    for work in WORKLOADS:
        inputs = work.inputs()
        theirs = functools.partial(work.torch, *map(torch.from_numpy, inputs), **work.arguments)
        np.testing.assert_allclose(work.call(inputs)(), theirs().numpy(), atol=1e-10)
        oracle_time, torch_time = best_times(repeat, work.call(inputs), theirs)
        print(
            f"{work.name:28}{oracle_time * 1e3:10.2f}{torch_time * 1e3:10.2f}{oracle_time / torch_time:8.2f}"
        )


def against_copy(repeat: int) -> None:
    call = UNFOLD.call(UNFOLD.inputs())
    oracle_time, copy_time = best_times(repeat, call, call().copy)
    print(f"\nunfold takes {oracle_time / copy_time:.2f}x the time of copying its result")


def against_topi(repeat: int) -> None:
    try:
        from tvm.topi.testing import conv2d_transpose_nchw_python
    except ModuleNotFoundError as error:
        print(f"tvm.topi.testing is not timed: it needs TVM and SciPy, and {error.name} is missing")
        return
    inputs = GROUPED.inputs()
    theirs = functools.partial(conv2d_transpose_nchw_python, *inputs, 2, 1, (0, 0), groups=4)
    np.testing.assert_allclose(GROUPED.call(inputs)(), theirs(), atol=1e-10)
    oracle_time, topi_time = best_times(repeat, GROUPED.call(inputs), theirs)
    print(f"{GROUPED.name} is {topi_time / oracle_time:.0f}x faster than tvm.topi.testing")


def at_ten_times(repeat: int) -> None:
    print(f"\n{'ten times the size':38}{'time':>8}{'peak / (inputs + output)':>26}")
    for work in WORKLOADS:
        for label, axis in (("batch", 0), ("height", 2)):
            inputs = work.inputs(axis, 10)
            small, large = best_times(max(repeat // 5, 1), work.call(work.inputs()), work.call(inputs))
            peak, output = peak_bytes(work.call(inputs))
            held = sum(array.nbytes for array in inputs)
            print(f"{f'{work.name}, {label}':38}{large / small:7.1f}x{(held + peak) / (held + output):26.2f}")


def strided_write(repeat: int) -> None:
    def writes(batch: int) -> tuple[Callable[[], object], Callable[[], object]]:
        values = np.ones((batch, 64, 224, 224), np.float32)
        ours, theirs = oracle.tensor(values)[:, :, ::2, 1::2], values[:, :, ::2, 1::2]
        return lambda: ours.add_(1), lambda: np.add(theirs, 1, out=theirs)

    small, numpy_time, large = best_times(repeat, *writes(1), writes(10)[0])
    print(f"\nadd_ through a strided view of (1,64,224,224) takes {small / numpy_time:.1f}x NumPy's time,")
    print(f"and {large / small:.1f}x as long at ten times the size")


def on_tiny_inputs(repeat: int) -> None:
    x, w = np.ones((2, 4, 5, 5), np.float32), np.ones((4, 2, 3, 3), np.float32)
    columns, grad = unfold(x, 3, padding=1), conv_transpose(x, w, stride=2, groups=2)
    calls: dict[str, Callable[[], object]] = {
        "unfold": lambda: unfold(x, 3, padding=1),
        "fold": lambda: fold(columns, 5, 3, padding=1),
        "conv_transpose": lambda: conv_transpose(x, w, stride=2, groups=2),
        "conv_transpose_backward": lambda: conv_transpose_backward(grad, x, w, stride=2, groups=2),
        "conv": lambda: conv(x, w, groups=2),
        "max_pool": lambda: max_pool(x, 3, 2, 1),
        "avg_pool": lambda: avg_pool(x, 3, 2, 1),
        "layout_transform": lambda: layout_transform(x, "NCHW", "NCHW3c"),
    }
    print(f"\n{'(2,4,5,5), kernel 3':28}{'us a call':>10}")
    for name, seconds in zip(calls, best_times(repeat * 10, *calls.values()), strict=True):
        print(f"{name:28}{seconds * 1e6:10.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the oracle's array functions on one thread.")
    parser.add_argument("--repeat", type=int, default=20, help="timings to take the best of")
    repeat = max(parser.parse_args().repeat, 1)
    torch.set_num_threads(1)
    print(f"NumPy {np.__version__}, PyTorch {torch.__version__}; CPU time, best of {repeat}\n")
    for section in (against_torch, against_copy, against_topi, at_ten_times, strided_write, on_tiny_inputs):
        section(repeat)


if __name__ == "__main__":
    main()
