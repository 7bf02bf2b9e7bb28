"""The CPU time of `check` with default settings, in this checkout and in an earlier commit.

python benchmarks/check_speed.py ce1073e
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from against_release import CHECKOUT, check_out

PROGRAM = """
import os, ml_dtypes, torch, stridewise
torch.set_num_threads(1)
start = sum(os.times()[:4])  # with that of the fork in which the function runs
stridewise.check(torch.nn.functional.{op}, op="{op}", arrays="torch", failures_dir=None)
print(sum(os.times()[:4]) - start)
"""
ROUNDS = 3


def seconds(tree: Path, op: str) -> float:
    variables = os.environ | {"PYTHONPATH": str(tree / "src")}
    return float(subprocess.check_output([sys.executable, "-c", PROGRAM.format(op=op)], env=variables))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        earlier = check_out(sys.argv[1], Path(scratch))
        for op in ("unfold", "conv_transpose2d"):
            rounds = [(seconds(CHECKOUT, op), seconds(earlier, op)) for _ in range(ROUNDS)]
            now, then = map(min, zip(*rounds, strict=True))
            print(f"{op}: {now / then:.2f}; now {now:.1f} s, then {then:.1f} s")
