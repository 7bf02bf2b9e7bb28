"""The lines that end a run."""

from collections.abc import Sequence

from stridewise.report.notes import not_checked, notes
from stridewise.report.summary import Report, total
from stridewise.verdict import Outcome, plain_text


def aligned(rows: Sequence[Sequence[object]], text_columns: int) -> list[str]:
    """The rows as lines. The first `text_columns` are aligned to the left, and the rest to the right."""
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        return cell.ljust(widths[column]) if column < text_columns else cell.rjust(widths[column])

    return ["  ".join(padded(column, cell) for column, cell in enumerate(row)).rstrip() for row in cells]


def summary_lines(report: Report) -> list[str]:
    rows: list[list[object]] = [["backend", "family", *Outcome]]
    for backend in report.names:
        for family in dict.fromkeys(result["family"] for result in report.results(backend)):
            counts = total(report.results(backend, family))
            rows.append([report.label(backend), family, *(counts[outcome] for outcome in Outcome)])
    lines = [*aligned(rows, text_columns=2), "", *notes(report), *not_checked(report)]
    if report.incomplete:
        lines.append("FAILED: the run did not finish")
    return list(map(plain_text, lines))
