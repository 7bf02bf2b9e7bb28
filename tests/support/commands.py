"""Runs pytest and the `stridewise` command as a user would, in a folder of their own."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
_MODULE_PATH = os.pathsep.join(filter(None, [str(ROOT / "tests" / "support"), os.environ.get("PYTHONPATH")]))
ENVIRONMENT = {**os.environ, "PYTHONPATH": _MODULE_PATH, "COLUMNS": "200"}
STRIDEWISE = [sys.executable, "-m", "stridewise"]
PYTEST = [sys.executable, "-m", "pytest", "-p", "stridewise.plugin", "-p", "no:cacheprovider"]


def run(command, folder):
    return subprocess.run(
        list(map(str, command)), cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=600
    )


def stridewise_in(folder, *arguments):
    return run([*STRIDEWISE, *arguments], folder)


def with_suite(folder):
    shutil.copy(ROOT / "tests" / "test_conformance.py", folder)
    return folder


def pytest_in(folder, *arguments):
    return run([*PYTEST, *arguments], with_suite(folder))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")
