"""The progress line, and JUnit XML."""

import contextlib
import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from xml.etree import ElementTree

import pytest
from commands import ENVIRONMENT, STRIDEWISE

import stridewise
from stridewise import oracle
from stridewise.cli import main
from stridewise.cli.running import progress_of
from stridewise.report.junit import save_junit
from stridewise.report.summary import Report
from stridewise.suite.jobs import SearchJob


def on_terminal(command, folder):
    """What the command shows on a terminal."""
    near, far = pty.openpty()
    fcntl.ioctl(far, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
    with subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=far, stderr=far):
        os.close(far)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end is closed
            while chunk := os.read(near, 4096):
                shown += chunk
    os.close(near)
    return shown.decode()


def test_check_shows_its_progress_on_a_terminal_only(tmp_path, capfd):
    call = "import stridewise as s; s.check(s.oracle.unfold, 'unfold', time_budget=0.5)"
    assert re.search(r"unfold: +\d+%.* left, \d+ cases", on_terminal([sys.executable, "-c", call], tmp_path))
    stridewise.check(oracle.unfold, "unfold", max_examples=5, failures_dir=None)
    assert capfd.readouterr() == ("", "")


def test_run_shows_the_time_left_and_writes_junit(tmp_path):
    options = ["--backend=planted_backends:Raises", "--only=windows/unfold", "--max-examples=20", "-n1"]
    shown = on_terminal(
        [*STRIDEWISE, "run", *options, "--junitxml=run.xml", "--report-json=r.json"], tmp_path
    )
    assert re.search(r"stridewise: +\d+%.* left, 0/1 jobs", shown)
    assert "[1/1] planted_backends:Raises windows/unfold" in shown
    root = ElementTree.parse(tmp_path / "run.xml").getroot()
    assert (root.get("tests"), root.get("failures")) == ("1", "1")
    assert "<script>alert(1)" in root.find(".//testcase[@name='unfold']/failure").text
    assert main(["report", str(tmp_path / "r.json"), f"--report-junit={tmp_path / 'merged.xml'}"]) == 1
    assert (tmp_path / "merged.xml").read_text() == (tmp_path / "run.xml").read_text()


def test_progress_counts_the_done_part_of_a_running_job():
    jobs = [SearchJob("b", "b", "windows", name, share, 0, 1) for name, share in (("a", 0.75), ("b", 0.25))]
    assert progress_of(jobs, [], {jobs[0]: 0.5}) == (0.375, "0/2 jobs, now windows/a")
    assert progress_of(jobs, jobs[:1], {}) == (0.75, "1/2 jobs")


def result(**keys):
    return {"result": {"backend": "b", "family": "windows", "property": "unfold", **keys}}


def pinned(**keys):
    return {"pinned": {"backend": "b", "defect": "W1", **keys}}


NASTY = "]]></failure>&<\x00\x07\x1b[31m\udc80\uffff"


@pytest.mark.parametrize(
    ("record", "tags"),
    [
        (result(counts={"pass": 9}, asked=9), []),
        (result(counts={"pass": 1}, asked=99), ["skipped"]),
        (result(counts={"unsupported": 9}, asked=9), ["skipped", "failure"]),
        (result(counts={"pass": 9, "crash": 1}), ["failure"]),
        (result(counts={"crash": 1}, failures=[{"name": "n", "explanation": NASTY}] * 2), ["failure"]),
        (result(counts={"pass": 9}, problem=NASTY) | {"error": NASTY}, ["error", "error"]),
        (pinned(status="fails as known"), []),
        (pinned(status="not run"), ["skipped"]),
        (pinned(status="fixed", problem="It passes."), ["error"]),
    ],
)
def test_junit_is_well_formed_and_red_exactly_if_the_run_is(tmp_path, record, tags):
    report = Report()
    report.add({"job": "j", "backend": "b", **record})
    save_junit(report, tmp_path / "run.xml")
    root = ElementTree.parse(tmp_path / "run.xml").getroot()
    assert [element.tag for element in root.iterfind(".//testcase/*")] == tags
    assert (int(root.get("failures")) + int(root.get("errors")) > 0) == report.failed
    if "failure>" in repr(record):
        assert root.find(".//testcase/*").get("message") == r"]]></failure>&<\x00\x07\udc80\uffff"


@pytest.mark.parametrize("emulated", [False, True])
def test_junit_names_the_device_and_the_versions_and_says_if_the_device_was_emulated(tmp_path, emulated):
    about = {"device": "cuda", "versions": {"tvm": "1.0"}, "emulated": emulated, "why_emulated": "no driver"}
    report = Report()
    report.add({"job": "j", "backend": "b", "about": about, **result(counts={"pass": 9})})
    save_junit(report, tmp_path / "run.xml")
    (suite,) = ElementTree.parse(tmp_path / "run.xml").getroot()
    facts = {element.get("name"): element.get("value") for element in suite.iter("property")}
    assert suite.get("name") == ("b (emulated)" if emulated else "b")
    assert facts.pop("emulated", None) == ("no driver" if emulated else None)
    assert facts == {"device": "cuda", "tvm": "1.0"}
