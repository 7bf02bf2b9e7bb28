"""Renders a report as one self-contained HTML page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import jinja2

from stridewise.case.files import StrPath, write_atomically
from stridewise.engine.verdict import FAILED, Outcome, plain_text
from stridewise.report.causes import ReportedCause, causes
from stridewise.report.notes import PROOFS, conclusion, not_checked, notes
from stridewise.report.records import DefectRecord, Picture, PinnedRecord, ResultRecord
from stridewise.report.summary import Report, evidence_in, total

Grid = list[list[float]]


@dataclass(frozen=True)
class _Tile:
    """One cell of the HTML report's table, which shows the results of one property on one backend."""

    state: str  # the class that colours it
    passed: int
    others: list[str]


@dataclass(frozen=True)
class _Element:
    text: str
    shade: float  # from -1 to 1
    wrong: bool


@dataclass(frozen=True)
class _ShownFailure:
    cause: ReportedCause
    grids: dict[str, list[list[_Element]]]


@dataclass(frozen=True)
class _DefectRow:
    backend: str
    defect: DefectRecord
    pinned: str
    explained: int
    evidence: list[str]
    covered: int


def _tile(result: ResultRecord | None) -> _Tile | None:
    if result is None:
        return None
    counts = total([result])
    others = [f"{counts[outcome]} {outcome}" for outcome in Outcome if counts[outcome] and outcome != "pass"]
    if result.get("problem") or any(counts[outcome] for outcome in FAILED):
        state = "failed"
    elif result.get("not_checked"):
        state = "idle"
        others.append("NOT CHECKED")
    else:
        state = "known" if counts[Outcome.KNOWN] else "matched"
    return _Tile(state, counts[Outcome.PASS], others)


def _largest(*grids: Grid) -> float:
    finite = (abs(number) for grid in grids for row in grid for number in row if math.isfinite(number))
    return max(finite, default=0) or 1


def _shaded(grid: Grid, scale: float, wrong: Sequence[Sequence[bool]]) -> list[list[_Element]]:
    def element(number: float, is_wrong: bool) -> _Element:
        return _Element(f"{number:.4g}", number / scale if math.isfinite(number) else 1.0, is_wrong)

    return [list(map(element, row, marks)) for row, marks in zip(grid, wrong, strict=True)]


def _grids(picture: Picture) -> dict[str, list[list[_Element]]]:
    """Make the three coloured tables of a wrong tensor, titled "expected", "got" and "difference"."""
    expected = [list(map(float, row)) for row in picture["expected"]]
    got = [list(map(float, row)) for row in picture["got"]]
    difference = [
        [seen - right if wrong else 0.0 for right, seen, wrong in zip(*rows, strict=True)]
        for rows in zip(expected, got, picture["wrong"], strict=True)
    ]
    return {
        "expected": _shaded(expected, _largest(expected, got), picture["wrong"]),
        "got": _shaded(got, _largest(expected, got), picture["wrong"]),
        "difference": _shaded(difference, _largest(difference), picture["wrong"]),
    }


def _failures_by_stage(report: Report) -> dict[str | None, list[_ShownFailure]]:
    grouped: dict[str | None, list[_ShownFailure]] = {None: []}
    for backend in report.names:
        for cause in causes(report, backend):
            picture = cause.failure.get("picture")
            shown = _ShownFailure(cause, _grids(picture) if picture else {})
            grouped.setdefault(cause.failure.get("located"), []).append(shown)
    return {stage: failures for stage, failures in grouped.items() if failures}


def _defect_rows(report: Report, backend: str) -> list[_DefectRow]:
    results = report.results(backend)
    known, covered, evidence = total(results, "known"), total(results, "covered"), evidence_in(results)
    pinned = {record["defect"]: record["status"] for record in report.pinned_on(backend)}
    return [
        _DefectRow(
            backend,
            defect,
            pinned=pinned.get(defect["id"], "not run"),
            explained=known[defect["id"]],
            evidence=[kind if kind in PROOFS else "unproven" for kind in evidence.get(defect["id"], ())],
            covered=covered[defect["id"]],
        )
        for defect in report.backends.get(backend, {}).get("defects", ())
    ]


def render(report: Report) -> str:
    results = {(r["backend"], r["family"], r["property"]): r for r in report.results()}
    properties = dict.fromkeys((family, name) for _, family, name in results)
    families = list(dict.fromkeys(family for family, _ in properties))
    entries: list[ResultRecord | PinnedRecord] = [*report.results(), *report.pinned]
    template = files("stridewise.report").joinpath("page.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = environment.from_string(template).render(
        report=report,
        total=total,
        not_checked=not_checked(report),
        notes=notes(report, verbose=True),
        conclusion=conclusion(report, verbose=True),
        problems=[entry for entry in entries if entry.get("problem")],
        matrix=[
            (family, name, [_tile(results.get((backend, family, name))) for backend in report.names])
            for family, name in sorted(properties, key=lambda pair: families.index(pair[0]))
        ],
        failures_by_stage=_failures_by_stage(report),
        defect_rows=[row for backend in report.names for row in _defect_rows(report, backend)],
    )
    return plain_text(page)


def save_page(report: Report, path: StrPath) -> None:
    write_atomically(path, render(report))
