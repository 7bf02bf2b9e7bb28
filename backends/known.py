"""The form of a known-defect entry."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from stridewise.backends.patches import Patch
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


def _never(case: Case) -> bool:
    return False


def _always(case: Case) -> bool:
    return True


@dataclass(frozen=True, kw_only=True)
class KnownDefect:
    """A defect of a framework, and the evidence by which a failure is put down to it.

    Strongest first: the Case passes with the `cure` on; its `detour` passes; or `applies` holds for it and
    it shows one of the `symptoms`. docs/development.md says which to use when.
    """

    id: str
    cause: str
    applies: Callable[[Case], bool] = _never
    symptoms: Sequence[Symptom] = ()
    kind: Literal["wrong result", "crash", "refusal", "accepts invalid"] = "wrong result"
    backends: Sequence[str] = ()  # empty: every backend that is given the entry
    versions: Mapping[str, Sequence[str]] = field(default_factory=dict)  # where it was seen, by package
    pinned: Case | Path | Sequence[Case | Path] | None = None  # minimal Cases that fail, or their files
    upstream: str | None = None
    hardware_dependent: bool = False  # whether it shows depends on the processor or on the heap
    cure: Patch | None = None  # repairs this one cause in the running framework
    # Gives an equivalent Case that avoids the trigger, or None if the Case does not hold the trigger.
    detour: Callable[[Case], Case | None] | None = None
    # Picks the failures on which the cure and the detour are tried. It may be wide: it excuses nothing.
    worth_trying: Callable[[Case], bool] = _always
    nature: Literal["bug", "documented limit", "missing feature"] = "bug"
    basis: str = ""  # what in the framework's docs or source shows that nature
    family: str | None = None  # whose `--only` checks the pinned Cases; None for every family's
    former_ids: Sequence[str] = ()  # entries that turned out to have this cause
    hidden_by: Sequence[str] = ()  # ids whose cures must be on for the pinned Cases to get this far
    emulator_only: bool = False  # only an emulated device's checks are sure to see the pinned Cases fail

    @property
    def evidence(self) -> str:
        """The strongest kind of evidence that the entry has."""
        if self.cure:
            return "cure"
        if self.detour:
            return "detour"
        return "guess" if self.kind == "wrong result" else "signature"

    @property
    def pinned_sources(self) -> Sequence[Case | Path]:
        return [self.pinned] if isinstance(self.pinned, Case | Path) else self.pinned or ()

    def pinned_cases(self) -> list[Case]:
        return [read_case(source) if isinstance(source, Path) else source for source in self.pinned_sources]

    def pinned_case(self) -> Case | None:
        """The first of the pinned Cases."""
        return next(iter(self.pinned_cases()), None)

    def seen_on(self, versions: Mapping[str, str]) -> bool:
        """Was the defect recorded on exactly these versions? A build tag such as +cpu is ignored."""
        shared = [name for name in self.versions if name in versions]
        return bool(shared) and all(versions[name].split("+")[0] in self.versions[name] for name in shared)
