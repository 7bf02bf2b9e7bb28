"""`check` on functions that launch Triton kernels, on a machine without a GPU."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from scripts import run_with_frameworks_loaded

import stridewise
from benchmarks.gpu.triton_faults import EXAMPLE, FAULTS

torch = pytest.importorskip("torch")
pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU would run the kernels")

SOURCE = (Path(__file__).parents[2] / EXAMPLE).read_text(encoding="utf-8")
SMALL = {"batch": 1, "channels": (1, 4), "size": (1, 3), "kernel_size": (1, 2), "failures_dir": None}

NEGATION = """
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 4}), triton.Config({"BLOCK": 8})], key=["n"])
@triton.jit
def negate(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, RESULT, MASK)

def neg(x):
    out = x.new_empty(x.shape)
    negate[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x.contiguous(), out, x.numel())
    return out
"""


def negation(result="tl.load(x + i, i < n) * -1.0", mask="i < n"):
    return NEGATION.replace("RESULT", result).replace("MASK", mask)


def loaded(source, folder):
    (folder / "kernel.py").write_text(source, encoding="utf-8")
    return runpy.run_path(str(folder / "kernel.py"))


def test_the_example_passes_and_the_result_says_that_it_was_emulated(tmp_path):
    counts = loaded(SOURCE, tmp_path)["run_check"](max_examples=12, **SMALL)
    assert counts == {"pass": 12}
    assert counts.emulated
    assert "emulated" in repr(counts)
    assert not stridewise.check(torch.neg, "neg", "torch", max_examples=2).emulated


@pytest.mark.parametrize(
    ("fault", "symptom"),
    [
        ("unguarded store", "out-of-bounds write|data race"),
        ("unguarded load", "out-of-bounds read"),
        ("load without other", "undefined value"),
        ("groups write to the same planes", "data race"),
        ("taps between the strides", "values"),
    ],
)
def test_each_planted_fault_of_the_example_is_caught(fault, symptom, tmp_path):
    old, new = FAULTS[fault]
    assert SOURCE.count(old) == 1
    with pytest.raises(stridewise.Mismatch, match=f"mismatch: ({symptom})") as caught:
        loaded(SOURCE.replace(old, new), tmp_path)["run_check"](shrink_time=0, max_examples=40, **SMALL)
    assert "emulated, not run on a GPU" in str(caught.value)
    assert "launch: conv_transpose_kernel[" in str(caught.value)


@pytest.mark.parametrize(
    ("source", "printed"),
    [
        (negation(mask="None"), "MISMATCH: undefined value: emulated kernel negate, line 8 of kernel.py"),
        (negation("tl.load(x + i, i < n)"), "MISMATCH"),
        (negation("tl.load(x + tl.arange(0, 3))"), "must be a power of 2"),
    ],
    ids=["fault", "values", "refused"],
)
def test_the_script_of_a_failure_runs_in_the_emulator(source, printed, tmp_path):
    with pytest.raises(stridewise.Mismatch) as caught:
        stridewise.check(loaded(source, tmp_path)["neg"], "neg", "torch", shrink_time=1, failures_dir=None)
    assert "ran in Stridewise's emulator, not on a GPU" in caught.value.script
    (tmp_path / "bug.py").write_text(caught.value.script, encoding="utf-8")
    result = run_with_frameworks_loaded(tmp_path / "bug.py")
    assert result.returncode == 1
    assert printed in result.stderr


def test_the_script_of_a_fault_does_not_depend_on_its_message(tmp_path):
    source = negation().replace('(triton.cdiv(x.numel(), meta["BLOCK"]),)', "(1, 1 << 20)")
    with pytest.raises(stridewise.Mismatch, match="invalid launch") as caught:
        stridewise.check(loaded(source, tmp_path)["neg"], "neg", "torch", shrink_time=0, failures_dir=None)
    (tmp_path / "bug.py").write_text(caught.value.script, encoding="utf-8")
    assert "MISMATCH: invalid launch" in run_with_frameworks_loaded(tmp_path / "bug.py").stderr


def test_a_kernel_under_the_plain_interpreter_is_checked_too(tmp_path):
    check = """
import pytest, stridewise
with pytest.raises(stridewise.Mismatch, match="out-of-bounds read"):
    stridewise.check(neg, "neg", "torch", shrink_time=0, failures_dir=None)
"""
    (tmp_path / "main.py").write_text(negation("tl.load(x + i) * -tl.max(i * 0 + 1.0)") + check)
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, tmp_path / "main.py"], env=environment, check=True)
