"""A worker stays for further calls, but only while it holds the backend as it is now."""

import os
from dataclasses import dataclass, replace

import planted_backends as planted
import pytest

import stridewise
from stridewise.engine.replaying import referee_for
from stridewise.oracle import tensor


def test_backend_that_was_changed_is_tested_as_it_is_now():
    @dataclass
    class Scaling(planted.Right):  # a dataclass cannot be hashed
        settings: dict

        def run(self, program, case):
            observed = super().run(program, case)
            return replace(observed, outputs=[observed.outputs[0] * self.settings["factor"]])

    case, backend = stridewise.trace(lambda x: x + 1, tensor([1.0])), Scaling({"factor": 1})
    assert stridewise.replay(case, backend).outcome == "pass"
    first = referee_for(backend)
    stridewise.assert_matches(backend, case)
    assert referee_for(backend) is first

    backend.settings["factor"] = 2
    assert stridewise.replay(case, backend).symptom == "values"
    with pytest.raises(stridewise.Mismatch):
        stridewise.assert_matches(backend, case)


def test_worker_of_a_changed_backend_ends(tmp_path):
    class NotesItsProcess(planted.Right):
        def start(self):
            (tmp_path / str(self.setting)).write_text(str(os.getpid()))
            return super().start()

    case, backend = planted.unfold_case(), NotesItsProcess()
    for setting in range(2):
        backend.setting = setting
        stridewise.replay(case, backend)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "0").read_text()), 0)
