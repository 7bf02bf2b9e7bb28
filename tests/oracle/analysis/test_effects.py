from dataclasses import replace

import numpy as np
import pytest
from sampling import sample

import stridewise
from stridewise import oracle, strategies
from stridewise.backends.torch.source import TorchPrinter
from stridewise.backends.torch.statements import TorchStatements, strided_inputs
from stridewise.case import Buffer
from stridewise.oracle.interpreter import evaluate


def effects(function, *shapes):
    case = stridewise.trace(function, *(np.ones(shape, "f4") for shape in shapes))
    return [(effect.inputs, effect.views) for effect in stridewise.write_effects(case)]


SAFE = ((), ())


def test_relu_on_a_fresh_convolution_result_is_safe():
    assert effects(lambda x, w: oracle.conv(x, w).relu_(), (1, 1, 3, 3), (1, 1, 2, 2)) == [SAFE]


def test_assignment_to_a_row_shows_through_the_input():
    def assign(a, b):
        a[0] = b
        return a

    assert effects(assign, (2, 3), (3,)) == [(("a",), ())]


def test_clamps_of_rows_show_through_the_input():
    def clamp_rows(x):
        x[0].clamp_(min=0)
        x[1].clamp_(max=0)

    assert effects(clamp_rows, (2, 3)) == [(("x",), ())] * 2


def test_box_decoder_is_safe_by_assignment_but_not_through_views():
    def by_assignment(deltas):
        out = oracle.zeros_like(deltas)
        for corner in range(4):
            out[:, corner::4] = deltas[:, corner::4] * 2
        return out

    def through_views(deltas):
        out = oracle.zeros_like(deltas)
        for corner in range(4):
            out[:, corner::4].copy_(deltas[:, corner::4] * 2)
        return out

    assert effects(by_assignment, (3, 8)) == [SAFE] * 4
    assert effects(through_views, (3, 8)) == [((), ("v0",))] * 4


def test_view_of_other_elements_does_not_observe():
    def halves(x):
        y = x.clone()
        return y[:2].add_(1), y[2:]

    assert effects(halves, (4,)) == [SAFE]


def test_dropping_an_underscore_also_cuts_off_later_writes():
    def later(x):
        y = x.clone()
        row = y[0].add_(1)
        y.zero_()
        return row

    assert effects(later, (2, 2)) == [((), ("v1",))] * 2


def through_a_reshape_that_stops_copying(x):
    y = x.clone().view(2, 3)[:, :2].add_(1)
    y.reshape(-1).zero_()
    return y


def through_what_contiguous_hands_back(x):
    y = x * 2
    y.contiguous().add_(1)
    return y


@pytest.mark.parametrize(
    "function",
    [
        through_a_reshape_that_stops_copying,
        through_what_contiguous_hands_back,
        lambda x: x.clone()[2:].add_(1).as_strided((2,), (1,), 2),
        lambda x: x.half().add_(x + 2048),
    ],
)
def test_fresh_tensor_of_the_rewrite_can_show(function):
    case = stridewise.trace(function, np.arange(6, dtype="f4"))
    effect = stridewise.write_effects(case)[0]
    assert not effect.safe
    assert run_on_torch(case, {effect.step}) != run_on_torch(case)


def test_tensor_that_the_function_makes_is_no_input():
    assert effects(lambda x: x.new_zeros(2).add_(x) + oracle.tensor([1.0]).mul_(2), (2,)) == [SAFE] * 2


def out_of_place(step):
    name, statement = step["input"].name, TorchPrinter().statement(step)
    if step.op in ("setitem", "copy_", "fill_", "zero_"):  # these have no method without the underscore
        return f"{name} = {name}.clone(); {statement}"
    return f"{name} = {statement.replace('_(', '(', 1)}"


def run_on_torch(case, dropped=()):
    """The outputs and the inputs afterwards, with the writes at `dropped` out-of-place."""
    torch = pytest.importorskip("torch")
    statements = TorchStatements(definitions=[], inputs=strided_inputs(case, case.inputs), call=[])
    namespace = statements.run({"torch": torch, "F": torch.nn.functional}, case)
    inputs = [namespace[view.name] for view in case.inputs]
    buffers = [eval(buffer, namespace) for buffer in statements.inputs.buffers]
    for number, step in enumerate(case.steps):
        exec(out_of_place(step) if number in dropped else TorchPrinter().statement(step), namespace)
    seen = [*(namespace[name] for name in case.outputs), *inputs, *buffers]
    return [(tuple(tensor.shape), tensor.dtype, tensor.tolist()) for tensor in seen]


def with_random_data(case, seed):
    random = np.random.default_rng(seed)
    buffers = (
        Buffer.of(random.integers(-50, 50, b.size).astype("f4")) if b.dtype == "float32" else b
        for b in case.buffers
    )
    return replace(case, buffers=tuple(buffers))


@pytest.mark.parametrize("shared", [False, True])
def test_answers_agree_with_really_running_both_versions(shared):
    safe = unsafe = confirmed = 0
    for drawn in sample(strategies.aliasing_programs(shared=shared), 200):
        if any(step.op == "view_dtype" for step in drawn.steps):
            continue  # random bits may be NaN, which equals nothing
        case = with_random_data(replace(drawn, first_call=None), 0)
        evaluate(case)
        written = run_on_torch(case)
        found = stridewise.write_effects(case)
        for effect in found:
            try:
                differs = run_on_torch(case, {effect.step}) != written
            except (RuntimeError, IndexError):  # a later step needed the changed shape
                differs = True
            assert not (effect.safe and differs), f"{effect}\n{case}"
            safe, unsafe, confirmed = safe + effect.safe, unsafe + (not effect.safe), confirmed + differs
        if all(effect.safe for effect in found):
            assert run_on_torch(case, {effect.step for effect in found}) == written, str(case)
    assert safe > 10
    # The rest could show, but did not on these data: a clamp that changes nothing, say.
    assert confirmed > 0.8 * unsafe > 100
