"""A trace records the writes to tensors that the function brings along, and leaves them as they were."""

import copy

import numpy as np
import pytest

import stridewise
from stridewise import oracle
from stridewise.oracle.interpreter import evaluate

torch = pytest.importorskip("torch")


class Stateful(torch.nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body
        self.register_buffer("state", torch.tensor([1.0, 2.0, 3.0]))
        self.weight = torch.nn.Parameter(torch.tensor([4.0, 5.0, 6.0]))
        self.plain = torch.tensor([7.0, 8.0, 9.0])

    def forward(self, x):
        names = {"self": self, "x": x, "torch": torch, "F": torch.nn.functional}
        with torch.no_grad():
            exec(self.body, names)
        return names.get("y", x)


def contents(module):
    return {name: getattr(module, name).tolist() for name in ("state", "weight", "plain")}


WRITES = [
    "self.state.add_(1); y = x + self.state",
    "self.state += 1; y = x * (self.state * 2)",
    "self.state.add_(x)",
    "self.state += x; y = self.state",
    "self.state[1:] = x[:2]; y = x + self.state",
    "self.state[0] = 9",
    "self.state[::2].mul_(2); y = self.state[1:] + x[1:]",
    "early = self.state[1:]; y = x + self.state; self.state.zero_(); y = y[1:] + early",
    "early = self.state * 2; self.state.zero_(); y = x + early",
    "self.state.view_as(x).sub_(x); y = x + (self.state + 1)",
    "self.state.fill_(2); self.state.unfold(0, 1, 2).add_(1); y = x * self.state.size(0)",
    "self.weight.mul_(2); y = self.weight * x",
    "self.weight.data.copy_(x)",
    "self.plain -= 8; F.relu(self.plain, inplace=True); y = x + self.plain",
    "made = torch.zeros(3); made[0] = 1; y = x + made; made += 1; self.plain.add_(y + made)",
    "torch.add(self.plain, 1, out=self.state)",
    "torch._foreach_add_([self.state, self.plain], 1); y = x + self.plain",
    "made = torch.rand(4); made[1:] = x; made[0] = 0; self.state += made[:3]; y = made[1:]",
]


@pytest.mark.parametrize("body", WRITES)
def test_write_is_in_the_case_and_not_in_the_module(body):
    module, x = Stateful(body), torch.tensor([10.0, 20.0, 30.0])
    eager, before, own = copy.deepcopy(module), contents(module), module.state
    case = stridewise.trace(module, x)
    assert contents(module) == before
    assert module.state is own
    expected = evaluate(case)
    assert expected.outputs[0].array.tolist() == eager(x).tolist()
    pairs = zip(case.buffers, expected.buffers, strict=True)
    changes = {(*old.array(), *new) for old, new in pairs if old.array().tolist() != new.tolist()}
    assert changes == {(*before[name], *new) for name, new in contents(eager).items() if new != before[name]}
    assert changes


@pytest.mark.parametrize(
    "body",
    [
        "self.state.add_(1); self.state.normal_()",
        "torch.exp(self.plain, out=self.state)",
        "torch._foreach_exp_([self.state])",
        "torch.nn.init.constant_(self.weight, 1)",
        "self.state.unsqueeze_(0)",
        "self.weight.data = self.plain",
        "F.batch_norm(torch.ones(2, 3), self.state, self.plain, training=True)",
        "torch.ops.aten.exp.out(self.plain, **{'out': self.state})",
        "self.state += 1; y = x * self.state[0].item()",
    ],
)
def test_write_outside_the_model_is_refused_and_does_no_harm(body):
    module = Stateful(body)
    before = contents(module)
    with pytest.raises(oracle.UnsupportedOperation):
        stridewise.trace(module, torch.ones(3))
    assert contents(module) == before


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: m.forward, lambda m: lambda x: m.forward(x)])
def test_value_assigned_to_a_buffer_is_a_further_output(wrap):
    module = Stateful("self.state = self.state + x; self.plain = x")
    before = contents(module)
    case = stridewise.trace(wrap(module), torch.ones(3))
    assert [output.array.tolist() for output in evaluate(case).outputs] == [[1, 1, 1], [2, 3, 4]]
    assert contents(module) == before


def test_closure_shares_storage_with_an_input_and_the_case_replays():
    total = torch.arange(4.0)

    def function(tail):
        total.mul_(2)
        return tail + oracle.tensor(total)[:2]

    case = stridewise.trace(function, total[2:])
    assert (len(case.buffers), evaluate(case).outputs[0].array.tolist()) == (1, [4, 8])
    assert total.tolist() == [0, 1, 2, 3]
    assert stridewise.replay(case, backend="torch").outcome == "pass"


@pytest.mark.parametrize(
    ("body", "ops", "inputs"),
    [
        ("y = x + torch.arange(6)[1:4] % 3", ["arange", "getitem", "remainder", "add"], 1),
        ("torch.arange(9).flip(0); y = x + torch.arange(3).cumsum(0)", ["add"], 2),
        ("made = torch.tensor([1.0, 2.0, 3.0]); made.exp_(); made += x; y = made", ["clone", "add_"], 2),
        ("made = torch.ones(3); made.unsqueeze_(0); y = made * x", ["new_full", "unsqueeze_", "mul"], 1),
    ],
)
def test_tensor_that_the_function_makes_enters_as_steps_or_else_as_data(body, ops, inputs):
    module, x = Stateful(body), torch.tensor([10.0, 20.0, 30.0])
    case = stridewise.trace(module, x)
    assert ([step.op for step in case.steps], len(case.inputs)) == (ops, inputs)
    assert evaluate(case).outputs[0].array.tolist() == module(x).tolist()


def test_write_through_from_numpy_does_not_reach_the_array():
    array = np.ones(2, "f4")
    case = stridewise.trace(lambda x: x + torch.from_numpy(array).mul_(3), np.ones(2, "f4"))
    assert (evaluate(case).outputs[0].array.tolist(), array.tolist()) == ([4, 4], [1, 1])


def test_captured_oracle_tensor_keeps_its_values_and_shape():
    state = oracle.tensor([1.0, 2.0])
    case = stridewise.trace(lambda x: state.add_(x).unsqueeze_(0), np.ones(2, "f4"))
    assert [step.op for step in case.steps] == ["add_", "unsqueeze_"]
    assert state.tolist() == [1, 2]


def test_size_limit_names_itself_and_spares_a_part_of_a_captured_tensor():
    large = torch.zeros(2**24 + 1, dtype=torch.uint8)
    assert stridewise.trace(lambda x: x + large[:2], torch.ones(2)).buffers[1].size == 2
    with pytest.raises(stridewise.InvalidCase, match="limit of 16777216 elements"):
        stridewise.trace(lambda x: x, large)
