"""Writes the sentences that follow a report's table of counts, in the terminal and on the HTML page."""

from collections import Counter
from collections.abc import Iterator, Mapping

from stridewise.engine.attribution import Evidence
from stridewise.engine.standing import Status
from stridewise.engine.verdict import MATCHED, Outcome
from stridewise.report.records import path_of
from stridewise.report.summary import JOINER, BackendReport, Report, failed_cases, total
from stridewise.report.unchecked import NOTHING_RAN, compared

PROOFS = (Evidence.CURE, Evidence.DETOUR, Evidence.SIGNATURE, Evidence.PINNED)  # other evidence is unproven


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _not_checked_on(backend: BackendReport) -> Iterator[str]:
    for family, members in backend.families.items():
        if len(members) > 1 and not any(map(compared, members)):
            yield f"NOT CHECKED: {family}: nothing was compared in the whole family"
    for result in backend.results:
        if result.get("not_checked") not in (None, NOTHING_RAN):
            yield f"NOT CHECKED: {path_of(result)}: {result['not_checked']}"
    if skipped := [path_of(result) for result in backend.results if result["not_checked"] == NOTHING_RAN]:
        yield f"NOT CHECKED, for {NOTHING_RAN}: {', '.join(skipped)}"
    if missing := backend.about.get("missing_dtypes"):
        yield f"NOT CHECKED: {', '.join(missing)}: the device lacks it"
    not_run: dict[str, list[str]] = {}
    for record in backend.pinned:
        if record["status"] == Status.NOT_RUN:
            not_run.setdefault(record.get("note", "the time ran out"), []).append(record["defect"])
    for reason, defects in not_run.items():
        yield f"NOT CHECKED: the pinned case of {', '.join(defects)}: {reason}"


def not_checked(report: Report) -> list[str]:
    """Write a line for each thing that the run should have checked and did not, with the reason."""
    return [f"{backend.name}: {line}" for backend in report.backends for line in _not_checked_on(backend)]


def _on_mixed_versions(versions: Mapping[str, str]) -> Iterator[str]:
    for name, version in versions.items():
        if JOINER in version:
            yield f"this merges runs of different versions: {name} {version}"


def _on_known_defects(backend: BackendReport, verbose: bool) -> Iterator[str]:
    unproven, covered = total(backend.results, "known"), total(backend.results, "covered")
    for defect, evidence in sorted(backend.sum_of("evidence", {}).items()):
        proofs = [kind for kind in PROOFS if kind in evidence]
        proven = sum(evidence[kind] for kind in proofs)
        unproven[defect] -= proven
        if proven and verbose:
            yield f"known defect {defect} explains {counted(proven, 'failure')} (by {' and '.join(proofs)})"
    if listed := [f"{defect} {n}/{covered[defect]}" for defect, n in sorted(unproven.items()) if n > 0]:
        yield f"known defects, unproven (failed/covered): {', '.join(listed)}"
    for record in backend.pinned:
        defect, status, note = record["defect"], record["status"], record.get("note", "")
        # It is no surprise if a defect that was recorded for another backend is absent or differs here.
        is_notable = verbose or not record.get("inherited")
        if status == Status.FIXED and is_notable:
            yield f"the pinned case of {defect} passes here, so the entry excuses nothing"
        if status == Status.CHANGED and is_notable:
            yield f"a pinned case of {defect} behaves in another way here: {note}"
        if status == Status.TWIN_FAILS:
            twin = f"the twin of {defect}, which lacks its trigger,"
            yield f"{twin} fails too, so the entry excuses nothing: {note}"
        if fault := record.get("cure_fault"):
            yield f"the cure of {defect} does not fit this version, and is not used: {fault}"


def _on_baseline(backend: BackendReport) -> Iterator[str]:
    for reason, count in total(backend.results, "baseline_refused").items():
        yield f"the baseline does not accept {counted(count, 'case')}: {reason}"
    for result in backend.results:
        if fixed := result.get("baseline_fixed"):
            yield f"fixed since the baseline: {len(fixed)} in {path_of(result)}"
    for cause in backend.sum_of("baseline_fixed_causes", []):
        yield f"the baseline's small case passes now for: {cause}"
    if unseen := backend.sum_of("baseline_unseen"):
        yield f"{unseen} of the baseline's cases were not drawn, were unsupported or met a known defect"


