"""Runs with a baseline, as a user makes them, and how a run reports a cause that many properties meet."""

import json
import shutil

import pytest
from commands import ROOT, pytest_in, stridewise_in
from planted_backends import Right, unfold_case

import stridewise
from stridewise.cli import main
from stridewise.engine.baseline import read_baseline
from stridewise.engine.judge import judge
from stridewise.engine.worker.executor import Executor

BACKEND = "planted_backends:Configured"
OPTIONS = (f"--backend={BACKEND}", "--max-examples=30", "--shrink-time=0", "--baseline=b.json")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A folder with a baseline of one bug, and the results and reports of later runs with other bugs."""
    folder, results = tmp_path_factory.mktemp("baseline"), {}
    for name, bugs, *options in [
        ("recorded", "stride", "--update-baseline", "--shrink-time=60"),
        ("regressed", "stride batch"),
        ("fixed", ""),
    ]:
        (folder / "bugs").write_text(bugs)
        options += ["--only=windows/unfold", f"--report-json={name}.json"]
        results[name] = stridewise_in(folder, "run", *OPTIONS, *options)
    return folder, results


def recorded_in(folder, path="windows/unfold"):
    return read_baseline(folder / "b.json")[BACKEND].failing(path)


def test_update_runs_to_the_end_and_records_each_failure_under_one_cause(runs):
    folder, results = runs
    (result,) = json.loads((folder / "recorded.json").read_text())["results"]
    assert results["recorded"].returncode == 0
    assert sum(result["counts"].values()) == 30
    assert len(recorded_in(folder)) == result["counts"]["known"] > 1
    assert "b.json now holds 1 cause." in results["recorded"].stdout


def test_new_failure_is_red_and_a_fixed_one_is_named(runs):
    folder, results = runs
    assert [results[name].returncode for name in ("regressed", "fixed")] == [1, 0]
    assert "there was no such failure when it was recorded" in results["regressed"].stdout
    assert (
        f"fixed since the baseline: {len(recorded_in(folder))} in windows/unfold" in results["fixed"].stdout
    )
    assert "small case passes now for: mismatch: values" in results["fixed"].stdout
    for name, status in {"recorded": 0, "regressed": 1, "fixed": 0}.items():
        assert main(["diff", str(folder / "recorded.json"), str(folder / f"{name}.json")]) == status


def test_pytest_accepts_the_same_failures_and_an_update_keeps_what_it_did_not_run(runs, tmp_path):
    # As an editor on Windows saves it.
    (tmp_path / "b.json").write_text((runs[0] / "b.json").read_text(), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "bugs").write_text("stride")
    assert pytest_in(tmp_path, *OPTIONS, "-n1", "-k", "Configured-unfold").returncode == 0
    assert pytest_in(tmp_path, *OPTIONS, "--update-baseline", "-k", "pipelines").returncode == 0
    assert recorded_in(tmp_path) == recorded_in(runs[0])
    assert recorded_in(tmp_path, "windows/pipelines")


def test_run_says_how_to_upgrade_format_1_and_keeps_the_entries_that_it_did_not_run(tmp_path):
    shutil.copy(ROOT / "tests" / "formats" / "baseline-1.json", tmp_path / "b.json")
    (tmp_path / "bugs").write_text("stride")
    before = read_baseline(tmp_path / "b.json")[BACKEND].format_1
    result = stridewise_in(tmp_path, "run", *OPTIONS, "--update-baseline", "--only=windows/unfold")
    assert "To upgrade them, run their properties with --update-baseline" in result.stdout
    after = read_baseline(tmp_path / "b.json")[BACKEND]
    assert after.causes
    assert after.format_1 == {"windows/pipelines": before["windows/pipelines"]}


def test_backend_may_decline_a_case_while_it_builds():
    class Picky(Right):
        def build(self, case):
            raise stridewise.Unsupported("no windows")

    verdict = judge(Executor(Picky()), unfold_case())
    assert (verdict.outcome, verdict.message) == ("unsupported", "no windows")


def test_baseline_of_exceptions_alone_is_not_checked(tmp_path):
    options = ("--backend=failing_backends:Exporter", "--baseline=b.json", "--update-baseline")
    result = stridewise_in(tmp_path, "run", *options, "--only=windows/fold", "--shrink-time=0")
    assert "NOT CHECKED: windows/fold: nothing was compared; 4 raised, crashed or hung" in result.stdout
    assert result.returncode == 1


@pytest.mark.parametrize("under_pytest", [False, True])
def test_each_cause_is_reported_once_under_the_line_that_tells_it_from_the_others(tmp_path, under_pytest):
    options = ("--backend=failing_backends:Exporter", "--shrink-time=0", "--report-html=r.html", "-n1")
    if under_pytest:
        output = pytest_in(tmp_path, *options, "-k", "windows", "-rN").stdout
    else:
        output = stridewise_in(tmp_path, "run", *options, "--only=windows").stdout
    assert output.count("def program(") == (tmp_path / "r.html").read_text().count("<h3>") == 2
    assert "A case fails for the cause that is shown under windows/" in output
    headlines = sorted(line.partition("FAILED: ")[2] for line in output.splitlines() if ": FAILED: e" in line)
    assert headlines == [
        f"error in build: RuntimeError: {what} is not implemented" for what in ("fold", "the rest")
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "--update-baseline records one"),
        ("<<<<<<< HEAD", "cannot be read as JSON"),
        ('{"format": 1, "results": []}', "not a baseline"),
        ('{"format": 3, "baseline": {}}', "upgrade stridewise"),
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
