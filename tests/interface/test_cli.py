import json
import re

import pytest
from commands import stridewise_in
from planted_backends import unfold_case

import stridewise
from stridewise.backends.catalogue import CATALOGUE
from stridewise.cli import main


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A folder with the reports of a wrong, a raising and a right backend."""
    folder = tmp_path_factory.mktemp("runs")
    for name in ("backends", "strategies", "oracle"):
        (folder / f"{name}.py").write_text("raise SystemExit('mine')")
    statuses = {
        name: stridewise_in(
            folder,
            "run",
            f"--backend=planted_backends:{name}",
            "--only=windows/unfold",
            "--max-examples=20",
            f"--report-json={name}.json",
        )
        for name in ("Wrong", "Raises", "WrongButKnown")
    }
    return folder, statuses


def test_exit_status_tells_failure_from_success(runs):
    assert {name: result.returncode for name, result in runs[1].items()} == {
        "Wrong": 1,
        "Raises": 1,
        "WrongButKnown": 0,
    }
    assert "[1/1] planted_backends:Wrong windows/unfold: " in runs[1]["Wrong"].stdout


def test_page_merges_reports_escapes_text_and_needs_no_other_file(runs, capsys):
    folder = runs[0]
    assert main(["report", *map(str, folder.glob("*.json")), f"--report-html={folder / 'page.html'}"]) == 1
    page = (folder / "page.html").read_text()
    assert all(f"<th>planted_backends:{name}<br>" in page for name in runs[1])
    assert "&lt;script&gt;alert(1)" in page
    assert not re.search(r"<script|<link|<img|src=", page)
    for part in (
        "<caption>expected",
        "<caption>got",
        "<caption>difference",
        "Standalone reproducer",
        "is overwritten",
    ):
        assert part in page


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"format": 1, "results": []}',
        '{"format": 1}',
        '{"format": 2, "results": []}',
        '{"format": 1, "results": [1]}',
    ],
)
def test_bad_report_is_a_usage_error(tmp_path, capsys, text):
    (tmp_path / "r.json").write_text(text)
    assert main(["report", str(tmp_path / "r.json")]) == 2
    assert capsys.readouterr().err.count("\n") == 1


def test_report_with_only_the_required_fields_opens(tmp_path, capsys):
    result = {"backend": "b", "family": "windows", "property": "unfold", "counts": {"pass": 3}}
    (tmp_path / "r.json").write_text(json.dumps({"format": 1, "results": [result]}))
    assert main(["report", str(tmp_path / "r.json"), f"--report-html={tmp_path / 'r.html'}"]) == 0
    assert "3 pass" in (tmp_path / "r.html").read_text()
    result["counts"]["mismatch"] = 5
    (tmp_path / "r.json").write_text(json.dumps({"format": 1, "results": [result]}))
    assert main(["report", str(tmp_path / "r.json")]) == 1


def test_merged_report_stays_emulated_and_names_what_was_not_checked(tmp_path, capsys):
    for emulated in (True, False):
        counts = {"unfold": {"pass": 3}, "fold": {"pass": 0}}
        results = [
            {"backend": "b", "family": "windows", "property": p, "counts": c} for p, c in counts.items()
        ]
        about = {"b": {"device": "cuda", "emulated": emulated}}
        (tmp_path / f"{emulated}.json").write_text(
            json.dumps({"format": 1, "backends": about, "results": results})
        )
    assert main(["report", str(tmp_path / "True.json"), str(tmp_path / "False.json")]) == 0
    printed = capsys.readouterr().out
    assert "b (emulated)" in printed
    assert "NOT CHECKED, for lack of time or examples: windows/fold\n" in printed


@pytest.mark.parametrize(
    ("name", "status"), [("Right", 0), ("Wrong", 1), ("WrongButKnown", 1), ("Declines", 2)]
)
def test_replay(tmp_path, name, status):
    stridewise.save_case(unfold_case(), tmp_path / "case.json")
    assert main(["replay", str(tmp_path / "case.json"), f"--backend=planted_backends:{name}"]) == status


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["replay", "missing.json"], "missing.json"),
        (["run", "--backend=nope"], "unknown backend 'nope'"),
        (["run", "--backend=no.such:Class"], "No module named 'no'"),
        (["run", "--backend=json:JSONDecoder"], "does not make a stridewise.backends.Backend"),
        (["run", "--backend=planted_backends:Right", "--only=unfolds"], "windows/unfold"),
        (["known", "Z999"], "no known defect"),
    ],
)
def test_usage_error_is_one_line_that_names_the_cause(capsys, arguments, cause):
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    "option", ["--max-examples=0", "--time-budget=nan", "--report-json=.", f"--failures-dir={__file__}"]
)
def test_bad_option_is_refused_before_the_run(option):
    with pytest.raises(SystemExit, match="2"):
        main(["run", option])


def test_known_lists_every_entry_and_shows_one(capsys):
    assert main(["known"]) == 0
    assert {line.split()[0] for line in capsys.readouterr().out.splitlines()} == {
        "id",
        *(d.id for d in CATALOGUE),
    }
    assert main(["known", "A1"]) == 0
    assert "def program(" in capsys.readouterr().out
