"""What `check` does for a tunable kernel: parameters, declining, earlier failures, time and workers."""

import os
import sys
import threading
import time
from functools import partial

import numpy as np
import pytest
from commands import run
from hypothesis import strategies as st

import stridewise
from stridewise import oracle


def check(fn, op="unfold1d", **options):
    return stridewise.check(fn, op, **{"max_examples": 60, "failures_dir": None, **options})


def failure_of(fn, op="unfold1d", **options):
    with pytest.raises(stridewise.Mismatch) as caught:
        check(fn, op, **{"max_examples": 400, **options})
    return caught.value


def tiled(x, tile, mode=None, **attributes):
    """From a tile of 8 on, it loses a last tile of one column."""
    if mode == "declines":
        raise stridewise.Unsupported("not in this mode")
    result = oracle.unfold(x, **attributes)
    if tile >= 8 and result.shape[-1] > tile and result.shape[-1] % tile == 1:
        result[..., -1] = 0
    return result


def test_parameters_are_shrunk_explained_saved_and_in_the_script(tmp_path):
    text = "a \"quoted\"\n'line'; $(x)"
    parameters = {"tile": [4, 8, 16], "mode": [(text, 1.0, float("inf")), "declines", None]}
    failure = failure_of(tiled, parameters=parameters, failures_dir=tmp_path)
    assert failure.case.tuning == {"tile": 8, "mode": parameters["mode"][0]}
    assert failure.case.input("x").shape[-1] <= 9
    for line in (
        "# parameters: tile=8, mode=(",
        "It passes with tile=4 or tile=16",
        "It is declined with mode='declines'",
        "It also fails with mode=None",
    ):
        assert line in str(failure)
    assert str(failure).index("It passes with tile=4") < str(failure).index("It also fails with mode")
    saved = stridewise.load_case(*tmp_path.glob("*.json"))
    assert saved == failure.case
    with pytest.raises(stridewise.Mismatch, match="tile=8"):
        stridewise.assert_matches(tiled, saved)
    assert "MISMATCH" in run([sys.executable, *tmp_path.glob("*.py")], tmp_path).stderr


def test_value_from_a_strategy_is_shrunk_within_it():
    seen = set()

    def kernel(x, tile, **attributes):
        seen.add(tile)
        return tiled(x, tile, **attributes)

    failure = failure_of(kernel, parameters={"tile": st.integers(1, 12).map(lambda n: 3 * n)}, isolate=False)
    assert failure.case.tuning == {"tile": 9}
    assert seen <= set(range(3, 37, 3))


def test_each_value_reaches_the_kernel_with_its_own_type():
    values, seen = [1, True, 1.0, "1", (1,), None], set()

    def kernel(x, value, size, **attributes):
        seen.add(repr((value, size)))
        return oracle.unfold(x, **attributes)

    check(kernel, parameters={"value": values, "size": np.arange(2, 3)}, isolate=False)
    assert seen == {repr((value, 2)) for value in values}


@pytest.mark.parametrize("op", ["conv_transpose1d", "clone"])
def test_extents_of_input_and_output_lie_near_multiples_of_the_tile(op):
    inputs, outputs = [], []

    def kernel(x, *tensors, tile, **attributes):
        result = oracle.conv_transpose(x, *tensors, **attributes) if tensors else x.copy()
        inputs.append(x.shape[-1])
        outputs.append(result.shape[-1])
        return result

    check(kernel, op, parameters={"tile": [21]}, max_examples=150, isolate=False)
    for extents in (inputs, outputs):
        near = [extent for extent in extents if extent > 1 and extent % 21 in (20, 0, 1)]
        assert len(near) > 12
        assert {extent % 21 for extent in near} == {20, 0, 1}


