"""Measures the CPU time of `check` with default settings, on two of PyTorch's own functions."""

import subprocess
import sys

PROGRAM = """
import os, ml_dtypes, torch, stridewise
torch.set_num_threads(1)
start = sum(os.times()[:4])  # This includes the fork in which the function runs.
stridewise.check(torch.nn.functional.{op}, op="{op}", arrays="torch", failures_dir=None)
print(sum(os.times()[:4]) - start)
"""
ROUNDS = 3


def seconds(op: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", PROGRAM.format(op=op)]))


if __name__ == "__main__":
    for op in ("unfold", "conv_transpose2d"):
        print(f"{op}: {min(seconds(op) for _ in range(ROUNDS)):.1f} s")
