"""Each known defect's standalone script is short, needs only its framework, and fails as its Case does."""

import ast
import re
import signal
import sys

import pytest
from sampling import sample
from scripts import run_with_frameworks_loaded, save, wrong_verdicts

from stridewise.backends import Environment
from stridewise.backends.catalogue import CATALOGUE
from stridewise.backends.registry import BUILT_IN, load_backend
from stridewise.backends.tvm.schedules.options import is_scheduled
from stridewise.case.features import CPU_THREADS, WARM_CACHE
from stridewise.engine.judge import judge
from stridewise.engine.standing import shows
from stridewise.engine.verdict import Outcome, Verdict
from stridewise.engine.worker.examples import on_own_data
from stridewise.engine.worker.process import Worker
from stridewise.report.failures.script import WIDTH, standalone_script
from stridewise.strategies import OPS, cases

FRAMEWORKS = {"numpy", "ml_dtypes", "torch", "torch_xla", "tvm", "tvm_ffi"}
COMPARED = ("values", "input contents", "shape", "dtype", "strides", "aliasing")
ENTRIES = [entry for entry in CATALOGUE if not entry.hidden_by]
# These raise while they are scheduled, so there is no trace, and the script holds our code that schedules.
WITHOUT_A_TRACE = ("A306", "A310", "A312", "L135")


def label(entry):
    return f"{entry.backends[0]}-{entry.id}"


def pytest_generate_tests(metafunc):
    """An entry runs on its first backend, and only when --backend names that."""
    chosen = metafunc.config.getoption("backend") or ()
    if "defect" in metafunc.fixturenames:
        defects = [entry for name in chosen for entry in ENTRIES if entry.backends[0] == name]
        metafunc.parametrize("defect", defects, ids=label)


@pytest.fixture(scope="module")
def worker_for():
    workers = {}

    def worker(name, emulate):
        if (name, emulate) not in workers:
            backend = load_backend(name)
            backend.emulate = emulate
            workers[name, emulate] = Worker(backend)
        return workers[name, emulate]

    yield worker
    for started in workers.values():
        started.close()


def imported_by(source):
    nodes = list(ast.walk(ast.parse(source)))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {module.split(".")[0] for module in modules}


def lines_beside_a_schedule(source):
    """The calls of a schedule are as many as it has, and as TVM prints them."""
    statements = [node for node in ast.parse(source).body if re.search(r"\bsch\b", ast.unparse(node))]
    numbers = {number for node in statements for number in range(node.lineno, node.end_lineno + 1)}
    return [line for number, line in enumerate(source.splitlines(), 1) if number not in numbers]


def assert_short_and_standalone(script, backend_name, options=()):
    lines = lines_beside_a_schedule(script.source)
    # A warm cache needs folders of its own, and a parallel loop needs 512 elements.
    for_torch = 50 if {WARM_CACHE, CPU_THREADS} & set(options) else 30
    assert len(lines) <= (60 if backend_name.startswith("tvm") else for_torch), script.source
    assert max(map(len, lines)) <= WIDTH + 10, script.source
    assert_standalone(script)


def assert_standalone(script):
    companions = {name.removesuffix(".py") for name in script.companions}
    assert imported_by(script.source) <= {*sys.stdlib_module_names, *FRAMEWORKS, *companions}


def recorded_environment(name):
    """Versions as long as those that the backend reports, since they take room in a script."""
    versions = {"tvm": "0.27.0.post1", "tvm-ffi": "0.1.14.post1"} if name.startswith("tvm") else {}
    if name == "xla":
        versions |= {"torch": "2.9.0+cu128", "torch_xla": "2.9.0"}
    if "torch" in name:
        versions["torch"] = "2.13.0+cpu"
    return Environment("cpu", versions)


