"""Whole models on the real compilers and exporters."""

from importlib.util import find_spec

import numpy as np
import pytest

from stridewise import Mismatch, ModelWarning, Outcome, check_model

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("error::stridewise.ModelWarning")
QUICKLY = {"shrink_time": 0, "failures_dir": None}


def on(backend, module):
    return pytest.param(
        backend, marks=[pytest.mark.long, pytest.mark.skipif(not find_spec(module), reason=module)]
    )


class Total(nn.Module):
    def __init__(self, writes):
        super().__init__()
        self.linear, self.writes = nn.Linear(4, 4), writes
        self.register_buffer("total", torch.randn(4))

    def forward(self, x, *, scale, shift=None):
        if self.writes:
            self.total.add_(x[0])
        return {"y": self.linear(x + self.total).sigmoid() * scale, "z": [x.flip(0)]}


def total(writes):
    return lambda: (Total(writes).eval(), (torch.randn(2, 4),), {"scale": 2})


EXPORTERS = [on("onnxruntime", "onnxruntime"), on("tvm-torch", "tvm"), on("tvm-torch-cuda", "tvm")]


@pytest.mark.parametrize("backend", ["torch-aot-eager", "torch-export", on("xla", "torch_xla")])
def test_a_model_with_state_and_keywords_passes(backend):
    assert check_model(total(writes=True), backend) == {Outcome.PASS: 1}


@pytest.mark.parametrize("backend", EXPORTERS)
def test_an_export_is_right_until_it_drops_a_write(backend):
    assert check_model(total(writes=False), backend) == {Outcome.PASS: 1}
    with pytest.raises(Mismatch, match=r"model\.total is wrong after call 1 of 3: eager writes it, and the"):
        check_model(total(writes=True), backend, **QUICKLY)


@pytest.mark.parametrize("backend", [on("xla", "torch_xla"), on("torch-inductor", "torch")])
def test_gradients_of_a_model_in_training_pass(backend):
    def build():
        return nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Tanh()), (
            torch.randn(8, 4, requires_grad=True),
        )

    assert check_model(build, backend) == {Outcome.PASS: 1}


@pytest.mark.parametrize("backend", [on("xla", "torch_xla")])
def test_two_views_of_one_base_reach_another_device(backend):
    def build():
        base = torch.randn(4, 4)
        return lambda first, second: first + second.mul_(2), (base[:2], base[1:3])

    assert check_model(build, backend) == {Outcome.PASS: 1}


@pytest.mark.long
def test_dropout_is_compared_in_full_on_inductor():
    def build():
        return nn.Sequential(nn.Conv2d(3, 8, 1), nn.Dropout(0.3)).requires_grad_(False), (
            torch.randn(2, 3, 4, 4),
        )

    assert check_model(build, "torch-inductor") == {Outcome.PASS: 1}


def test_a_custom_operator_of_this_process_and_control_flow_pass():
    @torch.library.custom_op("whole_backends::twice", mutates_args=["x"])
    def twice(x: torch.Tensor) -> None:
        x.mul_(2)

    def model(x):
        torch.ops.whole_backends.twice(x)
        chosen = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))
        return torch.while_loop(
            lambda n, y: n < 3, lambda n, y: (n + 1, y.exp() / 3), (torch.tensor(0), chosen)
        )

    assert check_model(lambda: (model, (torch.randn(5),)), "torch-aot-eager") == {Outcome.PASS: 1}


def with_a_graph_break(x):
    y = x + 1
    torch._dynamo.graph_break()
    return y * 2


def test_the_owners_options_and_graph_breaks_count():
    def build():
        return with_a_graph_break, (torch.randn(3),)

    assert check_model(build, "torch-aot-eager") == {Outcome.PASS: 1}
    with pytest.raises(
        Mismatch, match=r"(?s)error in call 1: Unsupported.*The line is: torch._dynamo.graph_b"
    ):
        check_model(build, "torch-compile:eager", options={"fullgraph": True}, failures_dir=None)


def test_the_line_of_a_compile_error_is_found_inside_a_helper_and_without_shrinking():
    def model(x):
        doubled = x * 2
        return with_a_graph_break(doubled)

    with pytest.raises(Mismatch, match=r"The line is: torch\._dynamo\.graph_break"):
        check_model(
            lambda: (model, (torch.randn(3),)), "torch-compile:eager", options={"fullgraph": True}, **QUICKLY
        )


def test_a_model_of_which_nothing_is_compiled_has_not_been_checked():
    with pytest.warns(ModelWarning, match="NOT CHECKED: the compiler, which compiled nothing"):
        counts = check_model(lambda: (nn.LSTM(2, 2), (torch.randn(3, 1, 2),)), "torch-aot-eager")
    assert counts == {Outcome.FALLBACK: 1}


def test_what_numpy_computes_may_round_otherwise_once_it_is_compiled():
    check_model(lambda: (lambda x: np.tanh(x.numpy()), (torch.randn(300),)), "torch-aot-eager")


def test_an_exported_model_with_statistics_can_be_trained():
    check_model(lambda: (nn.BatchNorm1d(4), (torch.randn(5, 4),)), "torch-export")


def test_a_model_that_trains_with_state_gets_the_decompositions_of_export():
    from stridewise.backends.torch.models import with_torch_export

    exported = with_torch_export(nn.BatchNorm1d(4), (torch.randn(5, 4),), {})
    assert "_native_batch_norm_legit_functional" in exported.code


def test_a_backend_that_takes_no_module_says_so_and_warns_of_each_gap():
    with pytest.warns(ModelWarning, match="NOT CHECKED: .*silu writes an intermediate result"):
        counts = check_model(lambda: (lambda x: F.silu(x.flip(0), inplace=True)[1:], (torch.randn(3),)))
    assert "Only the model's Cases were compared" in str(counts)


class Noting(nn.Module):
    def __init__(self, note):
        super().__init__()
        self.note, self.time = note, 0.0

    def forward(self, x, log):
        self.note(self, x, log)
        return x + 1


@pytest.mark.parametrize(
    "note",
    [lambda self, x, log: setattr(self, "time", self.time + 1.0), lambda self, x, log: log.append(x.sum())],
)
def test_an_export_fails_if_it_drops_a_write_to_a_float_or_a_list(note):
    with pytest.raises(Mismatch) as caught:
        check_model(lambda: (Noting(note), (torch.randn(3), [])), "torch-export", **QUICKLY)
    assert caught.value.verdict.symptom == "dropped write"


@pytest.mark.long
def test_numbers_that_inductor_rounds_otherwise_are_no_false_alarm():
    def model(x):
        return torch.arange(0, 1, 0.01), x.clamp(-0.1, 0.1).float()

    check_model(lambda: (model, (torch.randn(64).bfloat16(),)), "torch-inductor")


@pytest.mark.long
def test_a_training_step_with_adam_passes():
    def build():
        linear = nn.Linear(16, 4)
        optimizer = torch.optim.Adam(linear.parameters(), 0.01)

        def step(x):
            optimizer.zero_grad()
            linear(x).square().mean().backward()
            optimizer.step()

        return step, (torch.randn(8, 16),)

    check_model(build, "torch-aot-eager")
