"""Times each public call and command, small and large, beside the nearest thing without Stridewise.

    python -m benchmarks interfaces [--only WORD ...]

Times are the CPU time of all processes, on one thread, after a first call that is not timed.
"""

import os

# These must be set before NumPy or PyTorch loads its BLAS.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import tempfile
import time
from contextlib import chdir

from benchmarks.cpu_time import cpu_seconds
from benchmarks.speed.interface_pairs import PAIRS, Call

LONG_ENOUGH = 0.3  # seconds; the clock of other processes ticks 100 times a second


def seconds_a_call(call: Call) -> float:
    """Repeat the call, twice as often each time, until that takes long enough to be measured."""
    call()
    repeats = 1
    while True:
        start, start_here = cpu_seconds(), time.process_time()
        for _ in range(repeats):
            call()
        here, everywhere = time.process_time() - start_here, cpu_seconds() - start
        if max(here, everywhere) >= LONG_ENOUGH:
            return max(here, everywhere) / repeats
        repeats = max(
            2 * repeats, min(int(repeats * LONG_ENOUGH / max(here, everywhere, 1e-6)), 100 * repeats)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="time the rows whose name has such a word")
    words = parser.parse_args().only
    print("| interface | beside | small | ratio | large | ratio |\n|---|---|---|---|---|---|")
    for pair in PAIRS:
        if not any(word in pair.name for word in words):
            continue
        cells = []
        for large in (False, True):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                ours, theirs = map(seconds_a_call, pair.calls(large))
            shown = f"{ours:.2g} s" if ours >= 1 else f"{ours * 1e3:.3g} ms"
            cells += [shown, f"{ours / theirs:.1f}"]
        print(f"| {' | '.join([pair.name, pair.beside, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
