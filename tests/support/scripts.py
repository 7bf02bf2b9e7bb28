"""Writes and runs standalone scripts."""

import multiprocessing
import os
import runpy
import subprocess
import sys
from dataclasses import replace

import numpy as np

from stridewise.backends import Observation
from stridewise.engine.compare import compare, storage_numbers
from stridewise.oracle.interpreter import evaluate

# Importing these takes longer than most scripts. Those that are not installed are passed over.
_PRELOADED = ["torch", "torch._dynamo", "torch._inductor.compile_fx", "tvm", "tvm.s_tir.dlight", "scripts"]


def _as_main(path):
    os.chdir(path.parent)
    for descriptor, suffix in ((1, ".out"), (2, ".err")):
        with path.with_suffix(suffix).open("w") as file:
            os.dup2(file.fileno(), descriptor)
    sys.argv = [path.name]
    sys.path.insert(0, str(path.parent))
    runpy.run_path(path.name, run_name="__main__")


def save(script, folder):
    for name, text in {"bug.py": script.source, **script.companions}.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder / "bug.py"


def run_with_frameworks_loaded(path, further_modules=()):
    """Run a script in a fresh process, forked from one that has imported the frameworks.

    That one starts with the first call, and imports its `further_modules` too.
    """
    os.environ.setdefault("TVM_FFI_DISABLE_TORCH_C_DLPACK", "1")  # or TVM would initialise CUDA too early
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([*_PRELOADED, *further_modules])
    process = context.Process(target=_as_main, args=(path,))
    process.start()
    process.join(600)
    process.kill()
    stdout, stderr = (path.with_suffix(suffix).read_text() for suffix in (".out", ".err"))
    return subprocess.CompletedProcess(path, process.exitcode, stdout, stderr)


def right_observation(case):
    expected = evaluate(case)
    return Observation(
        [output.array.copy() for output in expected.outputs],
        list(expected.buffers),
        strides=[output.strides for output in expected.outputs],
        storages=[number or 0 for number in storage_numbers(case, expected)],
    )


def _each_changed(items, change):
    return ([*items[:at], change(item), *items[at + 1 :]] for at, item in enumerate(items))


def _with_other_values(array):
    return np.where(array == 0, np.ones_like(array), np.zeros_like(array))


def wrong_observations(case):
    """Observations that are each wrong in one aspect of one tensor, with the name of that aspect."""
    right = right_observation(case)
    changes = [
        ("values", "outputs", _with_other_values),
        ("input contents", "buffers", _with_other_values),
        ("shape", "outputs", lambda array: array[None]),
        ("dtype", "outputs", lambda array: np.zeros(array.shape, "uint16")),
        ("strides", "strides", lambda strides: tuple(stride + 1 for stride in strides)),
        ("aliasing", "storages", lambda storage: 0 if storage else -1),
    ]
    for aspect, field, change in changes:
        for changed in _each_changed(list(getattr(right, field)), change):
            yield aspect, replace(right, **{field: changed})


def wrong_verdicts(case, aspects):
    """What the comparison would say of a backend that got one of these aspects of one tensor wrong."""
    expected = evaluate(case)
    observations = (observed for aspect, observed in wrong_observations(case) if aspect in aspects)
    verdicts = (compare(case, expected, observed) for observed in observations)
    return [verdict for verdict in verdicts if verdict.failed]
