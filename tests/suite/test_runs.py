"""What a run says and keeps when it checks too little, is cut short, or meets a fault of its own."""

import json
import os
import signal
import subprocess

import pytest
from commands import ENVIRONMENT, PYTEST, STRIDEWISE, is_alive, pytest_in, stridewise_in, wait_for, with_suite

import stridewise
from stridewise.cli import main


def run_on(folder, name, *options):
    backend = name if ":" in name else f"planted_backends:{name}"
    return stridewise_in(folder, "run", "-n1", f"--backend={backend}", "--shrink-time=0", *options)


def read(path):
    return json.loads(path.read_text())


def test_property_that_compared_nothing_is_named_everywhere_and_stays_green(tmp_path):
    only = ("--only=windows/unfold", "--only=windows/fold")
    result = run_on(tmp_path, "NoUnfold", *only, "--report-json=r.json", "--report-html=r.html")
    (line,) = [line for line in result.stdout.splitlines() if "NOT CHECKED:" in line]
    assert result.returncode == 0
    assert line.endswith("NOT CHECKED: windows/unfold: nothing was compared; 4 met known defects (P2)")
    assert read(tmp_path / "r.json")["not_checked"] == [line]
    assert line in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(("passed", "named"), [(4, True), (60, False)])
def test_property_that_compared_far_too_little_is_named(tmp_path, capsys, passed, named):
    result = {"backend": "b", "family": "f", "property": "p", "asked": 100, "counts": {"pass": passed}}
    (tmp_path / "r.json").write_text(json.dumps({"format": 1, "results": [result]}))
    assert main(["report", str(tmp_path / "r.json")]) == 0
    assert ("NOT CHECKED: f/p: only 4 of 100 cases were compared" in capsys.readouterr().out) == named


@pytest.mark.parametrize(
    ("command", "number", "status"),
    [
        pytest.param([*PYTEST, "-k", "Failure-unfold"], signal.SIGINT, 2, id="pytest"),
        pytest.param([*PYTEST, "-k", "Failure-unfold"], signal.SIGKILL, -9, id="pytest killed"),
        pytest.param([*PYTEST, "-k", "Failure-unfold", "-n1"], signal.SIGINT, 2, id="xdist ctrl-c"),
        pytest.param([*PYTEST, "-k", "Failure-unfold", "-n1"], signal.SIGTERM, 2, id="xdist sigterm"),
        pytest.param([*STRIDEWISE, "run", "--only=windows/unfold"], signal.SIGINT, 130, id="ctrl-c"),
        pytest.param([*STRIDEWISE, "run", "--only=windows/unfold"], signal.SIGTERM, 143, id="sigterm"),
        pytest.param([*STRIDEWISE, "run", "--only=windows/unfold"], signal.SIGKILL, -9, id="killed"),
    ],
)
def test_signal_loses_no_failure_and_leaves_no_process_or_green_report(tmp_path, command, number, status):
    (tmp_path / "r.json").write_text('{"format": 1, "incomplete": false}')
    options = ["--backend=planted_backends:HangsAfterAFailure", "--max-examples=30", "--report-json=r.json"]
    with subprocess.Popen(
        [*command, *options],
        cwd=with_suite(tmp_path),
        env={**ENVIRONMENT, "TMPDIR": str(tmp_path)},
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    ) as process:
        pids = wait_for(lambda: [pid for path in tmp_path.glob("pids-*") for pid in path.read_text().split()])
        assert all(map(is_alive, pids))
        # Ctrl-C reaches the whole group, and CI signals the one process that it started.
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        assert process.wait(120) == status
    assert wait_for(lambda: not any(map(is_alive, pids)))
    (saved,) = (tmp_path / ".stridewise" / "failures").glob("*.json")
    assert stridewise.load_case(saved).steps[0].op == "unfold"
    report = read(tmp_path / "r.json")
    assert report["incomplete"]
    if number != signal.SIGKILL:
        assert [f["name"] for result in report["results"] for f in result["failures"]] == [saved.stem]


