"""A known defect is examined once in a run, and a result outlasts the run only while nothing changes."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from toy_compiler import STRIDE, Toy, cure_padding, unfold

from stridewise.backends import Symptom
from stridewise.backends.registry import BUILT_IN, BuiltIn
from stridewise.engine import installation
from stridewise.engine.memory import DefectCache
from stridewise.engine.referee import Referee
from stridewise.engine.worker.executor import Executor
from stridewise.report.notes import conclusion, notes
from stridewise.report.summary import Report
from stridewise.suite.recording import check_entry

ENTRY = replace(STRIDE, twin=unfold())


class Counting(Toy):
    runs, device = 0, "cpu"

    def start(self):
        return replace(super().start(), device=self.device)

    def run(self, program, case):
        self.runs += 1
        return super().run(program, case)


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """Make "toy" a built-in backend, whose framework is the only package in a site-packages folder."""
    folder = tmp_path / "site-packages"
    (folder / "toy_framework").mkdir(parents=True)
    (folder / "toy_framework/__init__.py").write_text("answer = 1")
    (tmp_path / "g++").write_text("#!/bin/sh\n")
    (tmp_path / "g++").chmod(0o755)
    (tmp_path / "editable").mkdir()
    (tmp_path / "editable/toy_plugin.py").write_text("answer = 1")
    others = [entry for entry in sys.path if "-packages" not in entry]
    monkeypatch.setattr(sys, "path", [*others, str(folder), str(tmp_path / "editable")])
    monkeypatch.setattr(installation, "_OTHER_MODULES", ())  # they would only make these tests slow
    monkeypatch.setitem(BUILT_IN, "toy", BuiltIn("", (), ("toy_framework",)))
    monkeypatch.setenv("STRIDEWISE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CXX", str(tmp_path / "g++"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(installation, "_IMPORTED_AT", time.time_ns() + 10**12)
    return folder


def new_referee(entry=ENTRY, name="toy", run_folder=None, device="cpu"):
    """Return the referee that a new process would have."""
    executor = Executor(Counting())
    executor.backend.device = device
    return Referee.of(executor, [entry], DefectCache(executor, name, run_folder))


def runs_to_examine(entry=ENTRY, **options):
    referee = new_referee(entry, **options)
    referee.standings.is_curable(entry)
    return referee.executor.backend.runs


def edit(path):
    """Change a file, but keep its size and the time of its last modification."""
    before = path.stat()
    time.sleep(0.02)
    path.write_bytes(path.read_bytes()[:-1] + b" ")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_cure_runs_only_when_asked_for_and_later_runs_repeat_nothing():
    referee = new_referee()
    assert referee.standings.is_present(ENTRY)
    assert referee.executor.backend.runs == 3  # two pinned Cases and the twin
    assert [runs_to_examine(), runs_to_examine()] == [2, 0]
    assert new_referee().run(unfold(stride=4)).attribution.ids == ("T1",)


@pytest.mark.parametrize("change", ["framework", "plugin", "compiler", "variable", "patch", "processor"])
def test_change_to_the_installation_ends_the_memory(change, site, tmp_path, monkeypatch):
    assert [runs_to_examine(), runs_to_examine()] == [5, 0]
    {
        "framework": lambda: edit(site / "toy_framework/__init__.py"),
        "plugin": lambda: edit(tmp_path / "editable/toy_plugin.py"),
        "compiler": lambda: edit(tmp_path / "g++"),
        "variable": lambda: monkeypatch.setenv("ATEN_CPU_CAPABILITY", "other"),
        "patch": lambda: (tmp_path / "sitecustomize.py").touch(),
        "processor": lambda: monkeypatch.setattr(installation, "_hardware", lambda: ["other"]),
    }[change]()
    assert runs_to_examine() == 5


@pytest.mark.parametrize(
    "changes",
    [
        {"pinned": [unfold(stride=2), unfold(stride=4)]},
        {"twin": unfold(dilation=2)},
        {"symptoms": [Symptom("values"), Symptom("shape")]},
    ],
)
def test_change_to_the_entry_or_the_device_ends_the_memory(changes):
    runs_to_examine()
    assert runs_to_examine(replace(ENTRY, **changes)) == runs_to_examine(device="gpu") == 5


def test_key_covers_the_files_of_entries_cures_and_pinned_cases(monkeypatch):
    monkeypatch.undo()
    assert "stridewise" in installation._OTHER_MODULES
    stamped = {Path(path).name for path, _, _ in installation._stamps(installation._places_of("stridewise"))}
    assert stamped >= {"passes.toml", "passes.py", "A7.json", "A7-twin.json", "standing.py"}


def test_nothing_is_remembered_where_a_change_could_go_unseen(site, tmp_path, monkeypatch):
    assert runs_to_examine(name="users:Own") == runs_to_examine(name="users:Own") == 5
    with monkeypatch.context() as edited_after_import:
        edited_after_import.setattr(installation, "_IMPORTED_AT", 0)
        assert runs_to_examine() == runs_to_examine() == 5
    sys.path[-2] = str(site.rename(tmp_path / "source-tree"))
    assert runs_to_examine() == runs_to_examine() == 5


@pytest.mark.parametrize(
    "changes", [{"twin": unfold(stride=4)}, {"pinned": unfold()}, {"cure": cure_padding}]
)
def test_wrong_entry_is_examined_again_in_each_run_but_once_in_a_run(changes, tmp_path):
    entry = replace(ENTRY, **changes)
    assert runs_to_examine(entry) > 0
    assert runs_to_examine(entry, run_folder=tmp_path) > 0
    other_process = new_referee(entry, run_folder=tmp_path)
    assert not other_process.standings.is_curable(entry)
    assert other_process.executor.backend.runs == 0


def test_concurrent_processes_share_one_examination_and_survive_damage(tmp_path):
    (tmp_path / "cache").write_text("no folder can be made here")
    executors = [Executor(Counting()) for _ in range(4)]
    referees = [Referee.of(each, [ENTRY], DefectCache(each, "toy", tmp_path)) for each in executors]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda referee: referee.standings.is_present(ENTRY), referees))
    assert sorted(executor.backend.runs for executor in executors) == [0, 0, 0, 3]
    (answer,) = tmp_path.glob("*.pickle")
    answer.write_bytes(answer.read_bytes()[:40])
    assert runs_to_examine(run_folder=tmp_path) == 5


def reported(referee, with_cure=False):
    record = {"backend": "toy", "defect": "T1"}
    check_entry(referee, record, with_cure=with_cure)
    return Report(pinned=[record])


def test_summary_says_what_an_earlier_run_found(tmp_path):
    summaries = [reported(new_referee(run_folder=folder)) for folder in (tmp_path, tmp_path, None)]
    assert ["remembered" in str(conclusion(each)) for each in summaries] == [False, False, True]


def test_broken_cure_fails_the_run_once_any_process_has_needed_it(tmp_path):
    entry = replace(ENTRY, cure=cure_padding)
    assert not reported(new_referee(entry, run_folder=tmp_path)).failed
    assert reported(new_referee(entry), with_cure=True).failed
    assert not new_referee(entry, run_folder=tmp_path).standings.is_curable(entry)
    assert reported(new_referee(entry, run_folder=tmp_path)).failed


@pytest.mark.parametrize("is_inherited", [False, True])
def test_entry_of_another_backend_may_be_absent_without_a_word(is_inherited):
    report = reported(new_referee(replace(ENTRY, pinned=unfold(), backends=["other"] * is_inherited)))
    assert report.failed == bool(notes(report)) == (not is_inherited)
    assert any("passes here" in line for line in notes(report, verbose=True))
