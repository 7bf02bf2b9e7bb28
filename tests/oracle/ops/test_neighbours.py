"""Reductions, matmul, custom operators, and the gradients of convolutions and pools."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from sampling import sample
from scripts import right_observation, run_with_frameworks_loaded, save

from stridewise import oracle, trace
from stridewise.backends import Environment
from stridewise.backends.registry import load_backend
from stridewise.backends.torch.source import program_source
from stridewise.backends.tvm.lowering.program import why_inexpressible
from stridewise.case import DTYPES, Buffer, Input
from stridewise.case.strides import format_strides
from stridewise.engine.compare import compare, promised_strides
from stridewise.engine.judge import judge
from stridewise.engine.worker.executor import Executor
from stridewise.oracle.analysis.rounding import reinterprets_rounded_bits, tolerances
from stridewise.oracle.interpreter import evaluate
from stridewise.report.failures.script import standalone_script
from stridewise.strategies.properties import PROPERTIES


def drawn(name, count):
    (prop,) = (p for p in PROPERTIES if f"{p.family}/{p.name}" == name)
    return sample(prop.strategy(DTYPES, {}), count)


def counting(*shape, dtype="float32"):
    return oracle.tensor(np.arange(1, 1 + np.prod(shape)).reshape(shape), dtype)


def gradient(program, x):
    """The gradient of the sum of the program's result."""
    case = trace(program, x)
    ones = np.ones_like(evaluate(case).outputs[0].array)
    view = Input("g", 1, 0, ones.shape, format_strides(ones.shape), "float32", True)
    case = replace(case, buffers=(*case.buffers, Buffer.of(ones)), inputs=(*case.inputs, view), upstream="g")
    return evaluate(case).outputs[1].array.ravel().tolist()


def test_a_custom_operator_reads_the_old_values_of_a_copy():
    x = counting(5)
    assert oracle.custom_shift_(x, x.clone()).tolist() == [1, 1, 2, 3, 4]
    with pytest.raises(oracle.UndefinedBehavior):
        oracle.custom_shift_(x, x)


@pytest.mark.parametrize("finish", [lambda y: y, lambda y: y.sum()], ids=["alone", "in a chain"])
def test_the_window_that_ceil_mode_adds_is_divided_by_its_own_size(finish):
    def program(x):
        return finish(oracle.avg_pool(x, (1, 4), ceil_mode=True))

    assert gradient(program, counting(1, 1, 1, 5)) == [0.25, 0.25, 0.25, 0.25, 1]


def test_argmax_counts_in_the_order_of_the_view_and_takes_the_first_of_equals():
    assert oracle.tensor([[0, 7, 1], [7, 2, 3]]).t().argmax().item() == 1
    assert oracle.tensor([[0, 7, 1], [2, 2, 3]]).t().argmax().item() == 2


def test_a_divisor_takes_the_place_of_the_count():
    assert oracle.avg_pool(counting(1, 2, 4), 2, divisor_override=2).tolist() == [[[7, 11]]]
    assert oracle.avg_pool(np.array([[[7, -7]]]), 1, divisor_override=-2).tolist() == [[[-3, 3]]]


def test_narrow_integers_are_summed_in_int64():
    total = oracle.tensor([100, 100], "int8").sum()
    assert (total.item(), str(total.dtype).endswith("int64")) == (200, True)


@pytest.mark.parametrize(
    ("program", "values", "reason"),
    [
        (lambda x: x.argmax(), [1, np.nan], "holds a NaN"),
        (lambda x: x.amax(), [2, 2], "no single element is the largest"),
        (lambda x: oracle.max_pool(x[None], (2,)), [2, 2], "no single element is the largest"),
        (lambda x: oracle.avg_pool(x[None], (3,)), [3, 6, 9], "avg_pool may round"),
        (oracle.custom_copy, [1], "not modelled"),
    ],
)
def test_what_has_no_one_right_result_is_not_judged(program, values, reason):
    with pytest.raises(oracle.UndefinedBehavior, match=reason):
        gradient(program, oracle.tensor(values, "float32"))


@pytest.mark.parametrize(("dtype", "rounds"), [("float32", False), ("bfloat16", True)])
def test_a_sum_that_may_round_gets_a_bound_and_its_argmax_is_not_judged(dtype, rounds):
    x = counting(3, 20, dtype=dtype)
    for program in (lambda x: x.sum(1), lambda x: x @ x.t()):
        assert np.any(tolerances(trace(program, x))[0].bound) == rounds
    assert reinterprets_rounded_bits(trace(lambda x: x.sum(1).argmax(), x)) == rounds


