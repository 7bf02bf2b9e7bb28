"""A long run is turned into Cases in batches. The limits are lowered here, so that short runs exceed them."""

import cProfile
import pstats
import weakref

import pytest

from stridewise.models import collecting, sketch
from stridewise.models.tracing import trace_quietly
from stridewise.oracle.interpreter import evaluate

torch = pytest.importorskip("torch")
recorder = pytest.importorskip("stridewise.models.recording.recorder")


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(recorder, "_BYTES_IN_A_BATCH", 1000)


def test_batches_keep_the_data_of_each_turn_and_undo_all_writes(small_batches):
    def model(x):
        for turn in range(40):
            x.add_(turn)

    x = torch.zeros(100)
    cases = trace_quietly(model, (x,), {})
    assert (len(cases), cases.share_kept) == (14, 1)
    ends = [evaluate(case).buffers[0][0] for case in cases]
    assert [case.buffers[0].array()[0] for case in cases] == [0, *ends[:-1]]
    assert ends[-1] == sum(range(40))
    assert not x.any()


def test_the_tensors_of_earlier_turns_are_freed(small_batches):
    storages, alive = [], []

    def model(x):
        for _ in range(40):
            x = x.flip(0)
            storages.append(weakref.ref(x.untyped_storage()))
        alive.append(sum(storage() is not None for storage in storages))

    trace_quietly(model, (torch.zeros(100),), {})
    assert alive[-1] <= 5


def test_the_log_of_a_tensor_that_is_written_again_and_again_stays_short(small_batches):
    x = torch.zeros(100)
    watcher = recorder.ModelRecorder(None, on_events=lambda events: kept.append(watcher.records.kept_bytes))
    kept = []
    watcher.run(lambda: [x.add_(1) for _ in range(300)], (), {})
    assert max(kept) <= 3 * x.nbytes


@pytest.mark.parametrize("wrap", [torch.inference_mode(), torch.autocast("cpu"), torch.vmap, torch.func.grad])
def test_a_batch_may_end_inside_any_mode(wrap, small_batches):
    def model(x):
        for turn in range(9):
            x = x.roll(turn + 1).clone().mul_(2)
        return x.sum()

    trace = trace_quietly(wrap(model), (torch.ones(2, 100),), {})
    assert sum(step.op == "mul_" for case in trace for step in case.steps) == 9


def test_a_cache_that_grows_is_cut_between_turns_and_keeps_its_true_size(monkeypatch):
    def model(cache, token):
        for _ in range(30):
            cache = torch.cat([cache, token])
        return cache

    monkeypatch.setattr(sketch, "MAX_COMPUTED", 500)
    trace = trace_quietly(model, (torch.ones(1, 4), torch.ones(1, 4)), {})
    assert (trace.share_kept, trace.summary.warnings) == (1, ())
    assert evaluate(trace[-1]).outputs[-1].shape == (31, 4)


@pytest.fixture
def low_limit_for_turns(monkeypatch):
    monkeypatch.setattr(collecting, "MAX_BYTES_OF_TURNS", 1000)
    monkeypatch.setattr(collecting, "LARGE_BUFFER", 50)


def writes_each_row(cache, row):
    for turn in range(40):
        cache.index_copy_(0, torch.tensor([turn]), row)


def test_turns_beyond_the_limit_keep_their_indices_and_share_their_large_buffers(low_limit_for_turns):
    trace = trace_quietly(writes_each_row, (torch.zeros(40, 4), torch.ones(1, 4)), {})
    assert [case.buffers[1].array().item() for case in trace] == list(range(40))
    assert len({id(case.buffers[0]) for case in trace}) == len([1, 2, 3, 4, 8, 16, 32])
    assert not trace.summary.warnings


def test_turns_that_are_scaled_down_share_their_large_buffers_too(low_limit_for_turns, monkeypatch):
    monkeypatch.setattr(sketch, "MAX_STORED", 4096)
    trace = trace_quietly(writes_each_row, (torch.zeros(40, 128), torch.ones(1, 128)), {})
    assert [case.buffers[1].array().item() for case in trace] == list(range(40))
    assert len({id(case.buffers[0]) for case in trace}) == len([1, 2, 4, 8, 16, 32])


def test_a_turn_never_gets_the_large_mask_of_another(low_limit_for_turns):
    masks = [torch.arange(100) == turn for turn in range(40)]
    trace = trace_quietly(
        lambda x: [x.masked_fill_(mask, 1).sin_() for mask in masks], (torch.zeros(100),), {}
    )
    assert [case.buffers[1].array().argmax() + 1 for case in trace] == [1, 2, 3, 4, 8, 16, 32]
    assert trace.summary.warnings[0].startswith("NOT CHECKED: 33 turns of the loop in <lambda> at")


def test_the_halves_of_a_large_case_return_each_tensor_that_is_used_elsewhere(monkeypatch):
    def model(x, token):
        results = [x]
        for turn in range(8):
            results.append(torch.cat([results[-1], token if turn < 7 else results[1]]))
        results[2].sin()
        return results[5], results[8]

    monkeypatch.setattr(sketch, "MAX_COMPUTED", 100)
    trace = trace_quietly(model, (torch.ones(10), torch.ones(1)), {})
    lengths = [[output.shape[0] for output in evaluate(case).outputs] for case in trace]
    assert lengths == [[11, 12, 14], [15, 28]]


def test_the_halves_of_a_large_case_see_what_an_unknown_operation_wrote(monkeypatch):
    def model(x, token):
        for _ in range(8):
            x = torch.cat([x, token])
            token.square_()
        return x

    monkeypatch.setattr(sketch, "MAX_COMPUTED", 100)
    x = torch.ones(10, dtype=torch.float64)
    trace = trace_quietly(model, (x, x[:1] * 2), {})
    assert len(trace) == 2
    assert evaluate(trace[-1]).outputs[-1].array.tolist() == model(x, x[:1] * 2).tolist()


def test_turns_of_growing_size_are_sampled_and_the_others_named(low_limit_for_turns):
    def model(x):
        for turn in range(1, 41):
            x[: 200 + turn].sin().flip(0)

    trace = trace_quietly(model, (torch.zeros(300),), {})
    flipped = [case.inputs[0].shape[0] - 200 for case in trace if case.steps[0].op == "flip"]
    assert flipped == [1, 2, 3, 4, 8, 16, 32]
    assert trace.summary.warnings[0].startswith("NOT CHECKED: 33 turns of the loop in model at")


def test_writes_between_calls_of_numpy_take_linear_work():
    def calls(turns):
        """Count the calls of Python and built-in functions in a trace."""

        def model(x):
            for _ in range(turns):
                x.add_(1).numpy()

        with cProfile.Profile() as profile:
            assert not trace_quietly(model, (torch.zeros(4),), {}).summary.warnings
        return pstats.Stats(profile).total_calls

    calls(1)  # the first trace imports modules
    assert calls(400) < 11 * calls(40)
