import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from commands import ENVIRONMENT, pytest_in, run, stridewise_in, with_suite

from stridewise.backends.registry import BUILT_IN

USAGE_ERROR = 4


def backend(name):
    return f"--backend=planted_backends:{name}"


def counts_in(path):
    report = json.loads(path.read_text())
    assert report["format"] == 1
    return {(r["backend"], r["family"], r["property"]): r["counts"] for r in report["results"]}


def table_in(output):
    return [
        line.split()
        for line in output.splitlines()
        if line.startswith("planted_backends:") and line.split()[-1].isdigit()
    ]


def test_table_and_report_agree_with_and_without_xdist(tmp_path):
    serial = pytest_in(tmp_path, backend("WrongButKnown"), "--report-json=serial.json")
    parallel = pytest_in(tmp_path, backend("WrongButKnown"), "-n2", "--report-json=parallel.json")
    assert (serial.returncode, parallel.returncode) == (0, 0)
    counts = counts_in(tmp_path / "parallel.json")
    assert counts == counts_in(tmp_path / "serial.json")
    rows = table_in(parallel.stdout)
    assert [row[1] for row in rows] == ["windows", "conv_transpose", "layout", "aliasing"]
    for _, family, passed, _, _, known, *_ in rows:
        assert int(passed) == sum(c["pass"] for key, c in counts.items() if key[1] == family) > 0
        assert int(known) == sum(c["known"] for key, c in counts.items() if key[1] == family)


@pytest.mark.parametrize("arguments", [(), ("-n2",), None], ids=["pytest", "xdist", "command"])
def test_report_of_a_run_in_which_a_job_raised_is_not_green(tmp_path, arguments):
    options = (backend("BadPredicate"), "--max-examples=2", "--report-json=r.json", "--report-html=r.html")
    run = (
        stridewise_in(tmp_path, "run", *options)
        if arguments is None
        else pytest_in(tmp_path, *options, *arguments)
    )
    assert run.returncode == (3 if arguments is None else 1)
    assert "The run did not finish" in (tmp_path / "r.html").read_text()
    assert stridewise_in(tmp_path, "report", "r.json").returncode == 1


def test_collecting_leaves_the_last_report(tmp_path):
    (tmp_path / "r.json").write_text("earlier")
    assert pytest_in(tmp_path, backend("Right"), "--collect-only", "--report-json=r.json").returncode == 0
    assert (tmp_path / "r.json").read_text() == "earlier"


def test_failure_shows_the_case_and_its_commands_fail_again(tmp_path):
    result = pytest_in(
        tmp_path, backend("WrongButKnown"), "--no-known", "-k", "Known-unfold", "--max-examples=20"
    )
    assert result.returncode == 1
    for part in (
        "def program(x):",
        "oracle.unfold(x",
        "got -77.0",
        "It passes with stride=1",
        "known defect P1",
    ):
        assert part in result.stdout
    lines = result.stdout.splitlines()
    replay = next(line for line in lines if line.startswith("Run it again: stridewise")).split()[4:]
    assert stridewise_in(tmp_path, *replay).returncode == 1
    script = run(
        [sys.executable, next(line for line in lines if line.startswith("Standalone:")).split()[-1]], tmp_path
    )
    assert "MISMATCH: v0 is wrong" in script.stderr


def test_unknown_backend_lists_the_valid_ones(tmp_path):
    result = pytest_in(tmp_path, "--backend=tvm-cude")
    assert result.returncode == USAGE_ERROR
    assert all(name in result.stderr for name in BUILT_IN)


@pytest.mark.skipif(BUILT_IN["xla"].installed, reason="needs a backend that is not installed")
def test_missing_backend_is_a_usage_error(tmp_path):
    result = pytest_in(tmp_path, "--backend=xla")
    assert result.returncode == USAGE_ERROR
    assert "pip install" in result.stderr or "no wheel" in result.stderr


def test_emulation_is_declared_and_can_be_refused(tmp_path):
    result = pytest_in(tmp_path, backend("Emulated"), "-k", "transform")
    assert "on cuda (emulated)" in result.stdout
    assert "Emulated (emulated)  layout" in result.stdout
    refused = pytest_in(tmp_path, backend("Emulated"), "--require-device")
    assert (refused.returncode, "--require-device" in refused.stderr) == (USAGE_ERROR, True)


def test_run_that_compared_nothing_fails(tmp_path):
    result = pytest_in(tmp_path, backend("Declines"), "-k", "transform")
    assert result.returncode == 1
    assert "nothing was compared" in result.stdout


@pytest.mark.parametrize(("name", "status"), [("Fixed", 1), ("FixedInAnotherVersion", 0)])
def test_fixed_defect_fails_only_on_its_own_versions(tmp_path, name, status):
    result = pytest_in(tmp_path, backend(name), "-k", "known_defect")
    assert result.returncode == status
    assert "the pinned case of P1 passes here" in result.stdout


def test_deep_profile_is_random_and_keeps_its_failures(tmp_path):
    deep = ("--hypothesis-profile=deep", "-k", "Wrong-unfold", "--shrink-time=1")
    first = pytest_in(tmp_path, backend("Wrong"), *deep)
    # One example is only the simplest case, which passes.
    second = pytest_in(tmp_path, backend("Wrong"), *deep, "--max-examples=1")
    assert (first.returncode, second.returncode) == (1, 1)
    assert (
        len({line for r in (first, second) for line in r.stdout.splitlines() if "deep run, seed" in line})
        == 2
    )
    assert pytest_in(tmp_path, backend("Wrong"), *deep[1:], "--max-examples=1").returncode == 0


def test_time_budget_replaces_the_example_count_and_ends_the_run(tmp_path):
    result = pytest_in(
        tmp_path, backend("Right"), "--time-budget=10", "-k", "transform", "--report-json=r.json"
    )
    assert result.returncode == 0
    assert sum(counts["pass"] for counts in counts_in(tmp_path / "r.json").values()) > 12


def test_socket_workers_send_reports_and_reproducers_to_the_controller(tmp_path):
    import execnet.script.socketserver as server

    servers, gateways = [], []
    for name in ("machine1", "machine2"):
        (tmp_path / name).mkdir()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [sys.executable, "-u", server.__file__, f"127.0.0.1:{port}"]
        folder = with_suite(tmp_path / name)
        servers.append(
            subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True)
        )
        gateways += ["--tx", f"socket=127.0.0.1:{port}//chdir={folder}"]
    controller = tmp_path / "controller"
    controller.mkdir()
    try:
        for process in servers:
            assert "Entering Accept loop" in process.stdout.readline()
        options = ("--dist=load", "-v", "--shrink-time=1", "--report-json=r.json")
        result = pytest_in(controller, backend("Wrong"), *gateways, *options)
    finally:
        for process in servers:
            process.kill()
            process.communicate()
    assert result.returncode == 1, result.stdout + result.stderr
    assert "[gw0]" in result.stdout
    assert "[gw1]" in result.stdout
    assert len({family for _, family, _ in counts_in(controller / "r.json")}) == 4
    saved = [
        path.relative_to(tmp_path).parts[0] for path in Path(tmp_path).glob("*/.stridewise/failures/*.py")
    ]
    assert set(saved) == {"controller"}
