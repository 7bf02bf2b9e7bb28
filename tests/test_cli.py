import json
import re
import shlex
import subprocess

import pytest
import toy_compiler
from commands import ENVIRONMENT, ROOT, STRIDEWISE, stridewise_in
from planted_backends import unfold_case

import stridewise
from stridewise.backends.catalogue import CATALOGUE
from stridewise.backends.registry import install_advice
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
        (["run", "--update-baseline"], "needs --baseline"),
        (["run", "--emulate", "--require-device"], "exclude each other"),
        (["diff", "missing.json", "other.json"], "missing.json"),
        (["known", "Z999"], "no known defect"),
    ],
)
def test_usage_error_is_one_line_that_names_the_cause(capsys, arguments, cause):
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    "option",
    [
        "--max-examples=0",
        "--time-budget=nan",
        "-n0",
        "--report-json=.",
        "--report-json=/proc/version/r.json",
        "--report-json=/proc/r.json",
        "--report-html=/dev/null",
        f"--report-html={'r' * 300}.html",
        f"--failures-dir={__file__}",
        "--failures-dir=/proc/failures",
    ],
    ids=lambda option: option[:32],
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


def test_known_shows_the_entry_of_each_backend(capsys):
    assert main(["known", "A1"]) == 0
    headings = [line for line in capsys.readouterr().out.splitlines() if line.startswith("A1: ")]
    assert len(headings) == sum(defect.id == "A1" for defect in CATALOGUE)
    assert any("xla" in heading for heading in headings)


def test_known_resolves_a_former_id_and_shows_the_cure(capsys):
    assert main(["known", "T2", "--backend=toy_compiler:Toy"]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("T2: wrong result")
    assert "def cure_padding(original, case, result):" in printed


def test_diagnose_gives_the_evidence_or_the_stage_and_drafts_a_report(tmp_path, capsys):
    for case, finding, drafted in [
        (toy_compiler.unfold(stride=2), "known defect T1: the case passes once", "def cure_stride"),
        (toy_compiler.unfold(dilation=2), "The fault lies in the dilation pass.", "planted 1.0"),
    ]:
        stridewise.save_case(case, tmp_path / "case.json")
        options = ["--backend=toy_compiler:WithNewBug", f"--draft={tmp_path / 'bug.md'}"]
        assert main(["diagnose", str(tmp_path / "case.json"), *options]) == 1
        assert finding in capsys.readouterr().out
        assert drafted in (tmp_path / "bug.md").read_text()


def test_closed_pipe_gives_no_traceback(tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*STRIDEWISE, "known"], env=ENVIRONMENT, **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_advice_for_a_missing_backend_names_packages_and_no_place():
    command = install_advice(["xla"]).partition("run: ")[2]
    assert shlex.split(command) == ["pip", "install", "torch==2.9.0", "torch_xla==2.9.0"]


def test_merging_runs_of_different_versions_says_so(runs, tmp_path, capsys):
    same = runs[0] / "WrongButKnown.json"
    (tmp_path / "newer.json").write_text(same.read_text().replace('"planted": "1.0"', '"planted": "2.0"'))
    assert main(["report", str(same), str(same)]) == 0
    assert "different versions" not in capsys.readouterr().out
    assert (
        main(["report", str(same), str(tmp_path / "newer.json"), f"--report-html={tmp_path / 'r.html'}"]) == 0
    )
    for text in (capsys.readouterr().out, (tmp_path / "r.html").read_text()):
        assert "merges runs of different versions: planted 1.0 + 2.0" in text


def test_report_of_the_first_release_opens_whole(tmp_path, capsys):
    released, again = ROOT / "tests" / "formats" / "report-1.json", tmp_path / "again.json"
    assert (
        main(["report", str(released), f"--report-json={again}", f"--report-html={tmp_path / 'r.html'}"]) == 1
    )
    old, new = json.loads(released.read_text()), json.loads(again.read_text())
    for key in ("results", "pinned"):
        assert all(was.items() <= now.items() for was, now in zip(old[key], new[key], strict=True))
    assert all(about.items() <= new["backends"][name].items() for name, about in old["backends"].items())
    assert "<caption>difference" in (tmp_path / "r.html").read_text()
    assert "unproven (failed/covered): P1" in capsys.readouterr().out
    assert main(["diff", str(released), str(again)]) == 0


def test_run_ends_in_sentences_and_lists_the_known_defects_only_on_request(runs, capsys):
    printed = runs[1]["WrongButKnown"].stdout
    (result,) = json.loads((runs[0] / "WrongButKnown.json").read_text())["results"]
    assert printed.splitlines()[-5:-3] == [
        f"{result['backend']} ran 20 cases, and {result['counts']['pass']} matched the NumPy oracle.",
        f"{result['counts']['known']} failures are explained by 1 known defect. `-v` lists them.",
    ]
    result["evidence"] = {"P1": {"cure": result["known"]["P1"]}}
    (runs[0] / "cured.txt").write_text(json.dumps({"format": 1, "results": [result]}))
    for flags in ([], ["-v"]):
        assert main(["report", str(runs[0] / "cured.txt"), *flags]) == 0
        printed = capsys.readouterr().out
        assert ("P1" in printed) == bool(flags)
    assert f"known defect P1 explains {result['known']['P1']} failures (by cure)" in printed
