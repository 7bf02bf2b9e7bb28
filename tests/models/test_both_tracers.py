"""Lazily negated inputs, inputs that change their shape, and higher-order operators, in both tracers."""

import subprocess
import sys

import pytest

import stridewise
from stridewise import oracle
from stridewise.models.tracing import trace_quietly
from stridewise.oracle.errors import UnsupportedOperation
from stridewise.oracle.interpreter import evaluate

torch = pytest.importorskip("torch")


def only_case_of(model, *args):
    (case,) = trace_quietly(model, args, {})
    return case


each_tracer = pytest.mark.parametrize("trace", [stridewise.trace, only_case_of])


def ops(case):
    return [step.op for step in case.steps]


def outputs(case):
    return [output.array.tolist() for output in evaluate(case).outputs]


@each_tracer
@pytest.mark.parametrize(
    ("op", "model"),
    [
        ("sum", lambda x: x.transpose(0, 2).sum((1, 2), keepdim=True)),
        ("amax", lambda x: x[1:].amax(-1)),
        ("argmax", lambda x: x.transpose(0, 1).argmax()),
        ("matmul", lambda x: x[0] @ x[1].t()),
        ("avg_pool", lambda x: torch.nn.functional.avg_pool2d(x, 2, ceil_mode=True, divisor_override=2)),
        ("adaptive_avg_pool", lambda x: torch.nn.functional.adaptive_avg_pool2d(x, (None, 2))),
        ("adaptive_max_pool", lambda x: torch.nn.functional.adaptive_max_pool2d(x, 2)),
    ],
)
def test_a_neighbour_is_a_step(trace, op, model):
    x = (torch.arange(24.0) * 7 % 24).view(2, 3, 4)
    case = trace(model, x)
    assert ops(case)[-1] == op
    assert outputs(case)[-1] == model(x).tolist()


def complex_numbers():
    return torch.tensor([1 + 10j, 2 + 20j, 3 + 30j])


@each_tracer
@pytest.mark.parametrize(
    "model",
    [
        lambda x, y: x[1:] + 1,
        lambda x, y: x.flip(0),
        lambda x, y: torch.cat([x, y]),
        lambda x, y: (x[1:].add_(1), y.clone())[1],
        lambda x, y: y[:1].copy_(x[:1]).clone(),
    ],
)
def test_a_lazily_negated_input_keeps_its_sign(trace, model):
    def inputs():
        x = complex_numbers().conj().imag
        return x, x[1:]

    assert outputs(trace(model, *inputs()))[-1] == model(*inputs()).tolist()


@each_tracer
def test_a_function_may_bring_along_a_lazily_negated_tensor(trace):
    z = complex_numbers().conj()
    assert outputs(trace(lambda x: (x + z.imag).flip(0), torch.ones(3)))[-1] == [-29, -19, -9]


def test_a_write_to_a_storage_that_is_seen_with_both_signs():
    def model(negated, plain):
        plain.add_(1)
        return negated.flip(0)

    z = complex_numbers()
    assert outputs(trace_quietly(model, (z.conj().imag, z.imag), {})[-1]) == [[-31, -21, -11]]
    with pytest.raises(UnsupportedOperation, match="lazily negated"):
        stridewise.trace(model, z.conj().imag, z.imag)
    assert outputs(stridewise.trace(torch.add, z.conj().imag, z.real)) == [[-9, -18, -27]]
    assert z.equal(complex_numbers())


def test_the_oracle_reads_lazy_negations_and_conjugates():
    z = complex_numbers().conj()
    assert oracle.tensor(z.imag).tolist() == [-10, -20, -30]
    assert oracle.unfold(z.view(1, 1, 1, 3), 1).ravel().tolist() == [1 - 10j, 2 - 20j, 3 - 30j]
    with pytest.raises(UnsupportedOperation, match="complex64"):
        stridewise.trace(lambda x: x, z)


RESHAPES = {
    "unsqueeze_": lambda x: x.to(torch.float32).unsqueeze_(0),
    "squeeze_": lambda x: x.squeeze_(),
    "transpose_": lambda x: x.swapaxes_(0, 2),
    "as_strided_": lambda x: x.as_strided_((2, 2), (1, 2)),
    "resize_": lambda x: x.resize_(2, 2),
}


@pytest.mark.parametrize("op", RESHAPES)
def test_a_change_of_an_inputs_shape_is_recorded_as_such(op):
    x = torch.arange(6.0).view(2, 1, 3)
    case = only_case_of(lambda x: (RESHAPES[op](x), x * 2), x)
    assert (x.shape, x.stride()) == ((2, 1, 3), (3, 3, 1))
    assert ops(case) == [op, "mul"]
    reshaped = RESHAPES[op](x.clone())
    assert outputs(case) == [reshaped.tolist(), (reshaped * 2).tolist()]


def test_a_tensor_that_is_no_input_of_the_model_is_reshaped_by_a_view():
    assert ops(only_case_of(lambda x: x.sin().unsqueeze_(0), torch.ones(3))) == ["unsqueeze"]
    assert ops(only_case_of(lambda x: x[:].unsqueeze_(0), torch.ones(3))) == ["unsqueeze"]


def test_a_resize_that_allocates_is_named_and_undone():
    x = torch.ones(3)
    trace = trace_quietly(lambda x: x.resize_(99).zero_(), (x,), {})
    assert trace.summary.warnings[0].startswith("NOT CHECKED: resize_ writes x")
    assert x.tolist() == [1, 1, 1]


def cond(x):
    return torch.cond(x[0] > 0, lambda x: x.flip(0), lambda x: x.roll(1), (x,))


def while_loop(x):
    return torch.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x.roll(1)), (torch.tensor(0), x))[1]


def scan(x):
    return torch._higher_order_ops.scan(lambda carry, row: (carry.roll(1), carry + row), x, x.expand(4, 3))[0]


def map(x):
    return torch._higher_order_ops.map(lambda row: row.roll(1), x.expand(4, 3))


each_operator = pytest.mark.parametrize("model", [cond, while_loop, scan, map])


@each_operator
def test_trace_names_a_higher_order_operator(model):
    with pytest.raises(UnsupportedOperation, match=f"^{model.__name__} is a higher-order operator"):
        stridewise.trace(model, torch.arange(3.0))


@each_operator
def test_trace_model_records_the_functions_that_a_higher_order_operator_calls(model):
    trace = trace_quietly(model, (torch.arange(3.0),), {})
    first = next(case for case in trace if "roll" in ops(case))
    assert [2, 0, 1] in outputs(first)
    assert any(name.startswith(model.__name__) for name in trace.summary.cut_out)


def test_a_write_in_the_condition_of_a_loop_is_recorded_and_undone():
    def model(x, seen):
        return torch.while_loop(lambda x: seen.add_(1).sum() < 3, lambda x: (x.flip(0),), (x,))

    seen = torch.zeros(1)
    assert "add_" in [op for case in trace_quietly(model, (torch.ones(2), seen), {}) for op in ops(case)]
    assert seen.item() == 0


@pytest.mark.long
def test_control_flow_is_traced_before_dynamo_is_loaded():
    script = """
import sys, torch, stridewise
original = torch.compile
assert "torch._dynamo" not in sys.modules
model = lambda x: torch.cond(x.sum() > 0, lambda x: x.flip(0), lambda x: x.roll(1), (x,))
(case,) = stridewise.trace_model(model, (torch.ones(3),))
assert [step.op for step in case.steps] == ["sum", "flip"] and torch.compile is original
"""
    subprocess.run([sys.executable, "-c", script], check=True)
