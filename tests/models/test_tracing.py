"""What trace_model keeps of a run, and how it leaves the model."""

import dataclasses
import functools
import pickle
import random

import numpy as np
import pytest

import stridewise
from stridewise import trace_model
from stridewise.models.tracing import ModelWarning
from stridewise.oracle.interpreter import evaluate

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def ops(case):
    return [step.op for step in case.steps]


def outputs(case):
    return [output.array.tolist() for output in evaluate(case).outputs]


def test_inputs_have_their_true_strides_offsets_and_sharing():
    base = torch.arange(24.0).view(4, 6)
    (case,) = trace_model(lambda a, *, b: a.add_(b.t()), (base[1:3, 1:4],), {"b": base[1:, 4:]})
    placements = {view.name: (view.buffer, view.offset, view.shape, view.strides) for view in case.inputs}
    assert placements == {"a": (0, 7, (2, 3), (6, 1)), "b": (0, 10, (3, 2), (6, 1))}
    assert case.buffers[0].array().tolist() == list(range(24))


@dataclasses.dataclass(slots=True)
class Result:
    parts: dict


def test_an_intermediate_that_is_returned_is_an_output_whatever_holds_it():
    def model(x):
        rolled = x.roll(1)
        return Result({"early": rolled, "late": [rolled.flip(0).repeat(2)]})

    (case,) = trace_model(model, (torch.arange(3.0),))
    assert outputs(case) == [[2, 0, 1], [1, 0, 2, 1, 0, 2]]


def test_an_intermediate_in_a_returned_module_is_an_output():
    def model(x):
        cache = nn.Module()
        cache.keys = x.roll(1)
        return cache.keys.flip(0), cache

    (case,) = trace_model(model, (torch.arange(3.0),))
    assert outputs(case) == [[2, 0, 1], [1, 0, 2]]


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.weight = nn.BatchNorm1d(3), nn.Parameter(torch.ones(2, 3))
        self.register_buffer("past", torch.arange(4.0))
        self.register_buffer("large", torch.zeros(1 << 21))
        self.steps, self.seen, self.generator = 0, [], torch.Generator()

    def forward(self, x, cache, fails=False):
        self.past[1:] = self.past[:-1].clone()
        self.past = self.past + torch.rand(4) + random.random() + np.random.rand()
        self.large[5:9].uniform_(generator=self.generator)
        self.weight.data.mul_(2)
        self.weight.data = self.weight.data + 1
        self.steps += 1
        self.seen.append(self.norm(x))
        self.last = cache["keys"] = torch.cat([cache["keys"].t_(), x.t().sigmoid_()], 1)
        if fails:
            raise KeyError("the model's own")


def state_of(model, x, cache):
    tensors = [
        *model.state_dict().values(),
        x,
        cache["keys"],
        model.generator.get_state(),
        torch.get_rng_state(),
    ]
    contents = [
        (t.data_ptr() if n < 4 else 0, t.stride(), t.numpy().tobytes()) for n, t in enumerate(tensors)
    ]
    return (
        contents,
        model.steps,
        len(model.seen),
        sorted(vars(model)),
        random.getstate(),
        repr(np.random.get_state()),
    )


@pytest.mark.parametrize(
    "call", [lambda model: model, lambda model: lambda *args: model(*args), functools.partial]
)
def test_the_model_its_inputs_and_the_random_state_are_left_as_they_were(call):
    model, x, cache = Stateful(), torch.randn(2, 3), {"keys": torch.randn(5, 3)}
    before = state_of(model, x, cache)
    with pytest.warns(ModelWarning):
        trace_model(call(model), (x, cache))
    assert state_of(model, x, cache) == before
    with pytest.raises(KeyError, match="the model's own"):
        trace_model(call(model), (x, cache, True))
    assert state_of(model, x, cache) == before
    assert not nn.modules.module._global_forward_hooks


def test_the_model_runs_once_and_its_storages_stay_resizable():
    calls, x = [], torch.ones(3)
    trace_model(lambda x: calls.append(x.flip(0)), (x,))
    assert len(calls) == 1
    assert x.resize_(100).shape == (100,)


def through_numpy(tensor):
    tensor.numpy()[...] = 7


@pytest.mark.parametrize(("write", "name"), [(torch.Tensor.exp_, "exp_"), (through_numpy, "numpy")])
def test_after_an_unknown_write_the_storage_is_a_new_input(write, name):
    def model(x):
        y = x.flip(0)
        early = y[1:]
        write(y[:2])
        return early.roll(1)

    x = torch.arange(3.0)
    with pytest.warns(ModelWarning, match=f"NOT CHECKED: {name} writes an intermediate result in model at"):
        trace = trace_model(model, (x,))
    assert outputs(trace[-1]) == [model(x).tolist()]
    assert trace[-1].inputs[0].offset == 1
    assert [line for line in str(trace).splitlines() if "NOT CHECKED" in line] == list(trace.summary.warnings)


def test_an_unknown_write_to_state_warns():
    with pytest.warns(
        ModelWarning, match="NOT CHECKED: batch_norm writes running_mean and running_var in Bat"
    ):
        trace_model(nn.BatchNorm1d(3), (torch.randn(4, 3),))
    array = np.zeros(3)
    x = torch.from_numpy(array)
    with pytest.warns(ModelWarning, match="something wrote x without PyTorch's dispatcher"):
        trace_model(lambda x: array.fill(1), (x,))
    assert not array.any()


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(4, 4)

    def forward(self, x):
        return x + self.mix(x.roll(1, 0)).flip(0)


