"""Implements `stridewise report` and `stridewise diff`, which read JSON reports."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from stridewise.cli.statuses import FAILURE, INTERNAL_ERROR, OK
from stridewise.report.diff import diff_reports
from stridewise.report.summary import InvalidReport, Report
from stridewise.report.terminal import summary_lines
from stridewise.suite.run import write_reports


def _merged(paths: Sequence[str]) -> Report:
    report = Report()
    for path in paths:
        report.merge_file(path)
    if not (report.results() or report.pinned or report.incomplete):
        raise InvalidReport(f"there is no result in {', '.join(paths)}")
    return report


@contextmanager
def _reading_records() -> Iterator[None]:
    """Turn the errors that malformed data in a JSON report causes in this block into InvalidReport."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InvalidReport(f"a report is malformed ({type(error).__name__}: {error})") from None


def merge_reports(arguments: argparse.Namespace) -> int:
    report = _merged(arguments.files)
    with _reading_records():
        lines = summary_lines(report, verbose=arguments.verbose)
        write_reports(report, arguments)
    print(*lines, sep="\n")
    return FAILURE if report.failed else OK


def compare_reports(arguments: argparse.Namespace) -> int:
    old, new = _merged([arguments.old]), _merged([arguments.new])
    with _reading_records():
        diff = diff_reports(old, new)
    print(*diff.lines(), sep="\n")
    if diff.new:
        return FAILURE
    return INTERNAL_ERROR if diff.is_inconclusive else OK