def test_where_sees_the_parameters():
    assert check(tiled, parameters={"tile": [4, 8]}, where=lambda case: case.tuning["tile"] < 8)["pass"] == 60


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"parameters": {"tile": [object()]}}, "tile has the value <object.*cannot be saved"),
        ({"parameters": {"tile": [[4, 4]]}}, "cannot be saved"),
        ({"parameters": {"tile": st.lists(st.integers())}}, "cannot be saved"),
        ({"parameters": {"tile": 8}}, r"sequence of values.*\[8\]"),
        ({"parameters": {"tile": "wide"}}, "sequence of values"),
        ({"parameters": {"tile": []}}, "no values"),
        ({"parameters": {"tile": st.nothing()}}, "no values"),
        ({"parameters": {"stride": [1]}}, "stride has the name of one of the operation's arguments"),
        ({"parameters": {"out": [1]}, "out": True}, "out has the name"),
        ({"parameters": {"a b": [1]}}, "cannot name a parameter"),
        ({"parameters": [4, 8]}, "must be a mapping"),
        ({"fn": oracle.unfold, "parameters": {"tile": [4]}}, "keyword tile, which it does not take"),
        ({"fn": oracle.unfold, "out": True}, "keyword out, which it does not take"),
        ({"workers": 0}, "workers must be"),
        ({"time_budget": 0}, "time_budget must be"),
        ({"fn": partial(tiled, tile=threading.Lock()), "isolate": True}, "cannot be sent to a worker"),
    ],
)
def test_bad_argument_is_refused_at_once(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        check(**{"fn": tiled, **options})


def test_declined_cases_are_counted_and_do_not_use_up_the_examples():
    counts = check(tiled, parameters={"tile": [4], "mode": [None, "declines"]})
    assert counts["pass"] == 60
    assert counts["unsupported"] > 20


def test_run_in_which_all_is_declined_fails():
    failure = failure_of(tiled, parameters={"tile": [4], "mode": ["declines"]})
    assert "nothing was compared" in str(failure)
    assert "not in this mode" in str(failure)


def test_earlier_failure_is_tried_first_while_it_lies_in_the_domain(tmp_path):
    options = {"parameters": {"tile": [4, 8]}, "failures_dir": tmp_path}
    first = failure_of(tiled, **options)
    (tmp_path / "tiled-0123456789.json").write_text("damaged")
    assert failure_of(tiled, **options, max_examples=1, seed=5).case == first.case
    for narrower in ({"parameters": {"tile": [4]}}, {"size": (1, 3)}, {"dtypes": ["int8"]}, {"op": "unfold"}):
        assert check(tiled, **options | narrower, max_examples=1) == {"pass": 1}


def test_time_budget_alone_sets_no_number_of_examples(monkeypatch):
    monkeypatch.setattr("stridewise.checking.driver.DEFAULT_EXAMPLES", 1)
    calls = []
    monkeypatch.setattr("time.monotonic", lambda: len(calls))

    def kernel(x, **attributes):
        calls.append(x)
        return oracle.unfold(x, **attributes)

    assert check(kernel, time_budget=20, max_examples=None, isolate=False) == {"pass": 21}
    with pytest.warns(UserWarning, match="NOT CHECKED in full.*the time ran out"):
        check(kernel, time_budget=5, max_examples=100, isolate=False)


def test_workers_share_the_same_cases(tmp_path):
    def kernel(x, **attributes):
        with open(tmp_path / str(os.getpid()), "a") as log:
            print(x.shape, x.strides, attributes, file=log)
        return oracle.unfold(x, **attributes)

    assert check(kernel, isolate=False) == check(kernel, workers=2) == {"pass": 60}
    logs = {int(path.name): path.read_text().splitlines() for path in tmp_path.iterdir()}
    alone = logs.pop(os.getpid())
    assert len(logs) == 2
    # Workers make two calls for each Case, with a guard page at each end in turn.
    assert sorted(alone * 2) == sorted(line for lines in logs.values() for line in lines)


def test_crash_in_one_of_the_workers_is_shrunk():
    def kernel(x, tile, **attributes):
        return os.abort() if tile > 4 else oracle.unfold(x, **attributes)

    failure = failure_of(kernel, parameters={"tile": [4, 8, 16]}, workers=2, shrink_time=5)
    assert (failure.verdict.outcome, failure.case.tuning) == ("crash", {"tile": 8})


def test_values_for_which_no_time_is_left_are_named():
    def slow_with_other_tiles(x, tile):
        time.sleep(0 if tile == 1 else 0.3)
        return x[..., None]

    failure = failure_of(slow_with_other_tiles, "clone", parameters={"tile": [1, 2, 3]}, shrink_time=0.5)
    assert "It also fails with tile=2\nThere was no time to try it with tile=3" in str(failure)
