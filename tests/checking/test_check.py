import os
import sys
from itertools import product

import numpy as np
import pytest
from commands import run
from hypothesis import given, settings

import stridewise
from stridewise import oracle, strategies
from stridewise.backends import KnownDefect, Symptom


def check(fn, op="unfold1d", **options):
    return stridewise.check(fn, op, **{"max_examples": 80, "failures_dir": None, **options})


def failure_of(fn, op="unfold1d", **options):
    with pytest.raises(stridewise.Mismatch) as caught:
        check(fn, op, **options)
    return caught.value


def unfold1d(x, kernel_size, dilation=(1,), padding=(0,), stride=(1,)):
    x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(padding[0], padding[0])])
    windows = np.lib.stride_tricks.sliding_window_view(x, dilation[0] * (kernel_size[0] - 1) + 1, axis=-1)
    columns = windows[..., :: stride[0], :: dilation[0]].swapaxes(-1, -2)
    return columns.reshape(*x.shape[:-2], x.shape[-2] * kernel_size[0], columns.shape[-1]).copy()


def ignores_strides(x, **attributes):
    step = x.itemsize
    return unfold1d(
        np.lib.stride_tricks.as_strided(x, strides=(*x.strides[:-1], min(x.strides[-1], step))), **attributes
    )


def drops_bias_of_later_groups(x, weight, bias, **attributes):
    if bias is not None:
        bias = np.where(np.arange(bias.size) < weight.shape[1], bias, 0).astype(bias.dtype)
    return oracle.conv_transpose(x, weight, bias, **attributes)


def clobbers(x, **attributes):
    result = unfold1d(x, **attributes)
    x[...] = 0
    return result


def returns_its_input(x, **attributes):
    result = unfold1d(x, **attributes)
    return x if result.shape == x.shape and result.tobytes() == x.tobytes() else result


def test_right_kernel_passes_and_the_counts_come_back():
    assert check(unfold1d) == {"pass": 80}


@pytest.mark.parametrize(
    ("kernel", "symptom"),
    [
        (ignores_strides, "values"),
        (lambda x, **a: np.nan_to_num(unfold1d(x, **a)), "values"),
        (lambda x, **a: unfold1d(x, **a) + 0, "values"),  # loses the sign of -0.0
        (lambda x, **a: unfold1d(x, **a).ravel(), "shape"),
        (lambda x, **a: unfold1d(x, **a).astype("float64"), "dtype"),
        (clobbers, "input contents"),
        (returns_its_input, "aliasing"),
        (lambda x, **a: 1 / 0, "ZeroDivisionError"),
        (lambda x, **a: None, "TypeError"),
    ],
)
def test_each_kind_of_fault_is_one_mismatch(kernel, symptom):
    failure = failure_of(kernel, shrink_time=0, max_examples=300)
    assert failure.verdict.symptom == symptom
    assert not isinstance(failure, BaseExceptionGroup)


def test_failure_explains_itself_and_its_script_fails_too(tmp_path):
    failure = failure_of(drops_bias_of_later_groups, "conv_transpose2d", failures_dir=tmp_path)
    text = str(failure)
    assert "x = buffer" in text
    assert "expected" in text
    assert "It passes with bias=None" in text
    assert "It passes with groups=1" in text
    assert "Could rounding explain it? no, every partial sum is exact" in text
    feeds = next(line for line in text.splitlines() if line.startswith("The first one is fed by"))
    assert feeds.count("[") == 3
    assert "w[1, 0, 0, 0], b[1]" in feeds
    assert stridewise.load_case(*tmp_path.glob("*.json")) == failure.case
    assert "MISMATCH: v0 is wrong" in run([sys.executable, *tmp_path.glob("*.py")], tmp_path).stderr


def test_script_of_a_local_function_runs_and_passes_once_it_is_right(tmp_path):
    def local(x, **attributes):
        return unfold1d(x, **attributes) * np.float32(1 if os.environ.get("FIXED") else 2)

    (tmp_path / "bug.py").write_text(failure_of(local).script)
    assert "MISMATCH" in run([sys.executable, "bug.py"], tmp_path).stderr
    assert "OK" in run(["env", "FIXED=1", sys.executable, "bug.py"], tmp_path).stdout


