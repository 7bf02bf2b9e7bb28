"""Writes the sentences that follow a report's table of counts, in the terminal and on the HTML page."""

from collections import Counter
from collections.abc import Iterator

from stridewise.engine.attribution import Evidence
from stridewise.engine.standing import Status
from stridewise.engine.verdict import FAILED, MATCHED, Outcome
from stridewise.report.causes import causes
from stridewise.report.records import PinnedRecord, path_of
from stridewise.report.summary import Report, evidence_in, total
from stridewise.report.unchecked import NOTHING_RAN, compared

PROOFS = (Evidence.CURE, Evidence.DETOUR, Evidence.SIGNATURE, Evidence.PINNED)  # other evidence is unproven


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _not_checked_on(report: Report, backend: str) -> Iterator[str]:
    results = report.results(backend)
    for family in dict.fromkeys(result["family"] for result in results):
        members = report.results(backend, family)
        if len(members) > 1 and not any(map(compared, members)):
            yield f"NOT CHECKED: {family}: nothing was compared in the whole family"
    for result in results:
        if result.get("not_checked") not in (None, NOTHING_RAN):
            yield f"NOT CHECKED: {path_of(result)}: {result['not_checked']}"
    if skipped := [path_of(result) for result in results if result.get("not_checked") == NOTHING_RAN]:
        yield f"NOT CHECKED, for {NOTHING_RAN}: {', '.join(skipped)}"
    if missing := report.backends.get(backend, {}).get("missing_dtypes"):
        yield f"NOT CHECKED: {', '.join(missing)}: the device lacks it"
    not_run: dict[str, list[str]] = {}
    for record in report.pinned_on(backend):
        if record["status"] == Status.NOT_RUN:
            not_run.setdefault(record.get("note", "the time ran out"), []).append(record["defect"])
    for reason, defects in not_run.items():
        yield f"NOT CHECKED: the pinned case of {', '.join(defects)}: {reason}"


def not_checked(report: Report) -> list[str]:
    """Write a line for each thing that the run should have checked and did not, with the reason."""
    return [f"{backend}: {line}" for backend in report.names for line in _not_checked_on(report, backend)]


def _on_environment(report: Report, backend: str) -> Iterator[str]:
    about = report.backends.get(backend, {})
    if (cured := about.get("cured")) is not None:
        yield f"the framework was patched with the cures of {', '.join(cured) or 'no defect'}"
    for name, versions in report.mixed_versions(backend).items():
        yield f"this merges runs of different versions: {name} {versions}"


def _on_evidence(report: Report, backend: str) -> Iterator[str]:
    evidence = evidence_in(report.results(backend))
    for kind in PROOFS:
        if found := [f"{defect} {kinds[kind]}" for defect, kinds in sorted(evidence.items()) if kinds[kind]]:
            yield f"known defects, by {kind}: {', '.join(found)}"


def _on_difference(record: PinnedRecord) -> Iterator[str]:
    if record["status"] == Status.FIXED:
        yield f"the pinned case of {record['defect']} passes here, so the entry excuses nothing"
    if record["status"] == Status.CHANGED:
        yield f"a pinned case of {record['defect']} behaves in another way here: {record.get('note', '')}"


def _on_inherited_defects(report: Report, backend: str) -> Iterator[str]:
    """Yield a note for each defect recorded for another backend that is absent or differs on `backend`."""
    for record in report.pinned_on(backend):
        if record.get("inherited"):
            yield from _on_difference(record)


def _on_known_defects(report: Report, backend: str) -> Iterator[str]:
    results = report.results(backend)
    evidence, covered = evidence_in(results), total(results, "covered")
    unproven = total(results, "known")
    for defect, kinds in evidence.items():
        unproven[defect] -= sum(kinds[kind] for kind in PROOFS)
    if listed := [f"{defect} {n}/{covered[defect]}" for defect, n in sorted(unproven.items()) if n > 0]:
        yield f"known defects, unproven (failed/covered): {', '.join(listed)}"
    for record in report.pinned_on(backend):
        if not record.get("inherited"):
            yield from _on_difference(record)
        if record["status"] == Status.TWIN_FAILS:
            twin = f"the twin of {record['defect']}, which lacks its trigger,"
            yield f"{twin} fails too, so the entry excuses nothing: {record.get('note', '')}"
        if fault := record.get("cure_fault"):
            yield f"the cure of {record['defect']} does not fit this version, and is not used: {fault}"


