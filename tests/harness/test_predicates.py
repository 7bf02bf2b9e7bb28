"""Where a known defect's predicate holds, beyond its pinned Case."""

import pytest
from sampling import sample

import stridewise
from stridewise import oracle
from stridewise.backends.catalogue import CATALOGUE, defects_of
from stridewise.backends.registry import load_backend
from stridewise.strategies.properties import PROPERTIES


def entry_of(backend, defect_id):
    (entry,) = (entry for entry in defects_of(load_backend(backend)) if entry.id == defect_id)
    return entry


def test_each_predicate_takes_any_drawn_program_and_none_covers_all():
    backend = load_backend("torch-inductor")
    strategies = [p.strategy(backend.dtypes, backend.variants) for p in PROPERTIES if p.family == "aliasing"]
    cases = [case for strategy in strategies for case in sample(strategy, 64)]
    for entry in CATALOGUE:
        assert sum(bool(entry.applies(case)) for case in cases) < len(cases), entry.id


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
    assert entry_of("torch-aot-eager", "A18").applies(stridewise.trace(program, x)) == covered


@pytest.mark.parametrize(
    ("program", "covered"),
    [
        pytest.param(lambda x: x.t().copy_(x.t().flip(0)), True, id="transposed target"),
        pytest.param(lambda x: x[1:].transpose_(0, 1).copy_(x[0, 1:] * 2), True, id="transposed in place"),
        pytest.param(lambda x: x.copy_(x.flip(0).t()), True, id="transposed source"),
        pytest.param(lambda x: x.copy_(x.flip(0)), False, id="no view"),
        pytest.param(lambda x: x[1:].copy_(x[1:].flip(0)), False, id="sliced target"),
        pytest.param(lambda x: x.t().copy_(x.t() * 2), False, id="each element from itself"),
    ],
)
def test_a37_covers_a_result_that_reaches_its_own_input_as_a_view(program, covered):
    x = oracle.tensor(list(range(9)), "float32").view(3, 3)
    assert entry_of("torch-inductor", "A37").applies(stridewise.trace(program, x)) == covered


def test_a23_covers_a_later_write_to_a_part_of_the_input():
    def program(x, y):
        scattered = x.diagonal_scatter(y, offset=1)
        x[:, 0] = 9
        return scattered

    x, y = oracle.tensor([[1.0, 2.0], [3.0, 4.0]]), oracle.tensor([5.0])
    assert entry_of("torch-inductor", "A23").applies(stridewise.trace(program, x, y))


@pytest.mark.parametrize(
    ("program", "covered"),
    [
        pytest.param(lambda x: x.clone().unsqueeze(1).clone(), True, id="two copies"),
        pytest.param(lambda x: x.unsqueeze(1).clone(), False, id="one copy"),
    ],
)
def test_a24_covers_a_copy_of_a_copied_input(program, covered):
    case = stridewise.trace(program, oracle.tensor([1.0, 2.0]))
    assert entry_of("torch-inductor", "A24").applies(case) == covered


def test_a22_covers_a_returned_scatter_that_is_written_back():
    def program(x):
        view = x.as_strided((1, 3), (4, 1))
        scattered = view.select_scatter(x[4:], 0, 0)
        view.copy_(scattered)
        return scattered

    case = stridewise.trace(program, oracle.tensor(list(range(7)), "float32"))
    assert entry_of("torch-inductor", "A22").applies(case)
