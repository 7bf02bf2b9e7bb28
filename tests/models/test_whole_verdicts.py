"""What check_model compares when it compiles the whole model, shown on tools with one planted fault."""

import copy
import dataclasses
import random

import numpy as np
import pytest

from stridewise import Mismatch, ModelWarning, Outcome, Unsupported, check_model

torch = pytest.importorskip("torch")
tools = pytest.importorskip("model_tools")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("error::stridewise.ModelWarning")


def check(build, backend, **options):
    return check_model(build, backend, **{"shrink_time": 0, "failures_dir": None, **options})


def failure(build, backend, **options):
    with pytest.raises(Mismatch) as caught:
        check(build, backend, **options)
    assert caught.value.verdict, caught.value
    return caught.value


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.steps = nn.Linear(4, 4), 0
        self.register_buffer("past", torch.zeros(6))

    def forward(self, x):
        self.past.copy_(self.past.roll(1))
        self.steps += 1
        return self.linear(x).tanh()


def memory(training=False):
    return Memory().train(training), (torch.randn(3, 4),)


def test_a_right_tool_passes_and_the_result_says_what_was_compared():
    counts = check(memory, tools.Tool())
    assert counts == {Outcome.PASS: 1}
    assert "The whole model was compiled and compared with eager" in str(counts)


def baking(module):
    first = []
    return lambda x: first.append(module(x)) or first[0].clone()


def reusing_its_result(module):
    result = torch.empty(3, 4)
    return lambda x: result.copy_(module(x))


def spoiling_its_input(module):
    return lambda x: (module(x), x.mul_(2))[0]


def counting_twice(module):
    return lambda x: (module(x), setattr(module, "steps", module.steps + 1))[0]


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        (tools.Wrapping(baking), "result is wrong in call 2 of 3"),
        (tools.Wrapping(reusing_its_result), "result of call 1, right at first, is wrong after call 3"),
        (tools.Wrapping(spoiling_its_input), r"args\[0\] is wrong after call 1"),
        (tools.Wrapping(counting_twice), "model.steps is wrong after call 1"),
        (tools.Wrapping(lambda module: lambda x: module(x).double()), "its dtype is torch.float64"),
        (tools.Wrapping(lambda module: lambda x: module(x)[None]), r"its shape is \(1, 3, 4\)"),
        (tools.Wrapping(lambda module: lambda x: (module(x), x)), "gives 2 results, and in eager 1"),
        (tools.Wrapping(lambda module: lambda x: ()), "gives 0 results, and in eager 1"),
        (tools.Replacing("tanh", lambda tanh, x: tanh(x) * 1.0001), "result is wrong in call 1"),
        (tools.Replacing("tanh", lambda tanh, x: tanh(x) * torch.nan), "the compiled model nan"),
        (
            tools.Replacing("roll", lambda roll, x, shift: roll(x, -shift)),
            "model.past is wrong after call 1.* it must be equal. That is with distinct values in model.past",
        ),
    ],
)
def test_each_kind_of_wrong_tensor_is_named_with_its_call(tool, message):
    with pytest.raises(Mismatch, match=message):
        check(memory, tool)


def test_a_result_that_should_be_a_copy_must_not_share_memory():
    tool = tools.Replacing("clone", lambda clone, x: x)
    assert failure(lambda: (lambda x: x.clone(), (torch.randn(3),)), tool).verdict.symptom == "aliasing"


def test_gradients_are_compared_in_training_and_for_inputs_that_ask():
    tool = tools.Replacing("tanh", lambda tanh, x: tanh(x).detach() + (x - x.detach()))
    check(memory, tool)
    assert "model.linear.weight.grad is wrong" in str(failure(lambda: memory(training=True), tool))
    asking = failure(lambda: (lambda x: x.tanh(), (torch.randn(3, requires_grad=True),)), tool)
    assert "args[0].grad is wrong" in str(asking)
    with torch.no_grad():
        check(lambda: memory(training=True), tool)