def _notes_on(backend: BackendReport, verbose: bool) -> Iterator[str]:
    if verbose and (reused := backend.sum_of("reused")):
        yield f"{reused} of the cases reuse another's compile, with other data or shapes"
    if (cured := backend.about.get("cured")) is not None:
        yield f"the framework was patched with the cures of {', '.join(cured) or 'no defect'}"
    yield from _on_mixed_versions(backend.about.get("versions", {}))
    yield from _on_known_defects(backend, verbose)
    yield from _on_baseline(backend)
    if fallbacks := total(backend.results, "fallbacks"):
        yield "fell back on " + ", ".join(f"{op} ({n})" for op, n in sorted(fallbacks.items()))
    if aftershocks := backend.sum_of("aftershocks"):
        yield f"{counted(aftershocks, 'case')} failed only because of an earlier failure in the same worker"
    failures = [cause.failure for cause in backend.causes]
    for stage, count in Counter(f["located"] for f in failures if f.get("located")).most_common():
        yield f"FAILED in {stage}: {count}"
    if once := sum(not failure.get("reproducible", True) for failure in failures):
        yield f"FAILED, but not reproducible: {once}"
    if backend.is_idle:
        yield "FAILED: nothing was compared"


def notes(report: Report, *, verbose: bool = False) -> list[str]:
    """Write the remarks below a report's table, such as on known defects and ops run on another device."""
    lines = [f"{backend.name}: {note}" for backend in report.backends for note in _notes_on(backend, verbose)]
    return [*lines, *_on_mixed_versions({"stridewise": report.version})]


def _sentences_on(backend: BackendReport, verbose: bool) -> Iterator[str]:
    counts, accepted = total(backend.results), backend.sum_of("accepted")
    if backend.results:
        matched = sum(counts[outcome] for outcome in MATCHED)
        ran = counted(counts.total() - counts[Outcome.UNSUPPORTED], "case")
        yield f"{backend.name} ran {ran}, and {matched} matched the NumPy oracle."
    if known := counts[Outcome.KNOWN] - accepted:
        defects = counted(len(total(backend.results, "known")), "known defect")
        hint = "" if verbose else " `-v` lists them."
        yield f"{counted(known, 'failure')} {'is' if known == 1 else 'are'} explained by {defects}.{hint}"
    if accepted:
        yield f"The baseline accepts {counted(accepted, 'failure')}, which the table counts as known."
    if failed := failed_cases(backend.results):
        reason = f", from {counted(len(backend.causes), 'cause')}" if backend.causes else ""
        yield f"{counted(failed, 'case')} failed{reason}."
    if backend.pinned:
        shown = sum(record["status"] in (Status.AS_KNOWN, Status.CHANGED) for record in backend.pinned)
        defects = counted(len(backend.pinned), "known defect")
        yield f"The pinned cases still show {shown} of {defects} of {backend.name}."
    if remembered := sum(record.get("remembered", False) for record in backend.pinned):
        yield f"For {remembered} of them, that is remembered from an earlier run on the same installation."
    if backend.about.get("emulated"):
        yield "The device was emulated, so this tested the generated code, and no real hardware."


def conclusion(report: Report, *, verbose: bool = False) -> list[list[str]]:
    """Write a report's closing paragraphs: what ran on each backend, and then whether the run passed."""
    paragraphs = [list(_sentences_on(backend, verbose)) for backend in report.backends]
    if report.incomplete:
        meaning = "FAILED: the run did not finish."
    elif report.failed:
        meaning = "The run failed."
    else:
        meaning = "The run passed: it found no new fault in the cases that it tried."
        if not_checked(report):
            meaning += " That says nothing about what is marked NOT CHECKED above."
    return [*paragraphs, [meaning]]
