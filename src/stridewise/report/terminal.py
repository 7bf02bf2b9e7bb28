"""Writes the summary that is printed at the end of a run."""

from collections.abc import Sequence

from stridewise.engine.verdict import Outcome, plain_text
from stridewise.report.causes import ReportedCause, causes
from stridewise.report.notes import conclusion, not_checked, notes
from stridewise.report.summary import Report, total


def aligned(rows: Sequence[Sequence[object]], text_columns: int) -> list[str]:
    """Format the rows as a table. The first `text_columns` are aligned to the left, the rest to the right."""
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        return cell.ljust(widths[column]) if column < text_columns else cell.rjust(widths[column])

    return ["  ".join(padded(column, cell) for column, cell in enumerate(row)).rstrip() for row in cells]


def _listed(cause: ReportedCause) -> list[str]:
    return [f"{cause.backend}: FAILED: {cause.headline}", f"    under {', '.join(cause.places)}"]


def summary_lines(report: Report, remarks: Sequence[str] = (), *, verbose: bool = False) -> list[str]:
    """Return the lines that end a run: a table of counts, notes, failures, `remarks` and a conclusion."""
    rows: list[list[object]] = [["backend", "family", *Outcome]]
    for backend in report.names:
        for family in dict.fromkeys(result["family"] for result in report.results(backend)):
            counts = total(report.results(backend, family))
            rows.append([report.label(backend), family, *(counts[outcome] for outcome in Outcome)])
    paragraphs = [
        aligned(rows, text_columns=2) if len(rows) > 1 else [],
        [*notes(report, verbose=verbose), *not_checked(report)],
        [line for backend in report.names for cause in causes(report, backend) for line in _listed(cause)],
        remarks,
        conclusion(report, verbose=verbose),
    ]
    return [plain_text(line) for paragraph in paragraphs if paragraph for line in ("", *paragraph)][1:]
