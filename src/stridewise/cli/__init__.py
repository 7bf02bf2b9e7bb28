"""The `stridewise` command: declares its arguments, runs a subcommand, and gives the exit status."""

import argparse
import io
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib import metadata

from stridewise.backends import BackendUnavailable
from stridewise.case import InvalidCase
from stridewise.cli.cases import try_case
from stridewise.cli.listing import list_backends, show_known
from stridewise.cli.reports import compare_reports, merge_reports
from stridewise.cli.running import run_suite
from stridewise.cli.statuses import INTERNAL_ERROR, INTERRUPTED, PIPE_CLOSED, TERMINATED, USAGE_ERROR
from stridewise.oracle.errors import UndefinedBehavior
from stridewise.report.summary import InvalidReport
from stridewise.suite.options import (
    UsageError,
    add_backend_options,
    add_options,
    add_report_options,
    at_least,
    output_file,
)
from stridewise.suite.run import Terminated, treat_sigterm_as_ctrl_c

_USERS_MISTAKES = (UsageError, BackendUnavailable, InvalidCase, InvalidReport, UndefinedBehavior, OSError)
_DESCRIPTION = "Exits with 0 if all is well, 1 for a failure and 2 for a usage error."


def _workers(text: str) -> int:
    if text != "auto":
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _add_summary_options(command: argparse.ArgumentParser) -> None:
    """Add `--junit-xml` and `--verbose`. The pytest plugin needs neither, as pytest has its own."""
    add = command.add_argument
    add("--junit-xml", "--junitxml", dest="report_junit", type=output_file, help=argparse.SUPPRESS)
    add("-v", "--verbose", action="store_true", help="list the known defects met, and what the cases reached")


def _add_run_options(run: argparse.ArgumentParser) -> None:
    add = run.add_argument
    add_options(add)
    add("-n", "--workers", type=at_least(1, _workers), default="auto", help="default: one a core")
    add("--seed", "--hypothesis-seed", type=int, help="default: 0, or random with --deep")
    _add_summary_options(run)
    add("--deep", action="store_true", help="let Hypothesis draw ten times as many cases, and keep failures")
    add("--only", action="append", metavar="FAMILY[/PROPERTY]", help="just this, or `pinned`; repeatable")


def _add_case_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file")
    add_backend_options(add)
    add("--shrink", type=at_least(0, float), metavar="SECONDS", help="shrink a failure for up to this long")
    add("--script", type=output_file, metavar="FILE", help="write a failure's standalone script")
    add("--draft", type=output_file, metavar="FILE", help="write the draft of a bug report, in Markdown")
    add("--save", type=output_file, metavar="FILE", help="write a failure's case, after shrinking")


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="stridewise", description=_DESCRIPTION)
    parser.add_argument("--version", action="version", version=metadata.version("stridewise"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: Callable[..., int], text: str, **fixed: bool) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=text, description=text)
        subparser.set_defaults(handler=handler, **fixed)
        return subparser

    _add_run_options(command("run", run_suite, "run the suite"))
    _add_case_options(command("replay", try_case, "run a saved case; known defects fail too", locates=False))
    _add_case_options(command("diagnose", try_case, "replay, and find the stage at fault", locates=True))
    command("backends", list_backends, "list the backends, with their devices or how to install them")

    known = command("known", show_known, "list the known defects, or show one with its cure")
    known.add_argument("id", nargs="?")
    known.add_argument("--backend", action="append", metavar="NAME")

    report = command("report", merge_reports, "merge the JSON reports of several runs")
    report.add_argument("files", nargs="+")
    add_report_options(report.add_argument)
    _add_summary_options(report)

    diff = command("diff", compare_reports, "list what is new, fixed and changed between two JSON reports")
    diff.add_argument("old")
    diff.add_argument("new")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _make_parser().parse_args(argv)
    # --backend=module:Class may name a module here. This folder comes last, so it hides no installed one.
    sys.path.append(os.getcwd())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    restore_sigterm = treat_sigterm_as_ctrl_c()
    try:
        status: int = arguments.handler(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again on exit
        return PIPE_CLOSED
    except _USERS_MISTAKES as error:
        print(f"stridewise: {error}", file=sys.stderr)
        return USAGE_ERROR
    except Exception:  # Python would exit with 1, which here means that a case failed
        traceback.print_exc()
        return INTERNAL_ERROR
    except KeyboardInterrupt as interrupt:
        return TERMINATED if isinstance(interrupt, Terminated) else INTERRUPTED
    finally:
        restore_sigterm()
    return status