def test_the_state_of_a_function_is_compared_and_the_callers_copy_stays_as_it_was():
    total, x = torch.ones(3), torch.arange(3.0)

    def accumulate(x):
        total.add_(x)

    assert "total is wrong" in str(
        failure(lambda: (accumulate, (x,)), tools.Replacing("add_", lambda _, t, x: t.sub_(x)))
    )
    assert total.tolist() == [1, 1, 1]


def test_a_tool_that_keeps_its_own_state_is_judged_by_the_effects():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.randn(3))

        def forward(self, x):
            return self.total.add_(x) * 2

    def build():
        return Total(), (torch.randn(3),)

    with pytest.warns(ModelWarning, match="model.total: the backend keeps its own copy"):
        check(build, tools.Wrapping(lambda module: copy.deepcopy(module).forward))
    check(build, tools.Wrapping(copy.deepcopy))
    forgetful = tools.Wrapping(lambda module: lambda x: copy.deepcopy(module)(x))
    assert "result is wrong in call 2" in str(failure(build, forgetful))


@pytest.mark.parametrize(
    ("wrap", "outcome"),
    [(lambda module: 1 / 0, Outcome.ERROR), (tools.crash, Outcome.CRASH), (tools.hang, Outcome.TIMEOUT)],
)
def test_a_compile_that_raises_crashes_or_hangs_fails(wrap, outcome):
    limits = {"timeout": 2} if outcome is Outcome.TIMEOUT else {}
    assert failure(memory, tools.Wrapping(wrap), **limits).verdict.outcome is outcome


def test_a_tool_that_declines_the_model_has_compared_nothing():
    def decline(module):
        raise Unsupported("no buffers")

    with pytest.raises(Mismatch, match=r"nothing was compared: .*no buffers"):
        check(memory, tools.Wrapping(decline))


def deep(dtype):
    blocks = [(nn.Linear(64, 64), nn.GELU(), nn.LayerNorm(64)) for _ in range(4)]
    return nn.Sequential(*sum(blocks, ())).eval().to(dtype), (torch.randn(16, 64).to(dtype),)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_rounding_is_allowed_for_and_a_fault_is_not(dtype):
    check(lambda: deep(dtype), tools.InFloat64())
    failure(lambda: deep(dtype), tools.Replacing("gelu", lambda gelu, x, **options: gelu(x).roll(1, 0)))


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.linear, self.function = nn.Linear(64, 64), function

    def forward(self, x):
        return self.function(self.linear, x)


def with_linear(function, dtype=torch.float32, rows=16):
    return lambda: (Function(function).eval().to(dtype), (torch.randn(rows, 64).to(dtype),))


def test_a_sum_whose_terms_cancel_is_no_false_alarm():
    check(with_linear(lambda linear, x: (x + 1000).var(0) + x.sum(), rows=4096), tools.InFloat64())


def test_huge_masked_elements_do_not_widen_the_allowance_of_the_others():
    build = with_linear(lambda linear, x: linear(x).tanh() - 1e9 * torch.ones_like(x).triu(1))
    failure(build, tools.Replacing("tanh", lambda tanh, x: tanh(x) * 1.01))


def test_elements_that_flip_under_rounding_are_counted_and_not_judged():
    build = with_linear(lambda linear, x: linear(x).argmax(1), torch.bfloat16, rows=2000)
    with pytest.warns(
        ModelWarning, match=r"rounding can flip some elements, as at a tie, and \d+ did differ"
    ):
        check(build, tools.InFloat64())
    failure(build, tools.Replacing("argmax", lambda argmax, x, axis: argmax(-x, axis)))


def test_an_allowance_that_admits_zeros_is_not_checked():
    build = with_linear(lambda linear, x: (linear(x) * 1e9).sin())
    with pytest.warns(
        ModelWarning, match="NOT CHECKED: result: rounding moves them so far that zeros would pass"
    ):
        check(build, tools.Replacing("sin", lambda sin, x: x * 0))


