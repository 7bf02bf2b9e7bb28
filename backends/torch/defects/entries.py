"""What the entries for the compilers have in common."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stridewise.backends.known import KnownDefect, Symptom

COMPILE = ("torch-aot-eager", "torch-inductor")
EXPORT = ("torch-export",)
WRONG_ELEMENTS = (Symptom("values"), Symptom("input contents"))
ISSUES = "https://github.com/pytorch/pytorch/issues"


def seen_on(backends: Sequence[str], *defects: KnownDefect) -> tuple[KnownDefect, ...]:
    """The entries with their backends, the version of torch, and the pinned Case named after their id."""
    cases = Path(__file__).parent / "cases"
    return tuple(
        replace(
            defect, backends=backends, versions={"torch": ("2.13.0",)}, pinned=cases / f"{defect.id}.json"
        )
        for defect in defects
    )
