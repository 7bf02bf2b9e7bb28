"""Writes a report as JUnit XML: a suite for each backend, and a test for each property and pinned Case."""

import re
from collections.abc import Iterator

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from stridewise.case.files import StrPath, write_atomically
from stridewise.engine.standing import Status
from stridewise.engine.verdict import FAILED, plain_text
from stridewise.report.records import PinnedRecord, ResultRecord, status_of
from stridewise.report.summary import Report

# XML cannot hold these, not even escaped. A crashed worker may have printed any of them.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _text(text: str) -> str:
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], plain_text(text))


def _outcome(
    kind: type[Failure | Error | Skipped], message: str, detail: str = ""
) -> Failure | Error | Skipped:
    outcome = kind(_text(message))
    outcome.text = _text(detail or message)
    return outcome


def _test(backend: str, group: str, name: str, seconds: float = 0) -> TestCase:
    return TestCase(_text(name), classname=_text(f"{backend}.{group}"), time=seconds)


def _complaint(entry: ResultRecord | PinnedRecord) -> Failure | Error | Skipped | None:
    """Merge all failures of a property or pinned Case into one XML element, as many readers show only one."""
    failures, problem = entry.get("failures", []), entry.get("problem")
    texts = [*([problem] if problem else []), *(f.get("explanation") or f["name"] for f in failures)]
    if not texts:
        return None
    return _outcome(Failure if failures else Error, texts[0].partition("\n")[0], "\n\n".join(texts))


def _of_result(result: ResultRecord) -> TestCase:
    test = _test(result["backend"], result["family"], result["property"], result.get("seconds", 0))
    counts = result.get("counts", {})
    if (complaint := _complaint(result)) is not None:
        test.result = [complaint]
    elif failed := sum(counts.get(outcome, 0) for outcome in FAILED):
        test.result = [_outcome(Failure, f"{failed} cases failed")]
    elif reason := result.get("not_checked"):
        test.result = [_outcome(Skipped, f"NOT CHECKED: {reason}")]
    test.system_out = _text(", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count))
    return test


def _of_pinned(record: PinnedRecord) -> TestCase:
    test = _test(record["backend"], "pinned", record["defect"], record.get("seconds", 0))
    if (complaint := _complaint(record)) is not None:
        test.result = [complaint]
    elif record["status"] == Status.NOT_RUN:
        test.result = [_outcome(Skipped, f"NOT CHECKED: {record.get('note') or 'the time ran out'}")]
    test.system_out = _text(status_of(record))
    return test


def _suites(report: Report) -> Iterator[TestSuite]:
    for backend in report.names:
        suite = TestSuite(_text(report.label(backend)))
        about = report.backends.get(backend, {})
        for name, value in {"device": about.get("device", ""), **about.get("versions", {})}.items():
            suite.add_property(_text(name), _text(value))
        tests = [*map(_of_result, report.results(backend)), *map(_of_pinned, report.pinned_on(backend))]
        if backend in report.idle_backends():
            tests.append(_test(backend, "run", "compared something"))
            tests[-1].result = [_outcome(Failure, "nothing was compared")]
        suite.add_testcases(tests)
        yield suite
    if report.incomplete:
        suite, test = TestSuite("stridewise"), _test("stridewise", "run", "finished")
        test.result = [_outcome(Error, "the run did not finish")]
        suite.add_testcase(test)
        yield suite


def save_junit(report: Report, path: StrPath) -> None:
    """Write the report as JUnit XML, which contains a failure or an error exactly if the run failed."""
    document = JUnitXml("stridewise")
    for suite in _suites(report):
        document.add_testsuite(suite)
    document.update_statistics()
    write_atomically(path, document.tostring().decode() + "\n")
