"""Writes the pages that restate tables in the source: python docs/generate.py"""

from collections import Counter
from pathlib import Path

from stridewise.backends.catalogue import CATALOGUE
from stridewise.backends.known import KnownDefect
from stridewise.oracle.arrays import array_rules
from stridewise.oracle.strided import rules

NOTICE = "<!-- Written by docs/generate.py from {}. Edit that, and run it. -->"
KINDS = {
    "wrong result": "Wrong results",
    "crash": "Crashes and failed internal checks",
    "accepts invalid": "Invalid arguments accepted",
    "refusal": "Refusals of valid programs",
}


def specification() -> str:
    lines = [
        NOTICE.format("oracle/arrays/array_rules.py and oracle/strided/rules.py"),
        "# Specification",
        "",
        "A call is valid if it meets every rule of its operation. Otherwise the oracle raises",
        "`InvalidArgument`, which cites the numbers, and eager PyTorch must refuse it too.",
        "[oracle.md](oracle.md) and [tensor.md](tensor.md) say what valid calls compute.",
        "",
        "The `invalid` properties break exactly one UNFOLD, FOLD, CONVT or OVERLAP rule at a time. A backend",
        "that accepts such a call, or dies on it, fails. [backends.md](backends.md) says which backend must",
        "enforce which rules.",
    ]
    for title, section in (*array_rules.SECTIONS.items(), *rules.SECTIONS.items()):
        lines += ["", f"## {title}", "", "| rule | requires that |", "|---|---|"]
        lines += [f"| {rule.number} | {rule.text} |" for rule in section]
    lines += [
        "",
        "## Not judged",
        "",
        "These raise `UndefinedBehavior`, and no backend is compared on them.",
        "",
    ]
    lines += [f"- {text.rstrip('.')}." for text in (*array_rules.UNSPECIFIED, *rules.UNDEFINED)]
    return "\n".join(lines) + "\n"


def causes() -> dict[str, list[KnownDefect]]:
    """Entries with one id are one cause, seen on several backends."""
    ids = sorted({defect.id for defect in CATALOGUE}, key=lambda name: (name[0], int(name[1:])))
    return {name: [defect for defect in CATALOGUE if defect.id == name] for name in ids}


def _row(entries: list[KnownDefect]) -> str:
    first = entries[0]
    backends = ", ".join(name for entry in entries for name in entry.backends)
    link = f" ([upstream]({first.upstream}))" if first.upstream else ""
    cause = first.cause.replace("|", "\\|") + link + " Depends on the processor." * first.hardware_dependent
    return f"| {first.id} | {backends} | {cause} |"


def known_defects() -> str:
    grouped = causes()
    counts = Counter(entries[0].kind for entries in grouped.values())
    versions = sorted(
        {f"{name} {v}" for defect in CATALOGUE for name, seen in defect.versions.items() for v in seen}
    )
    lines = [
        NOTICE.format("backends/*/defects/"),
        "# Known defects",
        "",
        f"{len(grouped)} causes, seen with {', '.join(versions)}.",
        "TVM's CUDA backends ran in [emulation](cuda-emulation.md), never on a GPU.",
        "",
        "`stridewise known ID` prints an entry's minimal case, and the command that writes its standalone",
        "reproducer. [development.md](development.md) says how to add an entry.",
    ]
    for kind, title in KINDS.items():
        rows = [_row(entries) for entries in grouped.values() if entries[0].kind == kind]
        lines += ["", f"## {title} ({counts[kind]})", "", "| id | backends | cause |", "|---|---|---|", *rows]
    return "\n".join(lines) + "\n"


PAGES = {"specification.md": specification, "known-defects.md": known_defects}

if __name__ == "__main__":
    for name, write in PAGES.items():
        Path(__file__).with_name(name).write_text(write(), encoding="utf-8")
