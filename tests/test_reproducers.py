"""Each known defect's standalone script needs only its framework, and fails as the pinned Case does."""

import ast
import signal
import sys

import pytest
from commands import run
from scripts import run_with_torch_loaded

from stridewise.backends.catalogue import CATALOGUE
from stridewise.backends.registry import BUILT_IN, load_backend
from stridewise.judging.judge import judge, shows
from stridewise.report.records import failure_record
from stridewise.shrink.shrinker import Failure
from stridewise.worker.process import Worker

ALLOWED_IMPORTS = {*sys.stdlib_module_names, "numpy", "ml_dtypes", "torch", "torch_xla", "tvm", "tvm_ffi"}
COMPILERS = ("torch-aot-eager", "torch-inductor", "torch-export", "tvm-torch", "tvm-torch-cuda")


def pytest_generate_tests(metafunc):
    """An entry runs on its first backend, and only when --backend names that."""
    chosen = metafunc.config.getoption("backend") or ()
    if "defect" in metafunc.fixturenames:
        defects = [defect for name in chosen for defect in CATALOGUE if defect.backends[0] == name]
        metafunc.parametrize("defect", defects, ids=lambda defect: f"{defect.backends[0]}-{defect.id}")


@pytest.fixture(scope="module")
def worker_for():
    workers = {}
    yield lambda name: workers.get(name) or workers.setdefault(name, Worker(load_backend(name)))
    for worker in workers.values():
        worker.close()


def imported_by(script):
    nodes = list(ast.walk(ast.parse(script)))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {module.split(".")[0] for module in modules}


def test_script_fails_as_the_case_does(defect, worker_for, tmp_path):
    worker, case = worker_for(defect.backends[0]), defect.pinned_case()
    verdict = judge(worker, case)
    if not verdict.failed and (defect.hardware_dependent or not defect.seen_on(worker.start().versions)):
        pytest.skip("the defect does not show on this hardware or version")
    assert shows(defect, verdict)
    script = failure_record(Failure(case, verdict), worker)["script"]
    assert imported_by(script) <= ALLOWED_IMPORTS
    (tmp_path / "bug.py").write_text(script)
    if defect.backends[0] in COMPILERS:
        result = run_with_torch_loaded(tmp_path / "bug.py")
    else:
        result = run([sys.executable, "bug.py"], tmp_path)
    assert "recorded with" in result.stdout
    if verdict.outcome == "crash":
        assert result.returncode == -signal.Signals[verdict.symptom]
    elif verdict.outcome == "error":
        assert result.returncode == 1
        assert verdict.symptom in result.stderr
    elif verdict.detail:  # a fault in emulated CUDA
        assert result.returncode == 1
        assert verdict.symptom in result.stdout + result.stderr
    else:
        assert "MISMATCH" in result.stderr


@pytest.mark.parametrize("entry", CATALOGUE, ids=lambda defect: f"{defect.backends[0]}-{defect.id}")
def test_entry_is_complete(entry):
    assert entry.applies(entry.pinned_case())
    assert entry.cause.endswith(".")
    assert entry.versions
    assert entry.symptoms
    assert set(entry.backends) <= set(BUILT_IN)
    assert not any(
        other is not entry and other.id == entry.id and set(other.backends) & set(entry.backends)
        for other in CATALOGUE
    )
