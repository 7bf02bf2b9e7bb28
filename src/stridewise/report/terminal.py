"""Writes the summary that is printed at the end of a run."""

from collections.abc import Sequence
from itertools import chain

from stridewise.engine.verdict import Outcome, plain_text
from stridewise.report.notes import conclusion, not_checked, notes
from stridewise.report.summary import Report, total


def aligned(rows: Sequence[Sequence[object]], text_columns: int) -> list[str]:
    """Format the rows as a table. The first `text_columns` are aligned to the left, the rest to the right."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: object) -> str:
        return str(cell).ljust(widths[column]) if column < text_columns else str(cell).rjust(widths[column])

    return ["  ".join(padded(column, cell) for column, cell in enumerate(row)).rstrip() for row in rows]


def summary_lines(report: Report, remarks: Sequence[str] = (), *, verbose: bool = False) -> list[str]:
    """Return the lines that end a run: a table of counts, notes, failures, `remarks` and a conclusion."""
    rows: list[list[object]] = [["backend", "family", *Outcome]]
    failures = []
    for backend in report.backends:
        for family, results in backend.families.items():
            rows.append([backend.label, family, *(total(results)[outcome] for outcome in Outcome)])
        for cause in backend.causes:
            failures += [f"{backend.name}: FAILED: {cause.headline}", f"    under {', '.join(cause.places)}"]
    paragraphs = [
        aligned(rows, text_columns=2) if len(rows) > 1 else [],
        [*notes(report, verbose=verbose), *not_checked(report)],
        failures,
        remarks,
        list(chain.from_iterable(conclusion(report, verbose=verbose))),
    ]
    lines = []
    for paragraph in paragraphs:
        if paragraph:
            lines += [*map(plain_text, paragraph), ""]
    return lines[:-1]