@pytest.mark.parametrize(
    "noise",
    [
        lambda x: F.dropout(x, 0.01),
        lambda x: x + torch.randn_like(x),
        lambda x: x[torch.randperm(16)],
        lambda x: x * random.random(),
        lambda x: x * float(np.random.rand()),
        lambda x: x * 2 if torch.rand(()) < 0.5 else x,
    ],
)
def test_other_random_numbers_are_no_false_alarm(noise):
    def drawing_more(module):
        return lambda x: (torch.rand(1), random.random(), np.random.rand(), module(x))[-1]

    with pytest.warns(ModelWarning, match="result: they depend on random numbers"):
        check(with_linear(lambda linear, x: noise(linear(x))), tools.Wrapping(drawing_more))


def test_a_fault_beside_random_numbers_is_found():
    build = with_linear(lambda linear, x: F.dropout(linear(x).tanh(), 0.5))
    check(build, tools.Replacing("tanh", lambda tanh, x: tanh(x).t().contiguous().t()))
    failure(build, tools.Replacing("tanh", lambda tanh, x: x))
    beside = with_linear(lambda linear, x: (torch.rand(3), linear(x).tanh()))
    assert "result[1] is wrong" in str(
        failure(beside, tools.Replacing("tanh", lambda tanh, x: x + 0 * torch.rand(1)))
    )


def test_new_data_keep_the_strides_the_sharing_and_the_sign_of_the_inputs():
    def model(first, second, negated, tokens, *, positions):
        assert (first.stride(), second.storage_offset(), negated.is_neg()) == ((1, 4), 1, True)
        assert first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()
        assert sorted(tokens.tolist()) == [1, 4, 7, 9]
        assert positions.tolist() == [0, 1, 2]
        return first + 1

    def build():
        base, negated = torch.randn(3, 4), torch.randn(2, dtype=torch.complex64).conj().imag
        return (
            model,
            (base.t(), base[:, 1:], negated, torch.tensor([7, 1, 9, 4])),
            {"positions": torch.arange(3)},
        )

    check(build, tools.Tool())


def test_data_that_eager_refuses_are_replaced_by_gentler_ones():
    def build():
        return torch.linalg.cholesky, (torch.ones(4, 4) + torch.eye(4) / 100,)

    check(build, tools.Tool())
    failure(build, tools.Wrapping(baking))


def test_calls_that_eager_refuses_are_named():
    class Cache(nn.Module):
        used = 0

        def forward(self, x):
            self.used += 1
            return x[self.used] * 2

    with pytest.warns(ModelWarning, match="call 3 and later ones, since eager raises IndexError"):
        check(lambda: (Cache(), (torch.randn(3, 2),)), tools.Tool())


def test_gradients_that_the_backend_lacks_are_named():
    with pytest.warns(ModelWarning, match="NOT CHECKED: the gradients"):
        check(lambda: (nn.Linear(2, 2), (torch.randn(1, 2),)), tools.InFloat64())


def test_the_callers_autocast_and_threads_reach_the_worker():
    def model(x):
        assert torch.get_num_threads() == 3
        return x @ x

    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        torch.randn(1 << 18).exp()  # starts OpenMP's threads, which a fork lacks
        with torch.autocast("cpu"):
            error = failure(
                lambda: (model, (torch.randn(256, 256),)), tools.Replacing("matmul", lambda mm, x, y: x)
            )
    finally:
        torch.set_num_threads(threads)
    assert "in eager torch.bfloat16" in str(error)


def test_a_worker_that_cannot_be_forked_gets_a_copy(monkeypatch):
    monkeypatch.setattr("stridewise.models.whole.trials.can_fork", lambda: False)
    failure(lambda: (lambda x: x.tanh(), (torch.randn(3),)), tools.Replacing("tanh", lambda tanh, x: x))


def test_a_time_budget_ends_the_draws():
    counts = check(
        lambda n: (lambda x: x + 1, (torch.randn(n),)), tools.Tool(), sizes={"n": (1, 999)}, time_budget=1e-3
    )
    assert len(counts.sizes) == 1


def test_a_model_that_refuses_moved_numbers_is_still_checked_for_gross_faults():
    def picky(linear, x):
        assert torch.equal(linear(x), linear(x))
        return linear(x).tanh()

    with pytest.warns(ModelWarning, match="result: the model raises when its numbers are moved"):
        check(with_linear(picky), tools.InFloat64())
    failure(with_linear(picky), tools.Replacing("tanh", lambda tanh, x: x))


