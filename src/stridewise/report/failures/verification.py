"""Writes the end of a failure's script, which checks only the result that the backend got wrong.

The check accepts the same rounding errors, strides and aliasing as the suite does in engine/compare.py.
"""

import numpy as np

from stridewise.backends.data_source import numbers_source
from stridewise.backends.reproducer import ScriptParts
from stridewise.case import Case
from stridewise.case.dtypes import FLOATS, Array
from stridewise.engine.compare import judged_strides, storage_numbers, tensor_names
from stridewise.engine.verdict import Verdict
from stridewise.oracle.analysis.rounding import Tolerance
from stridewise.oracle.interpreter import Expected

_LARGEST_NESTED = 24  # more elements than these are compared as a flat list


def _check(
    problem: str, expected: str, got: str, differs: str = "got != expected", why: str = ""
) -> list[str]:
    return [
        f"expected = {expected}",
        f"got = {got}",
        f"if {differs}:{why}",
        f'    raise SystemExit(f"MISMATCH: {problem}\\nexpected {{expected}}\\ngot      {{got}}")',
    ]


def _as_rtol_and_atol(bound: Array, right: Array) -> str | None:
    """Return the text "rtol=R, atol=A" for which `bound == A + R * abs(right)`, or None if there is none.

    `right` holds the expected values, and `bound` the error that is allowed in each.
    """
    if (bound == bound.max()).all():
        return f"rtol=0, atol={numbers_source(np.asarray(bound.max()))}"
    with np.errstate(all="ignore"):
        sizes = np.abs(right.astype(np.float64))
        atol = float(bound[sizes == 0].max(initial=0))
        rtol = float(np.max((bound - atol)[sizes != 0] / sizes[sizes != 0], initial=0))
        # The formula itself rounds, so it may miss the bound by a few units in the last place.
        is_same = np.allclose(atol + rtol * sizes, bound, rtol=8 * np.finfo(np.float64).eps, atol=0)
    return f"rtol={rtol}, atol={atol}" if is_same else None


def check_values(name: str, tensor: str, right: Array, tolerance: Tolerance) -> list[str]:
    """Write lines that fail unless the expression `tensor` holds the right values, within the tolerance."""
    bound = np.broadcast_to(tolerance.bound, right.shape)
    if right.ndim > 1 and right.size > _LARGEST_NESTED:
        tensor, right, bound = f"{tensor}.flatten()", right.ravel(), bound.ravel()
    problem, got = f"{name} is wrong", f"{tensor}.tolist()"
    if right.dtype.name not in FLOATS:
        return _check(problem, numbers_source(right), got)
    with np.errstate(invalid="ignore"):
        has_nan, has_zero = np.isnan(right).any(), (right == 0).any()
    if not tolerance.computed and (has_nan or has_zero):
        why = "  # as text, -0.0 is not 0.0, and all NaNs are alike"
        return _check(problem, numbers_source(right, short=False), got, "repr(got) != repr(expected)", why)
    if not tolerance.computed or not (has_nan or bound.any() or tolerance.nan_may_spread):
        return _check(problem, numbers_source(right), got)
    limits = _as_rtol_and_atol(bound, right)
    lines = [] if limits else [f"bound = {numbers_source(bound)}"]
    close = f"np.isclose(got, expected, {limits or 'rtol=0, atol=bound'}, equal_nan=True)"
    if bound.any():
        got += "  # rounding may change it"
    if tolerance.nan_may_spread:
        close = f"({close} | np.isnan(got))"
    return lines + _check(problem, numbers_source(right), got, f"not {close}.all()")


def _check_aliasing(case: Case, expected: Expected, parts: ScriptParts, verdict: Verdict) -> list[str]:
    later, earlier = verdict.tensors
    numbers = storage_numbers(case, expected)
    # Those numbers list the buffers first, whereas the verdict counts the outputs first.
    numbers = numbers[len(case.buffers) :] + numbers[: len(case.buffers)]
    shares = parts.share_storage.format(parts.results[earlier].storage, parts.results[later].storage)
    condition = f"not {shares}" if numbers[later] == numbers[earlier] else shares
    return [f"if {condition}:", f'    raise SystemExit("MISMATCH: {verdict.message}")']


def check_lines(case: Case, verdict: Verdict, expected: Expected, parts: ScriptParts) -> list[str]:
    """Write the lines of a script that report "MISMATCH" and exit if the result that failed is still wrong.

    The list is empty if the failure was not a wrong result, but for example an exception.
    """
    if wrong := verdict.difference:
        return check_values(wrong.name, parts.results[wrong.position].array, wrong.expected, wrong.tolerance)
    if verdict.symptom == "fallback":
        return _check("a rewrite must not fall back", "[]", f"list({parts.fallbacks})")
    if verdict.symptom == "aliasing" and verdict.tensors:
        return _check_aliasing(case, expected, parts, verdict)
    if verdict.symptom == "shape" and not verdict.tensors:
        return _check("the number of outputs is wrong", str(len(expected.outputs)), "len(outputs)")
    if not verdict.tensors:
        return []
    (position,) = verdict.tensors
    name, result = tensor_names(case)[position], parts.results[position]
    right = [*(output.array for output in expected.outputs), *expected.buffers][position]
    if verdict.symptom == "shape":
        return _check(f"{name} has the wrong shape", str(right.shape), f"tuple({result.array}.shape)")
    if verdict.symptom == "dtype":
        return _check(f"{name} has the wrong dtype", f'"{right.dtype.name}"', result.dtype)
    promised = f"{judged_strides(case, expected.outputs[position])}  # None would stand for any stride"
    differs = "any(right not in (None, seen) for right, seen in zip(expected, got, strict=True))"
    return _check(f"{name} has the wrong strides", promised, result.strides, differs)
