"""The checks of tvm-cuda. The emulator takes over a process, so each test runs in another."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest import mock

import cloudpickle
import numpy as np
import pytest
from scripts import save

from stridewise import oracle, trace
from stridewise.backends import Environment
from stridewise.backends.emulators.cuda import module
from stridewise.backends.emulators.cuda.host_compiler import HostCompiler
from stridewise.backends.protocol import AdapterLimit, Fault
from stridewise.backends.tvm import cuda_emulator
from stridewise.backends.tvm.backend import RelaxBackend, build_module
from stridewise.backends.tvm.lowering import lower
from stridewise.engine.verdict import Outcome, Verdict
from stridewise.engine.worker.executor import Executor
from stridewise.report.failures.script import standalone_script

tvm = pytest.importorskip("tvm")


def ones(*shape):
    return oracle.tensor(np.ones(shape, np.float32))


def outcome(backend, case, build=None):
    """The outputs, or the fault's symptom and evidence."""
    try:
        return [output.tolist() for output in backend.run((build or backend.build)(case), case).outputs]
    except Fault as fault:
        return fault.symptom, fault.evidence


def compile_scheduling_only(names, case):
    """TVM's CUDA pipeline, except that only the functions in `names` get their schedule."""
    module = tvm.relax.transform.LegalizeOps()(build_module(lower(case)))
    for name, function in module.functions_items():
        if name.name_hint not in ("main", *names):
            module[name] = function.with_attr("tirx.is_scheduled", True).with_attr("op_pattern", 8)
    backend = RelaxBackend("cuda")
    backend.emulated = True
    return backend.compile(module)


def _call(pickled):
    backend = RelaxBackend("cuda")
    backend.emulate = True
    assert backend.start().emulated
    return cloudpickle.loads(pickled)(backend)


@pytest.fixture(scope="module")
def in_worker():
    """Calls a function with a started tvm-cuda backend."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        yield lambda function: pool.submit(_call, cloudpickle.dumps(function)).result()


def test_kernels_run(in_worker):
    case = trace(lambda x: oracle.fold(x, (3,), (2,)), ones(1, 2, 2))
    assert in_worker(lambda backend: outcome(backend, case)) == [[[[1, 2, 1]]]]


def test_a_program_that_only_reshapes_needs_no_kernel(in_worker):
    case = trace(lambda x: x.view(2, 1), ones(2))
    assert in_worker(lambda backend: outcome(backend, case)) == [[[1], [1]]]


@pytest.mark.parametrize(
    ("scheduled", "symptom"), [((), "no kernel"), (("add",), "host access to device memory")]
)
def test_an_unscheduled_function_is_a_fault(in_worker, scheduled, symptom):
    case = trace(lambda x: (x + 1, x * 3), ones(2))
    found, evidence = in_worker(lambda b: outcome(b, case, partial(compile_scheduling_only, scheduled)))
    assert found == symptom
    assert "multiply" in evidence


def test_the_same_functions_pass_when_scheduled(in_worker):
    case, build = (
        trace(lambda x: (x + 1, x * 3), ones(2)),
        partial(compile_scheduling_only, ("add", "multiply")),
    )
    assert in_worker(lambda backend: outcome(backend, case, build)) == [[2, 2], [3, 3]]


def test_a_stray_write_is_a_fault_that_the_script_reproduces(in_worker, tmp_path):
    case = trace(oracle.conv_transpose, ones(1, 1, 2), ones(1, 1, 2))
    symptom, evidence = in_worker(lambda backend: outcome(backend, case))
    assert symptom == "out-of-bounds write"
    assert "__global__" in evidence
    assert "launched with grid" in evidence
    reproducer = in_worker(lambda backend: backend.reproducer(case))
    verdict = Verdict(Outcome.MISMATCH, symptom)
    save(standalone_script(case, verdict, RelaxBackend("cuda"), Environment(), reproducer), tmp_path)
    finished = subprocess.run([sys.executable, "bug.py"], cwd=tmp_path, capture_output=True, text=True)
    assert "MISMATCH: out-of-bounds write" in finished.stderr
    assert evidence in finished.stdout


def test_source_that_nvidia_rejects_is_an_error_of_tvm(in_worker):
    def execute(backend):
        rejection = cuda_emulator.InvalidCuda("NVRTC: no such type")
        with mock.patch.object(cuda_emulator.kernels, "check_cuda", side_effect=rejection):
            return Executor(backend).execute(trace(lambda x: x + 1, ones(2)))

    verdict = in_worker(execute)
    assert (verdict.outcome, verdict.stage, verdict.symptom) == ("error", "build", "InvalidCuda")
    assert verdict.message.startswith("NVRTC: no such type")


def test_a_truncated_library_in_the_cache_is_rebuilt(in_worker, tmp_path):
    case = trace(lambda x: x + 41, ones(2))

    def run_around_damage(backend):
        with mock.patch.dict(os.environ, STRIDEWISE_CACHE_DIR=str(tmp_path / "first")):
            outcome(backend, case)
        # A copy, because the process has the first library mapped.
        shutil.copytree(tmp_path / "first", tmp_path / "second")
        (library,) = (tmp_path / "second").rglob("*.so")
        os.truncate(library, library.stat().st_size // 3)
        with mock.patch.dict(os.environ, STRIDEWISE_CACHE_DIR=str(tmp_path / "second")):
            return outcome(backend, case)

    assert in_worker(run_around_damage) == [[42, 42]]


@pytest.mark.parametrize("fault", ["g++ is killed", "g++ is gone", "no temporary folder"])
def test_a_fault_of_the_emulator_is_not_blamed_on_tvm(in_worker, tmp_path, fault):
    def build(backend):
        commands = {"g++ is killed": ("sh", "-c", "kill -9 $$"), "g++ is gone": (str(tmp_path / "g++"),)}
        if fault in commands:
            compiler = HostCompiler(commands[fault], identity=fault)
            breaking = mock.patch.object(module, "host_compiler", return_value=compiler)
        else:
            breaking = mock.patch.object(tempfile, "tempdir", str(tmp_path / "absent"))
        with breaking, mock.patch.dict(os.environ, STRIDEWISE_CACHE_DIR=str(tmp_path)):
            backend.build(trace(lambda x: x + 1, ones(2)))

    with pytest.raises(AdapterLimit, match=r"the CUDA emulator.*(killed by signal 9|No such file)"):
        in_worker(build)


def test_a_missing_compiler_says_what_to_install(tmp_path):
    code = (
        "from stridewise.backends.tvm.backend import RelaxBackend\n"
        "RelaxBackend.emulate = True\n"
        "RelaxBackend('cuda').start()"
    )
    environment = {name: value for name, value in os.environ.items() if name != "CXX"} | {
        "PATH": str(tmp_path)
    }
    finished = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    last = finished.stderr.rpartition("BackendUnavailable:")[2]
    assert "BackendUnavailable:" in finished.stderr
    assert "install" in last
    assert "g++" in last
