"""Renders a report as one self-contained HTML page."""

from typing import Any

import jinja2
import numpy as np

from stridewise.case.files import StrPath, write_atomically
from stridewise.engine.verdict import Outcome, plain_text
from stridewise.report.causes import ReportedCause
from stridewise.report.notes import PROOFS, conclusion, not_checked, notes
from stridewise.report.records import Picture, ResultRecord
from stridewise.report.summary import Report, failed_cases, total


def _state(result: ResultRecord) -> str:
    """Return the CSS class that colours the cell of one property on one backend."""
    if result.get("problem") or failed_cases([result]):
        return "failed"
    if result["not_checked"]:
        return "idle"
    return "known" if total([result])[Outcome.KNOWN] else "matched"


def _grids(picture: Picture) -> dict[str, Any]:
    """Map "expected", "got" and "difference" each to a table that shows part of a wrong tensor.

    Each cell holds a number, a value from -1 to 1 that sets its colour, and whether the element is wrong.
    """
    expected, got = np.array(picture["expected"], float), np.array(picture["got"], float)
    wrong = np.array(picture["wrong"])
    with np.errstate(all="ignore"):
        difference = np.where(wrong, got - expected, 0)
    grids = {}
    for title, numbers in {"expected": expected, "got": got, "difference": difference}.items():
        on_one_scale = np.abs(difference if title == "difference" else [expected, got])
        largest = on_one_scale[np.isfinite(on_one_scale)].max(initial=0) or 1
        shades = np.where(np.isfinite(numbers), numbers / largest, 1)
        grids[title] = np.stack([numbers, shades, wrong], axis=-1).tolist()
    return grids


def render(report: Report) -> str:
    matrix: dict[tuple[str, str], dict[str, ResultRecord]] = {}  # by family and property, then by backend
    for result in report.results():
        matrix.setdefault((result["family"], result["property"]), {})[result["backend"]] = result
    families = [family for family, _ in matrix]
    by_stage: dict[str | None, list[tuple[str, ReportedCause]]] = {None: []}
    for backend in report.backends:
        for cause in backend.causes:
            by_stage.setdefault(cause.failure.get("located"), []).append((backend.name, cause))
    loader = jinja2.PackageLoader("stridewise.report", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.globals.update(total=total, state_of=_state, grids_of=_grids, proofs=PROOFS)
    page = environment.get_template("page.jinja").render(
        report=report,
        backends=report.backends,
        not_checked=not_checked(report),
        notes=notes(report),
        conclusion=conclusion(report, verbose=True),
        matrix=sorted(matrix.items(), key=lambda row: families.index(row[0][0])),
        causes_by_stage=by_stage,
    )
    return plain_text(page)


def save_page(report: Report, path: StrPath) -> None:
    write_atomically(path, render(report))