def looped(count):
    def model(x):
        for _ in range(count):
            x = x + F.pad(x, (1, 0))[:, :-1]
        return x

    return model


@pytest.mark.parametrize(
    "stack",
    [
        lambda count: nn.Sequential(*(Layer() for _ in range(count))),
        lambda count: nn.Sequential(*(part for _ in range(count) for part in (Layer(), nn.GELU()))),
        lambda count: nn.Sequential(*(nn.Conv1d(3, 3, 1) for _ in range(count))),
        looped,
    ],
)
def test_repeated_layers_give_their_cases_once(stack):
    one, many = (trace_model(stack(count), (torch.randn(3, 4),)) for count in (1, 6))
    assert list(map(ops, many)) == list(map(ops, one))
    assert {origin.occurrences for origin in many.origins} == {6}
    assert many.summary.kept == 6 * one.summary.kept


class Choosing(nn.Module):
    def __init__(self, choose, choice):
        super().__init__()
        self.choose, self.choice = choose, torch.tensor(choice)

    def forward(self, x):
        return self.choose(x, self.choice).sin()


@pytest.mark.parametrize(
    ("choose", "first", "second"),
    [
        (lambda x, at: x[at], [2, 0, 1], [-1, 0, 0]),
        (lambda x, at: x.index_add(0, at // 2, x), [0, 2, 4], [0, 0, 0]),
        (lambda x, mask: x.masked_fill(mask, 0), [True, False, True], [False, False, True]),
        (lambda x, scores: x.where(scores > 0, 0), [1.0, -1.0, 1.0], [-1.0, 1.0, 1.0]),
    ],
)
def test_layers_that_differ_only_in_their_indices_or_masks_give_a_case_each(choose, first, second):
    layers = [Choosing(choose, choice) for choice in (first, second, first)]
    trace = trace_model(nn.Sequential(*layers), (torch.randn(3),))
    assert [
        case.input("choice").on(case.buffers[case.input("choice").buffer].array()).tolist() for case in trace
    ] == [first, second]
    assert [origin.occurrences for origin in trace.origins] == [2, 1]


def test_turns_of_a_loop_that_differ_stay_together_up_to_the_limit_of_steps():
    def running_sum(x):
        for row in range(1, len(x)):
            x[row] += x[row - 1]

    assert len(trace_model(running_sum, (torch.ones(6, 2),))) == 1
    cases = trace_model(running_sum, (torch.ones(300, 1),))
    assert evaluate(cases[-1]).buffers[0][-1] == 300


def test_the_trace_tells_the_share_kept_and_the_place_of_each_step():
    trace = trace_model(nn.Sequential(Layer()), (torch.randn(3, 4),))
    assert isinstance(trace, tuple)
    assert (trace.share_kept, trace.summary.cut_out) == (3 / 4, {"linear": 1})
    place = trace.origins[0].place
    assert (place.module, place.file) == ("0 (Layer)", __file__)
    assert place.source == "return x + self.mix(x.roll(1, 0)).flip(0)"
    assert "Kept 3 of 4 operations (75%)" in str(trace)
    assert str(pickle.loads(pickle.dumps(trace))) == str(trace)


def test_a_comparison_never_takes_a_rounded_value_of_its_own_case():
    (case,) = trace_model(lambda x: x.flip(0).masked_fill(x.flip(0).sin() * 0.1 > 0.03, 0), (torch.rand(5),))
    assert "gt" in ops(case)
    assert "mul" not in ops(case)


def test_a_view_that_needs_a_kernels_own_strides_gets_them_as_an_input():
    image = torch.randn(1, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    cases = trace_model(lambda x: F.max_pool2d(x, 2).permute(0, 2, 3, 1).view(-1), (image,))
    assert outputs(cases[-1]) == [F.max_pool2d(image, 2).permute(0, 2, 3, 1).flatten().tolist()]


@pytest.mark.parametrize(
    "wrap",
    [
        torch.inference_mode(),
        torch.autocast("cpu"),
        lambda model: torch.vmap(model),
        lambda model: torch.jit.trace(model, torch.ones(2, 3)),
        pytest.param(lambda model: torch.compile(model), marks=pytest.mark.long),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_model_may_run_in_any_mode(wrap):
    def model(x):
        return x.unsqueeze(0).roll(1, -1).reshape(x.shape)

    x = torch.arange(6.0).view(2, 3)
    (case,) = trace_model(wrap(model), (x,))
    assert "roll" in ops(case)
    assert outputs(case) == [model(x).tolist()]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ((3, ()), TypeError, "a model is a module or another callable, not int"),
        ((torch.flip, torch.ones(2)), TypeError, r"args is a tuple .* such as \(x,\), not Tensor"),
        ((torch.flip, (), [1]), TypeError, "kwargs maps"),
        ((nn.LazyLinear(2), (torch.ones(2),)), ValueError, "weight is a lazy parameter"),
        ((lambda x: x.t(), (torch.ones(2, device="meta"),)), ValueError, "x is on the meta device"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        stridewise.trace_model(*call)
