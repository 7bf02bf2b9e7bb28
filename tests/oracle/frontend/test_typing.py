"""Type checkers see the oracle's functions and methods, and what they see exists."""

import ast
import inspect
import re
import sys

import pytest
from commands import ROOT, run

from stridewise import oracle

RIGHT = """
import numpy as np
from stridewise import oracle

x = oracle.arange(6, dtype="float32").view(2, 3)
rolled: oracle.Tensor = oracle.roll(x, 1, dims=1).t().reshape(3, -1).select(0, index=1) * 2
first, second = x.split([1, 2], dim=1)
x[0].clamp_(min=0).add_(1, alpha=2)
sizes: tuple[int, ...] = oracle.cat([x, x], dim=1).float().permute(1, 0).size()
array: np.ndarray = oracle.conv_transpose(np.ones((1, 1, 2)), [[[1.0]]], stride=2, padding=[(0, 1)])
x[..., None, 1:][[0], :] = x.tile(1, 1).clamp_min(0).view_as(x).to(x.dtype).take(np.array(0))
padded: oracle.Tensor = oracle.unfold(oracle.pad(x, (1, 1), value=1)[None], 2)
"""
WRONG = [
    "oracle.conv_tranpose(x, x)",
    "oracle.conv_transpose(x, x, strides=2)",
    "oracle.roll(x)",
    "x.tranpose(0, 1)",
    "x.transpose(0)",
    "x.clamp_(minimum=0)",
    "x.view(2, 3).narrow('0', 0, 1)",
    "x.clamp_min(None)",
    "x.rot90(dims=1)",
    "x.view_as(None)",
    "x[{0: 1}]",
    "oracle.zeros(2, dtype=32)",
    "number: int = x.flip(0)",
]


def test_mypy_accepts_right_calls_and_refuses_each_wrong_one(tmp_path):
    pytest.importorskip("mypy")
    exec(RIGHT, {})
    (tmp_path / "user.py").write_text(RIGHT + "\n".join(WRONG))
    result = run(
        [
            "env",
            f"MYPYPATH={ROOT / 'src'}",
            sys.executable,
            "-m",
            "mypy",
            "--follow-imports=silent",
            "user.py",
        ],
        tmp_path,
    )
    lines = {int(number) for number in re.findall(r"^user.py:(\d+): error", result.stdout, re.MULTILINE)}
    first = RIGHT.count("\n") + 1
    assert lines == set(range(first, first + len(WRONG))), result.stdout + result.stderr


def test_stubs_name_exactly_what_the_oracle_exports():
    stubs = ast.parse((ROOT / "oracle" / "__init__.pyi").read_text())
    defined = {node.name for node in stubs.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    imported = {
        alias.asname for node in ast.walk(stubs) if isinstance(node, ast.ImportFrom) for alias in node.names
    }
    assert (defined | imported) - {None, "_TorchDType"} == set(dir(oracle))


def test_help_shows_the_parameters_of_each_function_and_method():
    assert str(inspect.signature(oracle.Tensor.narrow)) == "(self, dim, start, length)"
    assert str(inspect.signature(oracle.cat)) == "(tensors, dim=0, *, out=None)"
    assert str(inspect.signature(oracle.tensor([1]).roll)) == "(shifts, dims=None)"
    functions = {name: getattr(oracle, name) for name in oracle.__all__ if name.islower()}
    methods = {name: each for name, each in inspect.getmembers(oracle.Tensor, callable) if name[0] != "_"}
    for name, function in (*functions.items(), *methods.items()):
        assert not {"args", "kwargs", "cls"} & set(inspect.signature(function).parameters), name


def test_each_function_is_one_in_pytorch_too():
    torch = pytest.importorskip("torch")
    from stridewise.oracle.frontend.functional import TORCH_FUNCTIONS

    ours = [n for n in TORCH_FUNCTIONS if not hasattr(torch, n) and not hasattr(torch.nn.functional, n)]
    assert ours == ["custom_copy", "custom_shift_"]
    assert oracle.roll([1, 2, 3], 1).tolist() == [3, 1, 2]
