"""Writes a report as JUnit XML: a suite for each backend, and a test for each property and pinned Case."""

import re

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from stridewise.case.files import StrPath, write_atomically
from stridewise.engine.standing import Status
from stridewise.engine.verdict import plain_text
from stridewise.report.records import Entry, path_of
from stridewise.report.summary import BackendReport, Report, failed_cases

# XML cannot hold these, not even escaped. A crashed worker may have printed any of them.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _text(text: str) -> str:
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], plain_text(text))


def _test(backend: str, path: str, kind: type[Failure | Error | Skipped], reason: str | None) -> TestCase:
    """Make a JUnit test case. It passes if `reason` is empty; otherwise `kind` says how it ended."""
    group, _, name = path.partition("/")
    test = TestCase(_text(name), classname=_text(f"{backend}.{group}"), time=0)
    if reason:
        result = kind(_text(reason.partition("\n")[0]))
        result.text = _text(reason)
        test.result = [result]
    return test


def _test_of(entry: Entry, not_checked: str | None) -> TestCase:
    """Make the JUnit test of a property or pinned Case. Failures are merged, as viewers often show one."""
    backend, path = entry["backend"], path_of(entry)
    texts = [failure.get("explanation") or failure["name"] for failure in entry.get("failures", ())]
    if problem := entry.get("problem"):
        texts.insert(0, problem)
    if texts:
        test = _test(backend, path, Failure if entry.get("failures") else Error, "\n\n".join(texts))
    elif failed := failed_cases([entry]):
        test = _test(backend, path, Failure, f"{failed} cases failed")
    else:
        test = _test(backend, path, Skipped, not_checked and f"NOT CHECKED: {not_checked}")
    test.time = entry.get("seconds", 0)
    return test


def _suite(backend: BackendReport) -> TestSuite:
    tests = [_test_of(result, result["not_checked"]) for result in backend.results]
    for record in backend.pinned:
        reason = record.get("note") or "the time ran out"
        tests.append(_test_of(record, reason if record["status"] == Status.NOT_RUN else None))
    if backend.is_idle:
        tests.append(_test(backend.name, "run/compared something", Failure, "nothing was compared"))
    suite = TestSuite(_text(backend.label))
    facts = {"device": backend.about.get("device", ""), **backend.about.get("versions", {})}
    if backend.about.get("emulated"):
        facts["emulated"] = backend.about.get("why_emulated") or "true"
    for name, value in facts.items():
        suite.add_property(_text(name), _text(value))
    suite.add_testcases(tests)
    return suite


def save_junit(report: Report, path: StrPath) -> None:
    """Write the report as JUnit XML, which contains a failure or an error exactly if the run failed."""
    document = JUnitXml("stridewise")
    for backend in report.backends:
        document.add_testsuite(_suite(backend))
    if report.incomplete:
        suite = TestSuite("stridewise")
        suite.add_testcase(_test("stridewise", "run/finished", Error, "the run did not finish"))
        document.add_testsuite(suite)
    document.update_statistics()
    write_atomically(path, document.tostring().decode() + "\n")
