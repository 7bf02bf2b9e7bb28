"""Findings as plain JSON data, which can cross from a worker on another machine. See docs/reports.md."""

import json
import math
import re
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from stridewise.backends import Environment, KnownDefect
from stridewise.case import files
from stridewise.case.dtypes import Array
from stridewise.report.explanation import explain
from stridewise.report.script import standalone_script
from stridewise.search.search import Findings
from stridewise.shrink.shrinker import Failure
from stridewise.verdict import Difference, Outcome
from stridewise.worker.executor import Executor

Record = dict[str, Any]

FAILURES_DIR = ".stridewise/failures"
_PICTURE_ROWS, _PICTURE_COLUMNS = 24, 32


def _picture(difference: Difference) -> Record:
    """The tensors as rows and columns, cut to a window that holds the first wrong element."""
    columns = difference.wrong.shape[-1] if difference.wrong.ndim else 1
    row, column = np.argwhere(difference.wrong.reshape(-1, columns))[0].tolist()
    top, left = row - row % _PICTURE_ROWS, column - column % _PICTURE_COLUMNS

    def window(array: Array) -> Array:
        return array.reshape(-1, columns)[top : top + _PICTURE_ROWS, left : left + _PICTURE_COLUMNS]

    def numbers(array: Array) -> list[list[float | str]]:
        with np.errstate(invalid="ignore"):
            rows = window(array).astype(np.float64).tolist()
        return [[n if math.isfinite(n) else str(n) for n in row] for row in rows]

    place = {"name": difference.name, "shape": list(difference.wrong.shape), "origin": [top, left]}
    grids = {"expected": numbers(difference.expected), "got": numbers(difference.got)}
    return {**place, **grids, "wrong": window(difference.wrong).tolist()}


def failure_record(failure: Failure, executor: Executor) -> Record:
    case, verdict, backend = failure.case, failure.verdict, executor.backend
    runner = executor.script(case)
    script = standalone_script(case, verdict, backend, executor.start(), runner) if runner else None
    return {
        "name": f"{re.sub(r'[^A-Za-z0-9_-]+', '-', backend.name)[:60]}-{case.digest[:10]}",
        "outcome": str(verdict.outcome),
        "symptom": verdict.symptom,
        "stage": verdict.stage,
        "origin": verdict.origin,
        "message": verdict.message,
        "known": failure.known,
        "explanation": explain(failure),
        "case": files.dumps(case),
        "script": script and script.source,
        "companions": script.companions if script else {},
        "picture": verdict.difference and _picture(verdict.difference),
    }


def findings_record(findings: Findings, executor: Executor) -> Record:
    return {
        "counts": {str(outcome): findings.counts[outcome] for outcome in Outcome},
        "reused": findings.reused,
        "aftershocks": findings.aftershocks,
        "known": dict(findings.known),
        "covered": dict(findings.covered),
        "fallbacks": dict(findings.fallbacks),
        "unsupported": dict(findings.unsupported),
        "features": dict(findings.coverage.singles),
        "feature_pairs": sorted(" + ".join(pair) for pair in findings.coverage.pairs),
        "failures": [failure_record(failure, executor) for failure in findings.failures],
    }


def environment_record(environment: Environment) -> Record:
    record: Record = json.loads(json.dumps(asdict(environment)))
    return record


def defect_record(defect: KnownDefect) -> Record:
    return {"id": defect.id, "kind": defect.kind, "cause": defect.cause, "upstream": defect.upstream}


def failure_paths(record: Record, folder: str | Path) -> tuple[Path, Path]:
    name = Path(record["name"]).name
    return Path(folder, f"{name}.json"), Path(folder, f"{name}.py")


def save_failure(record: Record, folder: str | Path) -> None:
    for path, text in zip(failure_paths(record, folder), (record["case"], record["script"]), strict=True):
        if text:
            files.write_atomically(path, text)
    for name, text in record["companions"].items():
        files.write_atomically(Path(folder, Path(name).name), text)


def how_to_rerun(record: Record, folder: str | Path, backend: str | None) -> str:
    case_path, script_path = (shlex.quote(str(path)) for path in failure_paths(record, folder))
    lines = [
        f"Run it again: stridewise replay {case_path} --backend={backend}"
        if backend
        else f"Saved: {case_path}"
    ]
    if record["script"]:
        lines.append(f"Standalone:   python {script_path}")
    return "\n".join(lines)
