"""A whole model's saved script is run once, to see whether it fails as the check did."""

import sys

import pytest

from stridewise import Mismatch, check_model
from stridewise.backends import ModuleBackend

torch = pytest.importorskip("torch")
REMARK = "in a new process, it does not fail in the same way"


class WrongOnlyInTheCheck(ModuleBackend):
    name = "wrong-only-in-the-check"

    def compile(self, module, example_inputs):
        return (lambda x: module(x) + 1) if "stridewise" in sys.modules else module


class Raises(ModuleBackend):
    """In a file's first comment, Python would take the end of this message for the name of an encoding."""

    name = "raises"

    def compile(self, module, example_inputs):
        raise KeyError("unknown encoding: softmax")


@pytest.mark.parametrize(("backend", "has_remark"), [(WrongOnlyInTheCheck, True), (Raises, False)])
def test_the_message_says_if_the_script_does_not_fail_alike(tmp_path, backend, has_remark):
    def build():
        return torch.nn.Softmax(-1), (torch.randn(3),)

    with pytest.raises(Mismatch, match="Standalone: python") as caught:
        check_model(build, backend(), shrink_time=0, failures_dir=tmp_path)
    assert (REMARK in str(caught.value)) == has_remark
