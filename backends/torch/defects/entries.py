"""What the entries for the compilers have in common."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stridewise.backends.known import KnownDefect, Symptom

CASES = Path(__file__).parent / "cases"
COMPILE = ("torch-aot-eager", "torch-inductor")
EXPORT = ("torch-export",)
WRONG_ELEMENTS = (Symptom("values"), Symptom("input contents"))
ISSUES = "https://github.com/pytorch/pytorch/issues"


def seen_on(backends: Sequence[str], *defects: KnownDefect) -> tuple[KnownDefect, ...]:
    """The entries with their backends, the version of torch, and by default the Case named after their id."""
    return tuple(
        replace(
            defect,
            backends=backends,
            versions={"torch": ("2.13.0",)},
            pinned=defect.pinned or CASES / f"{defect.id}.json",
        )
        for defect in defects
    )
