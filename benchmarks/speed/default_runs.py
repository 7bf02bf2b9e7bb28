"""Measures what the default run of each backend costs, and how many Cases it compares.

    python -m benchmarks default_runs torch torch-inductor
    python -m benchmarks default_runs torch-inductor --against ../older-checkout

Each run has one worker and empty caches, and two run at a time. Times are the CPU time of all its processes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

CHECKOUT = Path(__file__).absolute().parents[2]


class Run(NamedTuple):
    seconds: float
    matched: dict[str, int]  # by family
    programs: int  # the matched Cases, without those that reran another's compile with other data or shapes
    features: set[str]  # of the inputs that it reached
    is_green: bool


def cpu_seconds_until_it_ends(process: subprocess.Popen) -> float:
    """Wait for a process to end, and return the CPU time that it and its descendants took."""
    # A worker that is killed reports its time to nobody, so the processes are polled.
    root, most = psutil.Process(process.pid), 0.0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            tree = (root, *root.children(recursive=True))
            most = max(most, sum(sum(member.cpu_times()[:4]) for member in tree))
        time.sleep(0.5)
    return most


def default_run(checkout: Path, backend: str, folder: Path) -> Run:
    """Do a default run with the checkout's code, and leave its output, report and failures in the folder."""
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as caches, open(folder / "output.txt", "w") as output:
        variables = {"PYTHONPATH": str(checkout / "src")}
        # Inductor keeps its precompiled header in the temporary folder, whatever its cache's folder is.
        variables |= dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "STRIDEWISE_CACHE_DIR", "TMPDIR"), caches)
        options = [f"--backend={backend}", "-n1", "--shrink-time=10", "--report-json=report.json"]
        process = subprocess.Popen(
            [sys.executable, "-m", "stridewise", "run", *options],
            cwd=folder,
            env=os.environ | variables,
            stdout=output,
            stderr=output,
        )
        seconds = cpu_seconds_until_it_ends(process)
    matched, reused, features = Counter(), 0, set()
    if (report := folder / "report.json").exists():
        for result in json.loads(report.read_text())["results"]:
            counts = Counter(result.get("counts", {}))
            matched[result["family"]] += counts["pass"] + counts["fallback"]
            reused += result.get("reused", 0)
            features.update(result.get("features", ()))
    return Run(seconds, dict(matched), max(matched.total() - reused, 0), features, process.returncode == 0)


def described(run: Run) -> str:
    rate = f"{run.programs} programs, {run.programs / run.seconds:.2f} a second"
    return f"{run.seconds:.0f} s, {run.matched}, {rate}{'' if run.is_green else ', NOT GREEN'}"


def compared(run: Run, other: Run) -> str:
    if not other.programs:
        return "the other checkout matched no program"
    time_ratio = run.seconds / other.seconds
    return (
        f"{run.programs / other.programs / time_ratio:.1f} times the programs for each CPU second, "
        f"in {time_ratio:.2f} times the CPU time; features no longer reached: "
        f"{', '.join(sorted(other.features - run.features)) or 'none'}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="+")
    parser.add_argument("--folder", type=Path, help="keep the runs' output in this new folder")
    parser.add_argument("--against", type=Path, help="also run this other checkout, and print the ratios")
    options = parser.parse_args()
    checkouts = {"this": CHECKOUT}
    if options.against:
        if not (options.against / "src" / "stridewise").is_dir():  # or the installed package would run
            parser.error(f"{options.against} is no checkout of stridewise")
        checkouts["other"] = options.against.absolute()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        folder = (options.folder or Path(scratch)).absolute()
        runs = {
            (backend, which): pool.submit(default_run, checkout, backend, folder / which / backend)
            for backend in options.backends
            for which, checkout in checkouts.items()
        }
        for backend in options.backends:
            run = runs[backend, "this"].result()
            print(f"{backend}: {described(run)}", flush=True)
            if options.against:
                other = runs[backend, "other"].result()
                print(f"  {options.against}: {described(other)}\n  {compared(run, other)}", flush=True)
    return 0 if all(runs[backend, "this"].result().is_green for backend in options.backends) else 1


if __name__ == "__main__":
    sys.exit(main())
