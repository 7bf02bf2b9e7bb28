"""The page that lists the known defects. docs/generate.py writes it."""

from collections import Counter

from stridewise.backends.catalogue import CATALOGUE
from stridewise.backends.known import KnownDefect

KINDS = {
    "wrong result": "Wrong results",
    "undefined behaviour": "Races and stray accesses, with no wrong value shown",
    "crash": "Crashes and failed internal checks",
    "accepts invalid": "Invalid arguments accepted",
    "refusal": "Refusals of valid programs",
}
EMULATED = ("tvm-cuda", "tvm-torch-cuda", "torch-inductor-cuda")
NATURES = ("bug", "documented limit", "missing feature")

OPENING = """\
<!-- Written by docs/generate.py from backends/*/defects/. Edit that, and run it. -->
# Known defects

Each row is one cause, seen with {versions}.
Of the {bugs} wrong results that are called bugs, {emulated} were seen only in the emulators for
[CUDA](cuda-emulation.md) and [Triton](triton.md), and never on a GPU.

The natures are model-labelled, and no maintainer has confirmed one, except as a linked thread says.
Each documented limit and missing feature has a basis in the framework's own docs or source, and so
do {cited} of the {all_bugs} bugs. The other bugs rest only on this: the program is valid, and the
backend gives another result than the oracle, or none.

PyTorch's compilers promise neither the strides of a computed tensor (L94) nor what `as_strided`
finds outside its operand (A226). Each of those two limits is one row, whatever form it takes.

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


def _only_emulated(entries: list[KnownDefect]) -> bool:
    return all(name in EMULATED for entry in entries for name in entry.backends)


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
    bugs = [entries for entries in causes().values() if entries[0].nature == "bug"]
    wrong = [entries for entries in bugs if entries[0].kind == "wrong result"]
    opening = OPENING.format(
        versions=", ".join(sorted(versions)),
        bugs=len(wrong),
        emulated=sum(map(_only_emulated, wrong)),
        cited=sum(any(entry.basis for entry in entries) for entries in bugs),
        all_bugs=len(bugs),
    )
    lines = [opening]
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
