"""Where a known defect's predicate holds, beyond its pinned Case."""

import pytest

import stridewise
from stridewise import oracle
from stridewise.backends.catalogue import defects_of
from stridewise.backends.registry import load_backend


@pytest.mark.parametrize(
    ("strides", "offset", "writes", "covered"),
    [
        pytest.param((3, 1, 1), 2, True, True, id="offset"),
        pytest.param((8, 1, 2), 0, True, True, id="gapped"),
        pytest.param((8, 1, 2), 0, False, False, id="not written"),
        pytest.param((3, 1, 1), 0, True, False, id="contiguous"),
        pytest.param((1, 1, 2), 0, True, False, id="permuted"),
    ],
)
def test_a18_covers_a_squeezed_input_only_if_a_write_would_move_it(strides, offset, writes, covered):
    def program(x):
        same = x.to(memory_format="preserve_format").squeeze_()
        return same.add_(1) if writes else same

    x = oracle.tensor(list(range(16)), "float32").as_strided((2, 1, 3), strides, offset)
    (defect,) = (entry for entry in defects_of(load_backend("torch-aot-eager")) if entry.id == "A18")
    assert defect.applies(stridewise.trace(program, x)) == covered
