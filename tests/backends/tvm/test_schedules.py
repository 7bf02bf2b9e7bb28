"""A user's own schedules under check_schedule, and the drawn ones of the property `schedules`."""

import sys
from contextlib import closing

import numpy as np
import pytest
from commands import run
from user_schedules import relu_in_tiles

import stridewise
from benchmarks.detection import schedule_faults
from stridewise import oracle
from stridewise.backends.tvm.defects import blocks, conditions
from stridewise.backends.tvm.schedules.options import simpler_schedules
from stridewise.case import files
from stridewise.engine.judge import judge
from stridewise.engine.referee import Referee
from stridewise.engine.shrinker import Shrinker
from stridewise.engine.verdict import ADAPTER_LIMIT, Outcome
from stridewise.suite.runner import new_worker

pytest.importorskip("tvm")

SMALL = {"ndim": 2, "size": (1, 12), "special_values": False, "emulate": True}


def test_right_schedule_passes_and_what_it_declines_is_counted():
    parameters = {"threads": [4, 2048, 8]}
    counts = stridewise.check_schedule(
        relu_in_tiles, "relu", parameters=parameters, max_examples=8, failures_dir=None, **SMALL
    )
    assert counts["pass"] == 8
    assert counts["unsupported"] > 0


def test_unbound_stage_is_named_and_its_script_fails_too(tmp_path):
    parameters = {"threads": [4], "binds": [True, False]}
    with pytest.raises(stridewise.Mismatch) as failure:
        stridewise.check_schedule(
            relu_in_tiles, "relu", parameters=parameters, failures_dir=tmp_path, **SMALL
        )
    assert "no loop is bound to threads around the block rectified" in str(failure.value)
    assert "It passes with binds=True" in str(failure.value)
    result = run([sys.executable, *tmp_path.glob("relu_in_tiles*.py")], tmp_path)
    assert (result.returncode, "MISMATCH: unbound stage" in result.stderr) == (1, True), result.stderr


@pytest.mark.long
def test_missing_barrier_shows_the_lines_the_launch_and_the_parameters(tmp_path):
    example = schedule_faults.example_with("missing barrier", tmp_path)
    with pytest.raises(stridewise.Mismatch) as failure:
        example.check(emulate=True, shrink_time=0, failures_dir=None)
    assert failure.value.verdict.symptom == "data race"
    for part in ("    line ", "is launched with grid", "# parameters: tile_y="):
        assert part in str(failure.value)


@pytest.mark.parametrize(
    ("schedule", "options", "error", "message"),
    [
        ("relu", {}, TypeError, "must be a function from shapes to a module, not str"),
        (relu_in_tiles, {}, TypeError, "needs the keyword threads"),
        (relu_in_tiles, {"contiguous": False}, ValueError, "only contiguous tensors"),
        (
            lambda input: None,
            {"parameters": {"tile": [4]}},
            TypeError,
            "keyword tile, which it does not take",
        ),
    ],
)
def test_bad_arguments_are_named(schedule, options, error, message):
    with pytest.raises(error, match=message):
        stridewise.check_schedule(schedule, "relu", failures_dir=None, **options)


@pytest.fixture(scope="module")
def worker():
    with closing(new_worker("tvm-cuda", emulate=True)) as started:
        yield started


def doubled(*shape):
    return stridewise.trace(lambda x: x * 2, np.ones(shape, "float32"))


UNGUARDED = (("cache_write", 0), ("fuse", 1, 0, 2), ("split", 1, 0, 8), ("reverse_compute_at", 0, 0))


def test_write_back_of_one_element_lacks_the_guard_that_three_have(worker):
    saved = files.dumps(doubled(1, 1).with_options(schedule=UNGUARDED))
    assert judge(worker, files.loads(saved)).outcome is Outcome.MISMATCH
    assert judge(worker, doubled(1, 3).with_options(schedule=UNGUARDED)).outcome is Outcome.PASS


