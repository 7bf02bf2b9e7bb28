"""One self-contained HTML page for a report."""

import math
from importlib.resources import files
from typing import Any

import jinja2

from stridewise.case.files import StrPath, write_atomically
from stridewise.report.records import Record
from stridewise.report.summary import Report, total
from stridewise.verdict import FAILED, MATCHED, Outcome


def _cell(result: Record | None) -> Record | None:
    if result is None:
        return None
    counts = total([result])
    matched, failed = (sum(counts[outcome] for outcome in group) for group in (MATCHED, FAILED))
    state = "failed" if failed else "known" if counts[Outcome.KNOWN] else "matched" if matched else "idle"
    others = [
        f"{counts[outcome]} {outcome}" for outcome in Outcome if counts[outcome] and outcome != Outcome.PASS
    ]
    return {"state": state, "passed": counts[Outcome.PASS], "others": others}


def _grids(picture: Record) -> list[tuple[str, list[list[Record]]]]:
    """Expected, got and their difference, as cells with a shade from -1 to 1."""
    expected, got = ([[float(n) for n in row] for row in picture[name]] for name in ("expected", "got"))
    difference = [
        [seen - right if wrong else 0.0 for right, seen, wrong in zip(*rows, strict=True)]
        for rows in zip(expected, got, picture["wrong"], strict=True)
    ]

    def cells(grid: list[list[float]], *scaled_with: list[list[float]]) -> list[list[Record]]:
        scale = (
            max(
                (abs(n) for other in scaled_with for row in other for n in row if math.isfinite(n)), default=0
            )
            or 1
        )
        return [
            [
                {"text": f"{n:.4g}", "shade": n / scale if math.isfinite(n) else 1.0, "wrong": wrong}
                for n, wrong in zip(row, marks, strict=True)
            ]
            for row, marks in zip(grid, picture["wrong"], strict=True)
        ]

    return [
        ("expected", cells(expected, expected, got)),
        ("got", cells(got, expected, got)),
        ("difference", cells(difference, difference)),
    ]


def _defects(report: Report, backend: str) -> list[Record]:
    results = report.results(backend)
    known, covered, counts = total(results, "known"), total(results, "covered"), total(results)
    ran = counts.total() - counts[Outcome.UNSUPPORTED]
    pinned = {record["defect"]: record["status"] for record in report.pinned if record["backend"] == backend}
    return [
        {
            **defect,
            "failed": known[defect["id"]],
            "covered": covered[defect["id"]],
            "share": covered[defect["id"]] / max(ran, 1),
            "pinned": pinned.get(defect["id"], "not run"),
        }
        for defect in report.backends.get(backend, {}).get("defects", ())
    ]


def render(report: Report) -> str:
    results = {(r["backend"], r["family"], r["property"]): r for r in report.results()}
    operations = dict.fromkeys(key[1:] for key in results)
    families = list(dict.fromkeys(family for family, _ in operations))
    backends: list[dict[str, Any]] = [
        {
            "name": name,
            "label": report.label(name),
            "about": report.backends.get(name, {}),
            "defects": _defects(report, name),
            "fallbacks": total(report.results(name), "fallbacks"),
            "features": total(report.results(name), "features"),
            "pairs": {pair for result in report.results(name) for pair in result.get("feature_pairs", ())},
        }
        for name in report.names
    ]
    template = files("stridewise.report").joinpath("page.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(template).render(
        failed=report.failed,
        incomplete=report.incomplete,
        idle=report.idle_backends(),
        counts=total(report.results()),
        backends=backends,
        matrix=[
            (family, name, [_cell(results.get((backend, family, name))) for backend in report.names])
            for family, name in sorted(operations, key=lambda operation: families.index(operation[0]))
        ],
        problems=[record for record in report.pinned if record.get("problem")],
        failures=[
            (result, failure, failure.get("picture") and _grids(failure["picture"]))
            for result in (*report.results(), *report.pinned)
            for failure in result.get("failures", ())
        ],
    )


def save_page(report: Report, path: StrPath) -> None:
    write_atomically(path, render(report))
