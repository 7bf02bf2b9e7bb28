"""What the entries of torch_xla have in common."""

from dataclasses import replace
from pathlib import Path

from stridewise.backends.known import KnownDefect, Symptom

WRONG_CONTENTS = (Symptom("values"), Symptom("input contents"))


def on_xla(*defects: KnownDefect) -> tuple[KnownDefect, ...]:
    """The entries with their backend, versions and pinned Cases filled in."""
    return tuple(
        replace(
            defect,
            backends=("xla",),
            versions={"torch": ("2.9.0",), "torch_xla": ("2.9.0",)},
            pinned=Path(__file__).parent / "cases" / f"{defect.id}.json",
        )
        for defect in defects
    )
