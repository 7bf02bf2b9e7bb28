"""Every build is called with other data than it was built on."""

import numpy as np
import planted_backends as planted
import pytest
from sampling import sample

from stridewise import strategies, trace
from stridewise.backends.registry import BUILT_IN, load_backend
from stridewise.engine.judge import judge
from stridewise.engine.shrinker import Failure
from stridewise.engine.worker.examples import example_for
from stridewise.engine.worker.executor import Executor
from stridewise.oracle import tensor
from stridewise.oracle.interpreter import evaluate
from stridewise.report.failures.record import failure_record

DOUBLING = trace(lambda x: x * 2, tensor([5.0, 6.0, 7.0]))


class KeepsItsExample(planted.Right):
    def build(self, case):
        return case

    def run(self, program, case):
        observed = super().run(None, case)
        return type(observed)(super().run(None, program).outputs, observed.buffers)

    def script(self, case):
        outputs = f"[np.array({evaluate(case).outputs[0].array.tolist()})]"
        return f"def run(buffers):\n    return {{'outputs': {outputs}, 'buffers': buffers}}"


def record_of(backend, case):
    executor = Executor(backend)
    verdict = judge(executor, case)
    assert verdict.symptom == "values", verdict
    return failure_record(Failure(case, verdict), executor)


def assert_fails_because_of_the_example(backend, case=DOUBLING):
    record = record_of(backend, case)
    assert "keeps something of its example" in record["explanation"]
    with pytest.raises(SystemExit, match="MISMATCH"):
        exec(record["script"], {})


def test_plain_backend_that_keeps_its_example_fails():
    assert_fails_because_of_the_example(KeepsItsExample())


@pytest.mark.parametrize(
    "saying_so", [{"example_data": False}, {"build_key": lambda self, case: case.digest}]
)
def test_backend_may_compile_the_data_in(saying_so):
    backend = type("OnPurpose", (KeepsItsExample,), saying_so)()
    assert judge(Executor(backend), DOUBLING).outcome == "pass"


def test_only_the_data_in_the_key_stay():
    backend = type("ConstantWeight", (KeepsItsExample,), {"build_key": lambda self, case: case.buffers[1]})()
    case = trace(lambda x, weight: x * weight, tensor([1.0]), tensor([2.0]))
    assert [a == b for a, b in zip(example_for(case, backend).buffers, case.buffers, strict=True)] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("program", "second"),
    [
        (lambda x, index: x[index], [0, 2]),
        (lambda x, index: x[index], [1, 1]),
        (lambda x, index: x[index], [0]),
        (lambda x, index: x[index - 1], [1, 3]),
        (lambda x, index: x.index_copy(0, index, x * 2), [0, 2, 1]),
        (lambda x, mask: x[mask].view(2, 1), [True, True, False]),
        (lambda x, divisor: x // (divisor - 5), [1, 1, 1]),
    ],
)
def test_indices_masks_and_divisors_change_too_and_stay_valid(program, second):
    case = trace(program, tensor([1, 2, 3]), tensor(second))
    example = example_for(case, KeepsItsExample())
    assert all(new != old for new, old in zip(example.buffers, case.buffers, strict=True))
    evaluate(example)


def test_drawn_cases_get_examples_of_the_same_structure():
    for case in sample(strategies.cases("conv_transpose2d"), 10):
        example = example_for(case, KeepsItsExample())
        assert example.structure == case.structure
        assert all(new != old for new, old in zip(example.buffers, case.buffers, strict=True) if old.size)


def test_module_backend_that_keeps_its_example_fails():
    pytest.importorskip("torch")
    from stridewise.backends import ModuleBackend

    class Remembers(ModuleBackend):
        def compile(self, module, example_inputs):
            result = module(*example_inputs)
            return lambda *inputs: result

    class Triples(ModuleBackend):
        def compile(self, module, example_inputs):
            return lambda x: x * 3

    assert_fails_because_of_the_example(Remembers())
    other_bug = record_of(Triples(), DOUBLING)
    assert "_examples" not in other_bug["script"]
    assert "keeps something" not in other_bug["explanation"]


def test_compiler_that_keeps_its_example_fails():
    torch = pytest.importorskip("torch")

    @torch._dynamo.register_backend
    def remembers_its_example(graph, example_inputs):
        result = graph(*example_inputs)
        return lambda *inputs: result

    backend = load_backend("torch-compile:remembers_its_example")
    backend.preload()
    assert_fails_because_of_the_example(backend)


@pytest.mark.parametrize("name", ["torch-export", "xla"])
def test_script_with_an_example_passes_where_the_backend_is_right(name, capsys):
    if not BUILT_IN[name].installed:
        pytest.skip(f"{name} is not installed")
    from scripts import wrong_verdicts

    from stridewise.report.failures.script import standalone_script

    base = np.arange(4, dtype="float32")
    shared = trace(lambda x, y: x.add_(1) * y, base[:2], base[2:])
    executor = Executor(load_backend(name))
    executor.backend.preload()
    for case in (trace(lambda x: x * 2, base), shared):
        verdict = wrong_verdicts(case, ["values"])[0]
        source = standalone_script(
            case, verdict, executor.backend, executor.start(), executor.script(case)
        ).source
        assert "[5, 6, 7, 8]" in source
        exec(source, {})
        assert capsys.readouterr().out.endswith("OK\n")
