"""Plants faults in the example schedule, which `check_schedule` must catch and shrink.

python -m benchmarks schedule_faults [--seeds 10] [--only NAME]
"""

import argparse
import importlib
import math
import os
import sys
import tempfile
from pathlib import Path

import stridewise

EXAMPLE = Path(__file__).parents[2] / "examples" / "conv2d_transpose_schedule.py"

# Each replaces one piece of the example's source.
FAULTS = {
    "missing barrier": ('T.tvm_storage_sync("shared")  # and all have read them', "# and all have read them"),
    "unguarded tail": (" and out_x < out_width:", ":"),
    "wrong group offset": ("group * inputs + step * tile_in", "group * outputs + step * tile_in"),
    "shared tile one short": (
        "columns = (tile_x - 1 + reach_x) // stride_x + 1",
        "columns = max((tile_x - 1 + reach_x) // stride_x, 1)",
    ),
    "unbound stage": (
        'T.thread_binding(ceil_div(math.prod(result), THREADS), thread="blockIdx.x"):\n'
        '            for thread in T.thread_binding(THREADS, thread="threadIdx.x"):',
        "range(ceil_div(math.prod(result), THREADS)):\n            for thread in range(THREADS):",
    ),
}


def example_with(fault: str | None, folder: Path):
    """The example as a module, with the fault in it. TVM parses a kernel's source, so it must be a file."""
    source = EXAMPLE.read_text()
    if fault:
        right, wrong = FAULTS[fault]
        if source.count(right) != 1:
            raise ValueError(f"the example no longer has one place for the fault {fault!r}")
        source = source.replace(right, wrong)
    name = f"example_with_{(fault or 'no fault').replace(' ', '_')}"
    (folder / f"{name}.py").write_text(source)
    sys.path.insert(0, str(folder))
    try:
        return importlib.import_module(name)
    finally:
        sys.path.pop(0)


def cpu_seconds() -> float:
    """Return the CPU time of this process and of its workers that have ended."""
    return sum(os.times()[:4])


def measure_right_schedule(folder: Path) -> bool:
    start = cpu_seconds()
    counts = example_with(None, folder).check(max_examples=200, emulate=True, failures_dir=None)
    outcomes = ", ".join(f"{count} {outcome.value}" for outcome, count in counts.items())
    print(f"right schedule: {outcomes}; {cpu_seconds() - start:.0f} CPU s", flush=True)
    return counts[stridewise.Outcome.PASS] == 200


def measure_fault(fault: str, seed: int, folder: Path) -> bool:
    """Was the fault caught, and shrunk until no single change made the Case simpler?"""
    example, start = example_with(fault, folder), cpu_seconds()
    try:
        # With so long a limit, how far it shrinks does not depend on the machine's load.
        example.check(seed=seed, emulate=True, shrink_time=1200, failures_dir=None)
    except stridewise.Mismatch as mismatch:
        case, minimal = mismatch.case, "Minimal case" in str(mismatch)
        elements = sum(math.prod(view.shape) for view in case.inputs)
        found = f"{mismatch.verdict.symptom}, {'minimal' if minimal else 'NOT MINIMAL'}, {elements} elements"
        print(f"{fault}, seed {seed}: {found}, {case.tuning}; {cpu_seconds() - start:.0f} CPU s", flush=True)
        return minimal
    print(f"{fault}, seed {seed}: MISSED", flush=True)
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", choices=["right", *FAULTS], action="append")
    arguments = parser.parse_args()
    chosen = arguments.only or ["right", *FAULTS]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        results = [measure_right_schedule(folder)] if "right" in chosen else []
        for fault in (name for name in FAULTS if name in chosen):
            caught = [measure_fault(fault, seed, folder) for seed in range(arguments.seeds)]
            print(f"{fault}: caught and shrunk on {sum(caught)} of {len(caught)} seeds", flush=True)
            results += caught
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
