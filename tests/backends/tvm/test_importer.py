"""torch.export, TVM's importer and LLVM, end to end."""

import numpy as np
import pytest

from stridewise import Mismatch, assert_matches, oracle, trace
from stridewise.backends.tvm.importer import ImporterBackend

pytest.importorskip("tvm")
pytest.importorskip("torch")


@pytest.fixture(scope="module")
def backend():
    backend = ImporterBackend("llvm")
    assert {"tvm", "torch"} <= set(backend.start().versions)
    return backend


def assign_row(a, b):
    a[0] = b
    return a


@pytest.mark.parametrize(
    ("options", "output", "buffer"),
    [
        ({"return_buffers": True}, [[7, 8], [0, 0]], [7, 8, 0, 0]),
        # What follows is what TVM does, not what is right: the options must not hide it.
        ({}, [[7, 8], [0, 0]], [0, 0, 0, 0]),
        ({"keep_inplace": True}, [[0, 0], [0, 0]], [0, 0, 0, 0]),
    ],
)
def test_where_a_write_ends_up(backend, options, output, buffer):
    inputs = oracle.tensor(np.zeros((2, 2), np.float32)), oracle.tensor(np.array([7, 8], np.float32))
    case = trace(assign_row, *inputs).with_options(**options)
    observation = backend.run(backend.build(case), case)
    assert [array.tolist() for array in observation.outputs] == [output]
    assert [array.tolist() for array in observation.buffers] == [buffer, [7, 8]]


def test_a_refusal_is_an_exception(backend):
    case = trace(lambda x: x.unfold(0, 2, 1), np.zeros(4, np.float32))
    assert backend.unsupported(case) is None
    with pytest.raises(AssertionError, match="Unsupported function types"):
        backend.build(case)


@pytest.mark.long
def test_a_write_through_windows_of_bools_is_put_down_to_the_sum_of_bools():
    def fill_windows(x):
        x.unfold(1, 1, 1).fill_(True)
        return x

    with pytest.raises(Mismatch) as caught:
        assert_matches(
            "tvm-torch", trace(fill_windows, np.zeros((1, 2), bool)).with_options(return_buffers=True)
        )
    assert set(caught.value.known) == {"W71", "A276"}
