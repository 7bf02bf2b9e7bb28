"""Inductor's kernels are built together. These run only with --backend=torch-inductor."""

from contextlib import closing, contextmanager
from functools import partial
from unittest import mock

import numpy as np
import pytest

from stridewise import strategies, trace
from stridewise.backends import wrapping
from stridewise.backends.registry import load_backend
from stridewise.engine.drawing import draw_lot
from stridewise.engine.judge import judge_leading
from stridewise.engine.referee import Referee
from stridewise.engine.search import Search, SearchPlan
from stridewise.engine.worker.process import Worker


def times(factor, size=5):
    return trace(lambda x: x * factor, np.arange(size, dtype="float32"))


CASES = [times(3), times(71), times(5)]


@pytest.fixture(scope="module")
def inductor(request):
    if "torch-inductor" not in (request.config.getoption("backend") or ()):
        pytest.skip("needs --backend=torch-inductor")
    with closing(Worker(load_backend("torch-inductor"))) as worker:
        yield worker


@contextmanager
def editing_kernels(old, new):
    from torch._inductor.codegen.cpp import KernelGroup

    write = KernelGroup.codegen_group
    with mock.patch.object(KernelGroup, "codegen_group", lambda *given: write(*given).replace(old, new)):
        yield


def logging_calls(target, log, describe):
    @wrapping(target)
    def logged(original, *arguments, **keywords):
        with log.open("a") as file:
            print(describe(*arguments), file=file)
        return original(*arguments, **keywords)

    return logged


def test_a_fault_in_one_kernel_is_put_down_to_its_program(inductor):
    class Faulty(Referee):
        patches = (partial(editing_kernels, "(71.0)", "(72.0)"),)

    plan = SearchPlan("test", len(CASES), earlier=CASES, shrink_seconds=0, max_failures=3)
    findings = Search(Faulty.of(inductor), plan).run(strategies.cases("unfold"))
    (failure,) = findings.failures
    assert (failure.case, failure.verdict.symptom, failure.recurs) == (CASES[1], "values", True)
    assert findings.matched == 2


def test_a_kernel_that_does_not_compile_fails_only_its_program(inductor):
    verdicts = judge_leading(inductor, CASES[:2], [partial(editing_kernels, "(71.0)", "(undeclared)")])
    assert [verdict.symptom for verdict in verdicts] == ["", "CppCompileError"]


def test_a_batch_compiles_each_graph_once_and_builds_once_in_each_turn(inductor, tmp_path):
    log = tmp_path / "log"
    patches = [
        logging_calls(
            "torch._inductor.graph:GraphLowering.codegen",
            log,
            lambda graph: "dynamic" if graph.sizevars.shape_env.var_to_range else "graph",
        ),
        logging_calls(
            "torch._inductor.codecache:CppPythonBindingsCodeCache.load_pybinding", log, lambda *_: "build"
        ),
    ]
    backward = draw_lot(strategies.cases("unfold", gradients=True), 0)[0]
    # With no keywords, Dynamo would take the second size for a change of the first, and make it a symbol.
    cases = [case.with_options(dynamic_shapes="automatic") for case in (times(3, 5), times(3, 6))]
    verdicts = judge_leading(inductor, [*cases, backward], patches)
    assert [verdict.outcome for verdict in verdicts] == ["pass"] * 3
    assert log.read_text().split() == ["graph"] * 3 + ["build", "graph", "build"]
