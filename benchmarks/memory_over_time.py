"""The memory of a long run: `python benchmarks/memory_over_time.py --backend=tvm-cuda --time-budget=3600`.

The arguments go to `stridewise run -n1 --deep`. For each sixth of the run, it prints the peak resident
memory of the process that searches and of the largest worker. Compilers such as g++ are left out.
"""

import contextlib
import subprocess
import sys
import time

import numpy as np
import psutil

PARTS = 6


def megabytes(run: psutil.Process) -> tuple[int, int]:
    search = worker = 0
    for process in run.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            command, resident = " ".join(process.cmdline()), process.memory_info().rss >> 20
            if "worker_main" in command:
                worker = max(worker, resident)
            elif "spawn_main" in command:
                search = max(search, resident)
    return search, worker


def main() -> int:
    command = [sys.executable, "-m", "stridewise", "run", "-n1", "--deep", *sys.argv[1:]]
    samples, start = [], time.monotonic()
    with subprocess.Popen(command) as run:
        process = psutil.Process(run.pid)
        while run.poll() is None:
            samples.append((time.monotonic() - start, *megabytes(process)))
            time.sleep(2)
    print("until minute  search  worker")
    for part in np.array_split(np.array(samples), min(PARTS, len(samples))):
        seconds, search, worker = part.max(axis=0)
        print(f"{seconds / 60:12.0f}{search:5.0f} MB{worker:5.0f} MB")
    return run.returncode


if __name__ == "__main__":
    sys.exit(main())
