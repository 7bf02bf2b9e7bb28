"""Describes failures as plain data, and tells whether two are the same, or one is worse.

A *flaw* is one way in which one run was wrong: an exception, a crash, a wrong shape, or the wrong elements of
one tensor. A run that spoils an output and an input has two. Baselines and JSON reports store flaws.
"""

import base64
import math
import re
import statistics
import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Required, TypedDict

import numpy as np

from stridewise.case import Case
from stridewise.engine.verdict import Difference, Outcome, Verdict

_LINE_LENGTH, _OPENING_LINES, _MAX_LINES = 1000, 3, 30
_QUOTED_SOURCE = re.compile(r'\s*(File ".*", line \d|Traceback\b)')
_QUOTED_ERROR = re.compile(r"\s*(<class ')?[\w.]*(Error|Exception)('>)?: \S")
_COMPILER_ERROR = re.compile(r".*[:)] (fatal )?error( #\S+)?: ")
# Folders, addresses, hashes, numbers and the names of a Case's tensors, and then lists of those.
_INCIDENTAL = re.compile(
    r"(?<!\w)/(?:[^\s/\"':]+/)+|0x[0-9a-f]+|(?<![a-z\d])(?=[a-z]*\d)[0-9a-z]{12,}|\b[xyz]\b"
    r"|(?<![a-zA-Z\d])-?v?\d+(?:\.\d*)?(?:e[-+]?\d+)?"
)
_LISTED = re.compile(r"[(\[]*#(?:[][(), ]*#)*,?[)\]]*|\(\)|\[\]")
_LARGE_ERROR = 0.1  # beyond this a result is garbage, and no garbage is worse than another
_SIMILAR_ERROR = 4  # the factor by which one bug's small errors may differ between Cases


class Flaw(TypedDict, total=False):
    kind: Required[str]  # such as "mismatch: values" or "error in build: RuntimeError"
    message: Required[list[str]]
    # Only a flaw about wrong elements has the following keys.
    tensor: str
    dtype: str
    error: str  # the largest, as a share of the right value, or of 1 where that is smaller
    elements: str  # a bit for each element, compressed


def fingerprint(case: Case) -> str:
    return case.digest[:12]


def manner(verdict: Verdict) -> str:
    """Return a failure's outcome and symptom as one text, such as "mismatch: values"."""
    return f"{verdict.outcome}: {verdict.symptom}"


@lru_cache(maxsize=4096)
def masked(text: str) -> str:
    """Replace by # the numbers, paths and names in a message that vary between failures of one bug."""
    return _LISTED.sub("#", _INCIDENTAL.sub("#", text))


def _lines_of_exception(text: str) -> list[str]:
    """Return the lines of an exception's text that name its cause, without quoted code and graphs."""
    lines = [line.rstrip() for line in text.splitlines() if line.strip()]
    inner = [*filter(_COMPILER_ERROR.match, lines[1:]), *filter(_QUOTED_ERROR.match, reversed(lines[1:]))]
    if inner:
        return [inner[0], lines[0]]
    own = lines[:1] + list(takewhile(lambda line: not _QUOTED_SOURCE.match(line), lines[1:]))
    return [line for number, line in enumerate(own) if number < _OPENING_LINES or not line[0].isspace()]


def telling_lines(verdict: Verdict) -> list[str]:
    """Return the lines of a failure's message that help to tell one bug from another."""
    if verdict.outcome is Outcome.ERROR:
        lines = _lines_of_exception(verdict.full_message or verdict.message) or [f"in {verdict.origin}"]
    elif verdict.symptom == "SIGABRT":  # a failed check says why just before; other output is chance
        lines = verdict.detail.partition("Fatal Python error")[0].strip().splitlines()[-1:]
    else:
        lines = [verdict.message] if verdict.outcome is Outcome.MISMATCH else []
    return [" ".join(line.split())[:_LINE_LENGTH] for line in lines[:_MAX_LINES]]


def _largest_error(difference: Difference) -> float:
    with np.errstate(all="ignore"):
        right = difference.expected[difference.wrong].astype(np.float64)
        errors = np.abs(difference.got[difference.wrong].astype(np.float64) - right)
        return float(np.nan_to_num(errors / np.maximum(np.abs(right), 1), nan=np.inf, posinf=np.inf).max())


