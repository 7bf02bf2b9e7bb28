"""Reads and writes a baseline: a user's file of today's failures, which later runs then accept.

docs/running.md describes the format.
"""

import fcntl
import json
import os
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from stridewise.case import Case, files
from stridewise.case.files import StrPath, write_atomically
from stridewise.engine.flaws import Flaw, cause_key, is_no_worse

FORMAT = 2


class InvalidBaseline(ValueError):
    """A baseline file is missing or cannot be used. The message names the file and the cause."""


class Cause(TypedDict):
    """A group of failures that we take for one bug, with a small Case that shows it."""

    failure: list[Flaw]  # of the small Case
    python: list[str]  # the small Case, for people
    passes: list[str] | None  # the single changes that make it pass; None if it was not shrunk
    located: str | None  # the stage at fault
    found_in: str  # the property whose search runs the small Case again
    case: dict[str, Any]  # as in a case file
    # By property and fingerprint, the flaws of each Case. They are left out where `failure` says the same.
    cases: dict[str, dict[str, list[Flaw]]]


def small_case(cause: Cause) -> Case:
    return files.loads(json.dumps(cause["case"]))


def size_of(cause: Cause) -> tuple[bool, int, str]:
    """Return a sort key for groups of failures: those with a shrunk example Case first, then by its size."""
    text = json.dumps(cause["case"])
    return cause["passes"] is None, len(text), text


def key_of(cause: Cause) -> str:
    """Return the key of a group of failures. A baseline merges groups with equal keys, as being one bug."""
    if cause["passes"] is None:
        return cause_key(cause["failure"][0])
    return cause_key(cause["failure"][0], (step["op"] for step in cause["case"]["steps"]), cause["passes"])


@dataclass
class Section:
    """The part of a baseline that belongs to one backend."""

    causes: list[Cause] = field(default_factory=list)
    # By property, the fingerprints of the other Cases that were tried, with spaces between them.
    other_cases: dict[str, str] = field(default_factory=dict)
    # By property and fingerprint, the outcome and symptom of each failure that a file of format 1 held.
    format_1: dict[str, dict[str, str]] = field(default_factory=dict)

    def failing(self, path: str) -> set[str]:
        """Return the fingerprints of the recorded failures of the property `path`, such as windows/fold."""
        recorded = (case for cause in self.causes for case in cause["cases"].get(path, ()))
        return {*recorded, *self.format_1.get(path, ())}

    def record(self, path: str, causes: Sequence[Cause], others: Collection[str], *, is_whole: bool) -> None:
        """Store new results for the property `path`: its groups of failures, and the other Cases that ran.

        The old results of Cases that were not run this time are kept, unless `is_whole` is true.
        """
        tried = {*others, *(case for cause in causes for case in cause["cases"][path])}

        def untried(cases: dict[str, Any]) -> dict[str, Any]:
            return {} if is_whole else {case: value for case, value in cases.items() if case not in tried}

        self.format_1[path] = untried(self.format_1.get(path, {}))
        earlier_others = untried(dict.fromkeys(self.other_cases.get(path, "").split()))
        self.other_cases[path] = " ".join(sorted({*earlier_others, *others}))
        for cause in self.causes:
            cause["cases"][path] = untried(cause["cases"].get(path, {}))
        earlier = [cause for cause in self.causes if any(cause["cases"].values())]
        # Of the causes that merge, the first gives the small Case. Those that were searched anew come last.
        outdated = [cause for cause in earlier if cause["found_in"] == path]
        current = sorted([*causes, *(cause for cause in earlier if cause not in outdated)], key=size_of)
        merged: dict[str, Cause] = {}
        for cause in (*current, *outdated):
            cases = merged.setdefault(key_of(cause), {**cause, "cases": {}})["cases"]
            for name, failing in cause["cases"].items():
                cases[name] = dict(sorted({**cases.get(name, {}), **failing}.items()))
        self.causes = [{**merged[key], "cases": _tidy(merged[key]["cases"])} for key in sorted(merged)]
        self.other_cases, self.format_1 = _tidy(self.other_cases), _tidy(self.format_1)


# A baseline has a Section for each backend.
Baseline = dict[str, Section]


def _tidy(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in sorted(mapping.items()) if value}


def _check_cause(cause: Cause) -> None:
    """Raise if a group of failures read from a baseline file is malformed, so that no run starts with it."""
    if missing := Cause.__required_keys__ - cause.keys():
        raise KeyError(min(missing))
    small_case(cause)
    key_of(cause)
    for flaws in (cause["failure"], *(each for cases in cause["cases"].values() for each in cases.values())):
        for flaw in flaws:
            if flaw.keys() not in (Flaw.__required_keys__, Flaw.__annotations__.keys()):
                raise TypeError(f"a failure has other fields than it should: {', '.join(flaw)}")
            if not (isinstance(flaw["message"], list) and is_no_worse([flaw], [flaw])):
                raise TypeError("a failure's message is no list of lines, or its error is no number")


def _checked(section: Section, backend: str, path: StrPath) -> Section:
    for cases in (section.other_cases, *section.format_1.values()):
        if not all(isinstance(text, str) for text in cases.values()):
            raise TypeError("the cases of a property are not text")
    for number, cause in enumerate(section.causes, 1):
        try:
            _check_cause(cause)
        except (LookupError, TypeError, ValueError, AttributeError, zlib.error) as error:
            reason = f"the field {error} is missing" if isinstance(error, KeyError) else error
            damage = f"cause {number} of {backend} is damaged ({reason})"
            raise InvalidBaseline(f"{path}: {damage}; restore or delete it") from None
    return section


def read_baseline(path: StrPath) -> Baseline:
    try:
        data = json.loads(Path(path).read_bytes())
    except FileNotFoundError:
        raise InvalidBaseline(f"{path}: no such baseline; --update-baseline records one") from None
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidBaseline(f"{path}: cannot be read as JSON: {error}") from None
    if not isinstance(data, dict) or type(data.get("format")) is not int or "baseline" not in data:
        raise InvalidBaseline(f'{path}: not a baseline, which has an integer "format" and the key "baseline"')
    if data["format"] > FORMAT:
        raise InvalidBaseline(f"{path}: format {data['format']} is newer than {FORMAT}; upgrade stridewise")
    try:
        return {
            name: _checked(Section(format_1=held) if data["format"] == 1 else Section(**held), name, path)
            for name, held in data["baseline"].items()
        }
    except (TypeError, AttributeError) as error:
        raise InvalidBaseline(f'{path}: "baseline" must hold backends and their failures: {error}') from None


def _as_json(value: Any, indent: str = "", key: str = "") -> str:
    """Format a baseline as JSON that is easy to read and diff, with each stored Case on a single line."""
    inner = indent + "  "
    if isinstance(value, dict) and any(value.values()) and key != "case":
        lines = [f"{inner}{json.dumps(name)}: {_as_json(item, inner, name)}" for name, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if value and isinstance(value, list) and key in ("causes", "failure", "message", "python"):
        return "[\n" + ",\n".join(inner + _as_json(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value)


@contextmanager
def updating(path: StrPath) -> Iterator[Baseline]:
    """Lock and read the baseline file, yield its contents for the caller to change, and write them back."""
    # The lock is on the folder, since writing replaces the file.
    folder = Path(os.path.realpath(path)).parent
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        baseline = read_baseline(path) if Path(path).exists() else {}
        yield baseline
        sections = {backend: _tidy(vars(section)) for backend, section in sorted(baseline.items())}
        write_atomically(path, _as_json({"format": FORMAT, "baseline": sections}) + "\n")
    finally:
        os.close(descriptor)
