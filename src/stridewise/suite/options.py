"""Declares and checks the command-line options that `stridewise run` and the pytest plugin share."""

import argparse
import math
import os
import secrets
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from stridewise.report.failures.saving import FAILURES_DIR


class UsageError(Exception):
    """The options, or a file that they name, cannot be used."""


@dataclass(frozen=True)
class RunOptions:
    max_examples: int | None = None
    time_budget: float | None = None
    shrink_time: float = 45
    max_failures: int = 3
    no_known: bool = False
    cured: bool = False
    require_device: bool = False
    emulate: bool = False
    baseline: str | None = None
    update_baseline: bool = False
    failures_dir: str = FAILURES_DIR
    report_json: str | None = None
    report_html: str | None = None
    seed: int = 0
    deep: bool = False
    report_junit: str | None = None

    def __post_init__(self) -> None:
        if self.emulate and self.require_device:
            raise UsageError("--emulate and --require-device exclude each other")
        if self.update_baseline and not self.baseline:
            raise UsageError("--update-baseline needs --baseline=FILE")

    @classmethod
    def parsed(cls, arguments: argparse.Namespace, seed: int | None, deep: bool) -> "RunOptions":
        """Build the options from parsed arguments. The default seed is 0, or random in a deep run."""
        given = {f.name: getattr(arguments, f.name) for f in fields(cls) if f.name not in ("seed", "deep")}
        if seed is None:
            seed = secrets.randbits(32) if deep else 0
        return cls(**given, seed=seed, deep=deep)

    @property
    def by_hypothesis(self) -> bool:
        """Whether Hypothesis draws and shrinks the Cases. Other runs check a fixed sample."""
        return self.deep or self.time_budget is not None

    def replay_options(self, backend: str) -> list[str]:
        """Return the flags for `stridewise replay`: the backend, and --emulate and --cured if in use."""
        switches = {"--emulate": self.emulate, "--cured": self.cured}
        return [f"--backend={backend}", *(flag for flag, is_on in switches.items() if is_on)]


def at_least(lowest: float, convert: Callable[[str], Any]) -> Callable[[str], Any]:
    """Return an argparse type that accepts finite numbers from `lowest` up."""

    def number(text: str) -> Any:
        if not lowest <= (value := convert(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not a finite number of at least {lowest}")
        return value

    return number


def output_file(text: str) -> str:
    """Return the path of an output file, after checking that it can be written, so that no run is wasted."""
    try:
        path = Path(os.path.realpath(text))
        if path.exists() and not path.is_file():
            raise argparse.ArgumentTypeError(f"cannot write a file at {text}: it is no regular file")
        nearest = next(folder for folder in path.parents if folder.exists() or folder.is_symlink())
        with tempfile.TemporaryDirectory(dir=nearest) as trial:
            Path(trial, path.relative_to(nearest)).mkdir(parents=True)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise argparse.ArgumentTypeError(f"cannot write at {text}: {reason}") from None
    return text


def _output_folder(text: str) -> str:
    try:
        output_file(str(Path(text, "failure.json")))
    except argparse.ArgumentTypeError as error:
        raise argparse.ArgumentTypeError(f"{error}; name another folder for failures") from None
    return text


def add_backend_options(add: Callable[..., object]) -> None:
    """Declare --backend, --cured and --emulate. `add` is `add_argument`, or pytest's `addoption`."""
    add("--backend", action="append", metavar="NAME", help="a backend to check; repeatable")
    add("--cured", action="store_true", help="patch the framework with the cures of its known defects")
    add("--emulate", action="store_true", help="use the emulator, which checks memory, even with a GPU")


def add_report_options(add: Callable[..., object]) -> None:
    for form, text in {"json": "JSON", "html": "one HTML page", "junit": "JUnit XML"}.items():
        add(f"--report-{form}", type=output_file, metavar="FILE", help=f"write the results as {text}")


def add_options(add: Callable[..., object]) -> None:
    """Declare all the options that `stridewise run` and the pytest plugin share."""
    defaults = RunOptions()
    add_backend_options(add)
    add_report_options(add)
    add("--max-examples", type=at_least(1, int), metavar="N", help="programs to draw for each property")
    add("--time-budget", type=at_least(1, float), metavar="SECONDS", help="search for this long in all")
    add("--no-known", action="store_true", help="fail on known defects too, and skip their pinned cases")
    add("--require-device", action="store_true", help="refuse to emulate a device")
    add("--baseline", metavar="FILE", help="accept the failures that this file records")
    add("--update-baseline", action="store_true", help="run to the end, and record the failures there")
    for flag, convert, metavar, text in (
        ("--shrink-time", at_least(0, float), "SECONDS", "the limit for shrinking and locating one failure"),
        ("--max-failures", at_least(1, int), "N", "stop a property at this many distinct new failures"),
        ("--failures-dir", _output_folder, "DIR", "where failing cases and their scripts go"),
    ):
        default = getattr(defaults, flag.removeprefix("--").replace("-", "_"))
        add(flag, type=convert, default=default, metavar=metavar, help=f"{text} (default: {default})")