def _on_baseline(report: Report, backend: str) -> Iterator[str]:
    results = report.results(backend)
    for reason, count in total(results, "baseline_refused").items():
        yield f"the baseline does not accept {counted(count, 'case')}: {reason}"
    for result in results:
        if fixed := result.get("baseline_fixed"):
            yield f"fixed since the baseline: {len(fixed)} in {path_of(result)}"
        for cause in result.get("baseline_fixed_causes", ()):
            yield f"the baseline's small case passes now for: {cause}"
    if unseen := sum(result.get("baseline_unseen", 0) for result in results):
        yield f"{unseen} of the baseline's cases were not drawn, were unsupported or met a known defect"


def _on_fallbacks(report: Report, backend: str) -> Iterator[str]:
    if fallbacks := total(report.results(backend), "fallbacks"):
        yield "fell back on " + ", ".join(f"{op} ({n})" for op, n in sorted(fallbacks.items()))


def _on_cases(report: Report, backend: str) -> Iterator[str]:
    results = report.results(backend)
    if reused := sum(result.get("reused", 0) for result in results):
        yield f"{reused} of the cases reuse another's compile, with other data or shapes"
    if results:
        pairs = {pair for result in results for pair in result.get("feature_pairs", ())}
        yield f"reached {len(total(results, 'features'))} input features and {len(pairs)} pairs of them"


def _on_failures(report: Report, backend: str) -> Iterator[str]:
    if aftershocks := sum(result.get("aftershocks", 0) for result in report.results(backend)):
        yield f"{counted(aftershocks, 'case')} failed only because of an earlier failure in the same worker"
    failures = [cause.failure for cause in causes(report, backend)]
    for stage, count in Counter(f["located"] for f in failures if f.get("located")).most_common():
        yield f"FAILED in {stage}: {count}"
    if once := sum(not failure.get("reproducible", True) for failure in failures):
        yield f"FAILED, but not reproducible: {once}"
    if backend in report.idle_backends():
        yield "FAILED: nothing was compared"


def notes(report: Report, *, verbose: bool = False) -> list[str]:
    """Write the remarks below a report's table, on known defects, the baseline, fallbacks and failures."""
    details = (_on_evidence, _on_inherited_defects, _on_cases) if verbose else ()
    topics = (*details, _on_environment, _on_known_defects, _on_baseline, _on_fallbacks, _on_failures)
    lines = [f"{name}: {note}" for name in report.names for topic in topics for note in topic(report, name)]
    for name, versions in report.mixed_versions().items():
        lines.append(f"this merges runs of different versions: {name} {versions}")
    return lines


def _sentences_on(report: Report, backend: str, verbose: bool) -> Iterator[str]:
    results = report.results(backend)
    counts, accepted = total(results), sum(result.get("accepted", 0) for result in results)
    if results:
        matched = sum(counts[outcome] for outcome in MATCHED)
        ran = counted(counts.total() - counts[Outcome.UNSUPPORTED], "case")
        yield f"{backend} ran {ran}, and {matched} matched the NumPy oracle."
    if known := counts[Outcome.KNOWN] - accepted:
        defects = counted(len(total(results, "known")), "known defect")
        hint = "" if verbose else " `-v` lists them."
        yield f"{counted(known, 'failure')} {'is' if known == 1 else 'are'} explained by {defects}.{hint}"
    if accepted:
        yield f"The baseline accepts {counted(accepted, 'failure')}, which the table counts as known."
    if failed := sum(counts[outcome] for outcome in FAILED):
        found = len(causes(report, backend))
        yield f"{counted(failed, 'case')} failed" + (
            f", for the {counted(found, 'cause')} above." if found else "."
        )
    if pinned := report.pinned_on(backend):
        shown = sum(record["status"] in (Status.AS_KNOWN, Status.CHANGED) for record in pinned)
        yield f"The pinned cases still show {shown} of {counted(len(pinned), 'known defect')} of {backend}."
        if remembered := sum(record.get("remembered", False) for record in pinned):
            yield (
                f"For {remembered} of them, that is remembered from an earlier run on the same installation, "
                "and was not run again."
            )
    if report.backends.get(backend, {}).get("emulated"):
        yield "The device was emulated, so this tested the generated code, and no real hardware."


def conclusion(report: Report, *, verbose: bool = False) -> list[str]:
    """Write a report's closing sentences: how many Cases ran on each backend, and whether the run passed."""
    sentences = [text for backend in report.names for text in _sentences_on(report, backend, verbose)]
    if report.incomplete:
        meaning = "FAILED: the run did not finish."
    elif report.failed:
        meaning = "The run failed, for the reasons above."
    else:
        meaning = "The run passed: it found no new fault in the cases that it tried."
        if not_checked(report):
            meaning += " That says nothing about what is marked NOT CHECKED above."
    return [*sentences, meaning]