def test_job_whose_process_dies_does_not_end_the_run(tmp_path):
    only = ("--only=windows/fold", "--only=layout/transform")
    result = run_on(tmp_path, "KillsItsRunner", *only, "--report-json=r.json")
    assert result.returncode == 3
    fold, transform = read(tmp_path / "r.json")["results"]
    assert "its process died" in fold["problem"] or "its process died" in transform["problem"]
    assert transform["counts"]["pass"] > 0


def test_message_that_cannot_be_encoded_reaches_every_report(tmp_path):
    result = run_on(
        tmp_path, "Unprintable", "--only=windows/unfold", "--max-examples=20", "--report-html=r.html"
    )
    assert result.returncode == 1
    for text in (result.stdout, (tmp_path / "r.html").read_text()):
        assert "ValueError: bad name \\udcff" in text
        assert "\x1b" not in text


def test_backend_is_reported_under_its_own_name_and_rerun_as_selected(tmp_path):
    result = run_on(tmp_path, "Named", "--only=windows/unfold", "--max-examples=20", "--report-json=r.json")
    assert list(read(tmp_path / "r.json")["backends"]) == ["my-kernels"]
    assert "--backend=planted_backends:Named" in result.stdout


def test_only_checks_the_pinned_cases_of_its_family(tmp_path):
    windows, layout = (
        run_on(tmp_path, "toy_compiler:Toy", f"--only={f}", "--max-examples=1")
        for f in ("windows/fold", "layout")
    )
    assert "pinned/T2: fails as known" in windows.stdout
    assert "pinned/T2" not in layout.stdout


@pytest.mark.parametrize(("name", "status"), [("OtherSymptomThanKnown", 1), ("ChangedInAnotherVersion", 0)])
def test_pinned_case_that_fails_in_another_way_is_red_only_on_its_own_versions(tmp_path, name, status):
    result = run_on(tmp_path, name, "--only=pinned")
    assert result.returncode == status
    assert "a pinned case of P1 behaves in another way here" in result.stdout


def test_cured_run_says_so_and_groups_new_failures_by_stage(tmp_path):
    options = (
        "--cured",
        "--only=windows/unfold",
        "--max-examples=30",
        "--shrink-time=60",
        "--max-failures=1",
    )
    result = run_on(tmp_path, "toy_compiler:WithNewBug", *options, "--report-html=r.html")
    page = (tmp_path / "r.html").read_text()
    assert result.returncode == 1
    assert "--cured: the framework is patched" in result.stdout
    assert "FAILED in the dilation pass: 1" in result.stdout
    assert "patched with the cures of T1, T2" in page
    assert "<h2>Failures in the dilation pass</h2>" in page
    saved = sorted((tmp_path / ".stridewise" / "failures").iterdir())
    assert [path.suffix for path in saved] == [".json", ".md"]  # the case as first seen is gone
    assert "## Stage\n\nthe dilation pass" in saved[1].read_text()


def test_workers_and_dtypes_follow_the_device(tmp_path):
    options = ("--backend=planted_backends:SmallGpu", "--max-examples=9", "--report-json=r.json")
    for result in (
        pytest_in(tmp_path, *options, "-n2", "-k", "layout"),
        stridewise_in(tmp_path, "run", *options, "-n2", "--only=layout"),
    ):
        assert "limits the number of workers to 1" in result.stdout
        assert "NOT CHECKED: bfloat16: the device lacks it" in result.stdout
        assert [path.name for path in tmp_path.glob("worker-*")] == ["worker-0"]
    emulated = stridewise_in(tmp_path, "run", *options, "-n2", "--only=layout", "--emulate")
    assert "is emulated because: --emulate asks for it" in emulated.stdout
    assert (tmp_path / "worker-1").exists()
    assert any("bfloat16" in result["features"] for result in read(tmp_path / "r.json")["results"])