def test_a_traced_list_of_one_reaches_the_framework_as_one():
    case = trace(lambda x: oracle.conv_transpose(x, x, stride=2, output_padding=(1,)), counting(1, 1, 2, 2))
    assert "stride=(2, 2), output_padding=(1,))" in program_source(case)


def test_relax_declines_what_it_has_no_operator_for():
    x = counting(1, 1, 2, 2)
    assert "custom operator" in why_inexpressible(trace(oracle.custom_copy, x))
    assert "no divisor" in why_inexpressible(trace(lambda x: oracle.avg_pool(x, 2, divisor_override=2), x))
    assert why_inexpressible(trace(lambda x: (x @ x).sum(), x)) is None


@pytest.mark.parametrize("name", ["aliasing/reduced_writes", "aliasing/reduced_views"])
def test_nearly_all_drawn_reductions_are_exact(name):
    cases = drawn(name, 80)
    assert sum(any(np.any(tolerance.bound) for tolerance in tolerances(case)) for case in cases) <= 8


@pytest.mark.parametrize("name", ["pool_gradients", "conv_gradients", "chain_gradients"])
def test_gradients_agree_with_eager_and_zeros_would_not(name):
    pytest.importorskip("torch")
    backend = load_backend("torch")
    backend.preload()
    executor, cases, telling = Executor(backend), drawn(f"layout/{name}", 64), 0
    for case in cases:
        assert judge(executor, case).outcome in ("pass", "unsupported"), case
        x_gradient = evaluate(case).outputs[1].array.astype("f8")
        telling += bool((np.abs(x_gradient) > tolerances(case)[1].bound).any())
    assert telling > 0.8 * len(cases)


def test_a_script_defines_the_custom_operators_with_torch_alone(tmp_path):
    pytest.importorskip("torch")
    case = trace(lambda x: oracle.custom_shift_(x, oracle.custom_copy(x)), counting(5))
    backend = load_backend("torch")
    wrong = replace(right_observation(case), outputs=[np.zeros(5, "f4")])
    verdict = compare(case, evaluate(case), wrong)
    script = standalone_script(case, verdict, backend, Environment(), backend.reproducer(case))
    assert "import stridewise" not in script.source
    assert "from stridewise" not in script.source
    ran = run_with_frameworks_loaded(save(script, tmp_path))
    assert ran.returncode == 0, ran.stderr


def feeds(case, first, second):
    """Is a result of the operation `first` an operand of `second`?"""
    made = {name for step in case.steps if step.op == first for name in step.results}
    return any(made.intersection(step.operands) for step in case.steps if step.op == second)


def has_step(case, op, holds):
    return any(step.op == op and holds(step) for step in case.steps)


@pytest.mark.parametrize(
    ("name", "is_of_kind"),
    [
        ("aliasing/custom_operators", lambda case: feeds(case, "clone", "custom_shift_")),
        ("aliasing/reduced_views", lambda case: has_step(case, "argmax", lambda step: step["dim"] is None)),
        ("aliasing/reduced_writes", lambda case: feeds(case, "unsqueeze", "setitem")),
        (
            "layout/heads",
            lambda c: feeds(c, "pad", "matmul") and has_step(c, "pad", lambda s: min(s["pad"]) < 0),
        ),
        ("layout/pool_gradients", lambda case: has_step(case, "avg_pool", lambda step: step["ceil_mode"])),
        ("layout/pools", lambda case: has_step(case, "avg_pool", lambda step: step["divisor_override"])),
        ("layout/lists_of_one", lambda case: "output_padding" in case.options["lists_of_one"]),
    ],
)
def test_the_kinds_of_program_in_public_reports_are_drawn_often(name, is_of_kind):
    assert sum(map(is_of_kind, drawn(name, 160))) >= 5


def test_matmul_promises_only_the_strides_that_eager_gives_with_and_without_gradients():
    torch = pytest.importorskip("torch")
    shapes = [shape for rank in (1, 2, 3, 4) for shape in product((1, 2), repeat=rank)]
    for first, second in product(shapes, repeat=2):
        if first[-1] != second[-2:][0]:
            continue
        case = trace(lambda x, y: x @ y, counting(*first), counting(*second))
        promised = promised_strides(evaluate(case).outputs[0])
        for needs_first, needs_second in product((False, True), repeat=2):
            x, y = (
                torch.ones(first, requires_grad=needs_first),
                torch.ones(second, requires_grad=needs_second),
            )
            pairs = zip(promised, (x @ y).stride(), strict=True)
            assert all(stride in (None, got) for stride, got in pairs), (first, second)
