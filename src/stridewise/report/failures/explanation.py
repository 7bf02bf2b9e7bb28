"""Writes the text that explains a failure to the user."""

import textwrap
from dataclasses import replace

import numpy as np

from stridewise.case import Buffer, Case, numpy_dtype
from stridewise.case.dtypes import FLOATS, Array
from stridewise.case.operations import Trait
from stridewise.case.printing import python_numbers
from stridewise.engine.attribution import Evidence
from stridewise.engine.flaws import telling_lines
from stridewise.engine.shrinker import Failure
from stridewise.engine.verdict import ADAPTER_LIMIT, Difference, Outcome, Verdict
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate

_ELEMENTS_SHOWN = 6
_FEEDS_SHOWN = 16
_MAX_PROBES = 300
_DETAIL_LINES = 60
_HEADLINE_LENGTH = 400
_LOWER_PRECISIONS = {"float32": 2.0**-21, "float16 or TF32": 2.0**-9, "bfloat16": 2.0**-6}
_EVIDENCE = {
    Evidence.CURE: "the case passes once that is cured in the framework",
    Evidence.DETOUR: "an equivalent case that avoids the trigger passes",
    Evidence.SIGNATURE: "the failure has its signature",
    Evidence.PINNED: "it is one of the entry's pinned cases",
    Evidence.DECLARED: "the case and the symptom fit its entry, which is no proof",
}

Position = tuple[int, ...]


def _element(name: str, position: Position) -> str:
    return f"{name.split()[0]}[{', '.join(map(str, position))}]"


