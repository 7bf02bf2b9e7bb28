"""The end of a script judges as the harness does, and its heading holds any text. No framework is needed."""

import ast
import math
import sys
from dataclasses import asdict, replace
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from commands import run
from scripts import right_observation, save, wrong_observations

import stridewise
from stridewise import oracle
from stridewise.backends import Backend, Environment
from stridewise.backends.data_source import numpy_source
from stridewise.case import DTYPES, numpy_dtype
from stridewise.engine.compare import compare, wrong_elements
from stridewise.engine.verdict import Outcome, Verdict
from stridewise.oracle.analysis.rounding import Tolerance
from stridewise.oracle.interpreter import evaluate
from stridewise.report.failures.script import WIDTH, standalone_script, wrap_line
from stridewise.report.failures.verification import check_values

NAMES = {"np": np, "ml_dtypes": ml_dtypes, "inf": math.inf, "nan": math.nan}
CASE = stridewise.trace(lambda x: (x.t(), x + 1), np.arange(6, dtype="f4").reshape(2, 3))


class ThirdParty(Backend):
    name, timeout = "third-party", 0.2

    def run(self, program, case):
        raise NotImplementedError


def script_for(verdict, body, case=CASE):
    runner = f"def run(buffers):\n    {body}"
    return standalone_script(case, verdict, ThirdParty(), Environment("cpu", {"theirs": "1.0"}), runner)


def returning(observed):
    arrays = {name: ", ".join(map(numpy_source, getattr(observed, name))) for name in ("outputs", "buffers")}
    rest = {name: value for name, value in asdict(observed).items() if name not in arrays}
    return f"return dict(outputs=[{arrays['outputs']}], buffers=[{arrays['buffers']}], **{rest})"


def exit_message(source, names=()):
    try:
        exec(source, dict(names))
    except SystemExit as stop:
        return stop.code
    return None


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
@pytest.mark.parametrize(
    "tolerance",
    [Tolerance(False), Tolerance(True), Tolerance(True, 0.25), Tolerance(True, 0.0, nan_may_spread=True)],
    ids=["moved", "exact", "bounded", "spreading"],
)
def test_values_are_judged_exactly_as_by_the_harness(dtype, tolerance):
    just_beyond = 1.25 + float(ml_dtypes.finfo(numpy_dtype(dtype)).eps)
    values = [0.0, -0.0, 1.0, 1.25, just_beyond, math.inf, -math.inf, math.nan]
    for right, seen in product(values, repeat=2):
        expected, got = (np.array([[2, value]], numpy_dtype(dtype)) for value in (right, seen))
        failed = exit_message("\n".join(check_values("v0", "v0", expected, tolerance)), {**NAMES, "v0": got})
        assert bool(failed) == wrong_elements(expected, got, tolerance).any(), (right, seen)


@pytest.mark.parametrize(
    ("bound", "listed"),
    [([0.5, 1.5, 2.5], False), ([0.5, 1.0, 2.5], True)],
    ids=["proportional", "irregular"],
)
def test_each_element_has_its_own_bound(bound, listed):
    expected, bound = np.array([0.0, -4.0, 8.0]), np.array(bound)
    check = "\n".join(check_values("v0", "v0", expected, Tolerance(True, bound)))
    assert ("bound = " in check) == listed
    assert exit_message(check, {**NAMES, "v0": expected + bound}) is None
    for beyond in np.eye(3) * 1e-12:
        assert exit_message(check, {**NAMES, "v0": expected + bound + beyond})


def test_integers_are_compared_in_full():
    expected = np.array(2**62 + 1)
    check = "\n".join(check_values("v0", "v0", expected, Tolerance(True)))
    assert exit_message(check, {"v0": expected}) is None
    assert exit_message(check, {"v0": expected - 1}).startswith("MISMATCH: v0 is wrong")