def test_needless_primitives_are_shrunk_away(worker):
    referee = Referee.of(worker)
    decision = referee.run(doubled(1, 1).with_options(schedule=(("reorder", 0, 0, 0), *UNGUARDED)))
    shrunk = Shrinker(referee, decision, lambda case: True).shrink(60, None)
    names = [name for name, *_ in shrunk.case.options["schedule"]]
    assert "reorder" not in names
    assert names[-1] == "reverse_compute_at"


def test_candidate_of_metaschedule_matches(worker):
    x, weight = np.arange(24, dtype="float32").reshape(1, 4, 6), np.ones((4, 2, 3), "float32")
    case = stridewise.trace(lambda x, weight: oracle.conv_transpose(x, weight, groups=2), x, weight)
    candidate = (1, 82, 11, 59, 91, 41, 19, 7)
    assert judge(worker, case.with_options(candidate=candidate, async_copy=True)).outcome is Outcome.PASS


def test_schedule_of_which_tvm_accepts_nothing_is_no_match(worker):
    case = doubled(4).with_options(schedule=(("compute_at", 0, 0),))
    assert judge(worker, case).outcome is Outcome.UNSUPPORTED


def test_primitive_after_which_tvm_declines_to_bind_is_skipped(worker):
    arrays = (np.ones(shape, "float32") for shape in [(1, 2, 2), (2, 1, 2), (2,)])
    case = stridewise.trace(lambda x, w, bias: oracle.conv_transpose(x, w, bias=bias, groups=2), *arrays)
    schedule = (("fuse", 0, 0, 2), ("cache_write", 0), ("vectorize", 1, 0, 2), ("compute_at", 1, 1))
    assert judge(worker, case.with_options(schedule=schedule)).outcome is Outcome.PASS


def test_function_that_does_not_bind_even_unscheduled_raises():
    from tvm import s_tir, te

    from stridewise.backends.tvm.schedules.primitives import last_that_binds

    x = te.placeholder((4,))
    # With a second block of this name, TVM declines to look up the root.
    function = te.create_prim_func([x, te.compute((4,), lambda i: x[i] * 2, name="root")])
    with pytest.raises(s_tir.ScheduleError):
        last_that_binds(s_tir.Schedule(function), s_tir.Schedule(function))


def test_visits_of_a_block_are_counted_with_its_guard():
    from tvm import s_tir, te

    x = te.placeholder((5,))
    staged = te.compute((5,), lambda i: x[i] * 2, name="staged")
    schedule = s_tir.Schedule(te.create_prim_func([x, te.compute((3,), lambda i: staged[i] + staged[i + 1])]))
    producer = schedule.get_sblock("staged")
    (consumer,) = schedule.get_consumers(producer)
    schedule.compute_at(producer, schedule.get_loops(consumer)[0])
    schedule.split(schedule.get_loops(consumer)[0], [None, 2])
    assert blocks.visits(schedule, consumer).tolist() == [1, 1, 1]
    assert blocks.visits(schedule, producer).tolist() == [1, 2, 2, 1, 0]


@pytest.mark.parametrize("options", [{"schedule": (("split", 0),)}, {"candidate": ()}, {"schedule": "split"}])
def test_malformed_schedule_is_named_and_not_blamed_on_tvm(worker, options):
    case = doubled(4).with_options(**options)
    verdict = judge(worker, case)
    assert verdict.symptom == ADAPTER_LIMIT
    assert f"the option {min(options)} is" in verdict.message
    assert list(simpler_schedules(case)) == []


@pytest.mark.parametrize(
    ("shape", "layout", "crops"),
    [((1, 4, 4, 1), "NHWC", False), ((1, 4, 1, 1), "NHWC", True), ((1, 1, 4, 4), None, False)],
)
def test_cropped_input_is_recognised_in_any_layout(shape, layout, crops):
    window = {"stride": 3, "padding": 1, "output_padding": 2, "layout": layout}
    arrays = np.ones(shape, "float32"), np.ones((1, 1, 1, 1), "float32")
    case = stridewise.trace(lambda x, weight: oracle.conv_transpose(x, weight, **window), *arrays)
    assert conditions.crops_a_whole_input(case) is crops
