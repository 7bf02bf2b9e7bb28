"""A user's record of today's failures, which later runs accept. docs/running.md describes the file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stridewise.case import Case
from stridewise.case.files import StrPath, write_atomically
from stridewise.verdict import Verdict

FORMAT = 1
_FINGERPRINT_LENGTH = 12

# How each failing Case fails, by its fingerprint.
Failing = Mapping[str, str]


class InvalidBaseline(ValueError):
    pass


def fingerprint(case: Case) -> str:
    return case.digest[:_FINGERPRINT_LENGTH]


def manner(verdict: Verdict) -> str:
    """How a Case fails, without the message, which can hold addresses and line numbers."""
    return f"{verdict.outcome}: {verdict.symptom}"


def _is_text_at_depth(value: object, depth: int) -> bool:
    if depth == 0:
        return isinstance(value, str)
    return isinstance(value, dict) and all(_is_text_at_depth(inner, depth - 1) for inner in value.values())


@dataclass
class Baseline:
    failures: dict[str, dict[str, Failing]] = field(default_factory=dict)  # by backend, then by property

    @classmethod
    def read(cls, path: StrPath) -> "Baseline":
        try:
            data = json.loads(Path(path).read_bytes())
        except FileNotFoundError:
            raise InvalidBaseline(f"{path}: no such baseline; --update-baseline records one") from None
        except (OSError, ValueError, RecursionError) as error:
            raise InvalidBaseline(f"{path}: cannot be read as JSON: {error}") from None
        if not isinstance(data, dict) or type(data.get("format")) is not int or "baseline" not in data:
            raise InvalidBaseline(f"{path}: not a baseline from --update-baseline")
        if data["format"] > FORMAT:
            raise InvalidBaseline(
                f"{path}: format {data['format']} is newer than {FORMAT}; upgrade stridewise"
            )
        if not _is_text_at_depth(data["baseline"], 3):
            raise InvalidBaseline(f'{path}: "baseline" must hold backends, their properties and their cases')
        return cls(data["baseline"])

    def of(self, backend: str, path: str) -> Failing:
        """The failures of one property, whose `path` is written family/property."""
        return self.failures.get(backend, {}).get(path, {})

    def record(self, backend: str, path: str, failing: Failing) -> None:
        self.failures.setdefault(backend, {})[path] = failing

    def write(self, path: StrPath) -> None:
        kept = {
            backend: {name: failing for name, failing in properties.items() if failing}
            for backend, properties in self.failures.items()
        }
        write_atomically(
            path, json.dumps({"format": FORMAT, "baseline": kept}, indent=1, sort_keys=True) + "\n"
        )
