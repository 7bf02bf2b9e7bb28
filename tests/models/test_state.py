"""After a trace, a model goes on just as a twin does that was never traced."""

import functools
import itertools
import random

import numpy as np
import pytest

from stridewise.models.tracing import trace_quietly

torch = pytest.importorskip("torch")
nn = torch.nn
turns = 0


def closure_with_cache_and_counter():
    cache, count = torch.zeros(3), 0

    def model(x):
        nonlocal count
        cache[count] = 1
        count += 1
        return x + cache

    return model


def closure_with_plain_containers():
    counter, totals, past = [0], {"calls": 0}, []

    def model(x):
        counter[0] += 1
        totals["calls"] += 10
        past.append(x)
        return torch.cat(past) + counter[0] + totals["calls"]

    return model


def closure_in_a_module():
    module = nn.Module()
    module.forward = torch.no_grad()(functools.partial(closure_with_cache_and_counter()))
    return module


def closure_in_a_hook():
    module, inner = nn.Identity(), closure_with_cache_and_counter()
    module.register_forward_hook(lambda module, args, result: inner(result))
    return module


def next_turn():
    global turns
    turns += 1
    return turns


def global_of_a_helper():
    global turns
    turns = 0

    class Model(nn.Module):
        def forward(self, x):
            return x * next_turn()

    return Model()


def class_attributes():
    class Model(nn.Module):
        calls = 0

        def forward(self, x):
            Model.calls += 1
            type(self).last = getattr(self, "last", 0) + x
            return self.last * self.calls

    return Model()


def default_argument():
    def model(x, seen=[]):  # noqa: B006
        seen.append(x)
        return x * len(seen)

    return model


def iterators():
    module, steps = nn.Module(), itertools.count()
    module.scales = iter([1, 10, 100])
    module.forward = lambda x: x * next(module.scales) + next(steps)
    return module


def own_generators():
    module = nn.Module()
    module.torch, module.python = torch.Generator().manual_seed(1), random.Random(1)
    module.new, module.old = np.random.default_rng(1), np.random.RandomState(1)
    module.methods = [np.random.default_rng(2).normal, random.Random(2).random]

    def forward(x):
        numbers = [module.python.gauss(), module.new.random(), module.old.randn()]
        return x + torch.rand(3, generator=module.torch) + sum(numbers) + sum(f() for f in module.methods)

    module.forward = forward
    return module


def parameter_through_numpy(size=3):
    weight = nn.Parameter(torch.zeros(size))

    def model(x):
        weight.detach().numpy()[:3] += 1
        return x + weight[:3]

    return model


def large_parameter_through_numpy():
    return parameter_through_numpy(1_100_000)


def large_parameter_through_an_earlier_array():
    weight = nn.Parameter(torch.zeros(1_100_000))
    array = weight.detach().numpy()

    def model(x):
        array[:3] += 1
        return x + weight[:3]

    return model


def gradients_that_accumulate():
    weight = nn.Parameter(torch.ones(3))
    weight.grad = torch.ones(3)

    def model(x):
        (x.flip(0) * weight).sum().backward()
        return weight.grad.clone()

    return model


@pytest.mark.parametrize(
    "build",
    [
        closure_with_cache_and_counter,
        closure_with_plain_containers,
        closure_in_a_module,
        closure_in_a_hook,
        global_of_a_helper,
        class_attributes,
        default_argument,
        iterators,
        own_generators,
        parameter_through_numpy,
        large_parameter_through_numpy,
        large_parameter_through_an_earlier_array,
        gradients_that_accumulate,
    ],
)
def test_a_model_goes_on_as_if_it_had_not_been_traced(build):
    x, twin = torch.arange(3.0), build()
    first, second = twin(x).tolist(), twin(x).tolist()
    assert first != second
    model = build()
    trace_quietly(model, (x,), {})
    assert model(x).tolist() == first
    trace_quietly(model, (x,), {})
    assert model(x).tolist() == second


def test_a_write_to_a_parameter_through_numpy_is_named():
    (line,) = trace_quietly(parameter_through_numpy(), (torch.ones(3),), {}).summary.warnings
    assert line.startswith("NOT CHECKED: numpy writes weight in model")


@pytest.mark.parametrize("size", [3, 1_100_000])
@pytest.mark.parametrize("written", [slice(None), slice(2)])
def test_writes_through_two_storages_on_the_same_memory_are_undone(size, written):
    def model(x):
        for _ in range(3):
            torch.from_numpy(x[written].numpy()).add_(1)
            x[written].mul_(2)

    x = torch.ones(size)
    trace_quietly(model, (x,), {})
    assert x.eq(1).all()