def test_float32_kernel_that_rounds_through_float16_is_caught_by_the_bound():
    def through_half(x, weight, bias, **attributes):
        return oracle.conv_transpose(x, weight.astype("f2").astype("f4"), bias, **attributes)

    def is_real_valued(case):
        weight = np.abs(case.input("w").on(case.buffers[case.input("w").buffer].array()))
        return bool(np.all(weight % 1) and 1e-3 < weight.min() < weight.max() < 2)

    failure = failure_of(
        through_half, "conv_transpose1d", where=is_real_valued, special_values=False, shrink_time=0
    )
    assert "any order of summation stays within" in str(failure)
    assert "a detour through float16" in str(failure)


def test_cases_stay_in_the_domain_while_drawn_and_shrunk():
    def picky(x, kernel_size, stride):
        assert x.flags.c_contiguous
        assert x.dtype == "float16"
        assert x.ndim == 3
        assert 8 <= x.shape[1] <= 20
        assert x.shape[1] % 2 == 0
        assert kernel_size[0] in (2, 3)
        return unfold1d(x, kernel_size, stride=stride)[..., :5]

    domain = {
        "dtypes": ["float16"],
        "contiguous": True,
        "unbatched": False,
        "channels": (8, 20),
        "kernel_size": (2, 3),
    }
    failure = failure_of(
        picky, **domain, dilation=1, padding=0, where=lambda case: case.inputs[0].shape[1] % 2 == 0
    )
    assert failure.verdict.symptom == "shape"
    assert failure.case.inputs[0].shape[1] >= 8


def test_check_is_deterministic_until_given_another_seed():
    def shapes(**options):
        seen = []
        check(
            lambda x, **a: (seen.append(x.shape), unfold1d(x, **a))[1],
            max_examples=30,
            isolate=False,
            **options,
        )
        return seen

    assert shapes() == shapes() != shapes(seed=1)


def test_check_fails_if_it_compared_nothing():
    assert "nothing was compared" in str(failure_of(unfold1d, batch=1, size=1, kernel_size=5, padding=0))


def test_check_warns_if_it_got_far_fewer_cases_than_asked():
    tiny = {"batch": 1, "channels": 1, "size": 1, "kernel_size": 1, "stride": 1, "dilation": 1, "padding": 0}
    few = {"where": lambda case: case.buffers[0].array()[0] == 1, "contiguous": True, **tiny}
    with pytest.warns(UserWarning, match=r"NOT CHECKED in full: only \d+ of 100 cases"):
        assert check(unfold1d, max_examples=100, **few)["pass"] < 25


def test_interrupted_check_keeps_the_failure_that_it_was_shrinking(tmp_path):
    def interrupted(x, **attributes):
        if list(tmp_path.iterdir()):
            raise KeyboardInterrupt
        return ignores_strides(x, **attributes)

    with pytest.raises(KeyboardInterrupt):
        check(interrupted, failures_dir=tmp_path, isolate=False)
    with pytest.raises(stridewise.Mismatch):
        stridewise.assert_matches(ignores_strides, stridewise.load_case(*tmp_path.iterdir()))


def test_own_known_defects_are_excused():
    def strided(case):
        return case.inputs[0].strides[-1] > 1

    known = KnownDefect(id="mine", cause="It ignores strides.", applies=strided, symptoms=[Symptom("values")])
    assert check(ignores_strides, known=[known])["known"] > 0


def test_isolation_survives_a_crash():
    def aborts(x, **attributes):
        return os.abort() if attributes["stride"][0] > 1 else unfold1d(x, **attributes)

    failure = failure_of(aborts, isolate=True)
    assert (failure.verdict.outcome, failure.case.steps[0]["stride"]) == ("crash", (2,))


