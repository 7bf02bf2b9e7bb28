"""The options of a run."""

import argparse
import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from stridewise.report.records import FAILURES_DIR


@dataclass(frozen=True)
class RunOptions:
    max_examples: int | None = None
    time_budget: float | None = None
    shrink_time: float = 45
    max_failures: int = 3
    no_known: bool = False
    require_device: bool = False
    failures_dir: str = FAILURES_DIR
    report_json: str | None = None
    report_html: str | None = None
    seed: int = 0
    deep: bool = False

    @classmethod
    def parsed(cls, arguments: argparse.Namespace, seed: int | None, deep: bool) -> "RunOptions":
        given = {f.name: getattr(arguments, f.name) for f in fields(cls) if f.name not in ("seed", "deep")}
        return cls(**given, seed=seed if seed is not None else secrets.randbits(32) if deep else 0, deep=deep)


def _at_least(lowest: float, convert: Callable[[str], Any]) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not lowest <= (value := convert(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not a finite number of at least {lowest}")
        return value

    return number


def output_file(text: str) -> str:
    """Refused now, not after an hour's run."""
    path = Path(text)
    if path.is_dir() or not next(parent for parent in path.absolute().parents if parent.exists()).is_dir():
        raise argparse.ArgumentTypeError(f"cannot write a file at {text}")
    return text


def _output_folder(text: str) -> str:
    if not next(path for path in Path(text, "any").absolute().parents if path.exists()).is_dir():
        raise argparse.ArgumentTypeError(f"cannot make a folder at {text}")
    return text


def add_options(add: Callable[..., object]) -> None:
    """`add` is argparse's add_argument or pytest's addoption."""
    defaults = RunOptions()
    add("--backend", action="append", metavar="NAME", help="a backend to check; repeatable")
    add("--max-examples", type=_at_least(1, int), metavar="N", help="programs to draw for each property")
    add("--time-budget", type=_at_least(1, float), metavar="SECONDS", help="search for this long in all")
    add("--no-known", action="store_true", help="fail on known defects too, and skip their pinned cases")
    add("--require-device", action="store_true", help="refuse to emulate a device")
    add("--report-json", type=output_file, metavar="FILE", help="write the results as JSON")
    add("--report-html", type=output_file, metavar="FILE", help="write the results as one HTML page")
    for flag, convert, metavar, text in (
        ("--shrink-time", _at_least(0, float), "SECONDS", "the limit for shrinking one failure"),
        ("--max-failures", _at_least(1, int), "N", "stop a property at this many distinct new failures"),
        ("--failures-dir", _output_folder, "DIR", "where failing cases and their scripts go"),
    ):
        default = getattr(defaults, flag[2:].replace("-", "_"))
        add(flag, type=convert, default=default, metavar=metavar, help=f"{text} (default: {default})")
