"""The options that run torch.compile as people do: plainly, on several threads, and with warm caches."""

import tempfile
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from sampling import sample

from stridewise import oracle, trace
from stridewise.backends import Environment
from stridewise.backends.catalogue import recorded_on
from stridewise.backends.registry import load_backend
from stridewise.case import DTYPES
from stridewise.case.parts import repeated_objects
from stridewise.engine.judge import judge
from stridewise.engine.referee import Referee
from stridewise.engine.verdict import Outcome
from stridewise.engine.worker.executor import Executor
from stridewise.report.failures.script import standalone_script
from stridewise.strategies.changes.simplify import single_changes
from stridewise.strategies.properties import PROPERTIES

torch = pytest.importorskip("torch")


def executor_of(name):
    backend = load_backend(name)
    backend.preload()
    return Executor(backend)


def defect(name):
    return next(entry for entry in recorded_on("torch-inductor") if entry.id == name)


def drawn(name, count):
    (prop,) = (prop for prop in PROPERTIES if f"{prop.family}/{prop.name}" == name)
    return sample(prop.strategy(DTYPES, {}), count)


def ramp(count):
    return oracle.tensor(np.arange(1, count + 1, dtype="float32"))


@pytest.fixture(autouse=True)
def same_threads_afterwards():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ({}, ", backend='inductor', fullgraph=True, dynamic=False"),
        ({"plain_compile": True}, ""),
        ({"plain_compile": True, "dynamic_shapes": True}, ", dynamic=True"),
    ],
)
def test_script_compiles_as_the_options_say(options, keywords):
    case = trace(lambda x: x + 1, ramp(2)).with_options(**options)
    lines = [line.replace('"', "'") for line in load_backend("torch-inductor").reproducer(case).call]
    assert f"compiled = torch.compile(program{keywords})" in lines


def test_plain_compile_that_compiles_nothing_never_passes():
    executor = executor_of("torch-aot-eager")
    masked = trace(lambda x, mask: x[mask], ramp(2), np.array([True, False]))
    assert judge(executor, masked).outcome is Outcome.PASS
    assert judge(executor, masked.with_options(plain_compile=True)).outcome is Outcome.FALLBACK
    with mock.patch("torch.compile", lambda program, **options: program):
        verdict = judge(executor, trace(lambda x: x + 1, ramp(2)).with_options(plain_compile=True))
    assert "compiled nothing" in verdict.message


def test_large_case_gets_a_parallel_loop_and_the_next_one_has_one_thread():
    from torch._inductor.utils import run_and_get_code

    executor = executor_of("torch-inductor")
    smallest = min(drawn("layout/parallel", 16), key=lambda case: np.prod(case.inputs[0].shape))
    case = trace(lambda x: x + 1, ramp(np.prod(smallest.inputs[0].shape))).with_options(cpu_threads=3)
    verdict, (code,) = run_and_get_code(judge, executor, case)
    assert (verdict.outcome, "#pragma omp parallel" in code) == (Outcome.PASS, True)
    assert "torch.set_num_threads(3)" in executor.backend.reproducer(case).setup[-1]
    judge(executor, trace(lambda x: x[1:], ramp(2)))
    assert torch.get_num_threads() == 1


@pytest.mark.parametrize("threads", ["os.abort", -1, 2.5, 10**6])
def test_bad_number_of_threads_is_not_run(threads):
    case = trace(lambda x: x + 1, ramp(2)).with_options(cpu_threads=threads)
    assert "cpu_threads must be" in load_backend("torch-aot-eager").unsupported(case)


def test_warm_cache_is_hit_leaves_nothing_behind_and_lets_cures_work(tmp_path, monkeypatch):
    executor, case = executor_of("torch-inductor"), defect("A2").pinned_case().with_options(warm_cache=True)
    assert judge(
        executor, replace(case, options={})
    ).failed  # this builds the kernel and probes the processor
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "own"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for patches, outcome in (([], Outcome.MISMATCH), ([defect("A2").cure], Outcome.PASS)):
        assert judge(executor, case, patches).outcome is outcome
        counts = torch._dynamo.utils.counters["aot_autograd"]
        assert (counts["autograd_cache_miss"], counts["autograd_cache_hit"]) == (1, 1)
    assert not {"fxgraph", "aotautograd"} & {path.name for path in tmp_path.glob("own/*")}
    assert not list(tmp_path.glob("stridewise-cache-*"))


def test_script_of_a_stale_cache_fails_and_passes_once_that_is_cured(capsys):
    executor, case = executor_of("torch-inductor"), defect("A400").pinned_case()
    verdict = judge(executor, case)
    if not verdict.failed:
        pytest.skip("this version of PyTorch does not have A400")
    script = standalone_script(
        case, verdict, executor.backend, Environment(), executor.backend.reproducer(case)
    )
    with pytest.raises(SystemExit, match="MISMATCH"):
        exec(script.source, {})
    torch._dynamo.reset()
    with defect("A400").cure():
        exec(script.source, {})
    assert capsys.readouterr().out.endswith("OK\n")


def test_successive_calls_reach_each_way_of_sharing():
    cases = drawn("aliasing/successive_calls", 64)

    def most_on_a_storage(call):
        return max(sum(other.buffer == view.buffer for other in call) for view in call)

    assert any(repeated_objects(c.inputs) and not repeated_objects(c.first_call) for c in cases)
    assert any(repeated_objects(c.first_call) and not repeated_objects(c.inputs) for c in cases)
    assert {(1, 2), (2, 1), (2, 3), (3, 3)} <= {tuple(map(most_on_a_storage, c.calls)) for c in cases}


def test_shrinking_can_make_the_first_call_like_the_second():
    case = defect("A400").pinned_case()
    assert any(other.first_call == (case.first_call[0], case.inputs[1]) for _, other in single_changes(case))


def _write_first_and_read_second(x, y):
    x.add_(1)
    return y.clone()


@pytest.mark.parametrize("guard", ["install_no_tensor_aliasing_guard", "install_storage_overlapping_guard"])
def test_lost_guard_does_not_pass_for_the_one_that_pytorch_lacks(guard):
    base = ramp(12)
    case = trace(_write_first_and_read_second, base[2:6], base[7:11])
    x, y = case.inputs
    if guard == "install_no_tensor_aliasing_guard":
        case = replace(case, inputs=(x, replace(x, name=y.name, same_object=True)), first_call=(x, y))
    else:
        case = replace(
            case, inputs=(x, replace(y, offset=3)), first_call=(x, y), options={"dynamic_shapes": True}
        )
    assert judge(executor_of("torch-aot-eager"), case).outcome is Outcome.PASS
    with mock.patch(f"torch._dynamo.guards.{guard}"):
        assert Referee.of(executor_of("torch-aot-eager"), [defect("A4")]).run(case).failed
        assert judge(executor_of("torch-aot-eager"), case, [defect("A4").cure]).failed
