"""Measures what the default run of each backend costs, and how many Cases it compares.

    python -m benchmarks default_runs torch torch-inductor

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
    programs: dict[str, int]  # distinct ones that were compiled or screened, by family
    search_seconds: dict[str, float]  # by family, on the clock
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


def default_run(backend: str, folder: Path) -> Run:
    """Do a backend's default run, and leave its output, report and failures in the folder."""
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as caches, open(folder / "output.txt", "w") as output:
        variables = {"PYTHONPATH": str(CHECKOUT / "src")}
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
    matched, programs, search_seconds = Counter(), Counter(), Counter()
    if (report := folder / "report.json").exists():
        for result in json.loads(report.read_text())["results"]:
            family, counts = result["family"], Counter(result["counts"])
            matched[family] += counts["pass"] + counts["fallback"]
            programs[family] += counts.total() - counts["unsupported"] - result["reused"]
            programs[family] += result.get("screened", 0) - result.get("screen_hits", 0)
            search_seconds[family] += result.get("seconds", 0)
    return Run(seconds, dict(matched), dict(programs), dict(search_seconds), process.returncode == 0)


def described(run: Run) -> str:
    if not run.is_green:
        return f"{run.seconds:.0f} s, NOT GREEN"
    rate = sum(run.programs.values()) / run.seconds
    aliasing_rate = run.programs["aliasing"] / run.search_seconds["aliasing"]
    return (
        f"{run.seconds:.0f} s, {run.matched}, {rate:.2f} programs a second ({aliasing_rate:.2f} in aliasing)"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="+")
    parser.add_argument("--folder", type=Path, help="keep the runs' output in this new folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        folder = (options.folder or Path(scratch)).absolute()
        runs = {backend: pool.submit(default_run, backend, folder / backend) for backend in options.backends}
        for backend, run in runs.items():
            print(f"{backend}: {described(run.result())}", flush=True)
    return 0 if all(run.result().is_green for run in runs.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
