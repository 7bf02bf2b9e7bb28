"""Numbers at the end of a dtype's range, 0-d masks and long lists, on the oracle and on eager PyTorch."""

import cProfile
from itertools import product

import pytest

from stridewise import oracle

torch = pytest.importorskip("torch")

WITH_A_NUMBER = [
    "x = torch.where(mask, x, v)",
    "x = torch.where(mask, v, x)",
    "x.masked_fill_(mask, v)",
    "x.fill_(v)",
    "x[:1].fill_(v)",
    "x[:1].expand(2).fill_(v)",
    "x[:] = v",
    "x[mask] = v",
    "x[[0]] = v",
    "x = x.new_full((2,), v)",
    "x = x.new_full((), v)",
    "x = torch.full_like(x[:1], v)",
    "x = torch.nn.functional.pad(x, (1, 1), value=v)",
    "x = torch.nn.functional.pad(x[:0], (1, 0), value=v)",
    "x = x.clamp(min=v)",
    "x = x.add(x, alpha=v)",
    "x = x.sub(x, alpha=v)",
    "x = x * v",
]
NUMBERS = {"float16": (-1e9, 65510.0, 70000), "bfloat16": (3.4e38,), "float32": (-1e39,), "int8": (128, -128)}


def outcome(module, statement, values, dtype="float32", **names):
    names |= {"x": module.tensor(values, dtype=getattr(torch, dtype)), "T": module.tensor, "torch": torch}
    names["mask"] = module.tensor([True, False, True])
    try:
        exec(statement, names)
    except (oracle.InvalidArgument, RuntimeError, IndexError):
        return "refused"
    return names["x"].tolist()


@pytest.mark.parametrize("statement", WITH_A_NUMBER)
def test_number_outside_the_range_is_taken_exactly_where_pytorch_takes_it(statement):
    for dtype, numbers in NUMBERS.items():
        for number in numbers:
            ours, theirs = (outcome(m, statement, [1, 2, 4], dtype, v=number) for m in (oracle, torch))
            assert ours == theirs, (dtype, number)


def test_right_values():
    assert outcome(oracle, "x = x.where(mask, -1e9)", [1, 2, 4], "float16") == [1, -float("inf"), 4]
    assert outcome(oracle, "x.index_put_((T(True),), T(7.0))", [1, 2, 4]) == [7, 7, 7]
    assert outcome(oracle, "torch._foreach_mul_([x], 65536.0)", [0.5, 0], "float16") == [32768, 0]


@pytest.mark.parametrize(
    "statement",
    ["torch.nn.functional.pad(x, (1, 0), value=2**63)", "x.fill_(2.0**63)", "x.masked_fill_(mask, 2.0**63)"],
)
def test_a_float_that_passes_the_check_of_int64_and_then_overflows_is_undefined(statement):
    assert outcome(torch, statement, [1, 2, 4], "int64") != "refused"
    with pytest.raises(oracle.UndefinedBehavior):
        outcome(oracle, statement, [1, 2, 4], "int64")
    larger = statement.replace("**63", "**63 * 1.5")
    assert {outcome(module, larger, [1, 2, 4], "int64") for module in (oracle, torch)} == {"refused"}


def test_index_put_takes_a_0d_mask_as_pytorch_does():
    indices = ["T(True),", "T(False),", "T(True), T(True)", "T(True), T([1])", "T([0]), T(True), T([1])"]
    values = ["T(7.0)", "T([7.0, 8.0])", "T(7.0), True"]
    for x, index, value in product([1, [1, 2], [[1, 2], [3, 4]]], indices, values):
        statement = f"x.index_put_(({index}), {value})"
        assert outcome(oracle, statement, x) == outcome(torch, statement, x), (x, statement)


@pytest.mark.parametrize(
    "statement",
    ["x * T(65536.0)", "x / T(1e-8)", "x.view(1, 2).index_put_((T(False), T([0])), x[0].clone())"],
)
def test_where_kernels_disagree_nothing_is_right(statement):
    with pytest.raises(oracle.UndefinedBehavior):
        outcome(oracle, statement, [0.5, 0], "float16")


def test_foreach_finds_an_overlap_among_many_views_in_a_linear_number_of_calls():
    def calls(count):
        columns = oracle.ones(2, count).unbind(1)
        with cProfile.Profile() as profile:
            torch._foreach_add_(columns, 1)
            with pytest.raises(oracle.UndefinedBehavior):
                torch._foreach_add_([*columns, columns[0][1:]], 1)
            with pytest.raises(oracle.UndefinedBehavior):
                torch._foreach_add_(columns, [*columns[:-1], columns[0]])
        assert columns[-1].tolist() == [2, 2]
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(1000) < 15 * calls(100)
