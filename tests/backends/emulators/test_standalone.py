"""The emulator as text in a bug report."""

import ast
import subprocess
import sys
from collections import Counter

import pytest

from stridewise.backends.tvm.cuda_emulator import standalone_source

REPORT = """
import numpy as np
import tvm
from tvm import relax

install()
x, w = (relax.Var(name, relax.TensorType((1, 1, 2), "float32")) for name in "xw")
builder = relax.BlockBuilder()
with builder.function("main", [x, w]):
    builder.emit_func_output(builder.emit(relax.op.nn.conv1d_transpose(x, w)))
executable = tvm.compile(builder.get(), tvm.target.Target({"kind": "cuda", "arch": "sm_80"}, host="llvm"))
ones = tvm.runtime.tensor(np.ones((1, 1, 2), "float32"), tvm.cuda(0))
try:
    with checked():
        relax.VirtualMachine(executable, tvm.cuda(0), memory_cfg="naive")["main"](ones, ones)
except KernelFault as fault:
    print(fault.kind, fault.block)
"""


def test_finds_a_fault_without_stridewise(tmp_path):
    pytest.importorskip("tvm")
    script = tmp_path / "report.py"
    script.write_text("import sys\nsys.modules['stridewise'] = None\n" + standalone_source() + REPORT)
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "out-of-bounds write (32, 16, 1)\n", done.stderr


def test_imports_only_the_standard_library_and_tvm():
    imported = set()
    for node in ast.walk(ast.parse(standalone_source())):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add("." * node.level + (node.module or "").partition(".")[0])
    assert imported - sys.stdlib_module_names == {"tvm", "tvm_ffi"}


def test_joined_modules_do_not_redefine_each_others_names():
    (scope,) = (node for node in ast.parse(standalone_source()).body if isinstance(node, ast.FunctionDef))
    names = Counter(node.name for node in scope.body if isinstance(node, ast.FunctionDef | ast.ClassDef))
    names.update(node.targets[0].id for node in scope.body if isinstance(node, ast.Assign))
    assert [name for name, count in names.items() if count > 1] == []