def test_conversion_pair_shows_a_change_to_a_copied_input():
    copying = (np.array, np.asarray)
    assert check(unfold1d, arrays=copying) == {"pass": 80}
    assert failure_of(clobbers, arrays=copying, shrink_time=0).verdict.symptom == "input contents"


def test_numpy_backward_function():
    def backward(grad, x, **attributes):
        return oracle.unfold_backward(grad, x.shape, **attributes)

    assert check(unfold1d, gradients=backward) == {"pass": 80}
    assert "x.grad is wrong" in str(failure_of(unfold1d, gradients=lambda g, x, **a: backward(2 * g, x, **a)))


def test_backward_function_gets_what_the_forward_one_gets_and_what_it_names():
    def forward(x, weight, stride):
        return oracle.conv_transpose(x, weight, stride=stride)

    def exact(grad, x, weight, stride):
        return oracle.conv_transpose_backward(grad, x, weight, stride=stride)

    def names_more(grad, x, weight, bias, stride, groups):
        assert (bias, groups) == (None, 1)
        return exact(grad, x, weight, stride)

    fixed = {"bias": False, "padding": 0, "output_padding": 0, "dilation": 1, "groups": 1, "max_examples": 12}
    for backward in (lambda *tensors, **attributes: exact(*tensors, **attributes), names_more):
        assert check(forward, "conv_transpose1d", gradients=backward, **fixed) == {"pass": 12}


@pytest.mark.parametrize(
    ("op", "gradients"), list(product(["unfold", "fold", "conv_transpose2d"], [False, True]))
)
def test_torch_functional_passes(op, gradients):
    function = getattr(pytest.importorskip("torch").nn.functional, op)
    assert check(function, op, arrays="torch", gradients=gradients, contiguous=gradients) == {"pass": 80}