def feeding_elements(case: Case, tensor: int, position: Position) -> list[str]:
    """Name the input elements that one result element depends on, found by changing inputs in the oracle."""
    arrays = [buffer.array() for buffer in case.buffers]
    if len(case.steps) == 1 and not case.has(Trait.MAXIMUM) and not case.differentiates_program:
        # If all data are 1, no zero factor hides a change, and no two changes cancel.
        arrays = [np.ones_like(array) if array.dtype.name in FLOATS else array for array in arrays]
    probes = 0

    def value(changed: list[Array]) -> bytes:
        expected = evaluate(replace(case, buffers=tuple(map(Buffer.of, changed)), first_call=None))
        tensors = (*(output.array for output in expected.outputs), *expected.buffers)
        return np.asarray(tensors[tensor][position]).tobytes()

    def matter(number: int, addresses: Array) -> list[int]:
        """Return those `addresses` of buffer `number` at which a changed value alters the result element."""
        nonlocal probes
        probes += 1
        changed = arrays[number].copy()
        changed[addresses] = ~changed[addresses] if changed.dtype == bool else changed[addresses] + 5
        try:
            same = probes > _MAX_PROBES or value([*arrays[:number], changed, *arrays[number + 1 :]]) == before
        except (InvalidArgument, UndefinedBehavior, IndexError):  # an index or a mask was changed
            same = True
        if same:
            return []
        if addresses.size == 1:
            return [int(addresses[0])]
        return [address for half in np.array_split(addresses, 2) for address in matter(number, half)]

    before = value(arrays)
    found = []
    for view in case.inputs:
        flat, width = arrays[view.buffer], numpy_dtype(view.dtype).itemsize
        addresses = view.on(np.arange(0, flat.nbytes, width) // flat.itemsize)
        covered = np.flatnonzero(np.bincount(addresses.ravel()))  # np.unique is far slower on large arrays
        for address in matter(view.buffer, covered) if covered.size else ():
            found.append(_element(view.name, tuple(np.argwhere(addresses == address)[0].tolist())))
    if len(found) > _FEEDS_SHOWN or probes > _MAX_PROBES:
        return [*found[:_FEEDS_SHOWN], "..."]
    return found


def _rounding(difference: Difference, position: Position) -> str:
    """Answer in words whether rounding could explain the wrong element at this position."""
    if not difference.tolerance.computed:
        return "no, the data are only moved"
    if difference.expected.dtype.name not in FLOATS:
        return "no, these are integers"
    with np.errstate(all="ignore"):
        right = difference.expected.astype(np.float64)
        errors = np.abs(difference.got.astype(np.float64) - right)
        relative = errors[difference.wrong].max() / np.abs(right[np.isfinite(right)]).max(initial=0)
    bound = np.broadcast_to(difference.tolerance.bound, right.shape)[position]
    answer = "no, every partial sum is exact in this dtype"
    if bound:
        error = errors[position]
        answer = f"no, it is off by {error:.3g}, and any order of summation stays within {bound:.3g}"
    for dtype, precision in _LOWER_PRECISIONS.items():
        if relative <= precision:
            return f"{answer}; but a detour through {dtype} could"
    return answer


def _wrong_elements(case: Case, difference: Difference) -> list[str]:
    positions = [tuple(position) for position in np.argwhere(difference.wrong)[:_ELEMENTS_SHOWN].tolist()]
    lines = []
    for position in positions:
        right = python_numbers(difference.expected[*position, ...])
        got = python_numbers(difference.got[*position, ...])
        lines.append(f"  {_element(difference.name, position)}: expected {right}, got {got}")
    feeds = ", ".join(feeding_elements(case, difference.position, positions[0])) or "no input element"
    rounding = f"Could rounding explain it? {_rounding(difference, positions[0])}"
    return ["Wrong elements:", *lines, f"The first one is fed by: {feeds}", rounding]


def _diagnosis(failure: Failure) -> list[str]:
    lines, attribution = [], failure.attribution
    if failure.verdict.symptom == ADAPTER_LIMIT:
        lines.append(
            "This is a limit or a fault of the adapter or of Stridewise, and no bug of the framework."
        )
    if attribution.defects and attribution.evidence:
        named = f"{'defect' if len(attribution.ids) == 1 else 'defects'} {' and '.join(attribution.ids)}"
        lines.append(f"This is the known {named}: {_EVIDENCE[attribution.evidence]}.")
        lines += [f"  {defect.id}: {defect.cause}" for defect in attribution.defects]
    if attribution.cures_tried:
        tried = ", ".join(defect.id for defect in attribution.cures_tried)
        lines.append(f"It is new: it also fails with the cures of {tried}.")
    if failure.cured:
        lines.append(f"It shows only with the cures on ({', '.join(d.id for d in failure.cured)}).")
    if failure.stage:
        lines.append(f"The fault lies in {failure.stage}.")
    if not failure.recurs:
        lines.append("It is not reproducible on a fresh worker: it depends on chance, or on earlier cases.")
    return lines


def _detail(verdict: Verdict) -> list[str]:
    titles = {Outcome.ERROR: "Traceback", Outcome.MISMATCH: "Evidence"}
    lines = verdict.detail.strip().splitlines()
    if len(lines) > _DETAIL_LINES:
        lines = [*lines[: _DETAIL_LINES // 2], "[...]", *lines[-_DETAIL_LINES // 2 :]]
    title = titles.get(verdict.outcome, "The worker's last output")
    return [f"{title}:", *(f"    {line}" for line in lines)]


def explain(failure: Failure) -> str:
    """Describe a failure: its verdict, its Case as Python, what is known of the cause, and wrong elements."""
    verdict = failure.verdict
    size = "Minimal case" if failure.minimal else "Case (not fully shrunk)"
    headline = str(verdict)
    if "\n" in verdict.full_message:  # the traceback below has all of it
        headline = str(replace(verdict, message=" ".join(telling_lines(verdict))[:_HEADLINE_LENGTH]))
    lines = [headline, "", f"{size}:", textwrap.indent(str(failure.case), "    "), ""]
    if verdict.control:
        lines.append("It raised on this invalid case, but that is no refusal: this valid one failed next.")
        lines += [textwrap.indent(str(verdict.control), "    "), ""]
    lines += _diagnosis(failure)
    if verdict.difference:
        lines += _wrong_elements(verdict.control or failure.case, verdict.difference)
    lines += [f"It passes {phrase}" for phrase in failure.passes]
    lines += failure.notes
    if verdict.detail:
        lines += _detail(verdict)
    return "\n".join(lines).rstrip()
