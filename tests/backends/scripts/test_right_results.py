"""Scripts of the built-in backends exit with 0 when the framework is right, whatever aspect they check.

Each is written for a failure that did not happen, and then runs on the real framework.
"""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest
from commands import run
from sampling import sample
from scripts import save, wrong_verdicts

import stridewise
from stridewise import oracle
from stridewise.backends import Environment
from stridewise.backends.data_source import numpy_source, tensor_source, with_data_written_out
from stridewise.backends.function.backend import FunctionBackend
from stridewise.backends.registry import BUILT_IN, load_backend
from stridewise.backends.reproducer import HowItFailed
from stridewise.backends.torch.source import views_of_flat_bases
from stridewise.case import DTYPES, numpy_dtype
from stridewise.case.features import CPU_THREADS, Feature
from stridewise.engine.judge import judge
from stridewise.engine.verdict import Outcome, Verdict
from stridewise.engine.worker.examples import on_own_data
from stridewise.engine.worker.executor import Executor
from stridewise.report.failures.script import standalone_script
from stridewise.strategies import cases
from stridewise.strategies.properties import PROPERTIES

CONTENTS = ("values", "input contents", "shape", "dtype")


def installed(name):
    if not BUILT_IN[name].installed:
        pytest.skip(f"{name} is not installed")
    return load_backend(name)


def script_for(backend, case, verdict):
    return standalone_script(case, verdict, backend, Environment(), backend.reproducer(case))


def assert_scripts_pass(backend, case, aspects, capsys):
    verdicts, reproducer = wrong_verdicts(case, aspects), backend.reproducer(case)
    for verdict in verdicts:
        source = standalone_script(case, verdict, backend, Environment(), reproducer).source
        assert "MISMATCH" in source
        exec(source, {})
        assert capsys.readouterr().out.endswith("OK\n")
    return len(verdicts)


def small_cases(strategy):
    """Return the Cases of at most 300 elements, or the smallest one if all are larger."""
    sizes = {case: sum(buffer.size for buffer in case.buffers) for case in sample(strategy, 16)}
    return [case for case, size in sizes.items() if size <= max(300, min(sizes.values()))]


def run_without_stridewise(script, folder):
    source = f"import sys\nsys.modules['stridewise'] = None\n{script.source}"
    return run([sys.executable, save(replace(script, source=source), folder)], folder)


def write_and_read(x, y):
    x[0].add_(y[1:])
    return x.t() * 2


def shared_case():
    base = np.arange(9, dtype="f4")
    return stridewise.trace(write_and_read, base[:4].reshape(2, 2), base[5:8])


ONLY_FOR_COMPILERS = (Feature.DYNAMIC_SHAPES, Feature.GRAPH_BREAKS, Feature.COMPILED_STRIDES, CPU_THREADS)
FOR_EAGER = [drawn for drawn in PROPERTIES if drawn.feature not in ONLY_FOR_COMPILERS]


@pytest.mark.parametrize("drawn", FOR_EAGER, ids=lambda drawn: f"{drawn.family}-{drawn.name}")
def test_drawn_cases_on_eager_torch(drawn, capsys):
    backend = installed("torch")
    backend.preload()
    # Without bfloat16, whose convolutions can damage the heap on some processors.
    dtypes = [dtype for dtype in DTYPES if dtype != "bfloat16" or drawn.family in ("windows", "aliasing")]
    checked = 0
    for case in small_cases(drawn.strategy(dtypes, {})):
        if judge(Executor(backend), case).outcome is not Outcome.PASS:
            continue
        if drawn.rules:
            exec(script_for(backend, case, Verdict(Outcome.MISMATCH, "accepted")).source, {})
            checked += "OK: refused" in capsys.readouterr().out
        else:
            checked += assert_scripts_pass(backend, case, (*CONTENTS, "strides", "aliasing"), capsys)
    assert checked


def test_one_object_that_is_passed_twice_is_cut_from_its_buffer_once():
    torch = pytest.importorskip("torch")
    x = torch.arange(5.0)[1:].view(2, 2)
    scope = {"_base0": torch.arange(5.0)}
    exec("\n".join(views_of_flat_bases(stridewise.trace(lambda a, b: a + b, x, x))), scope)
    assert scope["a"] is scope["b"]


@pytest.mark.parametrize("name", ["torch-export", "xla", "tvm-llvm", "tvm-torch"])
def test_inputs_that_share_storage(name, capsys, monkeypatch):
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    case = shared_case().with_options(return_buffers=True)
    assert assert_scripts_pass(installed(name), case, ("values", "input contents"), capsys) == 2


@pytest.mark.parametrize("name", ["torch", "torch-aot-eager", "torch-export", "xla"])
def test_gradients(name, capsys, monkeypatch):
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    case = sample(cases("conv_transpose1d", gradients=True), 1)[0]
    assert assert_scripts_pass(installed(name), case, ("values",), capsys) == 3


@pytest.mark.parametrize("name", ["torch", "torch-export"])
def test_tensors_may_have_the_names_that_the_generated_code_uses(name, capsys):
    def program(self, unfold_1d, outputs, outputs_, len):
        return oracle.unfold(self + unfold_1d + outputs + outputs_ * len, (2,))

    backend = installed(name)
    case = stridewise.trace(program, *(np.full((1, 3), value, "f4") for value in range(5)))
    backend.preload()
    assert judge(Executor(backend), case).outcome is Outcome.PASS
    assert assert_scripts_pass(backend, case, ("values",), capsys)


