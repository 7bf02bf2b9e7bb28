"""Turns findings and environments into the records of a report."""

from collections.abc import Sequence

from stridewise.backends import Environment, KnownDefect
from stridewise.engine.findings import Findings
from stridewise.engine.verdict import Outcome, plain_text
from stridewise.report.records import BackendRecord, ResultRecord


def add_findings(result: ResultRecord, findings: Findings) -> None:
    result["counts"] = {str(outcome): findings.counts[outcome] for outcome in Outcome}
    result["stopped_by"] = findings.stopped_by
    result["reused"] = findings.reused
    result["aftershocks"] = findings.aftershocks
    result["accepted"] = findings.accepted
    result["known"] = dict(findings.known)
    result["evidence"] = {defect: dict(kinds) for defect, kinds in findings.evidence.items()}
    result["covered"] = dict(findings.covered)
    result["fallbacks"] = dict(findings.fallbacks)
    result["unsupported"] = dict(findings.unsupported)
    result["features"] = dict(findings.coverage.singles)
    result["feature_pairs"] = sorted(" + ".join(pair) for pair in findings.coverage.pairs)
    result["failing"] = dict(findings.failing)
    result["flaws"] = dict(findings.flaws)
    result["cases"] = {outcome: " ".join(cases) for outcome, cases in findings.cases.items()}


def backend_record(
    environment: Environment, defects: Sequence[KnownDefect], cured: Sequence[KnownDefect] | None
) -> BackendRecord:
    """Describe a backend for the report. `cured` lists the defects whose cures are on, or is None."""
    return BackendRecord(
        device=plain_text(environment.device),
        versions={name: plain_text(str(version)) for name, version in environment.versions.items()},
        emulated=environment.emulated,
        why_emulated=plain_text(environment.why_emulated),
        missing_dtypes=list(environment.missing_dtypes),
        cured=None if cured is None else [defect.id for defect in cured],
        defects=[
            {"id": d.id, "kind": d.kind, "nature": d.nature, "cause": d.cause, "upstream": d.upstream}
            for d in defects
        ],
    )
