"""ModuleBackend makes a whole backend of one method, with real tools that take a torch module."""

import json
import pickle
import re

import numpy as np
import pytest
from commands import ROOT, stridewise_in

from stridewise import trace
from stridewise.backends import BackendUnavailable, ModuleBackend
from stridewise.case import DTYPES
from stridewise.engine.judge import judge
from stridewise.engine.worker.executor import Executor
from stridewise.oracle import tensor
from stridewise.report.failures.script import standalone_script

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


def backend_of(compile, **attributes):
    return type("Tool", (ModuleBackend,), {"name": "tool", "compile": compile, **attributes})()


def verdict_of(compile, case, **attributes):
    return judge(Executor(backend_of(compile, **attributes)), case)


def write_and_read(x, y):
    x[0].add_(y[1:])
    return x.t() * 2, y


def overlapping_inputs(first=0):
    base = np.arange(first, first + 9, dtype="float32")
    return trace(write_and_read, base[1:5].reshape(2, 2).T, base[3:9:2])


def flip_of(dtype="float32"):
    return trace(lambda x: x.flip(0), tensor([0, 1, 1], dtype))


def traced(self, module, example_inputs):
    return torch.jit.trace(module, example_inputs, check_trace=False)


def scripted(self, module, example_inputs):
    return torch.jit.script(module)


def symbolic(self, module, example_inputs):
    return torch.fx.symbolic_trace(module)


def pickled(self, module, example_inputs):
    return pickle.loads(pickle.dumps(module))


def on_copies(self, module, example_inputs):
    return lambda *inputs: module(*(x.clone() for x in inputs))


@pytest.mark.parametrize("compile", [traced, scripted, symbolic, pickled, on_copies])
def test_tool_gets_strided_inputs_that_overlap_and_are_written(compile):
    verdict = verdict_of(compile, overlapping_inputs())
    assert verdict.outcome == "pass", verdict


def test_tool_can_be_held_to_writing_to_its_arguments():
    assert verdict_of(traced, overlapping_inputs(), writes_to_inputs=True).outcome == "pass"
    assert verdict_of(on_copies, overlapping_inputs(), writes_to_inputs=True).symptom == "input contents"


def test_write_that_the_program_does_not_make_is_caught():
    def reusing_its_input(self, module, example_inputs):
        return lambda x: x.copy_(module(x)[0])

    assert verdict_of(reusing_its_input, flip_of()).symptom == "input contents"


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_goes_in_and_out(dtype):
    assert verdict_of(traced, flip_of(dtype)).outcome == "pass"


@pytest.mark.parametrize(
    ("convert", "outcome", "message"),
    [
        (lambda result: [result.numpy()], "pass", ""),
        (lambda result: result, "pass", ""),
        (lambda result: (result, result), "mismatch", "got 2 outputs"),
        (lambda result: (result.double(),), "mismatch", "is float64"),
        (lambda result: {"y": result}, "error", "torch tensors or NumPy arrays, not dict"),
    ],
)
def test_forms_of_result(convert, outcome, message):
    verdict = verdict_of(lambda self, module, examples: lambda x: convert(*module(x)), flip_of())
    assert verdict.outcome == outcome
    assert message in verdict.message


def test_compile_that_returns_nothing_is_named():
    assert "must return a callable, not NoneType" in verdict_of(lambda *_: None, flip_of()).message


def test_exception_of_the_tool_fails_the_build():
    verdict = verdict_of(lambda self, module, examples: torch.jit.trace(module, ()), flip_of())
    assert (verdict.outcome, verdict.symptom, verdict.stage) == ("error", "TypeError", "build")


def test_cases_that_differ_in_data_share_a_build():
    builds = []

    def counting(self, module, example_inputs):
        builds.append(module)
        return traced(self, module, example_inputs)

    executor = Executor(backend_of(counting))
    cases = [overlapping_inputs(0), overlapping_inputs(5), flip_of()]
    assert [judge(executor, case).outcome for case in cases] == ["pass"] * 3
    assert len(builds) == 2


def test_packages_are_imported_and_reported():
    assert backend_of(traced, packages=("numpy",)).start().versions["numpy"] == np.__version__
    with pytest.raises(BackendUnavailable, match="tool cannot import no_such_tool"):
        backend_of(traced, packages=("no_such_tool",)).preload()


class DropsWrites(ModuleBackend):
    """A pass that takes an in-place addition, whose result nothing uses, for dead code."""

    def compile(self, module: "torch.nn.Module", example_inputs):
        graph_module = torch.fx.symbolic_trace(module)
        for node in list(graph_module.graph.nodes):
            if node.target == "add_":
                graph_module.graph.erase_node(node)
        graph_module.recompile()
        return graph_module


def script_of(backend, case):
    executor = Executor(backend)
    verdict = judge(executor, case)
    assert verdict.symptom == "values"
    return standalone_script(case, verdict, backend, executor.start(), executor.script(case)).source


def test_script_holds_the_method_and_fails_until_that_is_mended(capsys):
    source = script_of(DropsWrites(), overlapping_inputs())
    assert "import stridewise" not in source
    assert "from stridewise" not in source
    with pytest.raises(SystemExit, match="MISMATCH"):
        exec(source, {})
    exec(source.replace("'add_'", "'nothing'"), {})
    assert capsys.readouterr().out.endswith("OK\n")


def test_script_imports_a_class_whose_method_needs_more(tmp_path, monkeypatch):
    (tmp_path / "scaling_tool.py").write_text(
        "from stridewise.backends import ModuleBackend\n"
        "class Scaling(ModuleBackend):\n"
        "    factor = 2\n"
        "    def compile(self, module, example_inputs):\n"
        "        return lambda x: module(x)[0] * self.factor\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from scaling_tool import Scaling

    source = script_of(Scaling(), flip_of())
    assert "from scaling_tool import Scaling" in source
    with pytest.raises(SystemExit, match="MISMATCH"):
        exec(source, {})
    Scaling.factor = 1
    exec(source, {})


def test_backend_of_the_docs_runs_the_suite(tmp_path):
    page = (ROOT / "docs" / "backends.md").read_text()
    (code,) = (
        block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "FrozenTrace" in block
    )
    (tmp_path / "frozen.py").write_text(code)
    options = ["--only=windows/unfold", "--only=layout/memory_formats", "--max-examples=6", "-n", "1"]
    result = stridewise_in(
        tmp_path, "run", "--backend=frozen:FrozenTrace", *options, "--report-json=run.json"
    )
    assert result.returncode == 0, result.stdout + result.stderr
    results = json.loads((tmp_path / "run.json").read_text())["results"]
    assert [result["counts"]["pass"] > 0 for result in results] == [True, True]