def test_state_that_a_tool_may_hide_is_named():
    def remembering(linear, x):
        linear.last = x * 2
        return x + 1

    with pytest.warns(ModelWarning, match="model.linear.last: eager adds them"):
        check(with_linear(remembering), tools.Wrapping(lambda module: lambda x: x + 1))


def test_elements_that_jump_or_are_large_do_not_widen_the_allowance_of_the_others():
    jumping = with_linear(lambda linear, x: (linear(x) * 100).round(), rows=2048)
    failure(jumping, tools.Replacing("round", lambda round, x: round(x) + 1))
    mixed = with_linear(lambda linear, x: torch.cat([linear(x) * 500, x[:, :4].sigmoid()], 1), torch.bfloat16)
    failure(mixed, tools.Replacing("sigmoid", lambda sigmoid, x: 1 - sigmoid(x)))


def test_an_argument_that_starts_empty_lasts_from_call_to_call():
    def with_cache(x, cache):
        cache.append(x.tanh())
        return torch.stack(cache).sum(0) if len(cache) > 1 else x.sin()

    def build():
        return with_cache, (torch.randn(3), [])

    check(build, tools.Tool())
    assert "in call 1" in str(failure(build, tools.Replacing("sin", lambda sin, x: sin(x) * 1.01)))


def test_results_with_names_are_paired_by_them():
    build = with_linear(lambda linear, x: {"low": x - 1, "high": x + 1})
    check(build, tools.Wrapping(lambda module: lambda x: dict(reversed(module(x).items()))))
    failure(build, tools.Wrapping(lambda module: lambda x: {"high": x - 1, "low": x + 1}))


def test_a_result_of_only_nan_is_not_checked():
    with pytest.warns(ModelWarning, match="result: eager gives only NaN"):
        check(with_linear(lambda linear, x: x * torch.nan), tools.Tool())


def test_sizes_that_a_model_works_out_in_floats_are_not_moved():
    def padded(linear, x):
        frames = torch.ceil((torch.tensor(len(x)) - 4) / 2 + 1)
        return linear(x)[: frames.long()]

    check(with_linear(padded), tools.InFloat64())


@dataclasses.dataclass
class Report:
    label: object
    score: float = 0.5


def with_another_note(note):
    return tools.Wrapping(lambda module: lambda x: (module(x)[0], note))


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("cat", "dog", r"result\[1\] is wrong in call 1 of 3: it is 'dog', and in eager 'cat'"),
        ([b"a", torch.int8], [b"a"], r"result\[1\]\[1\] is wrong .* it is missing, and in eager torch.int8"),
        (None, {"a"}, "and in eager missing"),
        (Report(np.str_("cat")), Report(np.str_("dog")), r"result\[1\].label is wrong"),
        (Report("cat"), Report("cat", 0.75), r"result\[1\].score is wrong in call 1"),
    ],
)
def test_plain_values_in_the_results_are_compared(right, wrong, message):
    with pytest.raises(Mismatch, match=message):
        check(lambda: (lambda x: (x + 1, right), (torch.randn(3),)), with_another_note(wrong))


def test_plain_values_that_cannot_be_compared_are_named():
    check(with_linear(lambda linear, x: (x + 1, "cat", None, object())), tools.Tool())
    with pytest.warns(ModelWarning, match="plain values in the result: the compiled model returns only"):
        check(with_linear(lambda linear, x: (x + 1, "cat")), with_another_note(None))
    with pytest.warns(ModelWarning, match="plain values in the result: rounding can change them"):
        check(with_linear(lambda linear, x: (x + 1, str(linear(x).sum().item()))), with_another_note("0"))


def test_the_oracle_vouches_only_for_the_cases_that_were_compared(monkeypatch):
    monkeypatch.setattr("stridewise.backends.models.ModelCompiler.eager", "model_backends:WithoutFlips")
    with pytest.warns(ModelWarning, match="NOT CHECKED: a Case from .* is unsupported: it has no flip"):
        counts = check(lambda: (lambda x: x.flip(0).sin().roll(1), (torch.randn(3),)), tools.Tool())
    assert "vouches on 1 of its 3 operations" in str(counts)