def test_torch_function_sees_real_strides_and_its_script_fails(tmp_path):
    torch = pytest.importorskip("torch")

    def ignores_offset(x, **attributes):
        return torch.nn.functional.unfold(x.as_strided(x.shape, x.stride(), 0), **attributes)

    failure = failure_of(ignores_offset, "unfold", arrays="torch:cpu", failures_dir=tmp_path)
    assert failure.case.inputs[0].offset > 0
    assert "MISMATCH" in run([sys.executable, *tmp_path.glob("*.py")], tmp_path).stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"op": "softmax"}, "the ops are unfold, fold"),
        ({"arrays": "cupy"}, "arrays must be"),
        ({"arrays": "jax", "out": True}, "JAX's arrays cannot be changed"),
        ({"dtypes": ["float8"]}, "unknown dtype"),
        ({"stride": (3, 1)}, "stride must be"),
        ({"strides": 1}, "check takes no strides"),
        ({"gradients": True}, "needs torch's autograd"),
        *(({"max_examples": value}, "max_examples must be") for value in (2.5, 0, "9", True)),
        *(({"timeout": value}, "timeout must be") for value in (0, -1, np.inf, np.nan, 1e12, None)),
        *(({"shrink_time": value}, "shrink_time must be") for value in (None, -1, np.nan)),
        ({"seed": 1.5}, "seed must be"),
        ({"failures_dir": 3}, "failures_dir must be"),
        ({"fn": lambda x, kernel_size, padding, stride: x}, "pass dilation=1 to check"),
    ],
)
def test_mistake_in_the_call_is_no_mismatch(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        stridewise.check(**{"fn": unfold1d, "op": "unfold1d", **options})


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(strategies.cases("unfold1d", strategies.Domain(batch=(1, 2))))
def test_strategies_work_with_a_plain_given(case):
    stridewise.assert_matches(unfold1d, case)
    with pytest.raises(stridewise.Mismatch, match="shape"):
        stridewise.assert_matches(lambda x, **a: unfold1d(x, **a)[None], case)


def test_input_whose_shape_is_changed_in_place_is_caught():
    functional = pytest.importorskip("torch").nn.functional

    def batches_in_place(x, **attributes):
        return (
            functional.unfold(x.unsqueeze_(0), **attributes)[0]
            if x.dim() == 3
            else functional.unfold(x, **attributes)
        )

    def resizes(x, **attributes):
        result = unfold1d(x, **attributes)
        x.dtype = "int32"
        return result

    assert "changed the shape" in str(failure_of(batches_in_place, "unfold", arrays="torch", shrink_time=0))
    assert "changed the shape" in str(failure_of(resizes, shrink_time=0))


def test_alias_made_from_a_pointer_is_caught():
    torch = pytest.importorskip("torch")
    case = stridewise.trace(lambda x: oracle.unfold(x, (1,)), np.arange(5, dtype="f4")[None, 1:])
    with pytest.raises(stridewise.Mismatch, match="must not share storage"):
        stridewise.assert_matches(lambda x, **_: torch.from_numpy(x.numpy()), case, "torch")


def test_kernel_without_a_bias_may_take_its_attributes_by_position():
    def unbiased(x, w, stride, padding, output_padding, groups, dilation):
        return oracle.conv_transpose(x, w, None, stride, padding, output_padding, groups, dilation)

    assert check(unbiased, "conv_transpose1d", bias=False) == {"pass": 80}
    with pytest.raises(TypeError, match="bias=False"):
        check(unbiased, "conv_transpose1d")


@pytest.mark.parametrize(
    ("op", "options", "cause"),
    [
        ("unfold1d", {"dtypes": ["int32"], "gradients": oracle.unfold_backward}, "gradients need"),
        ("conv_transpose1d", {"dtypes": ["bool"]}, "convolutions need"),
        ("layout_transform", {"channels": 8}, "channels"),
    ],
)
def test_domain_that_cannot_be_honoured_is_refused(op, options, cause):
    with pytest.raises(ValueError, match=cause):
        check(oracle.unfold, op, **options)


@pytest.mark.parametrize("strategy", [strategies.aliasing_programs, strategies.layout_chains])
def test_programs_refuse_ranges_that_they_would_ignore(strategy):
    with pytest.raises(ValueError, match="size"):
        strategy(strategies.Domain(size=(2, 3)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, kernel: oracle.conv_transpose(x, kernel),
        lambda x, _: oracle.conv_transpose(x, x),
        lambda x, w: oracle.conv_transpose(x, w, layout="NWC", kernel_layout="WOI"),
    ],
    ids=["name", "repeated", "layout"],
)
def test_traced_case_is_passed_on_as_it_was_written(function):
    x = np.arange(8, dtype="f4").reshape(2, 2, 2)
    case = stridewise.trace(function, x, x + 1)
    stridewise.assert_matches(oracle.conv_transpose, case)
    with pytest.raises(stridewise.Mismatch):
        stridewise.assert_matches(lambda *a, **k: -oracle.conv_transpose(*a, **k), case)


@pytest.mark.parametrize(
    ("fn", "options"),
    [
        (lambda x, **a: oracle.unfold(x, **a).astype("f4"), {"dtypes": ["bfloat16"]}),
        (oracle.unfold, {"gradients": lambda *tensors, **a: ()}),
    ],
    ids=["dtype", "count"],
)
def test_script_reports_a_wrong_dtype_or_count(tmp_path, fn, options):
    (tmp_path / "bug.py").write_text(failure_of(fn, shrink_time=0, **options).script)
    assert "MISMATCH" in run([sys.executable, "bug.py"], tmp_path).stderr


def test_failure_that_needs_its_strides_is_shrunk_into_a_small_buffer():
    def mishandles_wide_channels_last(x, **attributes):
        is_channels_last = x.ndim == 3 and x.strides[1:] == (x.itemsize, x.shape[1] * x.itemsize)
        result = unfold1d(x, **attributes)
        return result + 1 if is_channels_last and x.shape[1] >= 3 and x.shape[2] >= 2 else result

    gapped = failure_of(ignores_strides, size=(2, 90)).case
    dense = failure_of(mishandles_wide_channels_last, channels=(3, 90), max_examples=400).case
    assert gapped.buffers[0].size <= 4
    assert dense.buffers[0].size == 6
