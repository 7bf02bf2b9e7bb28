"""check_model: its data, its sizes, and what it says of a failure."""

from itertools import islice

import pytest
from model_backends import LONG

import stridewise
from stridewise import Mismatch, ModelWarning, Outcome, check_model
from stridewise.models.data import with_exact_data
from stridewise.models.sizes import draws, lowered
from stridewise.oracle.analysis.rounding import tolerances

torch = pytest.importorskip("torch")
model_blocks = pytest.importorskip("model_blocks")
F = torch.nn.functional


@pytest.fixture(autouse=True)
def failures_in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Mirror(torch.nn.Module):
    def forward(self, x):
        return x.flip(0).roll(1).softmax(0)[1:]


def mirror(length=30, unused=0):
    # Zeros would hide any fault in how they move.
    return torch.nn.Sequential(Mirror()), (torch.zeros(length),)


def test_a_fault_is_found_through_sizes_and_shrunk_to_where_it_begins():
    with pytest.raises(Mismatch) as caught:
        check_model(mirror, "model_backends:BadLongFlips", {"length": (2, 500), "unused": (3, 9)})
    error = caught.value
    assert str(error).startswith(f"in 0 (Mirror) at {__file__}:")
    assert f"with length={LONG}, unused=3" in str(error)
    assert "return x.flip(0).roll(1).softmax(0)[1:]" in str(error)
    assert [step.op for step in error.case.steps] == ["flip"]
    assert (error.case.inputs[0].shape, error.known) == ((LONG,), ())


@pytest.mark.parametrize(("sizes", "length"), [({"length": (40, 90)}, 40), (None, 30)])
def test_shrinking_stays_within_the_sizes(sizes, length):
    with pytest.raises(Mismatch) as caught:
        check_model(mirror, "model_backends:BadLongFlips", sizes, shrink_time=5)
    assert caught.value.case.inputs[0].shape == (length,)


def test_sizes_that_are_right_pass_and_the_counts_tell_the_share():
    counts = check_model(mirror, "model_backends:BadLongFlips", {"length": (2, LONG - 1)}, max_examples=3)
    assert counts == {Outcome.PASS: 6}
    assert "6 pass at 3 sizes.\nKept 3 of 4 operations (75%)." in str(counts)


def test_a_known_defect_fails_with_its_id_and_its_detour():
    with pytest.raises(Mismatch, match=r"(?s)known defect T9.*Detour: .*v0 = input\[\[29, 28") as caught:
        check_model(mirror, "model_backends:KnownBadLongFlips")
    assert caught.value.known == ("T9",)


def test_what_a_backend_cannot_run_is_named():
    with pytest.warns(ModelWarning, match=r"NOT CHECKED: a Case from 0 \(Mirror\) .* it has no flip"):
        counts = check_model(mirror, "model_backends:WithoutFlips")
    assert counts == {Outcome.PASS: 1, Outcome.UNSUPPORTED: 1}


def overlapping_copy(x):
    x[1:, :2] = x[:-1, :2]


def declines(n):
    raise stridewise.Unsupported


@pytest.mark.parametrize(
    ("build", "sizes", "reason"),
    [
        (
            lambda: (torch.nn.Linear(2, 2), (torch.ones(1, 3, 2),)),
            None,
            "gave no Case.\nKept 0 of 1 operations",
        ),
        (lambda: (lambda x: x.flip(0), (torch.ones(3),)), None, "it has no flip"),
        (
            lambda: (overlapping_copy, (torch.ones(4, 4),)),
            None,
            "overlapping_copy at .* has no one right result",
        ),
        (declines, {"n": (1, 1000)}, "build declined all sizes"),
    ],
)
def test_a_run_that_compared_nothing_fails(build, sizes, reason):
    with pytest.raises(Mismatch, match=f"(?s)nothing was compared: .*{reason}") as caught:
        check_model(build, "model_backends:WithoutFlips", sizes)
    assert caught.value.case is None


def test_the_models_own_error_names_the_sizes_and_the_random_state_stays():
    before = torch.get_rng_state()
    with pytest.raises(RuntimeError, match="is invalid for input") as caught:
        check_model(lambda n: (lambda x: x.view(2, -1), (torch.randn(n),)), sizes={"n": (2, 7)})
    assert caught.value.__notes__[0].startswith("with n=7;")
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"build": Mirror()}, TypeError, "build is a function that returns .* not a Mirror"),
        ({"build": lambda: Mirror()}, TypeError, "build must return .* but it returned a Mirror"),
        ({"sizes": {"length": 5}}, TypeError, "two integers"),
        ({"sizes": {"length": (1.5, 3)}}, TypeError, "two integers"),
        ({"sizes": {"length": (5, 2)}}, ValueError, "is above its highest"),
        ({"sizes": {"width": (1, 2)}}, TypeError, "names in sizes .*unexpected keyword argument 'width'"),
        ({"max_examples": 0}, ValueError, "max_examples must be"),
        ({"seed": -1}, ValueError, "seed must be"),
        ({"shrink_time": "long"}, ValueError, "shrink_time must be"),
        ({"backend": "inductor"}, stridewise.backends.BackendUnavailable, "unknown backend 'inductor'"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        check_model(**{"build": mirror, **arguments})


def test_draws_are_distinct_and_begin_with_both_ends():
    drawn = [tuple(sizes.values()) for sizes in islice(draws({"a": (2, 900), "b": (0, 3)}, seed=0), 30)]
    assert drawn[:2] == [(900, 3), (2, 0)]
    assert len(set(drawn)) == 30
    assert all(2 <= a <= 900 and 0 <= b <= 3 for a, b in drawn)
    assert len(list(draws({"a": (1, 4)}, seed=0))) == 4


def test_lowering_steps_over_sizes_that_the_model_declines():
    def fails(sizes):
        return None if sizes["n"] % 8 else sizes["n"] > 100

    assert lowered({"n": 4096}, {"n": (1, 4096)}, fails) == {"n": 104}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_sums_of_products_are_exact(dtype):
    def model(x, first, second):
        return F.conv_transpose1d(F.conv1d(x, first) + x, second)

    args = [torch.randn(shape, dtype=dtype) for shape in ((1, 6, 9), (6, 6, 1), (6, 2, 3))]
    for case in stridewise.trace_model(model, args):
        assert not any(tolerance.bound.any() for tolerance in tolerances(with_exact_data(case, 0)))
