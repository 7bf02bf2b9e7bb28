"""The lines that end a run."""

from collections.abc import Iterator, Sequence

from stridewise.report.summary import Report, total
from stridewise.verdict import Outcome


def aligned(rows: Sequence[Sequence[object]], text_columns: int) -> list[str]:
    """Text to the left, numbers to the right."""
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            c.ljust(w) if n < text_columns else c.rjust(w)
            for n, (c, w) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


def _notes(report: Report, backend: str) -> Iterator[str]:
    results = report.results(backend)
    if fallbacks := total(results, "fallbacks"):
        yield "fell back on " + ", ".join(f"{op} ({n})" for op, n in sorted(fallbacks.items()))
    if known := total(results, "known"):
        covered = total(results, "covered")
        yield "known defects (failed/covered): " + ", ".join(
            f"{i} {n}/{covered[i]}" for i, n in sorted(known.items())
        )
    if reused := sum(result.get("reused", 0) for result in results):
        yield f"{reused} of the cases reuse another's compile, with other data or shapes"
    if aftershocks := sum(result.get("aftershocks", 0) for result in results):
        yield f"{aftershocks} cases failed only in a worker that had failed before, and count as passed"
    if skipped := [
        f"{r['family']}/{r['property']}" for r in results if not any(r.get("counts", {}).values())
    ]:
        yield f"NOT CHECKED, for lack of time or examples: {', '.join(skipped)}"
    if results:
        pairs = {pair for result in results for pair in result.get("feature_pairs", ())}
        yield f"reached {len(total(results, 'features'))} input features and {len(pairs)} pairs of them"
    for record in report.pinned:
        if record["backend"] == backend and record["status"] == "fixed":
            yield f"the pinned case of {record['defect']} passes here"
    if backend in report.idle_backends():
        yield "FAILED: nothing was compared"


def summary_lines(report: Report) -> list[str]:
    rows: list[list[object]] = [["backend", "family", *Outcome]]
    for backend in report.names:
        for family in dict.fromkeys(result["family"] for result in report.results(backend)):
            counts = total(report.results(backend, family))
            rows.append([report.label(backend), family, *(counts[outcome] for outcome in Outcome)])
    notes = [f"{backend}: {note}" for backend in report.names for note in _notes(report, backend)]
    notes += ["FAILED: the run did not finish"] * report.incomplete
    return [*aligned(rows, text_columns=2), "", *notes]
