"""A baseline accepts exactly the failures that it records, and `diff` tells two runs apart."""

import json

import pytest
from commands import pytest_in, stridewise_in

from stridewise.cli import main

OPTIONS = (
    "--backend=planted_backends:Configured",
    "--max-examples=30",
    "--shrink-time=0",
    "--baseline=b.json",
)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A folder with a baseline of one bug, and the results and reports of later runs with other bugs."""
    folder, results = tmp_path_factory.mktemp("baseline"), {}
    for name, bugs, *options in [
        ("recorded", "stride", "--update-baseline"),
        ("regressed", "stride batch", "--max-failures=99"),
        ("changed", "raises", "--max-failures=99"),
        ("fixed", ""),
    ]:
        (folder / "bugs").write_text(bugs)
        options += ["--only=windows/unfold", f"--report-json={name}.json"]
        results[name] = stridewise_in(folder, "run", *OPTIONS, *options)
    return folder, results


def recorded_in(folder):
    return json.loads((folder / "b.json").read_text())["baseline"]["planted_backends:Configured"]


def test_update_runs_to_the_end_and_writes_a_sorted_file(runs):
    folder, results = runs
    failing = recorded_in(folder)["windows/unfold"]
    (result,) = json.loads((folder / "recorded.json").read_text())["results"]
    assert results["recorded"].returncode == 0
    assert sum(result["counts"].values()) == 30
    assert list(failing) == sorted(failing)
    assert list(failing.values()) == ["mismatch: values"] * result["counts"]["known"] != []


def test_new_or_changed_failure_is_red_and_a_fixed_one_is_named(runs):
    folder, results = runs
    assert [results[name].returncode for name in ("regressed", "changed", "fixed")] == [1, 1, 0]
    count = len(recorded_in(folder)["windows/unfold"])
    assert f"fixed since the baseline: {count} in windows/unfold" in results["fixed"].stdout


def test_pytest_accepts_the_same_failures_and_an_update_keeps_what_it_did_not_run(runs, tmp_path):
    # As an editor on Windows saves it.
    (tmp_path / "b.json").write_text((runs[0] / "b.json").read_text(), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "bugs").write_text("stride")
    assert pytest_in(tmp_path, *OPTIONS, "-n1", "-k", "Configured-unfold").returncode == 0
    assert pytest_in(tmp_path, *OPTIONS, "--update-baseline", "-k", "pipelines").returncode == 0
    assert recorded_in(tmp_path)["windows/unfold"] == recorded_in(runs[0])["windows/unfold"]
    assert recorded_in(tmp_path)["windows/pipelines"]


@pytest.mark.parametrize(
    ("new", "status", "totals"),
    [
        ("recorded", 0, "0 new, 0 fixed, 0 changed"),
        ("regressed", 1, "1 new, 0 fixed, 0 changed"),
        ("fixed", 0, "0 new, 1 fixed, 0 changed"),
        ("changed", 0, "0 fixed, 1 changed"),
    ],
)
def test_diff(runs, capsys, new, status, totals):
    exit_status = main(["diff", str(runs[0] / "recorded.json"), str(runs[0] / f"{new}.json")])
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert last_line.endswith(totals)
    assert exit_status == status


def test_diff_with_a_run_that_did_not_finish_is_not_green(runs, tmp_path):
    (tmp_path / "killed.json").write_text('{"format": 1, "incomplete": true, "results": []}')
    assert main(["diff", str(runs[0] / "recorded.json"), str(tmp_path / "killed.json")]) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "--update-baseline records one"),
        ("<<<<<<< HEAD", "cannot be read as JSON"),
        ('{"format": 1, "results": []}', "not a baseline"),
        ('{"format": 2, "baseline": {}}', "upgrade stridewise"),
        ('{"format": 1, "baseline": {"b": ["x"]}}', "must hold backends"),
    ],
)
def test_bad_baseline_is_a_usage_error_and_is_not_overwritten(tmp_path, capsys, text, cause):
    path, update = tmp_path / "b.json", []
    if text:
        path.write_text(text)
        update = ["--update-baseline"]
    assert main(["run", "--backend=planted_backends:Right", f"--baseline={path}", *update]) == 2
    assert cause in capsys.readouterr().err
    assert not text or path.read_text() == text
