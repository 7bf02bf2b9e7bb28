"""Runs a subcommand, and turns the ways in which it can end into exit statuses."""

import io
import os
import sys
import traceback
from collections.abc import Sequence

from stridewise.backends import BackendUnavailable
from stridewise.case import InvalidCase
from stridewise.cli.parser import make_parser
from stridewise.cli.statuses import INTERNAL_ERROR, INTERRUPTED, PIPE_CLOSED, TERMINATED, USAGE_ERROR
from stridewise.oracle.errors import UndefinedBehavior
from stridewise.report.summary import InvalidReport
from stridewise.suite.options import UsageError
from stridewise.suite.run import Terminated, treat_sigterm_as_ctrl_c

_USERS_MISTAKES = (UsageError, BackendUnavailable, InvalidCase, InvalidReport, UndefinedBehavior, OSError)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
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
