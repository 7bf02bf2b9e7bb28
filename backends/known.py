"""The form of a known-defect entry."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from stridewise.case import Case
from stridewise.case.files import read_case


@dataclass(frozen=True)
class Symptom:
    """How a defect shows: the `symptom` of a verdict, and for an exception, what it says and where.

    `name` is "values", "input contents", "shape", "dtype", "aliasing", "strides", "accepted",
    "timeout", a fault ("out-of-bounds write"), a signal ("SIGABRT") or an exception's type.
    """

    name: str
    message: str = ""  # a regular expression that must match the start of the verdict's message
    origin: str = ""  # the Python function that raised, or that was running at a crash

    def matches(self, name: str, message: str, origin: str) -> bool:
        return name == self.name and self.origin in ("", origin) and bool(re.match(self.message, message))


@dataclass(frozen=True, kw_only=True)
class KnownDefect:
    """A failure becomes `known` if `applies` holds for its Case and it shows one of the `symptoms`."""

    id: str
    cause: str
    applies: Callable[[Case], bool]
    symptoms: Sequence[Symptom]
    kind: Literal["wrong result", "crash", "refusal", "accepts invalid"] = "wrong result"
    backends: Sequence[str] = ()  # empty: every backend that is given the entry
    versions: Mapping[str, Sequence[str]] = field(default_factory=dict)  # where it was seen, by package
    pinned: Case | Path | None = None  # a minimal Case that fails, or its file
    upstream: str | None = None
    hardware_dependent: bool = False

    def pinned_case(self) -> Case | None:
        return read_case(self.pinned) if isinstance(self.pinned, Path) else self.pinned

    def seen_on(self, versions: Mapping[str, str]) -> bool:
        """Was the defect recorded on exactly these versions? A build tag such as +cpu is ignored."""
        shared = [name for name in self.versions if name in versions]
        return bool(shared) and all(versions[name].split("+")[0] in self.versions[name] for name in shared)