@pytest.mark.parametrize("arrays", ["numpy", "torch"])
def test_function_under_check(arrays, capsys):
    if arrays == "torch":
        backend = FunctionBackend(pytest.importorskip("torch").nn.functional.unfold, arrays, gradients=True)
    else:
        backend = FunctionBackend(oracle.unfold, arrays)
    for case in small_cases(cases("unfold", gradients=arrays == "torch")):
        assert assert_scripts_pass(backend, case, (*CONTENTS, "aliasing"), capsys)


def blocked_convolution():
    case = stridewise.trace(oracle.conv, np.ones((1, 4, 2, 2), "f4"), np.ones((4, 4, 1, 1), "f4"))
    return case.with_options(desired_layouts=(("conv", "NCHW4c", "OIHW4o"),))


@pytest.mark.parametrize("name", ["torch", "torch-aot-eager", "torch-export", "xla", "tvm-llvm", "tvm-torch"])
def test_script_consists_of_the_statements_that_ran(name, monkeypatch):
    backend, case, executed = installed(name), shared_case().with_options(return_buffers=True), []

    def recording_exec(source, scope):
        executed.append(source)
        exec(source, scope)

    for module in ("torch.base", "torch.statements", "tvm.base"):
        monkeypatch.setattr(f"stridewise.backends.{module}.exec", recording_exec, raising=False)
    backend.preload()
    assert judge(Executor(backend), on_own_data(case)).outcome is Outcome.PASS
    write = numpy_source if name.startswith("tvm") else tensor_source
    ran = "\n".join(with_data_written_out(executed, case, write)).splitlines()
    parts = backend.reproducer(case).parts_for(HowItFailed("values", "", "", ""))
    printed = "\n".join([*parts.setup, *parts.call]).splitlines()
    assert len(printed) > 5
    assert [line for line in printed if line not in ran] == []


@pytest.mark.parametrize("dtype", DTYPES)
def test_tensor_that_is_written_out_is_the_one_that_the_adapter_makes(dtype):
    torch = pytest.importorskip("torch")
    from stridewise.backends.torch.runtime import to_array, to_tensor

    kind = numpy_dtype(dtype)
    noise = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, 512, "uint8").view(kind)
    for array in [
        noise,
        noise[0, ...],
        noise[:0].reshape(2, 0),
        np.arange(40).reshape(2, 1, 20).astype(kind),
    ]:
        written = eval(tensor_source(array), {"torch": torch, "inf": np.inf, "nan": np.nan})
        made = to_tensor(array)
        assert (written.dtype, written.shape, written.stride()) == (made.dtype, made.shape, made.stride())
        assert (written._base, made._base) == (None, None)
        assert to_array(written).tobytes() == to_array(made).tobytes() == array.tobytes()


def test_script_checks_that_something_was_compiled_only_if_nothing_was(monkeypatch):
    backend = installed("torch-aot-eager")
    backend.preload()
    assert "require_compiled" not in script_for(backend, shared_case(), Verdict(Outcome.ERROR)).source
    monkeypatch.setattr("torch.compile", lambda program, **options: program)
    verdict = judge(Executor(backend), shared_case())
    with pytest.raises(AssertionError, match="compiled nothing"):
        exec(script_for(backend, shared_case(), verdict).source, {})


def test_blocked_convolution_on_tvm(capsys):
    assert assert_scripts_pass(installed("tvm-llvm"), blocked_convolution(), ("values",), capsys)


@pytest.mark.parametrize(
    "verdict",
    [
        Verdict(Outcome.ERROR, "InternalError", stage="build"),
        Verdict(Outcome.MISMATCH, "not converted"),
        Verdict(Outcome.MISMATCH, "no kernel"),
        Verdict(Outcome.MISMATCH, "host access to device memory", "Memory verification failed"),
    ],
    ids=lambda verdict: verdict.symptom,
)
def test_failure_to_compile_for_cuda_needs_no_emulator(verdict, capsys, monkeypatch):
    monkeypatch.setenv("TVM_COMPILE_FORCE_FALLBACK", "1")  # as on a machine without CUDA
    backend = installed("tvm-cuda")
    backend.emulated = True
    case = blocked_convolution() if verdict.symptom == "not converted" else shared_case()
    script = script_for(backend, case, verdict)
    assert not script.companions
    exec(script.source, {})
    assert capsys.readouterr().out.endswith("OK\n")


def test_fault_on_cuda_runs_on_the_emulator_beside_the_script(tmp_path):
    verdict = Verdict(Outcome.MISMATCH, "out-of-bounds write")
    result = run_without_stridewise(script_for(installed("tvm-cuda"), shared_case(), verdict), tmp_path)
    assert result.stdout.endswith("OK\n"), result.stderr


def test_host_access_that_the_emulator_saw_is_looked_for_on_the_emulator():
    verdict = Verdict(Outcome.MISMATCH, "host access to device memory", by_emulator=True)
    assert "emulated_cuda.checked()" in script_for(installed("tvm-cuda"), shared_case(), verdict).source


def test_wrong_value_on_cuda_runs_on_a_gpu_or_else_on_the_emulator(tmp_path):
    (verdict,) = wrong_verdicts(shared_case(), ("values",))
    result = run_without_stridewise(script_for(installed("tvm-cuda"), shared_case(), verdict), tmp_path)
    assert result.stdout.endswith("OK\n"), result.stderr


def test_script_for_a_gpu_sets_the_options_that_the_adapter_sets(monkeypatch):
    backend = installed("tvm-cuda")
    from stridewise.backends.tvm.gpu_setup import switch_off_fast_math

    monkeypatch.setattr(os, "environ", {})
    switch_off_fast_math()
    (verdict,) = wrong_verdicts(shared_case(), ("values",))
    assert (
        f'"{os.environ["TVM_CUDA_NVRTC_EXTRA_OPTS"]}"' in script_for(backend, shared_case(), verdict).source
    )
