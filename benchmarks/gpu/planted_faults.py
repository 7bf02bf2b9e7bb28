"""Plants faults in the Triton and CUDA examples, and counts the seeds on which `check` catches each.

    python -m benchmarks planted_faults [cuda|triton] [--seeds 10] [--cases 500]

A fault counts as shrunk if `check` reached a Case that it could not make smaller, within its time.
It exits with 1 unless the right kernel passes, and every fault is caught and shrunk on every seed.
"""

import argparse
import importlib.util
import statistics
import sys
import tempfile
import time
from pathlib import Path
from types import ModuleType

import stridewise
from benchmarks.gpu import cuda_faults, triton_faults

TABLES = {"cuda": cuda_faults, "triton": triton_faults}
ROOT = Path(__file__).parents[2]


def load_example(table: ModuleType, fault: str | None, folder: Path) -> ModuleType:
    """Import a copy of the table's example that has this fault. Triton needs it to be a file."""
    source = (ROOT / table.EXAMPLE).read_text(encoding="utf-8")
    if fault:
        right, wrong = table.FAULTS[fault]
        if source.count(right) != 1:
            raise ValueError(f"{table.EXAMPLE} must hold {right!r} exactly once")
        source = source.replace(right, wrong)
    path = folder / f"planted_{len(list(folder.iterdir()))}.py"
    path.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    example = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(example)
    return example


def failure_of(example: ModuleType, seed: int, cases: int) -> stridewise.Mismatch | None:
    try:
        example.run_check(seed=seed, max_examples=cases, failures_dir=None)
    except stridewise.Mismatch as failure:
        return failure
    return None


def report(table: ModuleType, seeds: int, cases: int, folder: Path) -> bool:
    """Print a row for the right kernel and one for each fault. Returns whether all went as they should."""
    counts = load_example(table, None, folder).run_check(max_examples=cases, failures_dir=None)
    print(f"{table.EXAMPLE}: {counts['pass']} of {cases} Cases pass", flush=True)
    succeeded = counts["pass"] == cases
    for fault in table.FAULTS:
        example, started = load_example(table, fault, folder), time.monotonic()
        failures = [failure_of(example, seed, cases) for seed in range(seeds)]
        caught = [failure for failure in failures if failure and failure.verdict.outcome == "mismatch"]
        shrunk = sum("Minimal case" in str(failure) for failure in caught)
        sizes = [sum(buffer.array().size for buffer in failure.case.buffers) for failure in caught] or [0]
        print(
            f"  {fault}: caught on {len(caught)} and shrunk on {shrunk} of {seeds} seeds, "
            f"to {statistics.median(sizes):g} input elements (at most {max(sizes)}), "
            f"as {' or '.join(sorted({failure.verdict.symptom for failure in caught}))}; "
            f"{(time.monotonic() - started) / seeds:.1f} s a seed",
            flush=True,
        )
        succeeded &= shrunk == seeds
    return succeeded


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("example", nargs="?", choices=TABLES, help="default: both")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--cases", type=int, default=500)
    arguments = parser.parse_args()
    tables = [TABLES[arguments.example]] if arguments.example else TABLES.values()
    with tempfile.TemporaryDirectory() as folder:
        results = [report(table, arguments.seeds, arguments.cases, Path(folder)) for table in tables]
    return 0 if all(results) else 1


if __name__ == "__main__":
    raise SystemExit(main())