def _flaw(verdict: Verdict) -> Flaw:
    stage = f" in {verdict.stage}" if verdict.stage else ""
    flaw = Flaw(kind=f"{verdict.outcome}{stage}: {verdict.symptom}", message=telling_lines(verdict))
    if difference := verdict.difference:
        flaw["tensor"], flaw["dtype"] = difference.name, difference.expected.dtype.name
        flaw["error"] = f"{_largest_error(difference):.3g}"
        flaw["elements"] = base64.b64encode(zlib.compress(np.packbits(difference.wrong).tobytes())).decode()
    return flaw


def flaws_of(verdict: Verdict) -> list[Flaw]:
    return [_flaw(each) for each in (verdict, *verdict.further)]


def _wrong_bits(flaw: Flaw) -> int:
    return int.from_bytes(zlib.decompress(base64.b64decode(flaw["elements"])))


def _wording(flaw: Flaw) -> list[str]:
    """Return a failure's kind, such as "mismatch: shape", and its message with # for what varies by Case."""
    # The end of a long line is left out, since where it was cut depends on the numbers in it.
    lines = [] if "elements" in flaw else [masked(line)[: _LINE_LENGTH * 3 // 4] for line in flaw["message"]]
    return [flaw["kind"], *lines]


def _is_within(flaw: Flaw, old: Flaw) -> bool:
    if "elements" in flaw and "elements" in old:
        is_smaller = float(flaw["error"]) <= float(old["error"]) and not _wrong_bits(flaw) & ~_wrong_bits(old)
        return flaw["tensor"] == old["tensor"] and is_smaller
    if flaw["kind"].startswith(Outcome.MISMATCH):  # the numbers are a wrong shape or wrong strides
        addresses = re.compile("0x[0-9a-f]+")
        new_text, old_text = (addresses.sub("", " ".join(each["message"])) for each in (flaw, old))
        return flaw["kind"] == old["kind"] and new_text == old_text
    return _wording(flaw) == _wording(old)


def is_no_worse(flaws: Sequence[Flaw], recorded: Sequence[Flaw]) -> bool:
    """Tell whether a Case's failures are all among those `recorded`, with no new or larger wrong values."""
    return all(any(_is_within(flaw, old) for old in recorded) for flaw in flaws)


def _resembles(flaw: Flaw, recorded: Sequence[Flaw]) -> bool:
    wording = _wording(flaw)
    matching = (old for old in recorded if old["kind"] == flaw["kind"] and _wording(old) == wording)
    if "error" not in flaw:
        return any(matching)
    if not (alike := list(matching)):
        return False
    if statistics.median_low(float(old["error"]) for old in alike) >= _LARGE_ERROR:
        return True
    error = float(flaw["error"])
    limits = [_SIMILAR_ERROR * float(old["error"]) for old in alike if old["dtype"] == flaw["dtype"]]
    return any(error <= limit and math.isinf(error) == math.isinf(limit) for limit in limits)


def resemble(flaws: Sequence[Flaw], recorded: Sequence[Flaw]) -> bool:
    """Tell whether each failure in `flaws` has a `recorded` failure's message, and no far larger error."""
    return all(_resembles(flaw, recorded) for flaw in flaws)


def trigger(phrase: str) -> str:
    """Generalise the description of an edit to a Case: "with stride=1 in unfold" gives "with stride=#"."""
    return masked(re.sub(r"`.*`|(?<=\S) in (a storage of its own|\w+)$", "", phrase))


def cause_key(flaw: Flaw, operations: Iterable[str] = (), passes: Iterable[str] = ()) -> str:
    """Return a key for grouping failures: two with equal keys are taken for the same bug.

    An exception's key is its type and message. The key of any other failure also holds the shrunk Case's
    `operations`, and `passes`: the changes that make that Case pass, such as "with bias=None".
    """
    is_exception = flaw["kind"].startswith(Outcome.ERROR)
    needs = [] if is_exception else [*sorted(set(operations)), *sorted(set(map(trigger, passes)))]
    return "\n".join([*_wording(flaw), *needs])


def bug_key(verdict: Verdict) -> tuple[str, ...]:
    """Return a key for comparing failures: their symptom, and for an exception its message and origin."""
    is_exception = verdict.outcome is Outcome.ERROR
    return (*verdict.signature, cause_key(_flaw(verdict))) if is_exception else verdict.signature