def possible_verdicts(entry, case):
    """The entry's symptoms, on any tensor, and with a message that fills the heading."""
    names = {symptom.name for symptom in entry.symptoms}
    if names & set(COMPARED) and "accepted" not in names:
        yield from wrong_verdicts(case, names)
    for name in names - set(COMPARED):
        if name[0].isupper():  # an exception or a signal
            yield Verdict(
                Outcome.CRASH if name.startswith("SIG") else Outcome.ERROR, name, "word " * 80, "run"
            )
        else:
            yield Verdict(Outcome.MISMATCH, name, "word " * 80)


@pytest.mark.parametrize("entry", [entry for entry in ENTRIES if entry.id not in WITHOUT_A_TRACE], ids=label)
def test_script_is_short(entry, monkeypatch):
    name, case = entry.backends[0], entry.pinned_case()
    if is_scheduled(case):
        pytest.importorskip("tvm")
    monkeypatch.setattr(type(BUILT_IN[name]), "installed", True)  # writing a script needs no framework
    backend, environment = load_backend(name), recorded_environment(name)
    backend.emulated = True
    verdicts = list(possible_verdicts(entry, case))
    assert verdicts
    for verdict in verdicts:
        script = standalone_script(case, verdict, backend, environment, backend.reproducer(case))
        assert_short_and_standalone(script, name, case.options)


@pytest.mark.parametrize(
    "name", ["torch", "torch-inductor", "torch-export", "xla", "tvm-cuda", "tvm-torch-cuda"]
)
def test_script_of_the_simplest_case_of_an_operation_is_short(name, monkeypatch):
    monkeypatch.setattr(type(BUILT_IN[name]), "installed", True)
    backend = load_backend(name)
    backend.emulated = True
    environment = recorded_environment(name)
    # torch has neither, so their scripts must also define them.
    for op in sorted(set(OPS) - {"unfold3d", "fold3d"}):
        case = sample(cases(op), 1)[0]
        verdict = wrong_verdicts(case, ("values", "shape", "input contents"))[0]
        script = standalone_script(case, verdict, backend, environment, backend.reproducer(case))
        assert_short_and_standalone(script, name, case.options)


def test_script_fails_as_the_case_does(defect, worker_for, tmp_path, pytestconfig):
    name, case = defect.backends[0], defect.pinned_case()
    worker = worker_for(name, defect.emulator_only)
    verdict, environment = judge(worker, case), worker.start()
    if not verdict.failed and (defect.hardware_dependent or not defect.seen_on(environment.versions)):
        pytest.skip("the defect does not show on this hardware or version")
    assert shows(defect, verdict, environment), verdict
    script = standalone_script(case, verdict, worker.backend, environment, worker.script(on_own_data(case)))
    if defect.id in WITHOUT_A_TRACE:
        assert_standalone(script)
    else:
        assert_short_and_standalone(script, name, case.options)
    if name == "torch-inductor-cuda" and environment.emulated:
        pytest.skip("its script needs a GPU; tests/backends/test_inductor_cuda.py runs one without")
    if verdict.stage == "build" and verdict.symptom not in ("InvalidCuda", "limit of stridewise"):
        assert not script.companions

    probes = ["inductor_probes"] if "torch-inductor" in pytestconfig.getoption("backend") else []
    result = run_with_frameworks_loaded(save(script, tmp_path), probes)
    assert "recorded with" in result.stdout
    if verdict.outcome == "crash":
        assert result.returncode == -signal.Signals[verdict.symptom], result.stderr
        return
    assert result.returncode == 1, result.stdout
    if verdict.outcome == "error":
        # A message may go on with the names of generated variables, or with addresses.
        same_start = all(word in result.stderr for word in re.findall("[A-Za-z]{4,}", verdict.message)[:4])
        # Where threads race, one defect gives now one and now another of its messages.
        assert same_start or any(s.message and re.search(s.message, result.stderr) for s in defect.symptoms)
        assert verdict.symptom in result.stderr or verdict.symptom == "limit of stridewise"
    elif verdict.difference:
        assert f"MISMATCH: {verdict.difference.name} is wrong" in result.stderr
    else:
        assert "MISMATCH: " in result.stderr
        assert verdict.symptom in (*COMPARED, "accepted") or f"MISMATCH: {verdict.symptom}" in result.stderr
