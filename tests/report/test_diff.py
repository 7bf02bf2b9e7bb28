"""`stridewise diff` on the reports of real searches."""

import json
from functools import cache

import pytest
from failing_backends import (
    UNFOLDS,
    Failing,
    destroyed_input,
    garbage,
    one_ulp,
    other_refusal,
    referee_and_plan,
    refusal,
)

from stridewise.cli import main
from stridewise.engine.search import Search


@cache
def result(*faults, seed=0, examples=20, **options):
    referee, plan = referee_and_plan(Failing(*faults, **options), seed, examples, shrink_seconds=0)
    record = {"backend": "b", "family": "windows", "property": "unfold", "seed": seed, "asked": examples}
    record.update(Search(referee, plan).run(UNFOLDS).as_record())
    return record


def without_lists(record):
    """As earlier releases wrote it."""
    return {key: value for key, value in record.items() if key not in ("cases", "flaws")}


def as_known(record, outcome):
    """The record if a known defect explained all of its failures."""
    counts = {"pass": record["counts"]["pass"], "known": len(record["failing"])}
    cases = {**record["cases"], f"known {outcome}": " ".join(record["failing"])}
    return {**record, "counts": counts, "known": {"P1": counts["known"]}, "cases": cases, "failing": {}}


@pytest.fixture
def diff(tmp_path, capsys):
    """Gives the exit status and the titles of the printed lines. Each side is a result or a pinned record."""

    def run(old, new, **more):
        for name, record in {"old": old, "new": new}.items():
            data = {"format": 1, "results": [], "pinned" if "defect" in record else "results": [record]}
            (tmp_path / name).write_text(json.dumps(data | (more if name == "new" else {})))
        status = main(["diff", str(tmp_path / "old"), str(tmp_path / "new")])
        return status, {line.partition(":")[0] for line in capsys.readouterr().out.splitlines()[:-1]}

    return run


@pytest.mark.parametrize(
    ("old", "new", "status", "titles"),
    [
        ([garbage], [garbage], 0, set()),
        ([refusal], [refusal], 0, set()),
        ([], [garbage], 1, {"new"}),
        ([refusal], [one_ulp], 1, {"new"}),
        ([one_ulp], [garbage], 1, {"new"}),
        ([garbage], [garbage, destroyed_input], 1, {"new"}),
        ([garbage], [], 0, {"fixed"}),
        ([garbage], [one_ulp], 0, {"changed"}),
        ([garbage], [refusal], 0, {"changed"}),
        ([refusal], [other_refusal], 0, {"changed"}),
    ],
)
def test_runs_of_one_seed(diff, old, new, status, titles):
    assert diff(result(*old), result(*new)) == (status, titles)


def test_refusal_of_any_sort_that_becomes_a_wrong_result_is_new(diff):
    known_refusal, wrong = as_known(result(refusal), "error"), result(garbage)
    assert diff(known_refusal, wrong) == (1, {"new"})
    assert diff(known_refusal, as_known(wrong, "mismatch")) == (1, {"new"})
    assert diff(result(elsewhere=(garbage,), declines=True), result(garbage, elsewhere=(garbage,)))[0] == 1
    assert diff(without_lists(result(refusal)), without_lists(wrong)) == (1, {"new"})
    pinned = {"backend": "b", "defect": "P1", "status": "fails as known"}
    assert diff(pinned, pinned | {"status": "changed", "note": "mismatch: values: v0"}) == (1, {"new"})
    assert diff(pinned, pinned | {"status": "changed", "note": "error: KeyError"}) == (0, {"changed"})


@pytest.mark.parametrize("stored", [dict, without_lists])
def test_case_that_was_not_compared_is_not_fixed(diff, stored):
    old = stored(result(garbage))
    for new in (
        result(seed=1),
        result(examples=1),
        result(declines=True),
        as_known(old | result(garbage), "error"),
    ):
        titles = diff(old, stored(new))[1]
        assert titles
        assert "fixed" not in titles
    assert diff(old, result()) == diff(old, stored(result())) == (0, {"fixed"})


@pytest.mark.parametrize("stored", [dict, without_lists])
def test_report_that_lists_only_failures_has_tried_all_cases_of_its_seed(diff, stored):
    new = result(garbage)
    _, *others = new["failing"]
    old = without_lists(new) | {"failing": {case: new["failing"][case] for case in others}}
    assert others
    assert diff(old, stored(new)) == (1, {"new"})
    assert diff(stored(new), old) == (0, {"fixed"})
    for difference in ({"seed": 1}, {"asked": 19}, {"stopped_by": "failures"}):
        assert diff(old | difference, stored(new)) == (0, {"NOT CHECKED"})


def test_failure_is_not_new_because_another_release_drew_other_cases_from_the_seed(diff):
    old = without_lists(result(garbage, seed=1)) | {"seed": 0}
    assert diff(old, result(garbage)) == (0, {"NOT CHECKED"})


def test_shards_that_list_only_failures_have_tried_all_cases_of_their_seed(diff):
    shard = without_lists(result()) | {"asked": 10}
    assert diff(without_lists(result(garbage)), shard, results=[shard, shard]) == (0, {"fixed"})


def test_failure_of_another_seed_is_new_unless_it_is_like_an_old_one(diff):
    assert diff(result(one_ulp), result(one_ulp, seed=1)) == (0, {"NOT CHECKED"})
    assert diff(result(one_ulp), result(garbage, seed=1))[0] == 1
    assert diff(result(refusal), result(other_refusal, seed=1))[0] == 1
    old, new = ({"failures": [{"name": "f", "cause": cause}]} for cause in ("stride", "padding"))
    assert diff(result(garbage) | old, result(garbage, seed=1) | new)[0] == 1


def test_new_run_that_compared_nothing_or_did_not_finish_is_not_green(diff):
    only_raises = result(refusal, elsewhere=(refusal,))
    assert diff(result(), result() | {"counts": {"unsupported": 20}, "cases": {}})[0] == 3
    assert diff(only_raises | {"counts": {"error": 20}}, only_raises | {"counts": {"error": 20}})[0] == 3
    assert diff(result(), result() | {"backend": "another"})[0] == 3
    assert diff(result(), {"backend": "b", "defect": "P1", "status": "fails as known"})[0] == 3
    assert diff(result(), result(), incomplete=True)[0] == 3
