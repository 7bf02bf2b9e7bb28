"""The page that lists the known defects. docs/generate.py writes it."""

from collections import Counter

from stridewise.backends.catalogue import CATALOGUE
from stridewise.backends.known import KnownDefect

KINDS = {
    "wrong result": "Wrong results",
    "crash": "Crashes and failed internal checks",
    "accepts invalid": "Invalid arguments accepted",
    "refusal": "Refusals of valid programs",
}
NATURES = ("bug", "documented limit", "missing feature")

OPENING = """\
<!-- Written by docs/generate.py from backends/*/defects/. Edit that, and run it. -->
# Known defects

Each row is one cause, seen with {versions}.
TVM's CUDA backends ran in [emulation](cuda-emulation.md), never on a GPU. The natures are
model-labelled, from each framework's own docs and source; no maintainer has confirmed one, except
as a linked thread says.

`stridewise known ID` prints an entry's minimal cases, its cure, the basis of its nature, and the
command that writes its standalone reproducer. [diagnosis.md](diagnosis.md#evidence) explains the
evidence, and [development.md](development.md#adding-a-defect) how to add an entry.
"""


def causes() -> dict[str, list[KnownDefect]]:
    """The entries by id. Those with one id are one cause, seen on several backends."""
    ids = sorted({defect.id for defect in CATALOGUE}, key=lambda name: (name[0], int(name[1:])))
    return {name: [defect for defect in CATALOGUE if defect.id == name] for name in ids}


def counts() -> Counter[tuple[str, str]]:
    """The number of causes by kind and nature."""
    return Counter((entries[0].kind, entries[0].nature) for entries in causes().values())


def _row(entries: list[KnownDefect]) -> str:
    first = entries[0]
    backends = ", ".join(name for entry in entries for name in entry.backends)
    evidence = ", ".join(dict.fromkeys(entry.evidence for entry in entries))
    notes = [first.cause.replace("|", "\\|")]
    if first.hardware_dependent:
        notes.append("Depends on the processor or the heap.")
    notes += [f"([upstream]({link}))" for link in dict.fromkeys(entry.upstream for entry in entries) if link]
    return f"| {first.id} | {first.nature} | {evidence} | {backends} | {' '.join(notes)} |"


def known_defects() -> str:
    versions = {f"{name} {v}" for defect in CATALOGUE for name, seen in defect.versions.items() for v in seen}
    lines = [OPENING.format(versions=", ".join(sorted(versions)))]
    lines += [f"| causes | {' | '.join(NATURES)} |", "|---|---|---|---|"]
    for kind, title in KINDS.items():
        lines.append(f"| {title} | {' | '.join(str(counts()[kind, nature]) for nature in NATURES)} |")
    for kind, title in KINDS.items():
        lines += [
            "",
            f"## {title}",
            "",
            "| id | nature | evidence | backends | cause |",
            "|---|---|---|---|---|",
        ]
        lines += [_row(entries) for entries in causes().values() if entries[0].kind == kind]
    return "\n".join(lines) + "\n"


PAGES = {"known-defects.md": known_defects}
