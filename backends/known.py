"""Defines KnownDefect, the record of a framework's bug or limit and of how to recognise its failures."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Literal

from stridewise.backends.patches import Patch
from stridewise.case import Case
from stridewise.case.files import read_case


@dataclass(frozen=True)
class Symptom:
    """One way in which a defect makes a Case fail, optionally with the message and the place of the error.

    `name` says what is wrong ("values", "input contents", "shape", "dtype", "aliasing", "strides"), or is
    "accepted" (an invalid Case ran), "timeout", "out-of-bounds write", "SIGABRT", "ValueError" or the like.
    """

    name: str
    message: str = ""  # a regular expression that must match the start of the verdict's message
    origin: str = ""  # the Python function that raised, or that was running at a crash
    file: str = ""  # the end of the path of that function's file, such as "dlight/gpu/gemv.py"

    def matches(self, name: str, message: str, origin: str, file: str = "") -> bool:
        same_place = self.origin in ("", origin) and (not self.file or PurePath(file).match(self.file))
        return name == self.name and same_place and bool(re.match(self.message, message))


DefectKind = Literal["wrong result", "undefined behaviour", "crash", "refusal", "accepts invalid"]
Cases = Case | Path | Sequence[Case | Path] | None  # a Path is a case file


def _listed(sources: Cases) -> Sequence[Case | Path]:
    return [sources] if isinstance(sources, Case | Path) else sources or ()


def _read(sources: Cases) -> list[Case]:
    return [read_case(source) if isinstance(source, Path) else source for source in _listed(sources)]


def _never(case: Case) -> bool:
    return False


def _always(case: Case) -> bool:
    return True


@dataclass(frozen=True, kw_only=True)
class KnownDefect:
    """A recorded defect of a framework, with the evidence by which a failure is attributed to it.

    There are four kinds of evidence, strongest first. (1) The failing Case passes once `cure` has patched
    the framework. (2) It passes once `detour` has rewritten it. (3) The defect has no cure, `applies(case)`
    is true, and the failure is among `symptoms`. (4) The Case is one of the `pinned` Cases, which are
    stored with the defect. docs/development.md says which to use when.
    """

    id: str
    cause: str
    applies: Callable[[Case], bool] = _never
    symptoms: Sequence[Symptom] = ()
    kind: DefectKind = "wrong result"
    backends: Sequence[str] = ()  # if empty, it applies to any backend that lists it
    versions: Mapping[str, Sequence[str]] = field(default_factory=dict)  # where it was seen, by package
    pinned: Cases = None  # minimal Cases that fail
    twin: Cases = None  # the nearest Case without the trigger. If it fails too, the entry excuses nothing
    upstream: str | None = None
    hardware_dependent: bool = False  # whether it shows depends on the processor or on the heap
    cure: Patch | None = None  # repairs this one cause in the running framework
    # True if the cure only adds a missing check, so that the framework may refuse a Case that it got wrong.
    cure_may_refuse: bool = False
    # Gives an equivalent Case that avoids the trigger, or None if the Case does not hold the trigger.
    detour: Callable[[Case], Case | None] | None = None
    # The cure and the detour are tried only on Cases for which this holds, and so excuse no others.
    worth_trying: Callable[[Case], bool] = _always
    nature: Literal["bug", "documented limit", "missing feature"] = "bug"
    basis: str = ""  # what in the framework's docs or source shows that nature
    family: str | None = None  # the family whose `--only` runs the pinned Cases; None for every family
    hidden_by: Sequence[str] = ()  # the defects that must be cured before the pinned Cases reach this one
    emulator_only: bool = False  # only an emulated device's checks are sure to see the pinned Cases fail
    gpu_symptoms: Sequence[Symptom] = ()  # the further ways in which it shows on a real GPU
    # The GPUs that can have it, both ends included: 75 stands for compute capability 7.5.
    min_architecture: int | None = None
    max_architecture: int | None = None

    @property
    def evidence(self) -> str:
        """The name of the strongest evidence that this defect has, such as "cure" or "detour"."""
        if self.cure:
            return "cure"
        if self.detour:
            return "detour"
        if self.applies is _never:
            return "none yet"
        return "declared" if self.kind == "wrong result" else "signature"

    @property
    def may_damage_the_heap(self) -> bool:
        """Whether the defect may write out of bounds, even when the only symptom is wrong values."""
        return self.hardware_dependent or any(symptom.name.startswith("SIG") for symptom in self.symptoms)

    @property
    def pinned_sources(self) -> Sequence[Case | Path]:
        return _listed(self.pinned)

    def pinned_cases(self) -> list[Case]:
        return _read(self.pinned)

    def twin_cases(self) -> list[Case]:
        return _read(self.twin)

    def pinned_case(self) -> Case | None:
        """Return the first of the minimal failing Cases that are stored with the defect, if there is one."""
        return next(iter(self.pinned_cases()), None)

    def can_show_on(self, architecture: int | None) -> bool:
        """Can a GPU of this compute capability (75 for 7.5) have the defect? True if given None."""
        if architecture is None:
            return True
        return (self.min_architecture or 0) <= architecture <= (self.max_architecture or architecture)

    def seen_on(self, versions: Mapping[str, str]) -> bool:
        """Was the defect seen with exactly these package versions? A build tag such as +cpu is ignored."""
        shared = [name for name in self.versions if name in versions]
        return bool(shared) and all(versions[name].split("+")[0] in self.versions[name] for name in shared)
