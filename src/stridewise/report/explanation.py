"""Says what went wrong in a failure."""

import textwrap
from dataclasses import replace

import numpy as np

from stridewise.case import Buffer, Case
from stridewise.case.dtypes import FLOATS, Array
from stridewise.case.printing import python_numbers
from stridewise.oracle.errors import InvalidArgument, UndefinedBehavior
from stridewise.oracle.interpreter import evaluate
from stridewise.shrink.shrinker import Failure
from stridewise.verdict import ADAPTER_LIMIT, Difference, Outcome

_ELEMENTS_SHOWN = 6
_FEEDS_SHOWN = 16
_MAX_PROBES = 300
_DETAIL_LINES = 60
_LOWER_PRECISIONS = {"float32": 2.0**-21, "float16 or TF32": 2.0**-9, "bfloat16": 2.0**-6}

Position = tuple[int, ...]


def _element(name: str, position: Position) -> str:
    return f"{name.split()[0]}[{', '.join(map(str, position))}]"


def _number(array: Array, position: Position) -> object:
    with np.errstate(invalid="ignore"):
        return python_numbers(np.asarray(array[position]))


def feeding_elements(case: Case, tensor: int, position: Position) -> list[str]:
    """The input elements on which one element depends, found by changing ever smaller sets of them."""
    arrays = [buffer.array() for buffer in case.buffers]
    if len(case.steps) == 1 and case.steps[0].op != "max_pool":
        # Among ones no product is zero, and no two changes cancel.
        arrays = [np.ones_like(array) if array.dtype.name in FLOATS else array for array in arrays]
    probes = 0

    def value(changed: list[Array]) -> bytes:
        expected = evaluate(replace(case, buffers=tuple(map(Buffer.of, changed)), first_call=None))
        tensors = (*(output.array for output in expected.outputs), *expected.buffers)
        return np.asarray(tensors[tensor][position]).tobytes()

    def matter(number: int, addresses: Array) -> list[int]:
        nonlocal probes
        probes += 1
        changed = arrays[number].copy()
        changed[addresses] = ~changed[addresses] if changed.dtype == bool else changed[addresses] + 5
        try:
            same = probes > _MAX_PROBES or value([*arrays[:number], changed, *arrays[number + 1 :]]) == before
        except (InvalidArgument, UndefinedBehavior, IndexError):  # an index or a mask was changed
            same = True
        if same or addresses.size == 1:
            return [] if same else [int(addresses[0])]
        return [address for half in np.array_split(addresses, 2) for address in matter(number, half)]

    before = value(arrays)
    found = []
    for view in case.inputs:
        addresses = view.on(np.arange(arrays[view.buffer].size))
        for address in matter(view.buffer, np.unique(addresses)) if addresses.size else ():
            found.append(_element(view.name, tuple(np.argwhere(addresses == address)[0].tolist())))
    return found[:_FEEDS_SHOWN] + ["..."] * (len(found) > _FEEDS_SHOWN or probes > _MAX_PROBES)


def _rounding(difference: Difference, position: Position) -> str:
    if not difference.tolerance.computed:
        return "no, the data are only moved"
    if difference.expected.dtype.name not in FLOATS:
        return "no, these are integers"
    with np.errstate(all="ignore"):
        right = difference.expected.astype(np.float64)
        errors = np.abs(difference.got.astype(np.float64) - right)
        relative = errors[difference.wrong].max() / np.abs(right[np.isfinite(right)]).max(initial=0)
    bound = np.broadcast_to(difference.tolerance.bound, right.shape)[position]
    if not bound:
        answer = "no, every partial sum is exact in this dtype"
    else:
        answer = (
            f"no, it is off by {errors[position]:.3g}, and any order of summation stays within {bound:.3g}"
        )
    lower = next((name for name, error in _LOWER_PRECISIONS.items() if relative <= error), None)
    return f"{answer}; but a detour through {lower} could" if lower else answer


def _wrong_elements(case: Case, difference: Difference) -> list[str]:
    positions = [tuple(position) for position in np.argwhere(difference.wrong)[:_ELEMENTS_SHOWN].tolist()]
    lines = [
        f"  {_element(difference.name, position)}: expected {_number(difference.expected, position)}, "
        f"got {_number(difference.got, position)}"
        for position in positions
    ]
    feeds = ", ".join(feeding_elements(case, difference.position, positions[0])) or "no input element"
    return [
        "Wrong elements:",
        *lines,
        f"The first one is fed by: {feeds}",
        f"Could rounding explain it? {_rounding(difference, positions[0])}",
    ]


def explain(failure: Failure) -> str:
    verdict = failure.verdict
    size = "Minimal case" if failure.minimal else "Case (not fully shrunk)"
    lines = [str(verdict), "", f"{size}:", textwrap.indent(str(failure.case), "    "), ""]
    if verdict.symptom == ADAPTER_LIMIT:
        lines.append("This is a limit of Stridewise, not a bug of the framework.")
    if failure.known:
        lines.append(f"This is the known defect {failure.known}.")
    if not failure.recurs:
        lines.append("It did not fail again in a fresh worker: it depends on chance, or on earlier cases.")
    if verdict.difference:
        lines += _wrong_elements(failure.case, verdict.difference)
    lines += [f"It passes {phrase}" for phrase in failure.passes]
    if verdict.detail:
        detail = verdict.detail.strip().splitlines()
        title = {Outcome.ERROR: "Traceback", Outcome.MISMATCH: "Evidence"}.get(
            verdict.outcome, "The worker's last output"
        )
        shown = detail[:_DETAIL_LINES] + ["[...]"] * (len(detail) > _DETAIL_LINES)
        lines += [f"{title}:", *(f"    {line}" for line in shown)]
    return "\n".join(lines).rstrip()