def test_each_aspect_fails_while_it_is_wrong_and_passes_once_it_is_right():
    right, symptoms = right_observation(CASE), set()
    too_few = replace(right, outputs=right.outputs[:1])
    for _, observed in [*wrong_observations(CASE), ("shape", too_few)]:
        verdict = compare(CASE, evaluate(CASE), observed)
        symptoms.add(verdict.symptom)
        assert exit_message(script_for(verdict, returning(observed)).source).startswith("MISMATCH: "), verdict
        assert exit_message(script_for(verdict, returning(right)).source) is None, verdict
    assert symptoms == {"values", "input contents", "shape", "dtype", "strides", "aliasing"}


def test_fallback_of_a_rewrite_fails():
    case, right = CASE.with_options(rewrites=True), right_observation(CASE)
    fell_back = replace(right, fallbacks=["aten::im2col"])
    verdict = compare(case, evaluate(case), fell_back)
    assert "aten::im2col" in exit_message(script_for(verdict, returning(fell_back), case).source)
    assert exit_message(script_for(verdict, returning(right), case).source) is None


def test_invalid_call_must_be_refused():
    valid = stridewise.trace(lambda x: oracle.unfold(x, (2,)), np.ones((1, 2), "f4"))
    case = replace(valid, steps=(valid.steps[0].with_arguments(kernel_size=(3,)),))
    verdict = Verdict(Outcome.MISMATCH, "accepted", "the kernel does not fit")
    assert "MISMATCH" in exit_message(script_for(verdict, 'return {"outputs": []}', case).source)
    assert exit_message(script_for(verdict, "raise ValueError", case).source) is None


def test_hang_ends_the_script(tmp_path):
    script = script_for(Verdict(Outcome.TIMEOUT, "timeout", stage="run"), "while True: pass")
    result = run([sys.executable, save(script, tmp_path)], tmp_path)
    assert (result.returncode, result.stderr[:7]) == (1, "Timeout")


@pytest.mark.parametrize(
    ("got", "poisoned"), [(math.nan, True), (7.0, False)], ids=["never written", "miscomputed"]
)
def test_heap_is_poisoned_only_for_what_looks_unwritten(got, poisoned):
    def kernel(x, **attributes):
        return np.full_like(oracle.unfold(x, **attributes), got)

    with pytest.raises(stridewise.Mismatch) as caught:
        stridewise.check(kernel, "unfold1d", dtypes=["float32"], shrink_time=0, failures_dir=None)
    assert ("mallopt" in caught.value.script) == poisoned


@pytest.mark.parametrize(
    "text",
    [
        "bad encoding: utf-99",
        "coding=rot13",
        '"""\nraise SystemExit(3)',
        "a\rb\0c\fd\u2028e",
        "\ud800",
        "é" * 500,
    ],
    ids=["encoding", "coding", "quotes", "controls", "surrogate", "long"],
)
def test_any_text_in_the_heading_stays_text(text):
    backend = ThirdParty()
    backend.name = text
    runner = f"def run(buffers):\n    {returning(right_observation(CASE))}"
    verdict = Verdict(Outcome.ERROR, text, text)
    script = standalone_script(CASE, verdict, backend, Environment(text, {text: text}), runner)
    # Only bytes are searched for the declaration of an encoding.
    assert exit_message(compile(script.source.encode(), "bug.py", "exec")) is None


@pytest.mark.parametrize("dtype", DTYPES)
def test_data_keep_every_bit(dtype):
    kind = numpy_dtype(dtype)
    noise = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, 4096, "uint8").view(kind)
    counting = [np.arange(300), np.arange(40).reshape(2, 20) % 9 + 1, np.ones(20), -np.zeros(20)]
    for array in [noise, noise[0, ...], noise[:0].reshape(2, 0), *(each.astype(kind) for each in counting)]:
        rebuilt = eval(numpy_source(array), dict(NAMES))
        assert (rebuilt.shape, rebuilt.dtype, rebuilt.tobytes()) == (array.shape, kind, array.tobytes())


def test_long_lines_are_broken_only_between_tokens_inside_brackets():
    line = f"""x = f("a, (b" , 'it\\'s, ]', [y for y in z if y], {[(n, n) for n in range(60)]}), 1  # (a, b"""
    wrapped = wrap_line(line)
    assert ast.dump(ast.parse(wrapped)) == ast.dump(ast.parse(line))
    assert max(map(len, wrapped.splitlines())) <= WIDTH
